package kafka

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/internal/bridge"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/push"
)

// maxRecordBytes is above any event, which leaves the verdict on size to the cluster.
const maxRecordBytes = event.MaxBodyBytes + 4*event.MaxMetadataBytes

type destination struct {
	subscription, topic string
	// Kafka refuses a whole batch for one bad record. Whatever batching has refused goes through
	// alone, a record at a time, so that only the record to blame becomes a dead letter.
	batching, alone *kgo.Client
	aloneTurn       chan struct{}
	// working is false until an attempt succeeds, and again after one fails.
	working atomic.Bool
}

// Open makes the destination of a subscription that is pushed to Kafka.
func Open(subscription catalog.Subscription, dial bridge.Dial) (_ push.Destination, err error) {
	settings := subscription.Push.Kafka
	d := &destination{subscription: subscription.Name, topic: settings.Topic, aloneTurn: make(chan struct{}, 1)}
	opts := []kgo.Opt{kgo.ProducerLinger(0), kgo.RecordRetries(retries), kgo.AllowIdempotentProduceCancellation()}
	if d.batching, err = newClient(settings, dial, opts...); err != nil {
		return nil, err
	}
	if d.alone, err = newClient(settings, dial, append(opts, kgo.ProducerBatchMaxBytes(maxRecordBytes))...); err != nil {
		d.batching.Close()
		return nil, err
	}
	return d, nil
}

func (d *destination) Close() {
	d.batching.Close()
	d.alone.Close()
}

func (d *destination) Send(ctx context.Context, delivery *delivery.Delivery) ledger.Outcome {
	err := d.send(ctx, delivery)
	class := classOf(err)
	d.working.Store(err == nil || class == ledger.InvalidPayload)
	switch {
	case err == nil:
		return ledger.Outcome{Action: ledger.Ack}
	case class == ledger.NoClass:
		return push.Failed(ctx, err)
	}
	return push.Refused(class, err)
}

func (d *destination) send(ctx context.Context, delivery *delivery.Delivery) error {
	// The producer would sit on a wrong address, login or topic, and then report only a timeout.
	if !d.working.Load() {
		if _, _, err := findTopic(ctx, d.batching, d.topic); err != nil {
			return err
		}
	}
	at := bridge.TimeOf(delivery.Event)
	err := produce(ctx, d.batching, d.record(delivery, at))
	if classOf(err) != ledger.InvalidPayload && !errors.Is(err, kerr.InvalidTimestamp) {
		return err
	}
	select {
	case d.aloneTurn <- struct{}{}:
		defer func() { <-d.aloneTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// A topic may refuse a time that is far from its own. The event matters more than its time.
	if err = produce(ctx, d.alone, d.record(delivery, at)); errors.Is(err, kerr.InvalidTimestamp) {
		err = produce(ctx, d.alone, d.record(delivery, time.Now()))
	}
	return err
}

// produce waits for all in-sync replicas, but not past ctx, which the client looks at only now and then.
func produce(ctx context.Context, client *kgo.Client, record *kgo.Record) error {
	done := make(chan error, 1)
	client.Produce(ctx, record, func(_ *kgo.Record, err error) { done <- err })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *destination) record(delivery *delivery.Delivery, at time.Time) *kgo.Record {
	e := delivery.Event
	record := &kgo.Record{Topic: d.topic, Key: e.Key, Value: e.Body, Timestamp: at}
	for _, h := range e.KafkaHeaders() {
		if !bridge.OfAnotherDelivery(h.Name) {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
		}
	}
	for _, h := range bridge.DeliveryHeaders(d.subscription, delivery) {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
	}
	return record
}

func classOf(err error) ledger.Class {
	switch code, _ := errors.AsType[*kerr.Error](err); code {
	case kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed:
		return ledger.Auth
	case kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord:
		return ledger.InvalidPayload
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.InvalidTopicException, kerr.PolicyViolation:
		return ledger.Rejected
	case kerr.ThrottlingQuotaExceeded:
		return ledger.RateLimited
	case kerr.RequestTimedOut:
		return ledger.Timeout
	}
	return ledger.NoClass
}

package workload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/interop/history"
)

func (l *Load) kafkaOptions(opts ...kgo.Opt) []kgo.Opt {
	if l.User != "" {
		opts = append(opts, kgo.SASL(plain.Auth{User: l.User, Pass: l.Secret}.AsMechanism()))
	}
	return append(opts,
		kgo.SeedBrokers(l.routed.Kafka), kgo.MetadataMinAge(Pace), kgo.RetryBackoffFn(func(int) time.Duration { return l.pacing.Load().rest }),
		kgo.RequestTimeoutOverhead(l.CallTimeout), kgo.ProduceRequestTimeout(l.CallTimeout/2), kgo.DisableClientMetrics(),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			if !l.FollowKafkaMetadata {
				address = l.routed.Kafka
			} else if address != l.routed.Kafka && l.IsDown != nil && l.IsDown(address) {
				return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
			}
			return (&net.Dialer{Timeout: l.CallTimeout}).DialContext(ctx, network, address)
		}),
	)
}

// kafkaClient lasts until ctx ends. Its options are constants, so an error in them is a panic, which any goroutine may have.
func (l *Load) kafkaClient(ctx context.Context, opts ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append(l.kafkaOptions(opts...), kgo.WithContext(ctx))...)
	if err != nil {
		panic(err)
	}
	context.AfterFunc(ctx, c.Close)
	return c
}

func positionOf(r *kgo.Record) history.Position {
	return history.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
}

// deliveryOf is for a consumer that is told no idempotency key, and has the record's position for one.
func deliveryOf(reader string, r *kgo.Record, asked history.Moment) history.Delivery {
	return history.Delivery{Subscription: reader, Body: nameOf(r.Value), IdempotencyKey: fmt.Sprint(positionOf(r), reader), Asked: asked}
}

func recordsOf(parcels []parcel) (records []*kgo.Record) {
	for _, p := range parcels {
		records = append(records, &kgo.Record{Topic: p.topic, Key: []byte(p.key), Value: p.body})
	}
	return records
}

// kafkaSender leaves retries to the client's idempotent producer.
func (l *Load) kafkaSender() sender {
	c := l.kafkaClient(l.producing, kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1), kgo.AlwaysRetryEOF())
	return func(p parcel) history.Outcome {
		if p.spoiled {
			p.kind = strings.Repeat("x", 2000)
		}
		record := &kgo.Record{Topic: p.topic, Key: []byte(p.key), Value: p.body, Headers: []kgo.RecordHeader{{Key: "ce_type", Value: []byte(p.kind)}}}
		switch err := c.ProduceSync(context.Background(), record).FirstErr(); {
		case err == nil:
			l.See(history.Sighting{Position: positionOf(record), Body: p.name})
			return history.Done
		case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.InvalidRecord):
			return history.Failed
		}
		return history.Unknown
	}
}

func (l *Load) kafkaConsumer() *kgo.Client {
	return l.kafkaClient(l.consuming, kgo.ConsumeTopics(OrdersTopic), kgo.FetchMaxWait(idlePoll), kgo.AlwaysRetryEOF())
}

func (l *Load) readKafka(c *kgo.Client, reader string, read *atomic.Int64) {
	for l.rest(l.consuming) {
		c.PollFetches(l.consuming).EachRecord(func(record *kgo.Record) {
			l.See(history.Sighting{Position: positionOf(record), Body: nameOf(record.Value), Reader: reader})
			read.Add(1)
		})
	}
}

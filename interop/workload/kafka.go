package workload

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/interop/history"
)

func (l *Load) kafkaClient(ctx context.Context, opts ...kgo.Opt) *kgo.Client {
	if l.User != "" {
		opts = append(opts, kgo.SASL(plain.Auth{User: l.User, Pass: l.Secret}.AsMechanism()))
	}
	c, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(l.routed.Kafka), kgo.MetadataMinAge(Pace), kgo.RetryBackoffFn(func(int) time.Duration { return l.pacing.Load().rest }),
		kgo.RequestTimeoutOverhead(l.CallTimeout), kgo.ProduceRequestTimeout(l.CallTimeout/2), kgo.DisableClientMetrics(),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			if !l.FollowKafkaMetadata {
				address = l.routed.Kafka
			}
			return (&net.Dialer{Timeout: l.CallTimeout}).DialContext(ctx, network, address)
		}),
	)...)
	must(l.t, err)
	context.AfterFunc(ctx, c.Close)
	return c
}

func positionOf(r *kgo.Record) history.Position {
	return history.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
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
	return l.kafkaClient(l.consuming, kgo.ConsumeTopics(OrdersTopic), kgo.FetchMaxWait(100*time.Millisecond), kgo.AlwaysRetryEOF())
}

func (l *Load) readKafka(c *kgo.Client, reader string, read *atomic.Int64) {
	for l.rest(l.consuming) {
		c.PollFetches(l.consuming).EachRecord(func(record *kgo.Record) {
			l.See(history.Sighting{Position: positionOf(record), Body: nameOf(record.Value), Reader: reader})
			read.Add(1)
		})
	}
}

// Package kafkaapps runs Kafka Streams and Kafka Connect on Waybill. With -kafka it runs the same tests
// on Apache Kafka instead, to show that what they expect is what Kafka does.
package kafkaapps

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/interop/harness"
	"waybill/interop/peers"
)

var onKafka = flag.Bool("kafka", false, "run on Apache Kafka instead of Waybill")

const (
	partitions = 2
	// patience allows for a JVM's start, and then a transaction's time-out, on a busy machine.
	patience = 3 * time.Minute
)

// broker is Waybill or Apache Kafka.
type broker struct {
	t       *testing.T
	address string
	admin   *kadm.Client
	restart func(context.Context) error
	// waybill is nil on Apache Kafka.
	waybill *harness.Waybill
}

func startBroker(t *testing.T, topics ...string) *broker {
	b := &broker{t: t}
	if *onKafka {
		k := peers.StartKafkaForTest(t, peers.KafkaOptions{Properties: []string{
			"log.cleaner.backoff.ms=500",
			"log.cleaner.dedupe.buffer.size=4194304",
			"transaction.state.log.num.partitions=1",
			"transaction.abort.timed.out.transaction.cleanup.interval.ms=1000",
			// A killed broker cannot register again until its last session has ended.
			"broker.session.timeout.ms=4000",
			"broker.heartbeat.interval.ms=500",
		}})
		b.address, b.restart = k.Addr, k.Restart
	} else {
		b.waybill = harness.StartForTest(t, harness.Options{})
		b.address, b.restart = b.waybill.Kafka, b.waybill.Restart
	}
	b.admin = kadm.NewClient(b.client())
	t.Cleanup(b.admin.Close)
	for _, topic := range topics {
		_, err := b.admin.CreateTopic(t.Context(), partitions, 1, nil, topic)
		check(t, err)
	}
	return b
}

// client returns one that the caller must close.
func (b *broker) client(opts ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(b.address), kgo.MetadataMinAge(100*time.Millisecond))...)
	check(b.t, err)
	return c
}

// killAndRestart uses SIGKILL.
func (b *broker) killAndRestart() {
	b.t.Helper()
	check(b.t, b.restart(b.t.Context()))
}

// stableOffsets returns, for each partition, the offset before which no transaction is open.
func (b *broker) stableOffsets(topic string) (map[int32]int64, error) {
	return byPartition(b.admin.ListCommittedOffsets(b.t.Context(), topic))
}

func (b *broker) hasOpenTransaction(topic string) error {
	ends, endsErr := byPartition(b.admin.ListEndOffsets(b.t.Context(), topic))
	stable, err := b.stableOffsets(topic)
	if err := errors.Join(endsErr, err); err != nil {
		return err
	}
	for partition, end := range ends {
		if stable[partition] < end {
			return nil
		}
	}
	return fmt.Errorf("no transaction is open in %s", topic)
}

func byPartition(listed kadm.ListedOffsets, err error) (map[int32]int64, error) {
	offsets := map[int32]int64{}
	listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
	return offsets, errors.Join(err, listed.Error())
}

// read returns what a consumer finds in a topic, up to its stable offsets.
func (b *broker) read(topic string, isolation kgo.IsolationLevel) (histories, error) {
	unread, err := b.stableOffsets(topic)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(unread, func(_ int32, end int64) bool { return end == 0 })
	// A partition may end in a transaction's marker, and only that shows that the end has been reached.
	consumer := b.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords())
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	found := histories{}
	for len(unread) > 0 {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("read %s up to %v: %w", topic, unread, err)
		}
		for _, r := range fetches.Records() {
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
			if !r.Attrs.IsControl() {
				found.add(string(r.Key), r.Value, r.Value == nil)
			}
		}
	}
	return found, nil
}

// histories holds the values of each key, in order.
type histories map[string][]string

const tombstone = "(tombstone)"

func (h histories) add(key string, value []byte, isTombstone bool) {
	if isTombstone {
		value = []byte(tombstone)
	}
	h[key] = append(h[key], string(value))
}

func (h histories) count() (n int) {
	for _, values := range h {
		n += len(values)
	}
	return n
}

// differenceFrom describes the first place at which h is not want.
func (h histories) differenceFrom(want histories) error {
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(h))) {
		got, want := h[key], want[key]
		if slices.Equal(got, want) {
			continue
		}
		same := 0
		for same < min(len(got), len(want)) && got[same] == want[same] {
			same++
		}
		return fmt.Errorf("key %s has %d values and should have %d; after the first %d come %q, want %q",
			key, len(got), len(want), same, got[same:min(same+5, len(got))], want[same:min(same+5, len(want))])
	}
	return nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

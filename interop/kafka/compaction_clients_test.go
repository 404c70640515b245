package kafka

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/interop/harness"
)

// Waybill compresses a rewritten batch itself, and makes up the empty one that ends a log with a gap.
func TestRealClientsReadACompactedLogToItsEnd(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newScene(t, w.Kafka, "state")
	s.createCompacted(eagerCompaction + " delete.retention.ms=1")
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, batch := range []string{"a1 a2 x1", "b1 b2 x2", "c1 c2 x3", "d1 d2 x4", "e1 e2 x5"} {
		s.change(s.client(kgo.ProducerBatchCompression(codecs[i]), kgo.ManualFlushing()), batch)
	}
	s.change(s.client(kgo.ManualFlushing()), "x-")
	s.until("the tombstone has gone", func() bool {
		return wire.Batches(s.conn.Fetched(wire.Fetch(s.name, 0, 15)).RecordBatches)[0].NumRecords == 0
	})

	const want = "a b c d e"
	readers := map[string]func() string{
		"java": func() string { return s.java("", "clients/ReadToEnd.java", s.address, s.name) },
		"kcat": func() string {
			return s.output(exec.CommandContext(s.ctx, "kcat", "-b", s.address, "-m", "60", "-C", "-t", s.name, "-e", "-X", "check.crcs=true", "-f", "%k "), "")
		},
		"sarama": func() (keys string) {
			config := sarama.NewConfig()
			config.Consumer.Return.Errors = true
			consumer, err := sarama.NewConsumer([]string{s.address}, config)
			s.check(err)
			defer consumer.Close()
			partition, err := consumer.ConsumePartition(s.name, 0, sarama.OffsetOldest)
			s.check(err)
			defer partition.Close()
			for range 5 {
				select {
				case m := <-partition.Messages():
					keys += string(m.Key) + " "
				case err := <-partition.Errors():
					s.Fatal(err)
				case <-time.After(wire.Patience):
					s.Fatalf("sarama got only %q", keys)
				}
			}
			return keys
		},
	}
	for name, read := range readers {
		if got := strings.TrimSpace(read()); got != want {
			t.Errorf("%s read %q, want %q", name, got, want)
		}
	}
}

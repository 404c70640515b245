package kafka

import (
	"context"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/internal/bridge"
	"waybill/internal/event"
)

// polled is the records of one poll, but for the markers of transactions, and a message for each.
type polled struct {
	records  []*kgo.Record
	messages []bridge.Message
}

var sparePolled = sync.Pool{New: func() any { return new(polled) }}

func (r *reader) batchOf(ctx context.Context, fetches kgo.Fetches) bridge.Batch {
	p, next := sparePolled.Get().(*polled), map[int32]kgo.EpochOffset{}
	fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
		if n := len(partition.Records); n > 0 {
			p.add(partition.Records)
			next[partition.Partition] = after(partition.Records[n-1])
		}
	})
	return bridge.Batch{
		Messages: p.messages,
		Reached:  func(from, to int) []bridge.Checkpoint { return r.checkpoints(p.records[from:to]) },
		Stored: func() {
			r.tellGroup(ctx, next)
			p.recycle()
		},
	}
}

// add takes records of one partition.
func (p *polled) add(records []*kgo.Record) {
	position := fmt.Sprintf("%s partition %d", records[0].Topic, records[0].Partition)
	for _, record := range records {
		if record.Attrs.IsControl() {
			continue
		}
		p.records, p.messages = append(p.records, record), append(p.messages, bridge.Message{})
		m := &p.messages[len(p.messages)-1]
		m.Position, m.Offset = position, &record.Offset
		e := &m.Event
		e.Origin, e.Key, e.Body, e.ProducedAt = event.Kafka, record.Key, record.Value, max(record.Timestamp.UnixMilli(), 0)
		e.Headers = make([]event.Header, len(record.Headers))
		for i, h := range record.Headers {
			e.Headers[i] = event.Header{Name: h.Key, Value: h.Value}
			e.ReadKafkaLabel(&e.Headers[i], e)
		}
	}
}

func (p *polled) recycle() {
	clear(p.records)
	clear(p.messages)
	p.records, p.messages = p.records[:0], p.messages[:0]
	sparePolled.Put(p)
}

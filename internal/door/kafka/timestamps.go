package kafka

import (
	"slices"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

const (
	timestampType = "message.timestamp.type"

	createTime, logAppendTime = "CreateTime", "LogAppendTime"
	noTimestamp               = -1
)

// appendTimeOf is the time that the engine gave a batch in place of its producer's, if it did.
func (r *request) appendTimeOf(t *catalog.Topic, batch event.KafkaBatch, first broker.Placement) int64 {
	if first.Duplicate && t.AppendTime {
		// This finds nothing while the first copy is still on its way to the disk.
		stored, _, _ := r.ns.Logs.Read(r.working, t.Name, first.ID.Partition, first.ID.Offset, 1)
		if len(stored) > 0 && stored[0].Kafka != nil {
			batch = stored[0].Kafka
		}
	}
	if at, set := batch.AppendTime(); set {
		return at
	}
	return noTimestamp
}

// appendBatches encodes events that are not passed on as a batch. A batch has room for only one append time, so a
// topic that keeps those needs a batch for each.
func appendBatches(dst []byte, t *catalog.Topic, events []*event.Event, epoch int32) []byte {
	if !t.AppendTime {
		return event.AppendKafka(dst, events, epoch)
	}
	for len(events) > 0 {
		first, start := events[0], len(dst)
		count := slices.IndexFunc(events, func(e *event.Event) bool { return e.Time != first.Time || e.ProducedAt != first.ProducedAt })
		if count < 0 {
			count = len(events)
		}
		// An event from before the topic was changed may have a time of its own.
		if dst = event.AppendKafka(dst, events[:count], epoch); first.KafkaTimestamp() == first.Time {
			event.KafkaBatch(dst[start:]).SetAppendTime(first.Time)
		}
		events = events[count:]
	}
	return dst
}

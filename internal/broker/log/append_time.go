package log

import "waybill/internal/event"

// replaceProducedTimes is for a topic with AppendTime. It runs under the lock, so that the times
// never fall along the log.
func replaceProducedTimes(events []event.Event, kafka event.KafkaBatch) {
	if kafka == nil {
		events[0].ProducedAt = 0
		return
	}
	at := events[0].Time
	kafka.SetAppendTime(at)
	for i := range events {
		events[i].ProducedAt = at
	}
}

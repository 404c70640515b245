package broker

import (
	"unsafe"

	"waybill/internal/event"
)

// ManyEvents is how many it takes for PublishFootprint to look at their topic. For fewer, the answer
// is not worth a turn at the lock.
const ManyEvents = 256

// PublishFootprint is about the memory that so many events take, beyond their content, from their
// decoding until they are durable. It expects them to reach as many subscriptions as the topic's
// latest events did. topic is empty if it is not known, or for a send straight to a subscription.
func (n *Namespace) PublishFootprint(topic string, events int) int {
	const (
		eventBytes  = event.StructBytes + int(unsafe.Sizeof(Placement{}))
		recordBytes = 256
	)
	events = min(events, MaxPublishEvents)
	records := events
	if topic != "" && events >= ManyEvents {
		records = min(events*n.Logs.FanOut(topic), MaxPublishRecords)
	}
	return events*eventBytes + records*recordBytes
}

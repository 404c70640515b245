package bridge

import (
	"math"
	"time"

	"waybill/internal/event"
)

// TimeOf is the time that a destination gives an event: its producer's, or else the server's.
func TimeOf(e *event.Event) time.Time {
	if at := time.UnixMilli(e.ProducedAt); ProducedAt(at) != 0 {
		return at
	}
	return time.UnixMilli(e.Time)
}

// ProducedAt is a message's time as an event keeps it. It is zero outside the years 1970 to 2262,
// which is all that Kafka's client can send. A producer that writes milliseconds where AMQP wants
// seconds is far past those.
func ProducedAt(at time.Time) int64 {
	if at.Before(time.Unix(0, 0)) || at.After(time.Unix(0, math.MaxInt64)) {
		return 0
	}
	return at.UnixMilli()
}

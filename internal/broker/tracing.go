package broker

import (
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
)

// Tracer is told of a namespace's publishes and attempts, whichever door they come by. None of its
// methods may wait for anything.
type Tracer interface {
	// Publishing is called before a step is begun, without the lock, and must keep nothing of pubs.
	// Its result, unless that is nil, is called with what Begin returns.
	Publishing(pubs []Publication) (begun func([]Placement, *commit.Commit, error))
	delivery.Tracer
}

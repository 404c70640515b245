package kafka

import (
	"sync"

	"waybill/internal/event"
)

const maxPooledBytes = 8 << 20

// Requests and answers have a pool each, or a produce's large buffer would go to a small answer
// and the next produce would make another.
var (
	requestBuffers = pool[byte]{maxCap: maxPooledBytes}
	answerBuffers  = pool[byte]{maxCap: maxPooledBytes}
	// spareEvents holds the slices that batches are decoded into. The engine keeps only the batch.
	spareEvents = pool[event.Event]{maxCap: 1 << 14}
)

type pool[T any] struct {
	spare  sync.Pool
	maxCap int
}

// get returns an empty slice.
func (p *pool[T]) get() *[]T {
	if buffer, ok := p.spare.Get().(*[]T); ok {
		return buffer
	}
	return new([]T)
}

func (p *pool[T]) put(buffer *[]T) {
	if *buffer = (*buffer)[:0]; cap(*buffer) <= p.maxCap {
		p.spare.Put(buffer)
	}
}

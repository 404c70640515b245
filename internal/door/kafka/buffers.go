package kafka

import "sync"

// Requests and answers have a pool each, or a produce's large buffer would go to a small answer
// and the next produce would make another.
var requestBuffers, answerBuffers bufferPool

const maxPooledBytes = 2 * maxFetchBytes

type bufferPool struct{ pool sync.Pool }

// get returns an empty buffer.
func (p *bufferPool) get() *[]byte {
	if buffer, ok := p.pool.Get().(*[]byte); ok {
		return buffer
	}
	return new([]byte)
}

func (p *bufferPool) put(buffer *[]byte) {
	if *buffer = (*buffer)[:0]; cap(*buffer) <= maxPooledBytes {
		p.pool.Put(buffer)
	}
}

package awsapi

import (
	"io"
	"sync/atomic"
)

// unverifiedBody counts a request's bytes against a budget that all connections share. A signature
// covers the body, so anyone who knows a user's name can make the door hold one. The start of each
// is free, and bytes count only once they arrive, so a stalled upload keeps no small request out.
type unverifiedBody struct {
	io.ReadCloser
	held  *atomic.Int64
	limit int64
	read  int64
}

func (b *unverifiedBody) charged() int64 { return max(b.read-trustedLengthBytes, 0) }

func (b *unverifiedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	before := b.charged()
	b.read += int64(n)
	if more := b.charged() - before; more > 0 && b.held.Add(more) > b.limit {
		return n, ServiceUnavailable.Errorf("%d bytes of large requests are already arriving. Try again.", b.limit)
	}
	return n, err
}

func (b *unverifiedBody) release() { b.held.Add(-b.charged()) }

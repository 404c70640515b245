// Package wait has the pauses and wake-ups of background loops.
package wait

import (
	"context"
	"time"
)

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool { return For(ctx, time.After(d)) }

// For reports whether something came from ch, or ch was closed, before ctx ended.
func For[T any](ctx context.Context, ch <-chan T) bool {
	select {
	case <-ctx.Done():
		return false
	case <-ch:
		return true
	}
}

// Wake leaves a signal in ch, unless one is there already. It never blocks.
func Wake(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

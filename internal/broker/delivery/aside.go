package delivery

import (
	"context"
	"errors"

	"waybill/internal/store/tier"
)

// maxAside bounds the slices that are waiting for the archive at once, and so their memory.
const maxAside = 4

// setAside does again, on a goroutine of its own, a slice that has met the archive. The other subscriptions'
// chores go on meanwhile, and this one's wait for it.
func (d *Dispatcher) setAside(ctx context.Context, line int, s *subscription, done func(error)) {
	s.aside.Store(true)
	d.asides.Go(func() {
		err := ctx.Err()
		select {
		case d.asideTurns <- struct{}{}:
			err = d.choreSlice(ctx, line, s)
			<-d.asideTurns
		case <-ctx.Done():
		}
		s.aside.Store(false)
		done(err)
	})
}

// unlessArchived is for a caller that hurries a chore along. What needs the archive is left to the background.
func unlessArchived(ctx context.Context, s *subscription, hurry chore) (left bool, _ error) {
	if s.aside.Load() {
		return true, nil
	}
	s.working.Lock()
	defer s.working.Unlock()
	if err := hurry(tier.LocalOnly(ctx), s); !errors.Is(err, tier.ErrNotLocal) {
		return false, err
	}
	return true, nil
}

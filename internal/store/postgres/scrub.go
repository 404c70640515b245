package postgres

import (
	"context"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/store"
)

func (*snapshot) Scrub(context.Context) error { return store.ErrReadOnly }

// Scrub finishes the purge, after which no row holds what was deleted. PostgreSQL's own files are beyond it.
func (s *namespaceStore) Scrub(ctx context.Context) error {
	for {
		began, purged := time.Now(), false
		err := s.inTurn(ctx, func(ctx context.Context) (err error) {
			if s.deletedRanges.Load() > 0 {
				err = s.purgeSlice(ctx)
			}
			purged = s.deletedRanges.Load() == 0
			return err
		})
		if err != nil || purged {
			return err
		}
		// The purger is at work too, and commits must keep their share of the time.
		if !wait.Sleep(ctx, min(2*time.Since(began), purgeRetry)) {
			return ctx.Err()
		}
	}
}

package delivery

import (
	"context"
	"log/slog"
	"time"

	"waybill/internal/broker/commit"
)

const loadingLogInterval = 5 * time.Second

// watchLoading follows start-up's reading of the open pages. There are few of those, unless the store
// was written before pages could be parked, and then this reading is what parks them.
func (d *Dispatcher) watchLoading(ctx context.Context) {
	ticker := time.NewTicker(loadingLogInterval)
	defer ticker.Stop()
	logLoading(ctx, d.commits.Logger, ticker.C, func() (int64, error) {
		return commit.View(d.commits, func() (left int64, _ error) {
			for _, s := range d.subscriptions {
				left += s.ledger.Status().Unloaded
			}
			return left, nil
		})
	})
}

// logLoading writes a line for each tick until no page is left, and none if that is so by the first.
func logLoading(ctx context.Context, logger *slog.Logger, ticks <-chan time.Time, pagesLeft func() (int64, error)) {
	total, err := pagesLeft()
	for left, logged := total, false; left > 0 && err == nil; logged = true {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		if left, err = pagesLeft(); left > 0 {
			logger.Info("loading delivery records", "pages_left", left, "pages", total)
		} else if logged && err == nil {
			logger.Info("loaded delivery records", "pages", total)
		}
	}
}

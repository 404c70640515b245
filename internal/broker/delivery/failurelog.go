package delivery

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/commit"
	"waybill/internal/core/ledger"
)

// maxUnlogged bounds the lines that wait for a slow log. The records have every attempt anyway.
const maxUnlogged = 1 << 16

type failedAttempt struct {
	subscription string
	ledger.EndedAttempt
}

// failureLog writes a line for each failed attempt on a goroutine of its own, so that a failing
// subscriber or a stalled log delays no commit.
type failureLog struct {
	logger *slog.Logger
	// rate is the most lines in a second for one subscription; negative is no limit.
	rate int
	wake chan struct{}

	mu      sync.Mutex
	waiting []failedAttempt
	// counts holds the subscriptions that have failed in the present second.
	counts map[string]lineCount
}

type lineCount struct{ logged, skipped int }

func (l *failureLog) add(failures []failedAttempt) {
	if len(failures) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range failures {
		count := l.counts[f.subscription]
		if count.logged != l.rate && len(l.waiting) < maxUnlogged {
			l.waiting = append(l.waiting, f)
			count.logged++
		} else {
			count.skipped++
		}
		l.counts[f.subscription] = count
	}
	wait.Wake(l.wake)
}

func (l *failureLog) run(ctx context.Context) {
	defer l.endSecond()
	// secondEnds is nil while nothing fails, so an idle namespace has no timer.
	var secondEnds <-chan time.Time
	for {
		select {
		case <-l.wake:
			if secondEnds == nil {
				secondEnds = time.After(time.Second)
			}
			l.writeWaiting()
		case <-secondEnds:
			secondEnds = nil
			l.endSecond()
		case <-ctx.Done():
			l.writeWaiting()
			return
		}
	}
}

func (l *failureLog) writeWaiting() {
	l.mu.Lock()
	failures := l.waiting
	l.waiting = nil
	l.mu.Unlock()
	for i := range failures {
		l.write(&failures[i])
	}
}

func (l *failureLog) endSecond() {
	l.mu.Lock()
	counts := l.counts
	l.counts = map[string]lineCount{}
	l.mu.Unlock()
	for subscription, count := range counts {
		if count.skipped > 0 {
			l.logger.Warn("attempts failed faster than they could be logged", "subscription", subscription, "lines_skipped", count.skipped)
		}
	}
}

func (l *failureLog) write(f *failedAttempt) {
	fields := []any{
		"subscription", f.subscription, "event_id", f.Event.String(), "state", f.State.String(),
		"attempt", f.Number, "generation", f.Generation, "error_class", f.Class.String(),
		"version", f.Version, "status", f.Status, "excerpt", f.Excerpt, "last_attempt_at", commit.TimeOf(f.StartedAt),
	}
	if f.NextAttemptAt != 0 {
		fields = append(fields, "next_attempt_at", commit.TimeOf(f.NextAttemptAt))
	}
	l.logger.Warn("delivery attempt failed", fields...)
}

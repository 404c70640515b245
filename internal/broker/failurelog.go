package broker

import (
	"context"
	"log/slog"
	"sync"

	"waybill/internal/ledger"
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
	wake   chan struct{}

	mu      sync.Mutex
	waiting []failedAttempt
	skipped int
}

func (l *failureLog) add(failures []failedAttempt) {
	if len(failures) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	fit := min(len(failures), maxUnlogged-len(l.waiting))
	l.waiting, l.skipped = append(l.waiting, failures[:fit]...), l.skipped+len(failures)-fit
	signal(l.wake)
}

func (l *failureLog) run(ctx context.Context) {
	for last := false; !last; {
		select {
		case <-l.wake:
		case <-ctx.Done():
			last = true
		}
		l.mu.Lock()
		failures, skipped := l.waiting, l.skipped
		l.waiting, l.skipped = nil, 0
		l.mu.Unlock()
		for i := range failures {
			l.write(&failures[i])
		}
		if skipped > 0 {
			l.logger.Warn("attempts failed faster than they could be logged", "lines_skipped", skipped)
		}
	}
}

func (l *failureLog) write(f *failedAttempt) {
	fields := []any{
		"subscription", f.subscription, "event_id", f.Event.String(), "state", f.State.String(),
		"attempt", f.Number, "generation", f.Generation, "error_class", f.Class.String(),
		"version", f.Version, "status", f.Status, "excerpt", f.Excerpt, "last_attempt_at", timeOf(f.StartedAt),
	}
	if f.NextAttemptAt != 0 {
		fields = append(fields, "next_attempt_at", timeOf(f.NextAttemptAt))
	}
	l.logger.Warn("delivery attempt failed", fields...)
}

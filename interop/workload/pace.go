package workload

import (
	"context"
	"time"
)

// Pace is how long a client rests between its calls, until SetPace says otherwise.
const Pace = 12 * time.Millisecond

type pacing struct {
	rest     time.Duration
	replaced chan struct{}
}

// SetPace changes how long clients rest, and wakes those who are resting.
func (l *Load) SetPace(rest time.Duration) {
	if old := l.pacing.Swap(&pacing{rest, make(chan struct{})}); old != nil {
		close(old.replaced)
	}
}

// Rest waits as a client does, and reports whether the load still runs.
func (l *Load) Rest() bool { return l.rest(l.consuming) }

// rest reports whether to go on.
func (l *Load) rest(ctx context.Context) bool {
	p := l.pacing.Load()
	select {
	case <-time.After(p.rest):
	case <-p.replaced:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// restLonger is rest for a client that should run at half the pace.
func (l *Load) restLonger(ctx context.Context) bool {
	l.rest(ctx)
	return l.rest(ctx)
}

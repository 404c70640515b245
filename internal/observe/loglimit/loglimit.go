// Package loglimit keeps one statement from flooding the log. Whoever can reach a door can have
// it log a refusal as often as they like, so the limit is applied to every statement in one place.
package loglimit

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// burstSeconds is how many seconds' worth of lines may come at once.
const burstSeconds = 10

// Limiter gives each statement that logs its own allowance, and logs how many lines it left out.
type Limiter struct {
	out            slog.Handler
	linesPerSecond int

	mu sync.Mutex
	// statements is by program counter, and so bounded. Messages are not: net/http puts the
	// client's address in them.
	statements map[uintptr]*statement
}

type statement struct {
	allowance *rate.Limiter
	// skipped counts the lines left out since the last count was logged, and first is the first of them.
	skipped int
	first   slog.Record
}

// New returns a limiter that writes to out. A negative rate is no limit.
func New(out *slog.Logger, linesPerSecond int) *Limiter {
	return &Limiter{out: out.Handler(), linesPerSecond: linesPerSecond, statements: map[uintptr]*statement{}}
}

// Logger is the limited log. Debug lines, which someone has asked for, are never left out.
func (l *Limiter) Logger() *slog.Logger { return slog.New(handler{l.out, l}) }

func (l *Limiter) admit(r slog.Record) bool {
	if l.linesPerSecond < 0 || r.Level < slog.LevelInfo {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.statements[r.PC]
	if s == nil {
		s = &statement{allowance: rate.NewLimiter(rate.Limit(l.linesPerSecond), burstSeconds*l.linesPerSecond)}
		l.statements[r.PC] = s
	}
	if s.allowance.Allow() {
		return true
	}
	if s.skipped++; s.skipped == 1 {
		s.first = r.Clone()
		time.AfterFunc(time.Second, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.logCount(s)
		})
	}
	return false
}

// Flush logs the counts that are still waiting for the end of their second.
func (l *Limiter) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.statements {
		l.logCount(s)
	}
}

func (l *Limiter) logCount(s *statement) {
	if s.skipped > 0 {
		slog.New(l.out).Log(context.Background(), s.first.Level, "a line was repeated too often to log", "line", s.first.Message, "lines_skipped", s.skipped)
		s.skipped, s.first = 0, slog.Record{}
	}
}

type handler struct {
	slog.Handler
	limiter *Limiter
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	if !h.limiter.admit(r) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.limiter}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.limiter}
}

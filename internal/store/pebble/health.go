package pebble

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/time/rate"

	"waybill/internal/store"
)

// health turns the engine's ways of giving up (Fatalf, a panic, a failed write) into
// one lasting error. After a failed sync, memory may show rows that the disk lacks, so reads
// fail too. It is also the engine's logger.
type health struct {
	logger  *slog.Logger
	onFatal func(error)
	// The engine retries failed background work at once, which would flood the log.
	complaints rate.Sometimes

	// life ends at the first failure, which is its cause.
	life context.Context
	end  context.CancelCauseFunc
	once sync.Once
	// wedged means the engine stopped while holding its own locks.
	wedged atomic.Bool
}

func newHealth(logger *slog.Logger, onFatal func(error)) *health {
	h := &health{logger: cmp.Or(logger, slog.New(slog.DiscardHandler)), onFatal: onFatal}
	h.complaints = rate.Sometimes{First: 5, Interval: 10 * time.Second}
	h.life, h.end = context.WithCancelCause(context.Background())
	return h
}

func (h *health) err() error { return context.Cause(h.life) }

// fail returns the lasting error, which is the first.
func (h *health) fail(cause error) error {
	h.once.Do(func() {
		h.end(fmt.Errorf("the disk failed, and the server must be restarted: %w", nameCorruption(cause)))
		h.logger.Error("store failed", "error", cause)
		if h.onFatal != nil {
			h.onFatal(h.err())
		}
	})
	return h.err()
}

func (h *health) wedge(cause error) error {
	h.wedged.Store(true)
	return h.fail(cause)
}

// guard runs a call that writes. It needs its own goroutine because, once the engine has
// failed, the call may never return.
func (h *health) guard(call func() error) error {
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- h.wedge(fmt.Errorf("%v", cause))
			}
		}()
		done <- call()
	}()
	select {
	case err := <-done:
		return err
	case <-h.life.Done():
		if h.wedged.Load() {
			return h.err()
		}
	}
	select {
	case err := <-done:
		return err
	case <-time.After(time.Second):
		return h.wedge(h.err())
	}
}

func (h *health) listener() *pebble.EventListener {
	return &pebble.EventListener{
		BackgroundError: func(err error) { h.Errorf("%v", err) },
		// The default is Fatalf, but one bad block should fail only the reads that need it.
		DataCorruption: func(info pebble.DataCorruptionInfo) { h.Errorf("%s is corrupt: %v", info.Path, info.Details) },
	}
}

func (h *health) Infof(format string, args ...any) {
	h.logger.Debug("store", "detail", fmt.Sprintf(format, args...))
}

func (h *health) Errorf(format string, args ...any) {
	h.complaints.Do(func() { h.logger.Error("store error", "error", fmt.Sprintf(format, args...)) })
}

// Fatalf never returns: the engine would carry on as if the failed write had worked.
func (h *health) Fatalf(format string, args ...any) { h.halt(fmt.Errorf(format, args...)) }

// halt fails the store from one of the engine's goroutines, and keeps that goroutine for good.
func (h *health) halt(cause error) {
	_ = h.wedge(cause)
	select {}
}

func nameCorruption(err error) error {
	if err == nil || !pebble.IsCorruptionError(err) || errors.Is(err, store.ErrCorrupt) {
		return err
	}
	if info := pebble.ExtractDataCorruptionInfo(err); info != nil {
		return fmt.Errorf("%w: %s: %w", store.ErrCorrupt, info.Path, info.Details)
	}
	return fmt.Errorf("%w: %w", store.ErrCorrupt, err)
}

package bridge

import (
	"context"
	"fmt"

	"waybill/internal/broker"
)

// Batch is the next messages of a log.
type Batch struct {
	// Messages must stay as they are until Stored is called.
	Messages []Message
	// Reached gives the checkpoints that commit with Messages[from:to].
	Reached func(from, to int) []Checkpoint
	// Stored is called, by Add or Flush, once this batch and all before it are durable.
	Stored func()
}

// Feed is Store for a reader of a log, and lets it prepare one batch while the last is being
// written. It is for one goroutine, which must end with a Flush unless Add has failed.
type Feed struct {
	sink *Sink
	// pending is the write that is under way, or nil, and stored its batch's Stored.
	pending *write
	stored  func()
}

// Feed returns one with nothing under way.
func (k *Sink) Feed() *Feed { return &Feed{sink: k} }

// Add may return before its batch is durable, but not before the earlier ones are.
func (f *Feed) Add(ctx context.Context, b Batch) error {
	next := f.tryBegin(ctx, b)
	// If the earlier write is given up then its first try failed, and next with it.
	if err := f.Flush(ctx); err != nil {
		return err
	}
	if next != nil {
		f.pending, f.stored = next, b.Stored
		return nil
	}
	_, err := f.sink.storeWith(ctx, b.Messages, b.Reached)
	if err == nil {
		b.Stored()
	}
	return err
}

// tryBegin returns nil unless one commit takes the whole batch at the first try.
func (f *Feed) tryBegin(ctx context.Context, b Batch) *write {
	k, count := f.sink, len(b.Messages)
	if count == 0 || publishable(b.Messages, broker.MaxPublishEvents) < count {
		return nil
	}
	w := k.writeOf(b.Messages, k.checkpointDocuments(b.Reached(0, count)))
	if k.begin(ctx, w, f.pending) != nil {
		return nil
	}
	return w
}

// Flush returns nil once all that was added is durable.
func (f *Feed) Flush(ctx context.Context) error {
	w := f.pending
	if w == nil {
		return nil
	}
	f.pending = nil
	if err := f.sink.publish(ctx, w); err != nil {
		return fmt.Errorf("publish to %s: %w", f.sink.source.Topic, err)
	}
	f.stored()
	return nil
}

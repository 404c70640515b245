package bridge

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/event"
)

// write is events and checkpoints that are stored together and once, however many tries that takes.
//
// A commit that failed may have happened, and not every message has a dedup key. So each commit
// also writes a random mark over the source's last one, and finding it there settles the doubt.
// Another call may have written over it, but only a reader with dedup keys makes several at once.
type write struct {
	// build is called for each try, because the broker keeps what it is given.
	build       func() broker.Publication
	checkpoints []documents.Document
	mark        []byte

	// begun is the commit of the try that is under way, or nil.
	begun      *commit.Commit
	placements []broker.Placement
}

func newWrite(build func() broker.Publication, checkpoints []documents.Document) *write {
	return &write{build: build, checkpoints: checkpoints, mark: []byte(rand.Text())}
}

func (k *Sink) writeOf(run []Message, checkpoints []documents.Document) *write {
	return newWrite(func() broker.Publication {
		events := make([]event.Event, len(run))
		for i := range run {
			events[i] = run[i].Event
		}
		return broker.Publication{Topic: k.source.Topic, Events: events}
	}, checkpoints)
}

// begin starts a try. With an earlier write that is under way, the try succeeds only if that one's does.
func (k *Sink) begin(ctx context.Context, w, earlier *write) (err error) {
	step, marks := broker.Step{Publications: []broker.Publication{w.build()}}, w.mark
	if earlier != nil {
		// The two may share a commit, and so a doubt.
		step.After, marks = earlier.begun, slices.Concat(earlier.mark, w.mark)
	}
	step.Documents = append(slices.Clip(w.checkpoints), documents.Document{Kind: markKind, Name: k.source.Name, Value: marks})

	share := k.buffers.Share()
	defer share.Release()
	if err := share.Reserve(ctx, k.footprint(step.Publications[0].Events)); err != nil {
		return err
	}
	if w.placements, w.begun, err = k.ns.Begin(ctx, step); err == nil {
		share.ReleaseAfter(w.begun.Done())
	}
	return err
}

// finish returns nil once the write is durable. It makes whatever tries that needs, the first too.
func (k *Sink) finish(ctx context.Context, w *write) error {
	inDoubt := false
	err := k.keepTrying(ctx, func() error {
		if inDoubt {
			if marks, err := k.documents.Get(ctx, markKind, k.source.Name); err != nil || bytes.Contains(marks, w.mark) {
				return err
			}
			inDoubt = false
		}
		if w.begun == nil {
			if err := k.begin(ctx, w, nil); err != nil {
				return err
			}
		}
		err := w.begun.Wait(context.WithoutCancel(ctx))
		w.begun, inDoubt = nil, errors.Is(err, errs.ErrOutcomeUnknown)
		return err
	})
	if err == nil {
		k.committed.Store(true)
	}
	return err
}

// footprint counts the content twice: as it was read, and as it is written.
func (k *Sink) footprint(events []event.Event) int {
	bytes := k.ns.PublishFootprint(k.source.Topic, len(events))
	for i := range events {
		bytes += 2 * events[i].Size()
	}
	return bytes
}

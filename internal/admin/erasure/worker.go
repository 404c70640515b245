package erasure

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"waybill/internal/admin/audit"
	"waybill/internal/admin/origins"
	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/event"
)

// Worker carries out erasures.
type Worker struct {
	Logger *slog.Logger
	// Wrapped, if set, finds the events before a mark that wrap a message with the key, under another key of their own.
	Wrapped func(ctx context.Context, ns *broker.Namespace, key []byte, before uint64) ([]event.ID, error)
	// Origins, if set, are the servers that the store is a copy of, whose objects may hold the events too.
	Origins *origins.Registry
}

// A step is given every job that has come to it, so that they can share a costly one. It is run
// again if a crash or a failure follows it, so it must do no harm the second time.
type step struct {
	// name is stored, and shown.
	name string
	do   func(context.Context, *broker.Namespace, []*Job) error
}

const firstStep = "finding"

// steps is all that comes before done, in order. The job's own copy of the key goes before the files
// are scrubbed, so that one scrub destroys that too.
func (w Worker) steps() []step {
	return []step{
		{firstStep, each(w.findWrapped)},
		{"events", each(eraseEvents)},
		{"actions", each(func(ctx context.Context, ns *broker.Namespace, j *Job) error {
			return audit.ForgetKey(ctx, ns, j.Key, j.Digest)
		})},
		{"key", each(func(_ context.Context, _ *broker.Namespace, j *Job) error { j.Key, j.Also = nil, nil; return nil })},
		{"files", w.scrub},
	}
}

// each lets the other jobs go on when one fails.
func each(do func(context.Context, *broker.Namespace, *Job) error) func(context.Context, *broker.Namespace, []*Job) error {
	return func(ctx context.Context, ns *broker.Namespace, jobs []*Job) error {
		for _, j := range jobs {
			j.failure = do(ctx, ns, j)
		}
		return nil
	}
}

func (w Worker) findWrapped(ctx context.Context, ns *broker.Namespace, j *Job) (err error) {
	if w.Wrapped != nil {
		j.Also, err = w.Wrapped(ctx, ns, j.Key, j.Before)
	}
	return err
}

func eraseEvents(ctx context.Context, ns *broker.Namespace, j *Job) error {
	return ns.Erase(ctx, &j.Erasure, func(discarded int64) documents.Document {
		j.Discarded += discarded
		return j.document()
	})
}

func (w Worker) scrub(ctx context.Context, ns *broker.Namespace, _ []*Job) error {
	if err := w.Origins.Reach(ctx); err != nil {
		return err
	}
	return ns.Scrub(ctx)
}

// Run works off a namespace's erasures until ctx ends.
func (w Worker) Run(ctx context.Context, ns *broker.Namespace) {
	const firstPause, longestPause = 100 * time.Millisecond, time.Minute
	for pause := firstPause; ctx.Err() == nil; {
		var retry <-chan time.Time
		if err := w.Finish(ctx, ns); err == nil {
			pause = firstPause
		} else if ctx.Err() == nil {
			w.Logger.Error("an erasure failed and will be tried again", "namespace", ns.Name(), "error", err)
			retry, pause = time.After(pause), min(2*pause, longestPause)
		}
		select {
		case <-ctx.Done():
		case <-retry:
		case <-boardOf(ns).wake:
		}
	}
}

// Finish takes the erasures that are stored now as far as they will go. One call runs at a time.
func (w Worker) Finish(ctx context.Context, ns *broker.Namespace) error {
	boardOf(ns).origins.Store(w.Origins)
	stored, err := ns.Documents.List(ctx, documents.Query{Kind: documentKind, Prefix: runningPrefix})
	failures, steps := []error{err}, w.steps()
	waiting := make([][]*Job, len(steps)+1)
	for _, d := range stored {
		j, err := decodeJob(d.Name, d.Value)
		if failures = append(failures, err); err == nil {
			at := max(slices.IndexFunc(steps, func(s step) bool { return s.name == j.Step }), 0)
			waiting[at] = append(waiting[at], j)
		}
	}
	problems := &boardOf(ns).problems
	for i, s := range steps {
		if len(waiting[i]) == 0 {
			continue
		}
		stepErr := s.do(ctx, ns, waiting[i])
		for _, j := range waiting[i] {
			err := errors.Join(stepErr, j.failure)
			if err == nil {
				err = j.advance(ctx, ns, steps[i+1:])
			}
			if err != nil {
				problems.Store(j.ID, err.Error())
				failures = append(failures, fmt.Errorf("erasure %s, at the step %q: %w", j.ID, s.name, err))
				continue
			}
			problems.Delete(j.ID)
			waiting[i+1] = append(waiting[i+1], j)
		}
	}
	return errors.Join(failures...)
}

// advance stores that the job has only those steps left.
func (j *Job) advance(ctx context.Context, ns *broker.Namespace, left []step) error {
	if len(left) > 0 {
		j.Step = left[0].name
	} else {
		j.Step, j.DoneAt = "", now(ns)
	}
	return j.save(ctx, ns)
}

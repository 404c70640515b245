package sqs

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/notification"
	"waybill/internal/event"
)

const (
	// stepsPerSecond is how often a task moves messages, stores its progress and looks for a cancellation.
	stepsPerSecond = 10
	moveRetryDelay = time.Second
)

// mover runs the move tasks of one namespace. All that it knows of a task is in the stored history,
// so it can stop at any point and another carry on. Each message moves in one commit and so is
// never lost or doubled; only the count can fall behind, by one step at a crash.
type mover struct {
	ns namespace
	*moveSignals
	// paces is by source queue. Only the mover of RunMoves has it, and wrapperFor.
	paces      map[uint32]*rate.Limiter
	wrapperFor func(queue string) *notification.Wrapper
}

// moveSignals is what requests share with RunMoves. It is kept for good, so it must not refer to
// the namespace, which may close or be only a stand-in.
type moveSignals struct {
	wake chan struct{}
	// editing serialises changes to histories.
	editing sync.Mutex
}

var errUnknownOrigin = errors.New("CouldNotDetermineMessageSource")

func (s *Server) moverOf(ns namespace) *mover {
	signals, _ := s.moveSignals.LoadOrStore(ns.Name(), &moveSignals{wake: make(chan struct{}, 1)})
	return &mover{ns: ns, moveSignals: signals.(*moveSignals)}
}

// RunMoves carries out a namespace's move tasks, those from before a restart too, until ctx ends.
func (s *Server) RunMoves(ctx context.Context, ns *broker.Namespace) {
	m := s.moverOf(partsOf(ns))
	m.paces = map[uint32]*rate.Limiter{}
	m.wrapperFor = func(queue string) *notification.Wrapper {
		return &notification.Wrapper{Namespace: ns, Signers: s.Signers, Queue: queue}
	}
	for {
		next := time.After(time.Second / stepsPerSecond)
		if err := m.stepAll(ctx); err != nil {
			if !awsapi.WorthRetrying(err) {
				s.Logger.Error("SQS move tasks are held up", "namespace", ns.Name(), "error", err)
			}
			next = time.After(moveRetryDelay)
		} else if len(m.paces) == 0 {
			next = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-next:
		case <-m.wake:
		}
	}
}

func (m *mover) notify() { wait.Wake(m.wake) }

func (m *mover) stepAll(ctx context.Context) error {
	documents, err := m.ns.Documents.List(ctx, documents.Query{Kind: historyKind})
	for _, document := range documents {
		if queueID, badName := strconv.ParseUint(document.Name, 10, 32); badName == nil {
			err = errors.Join(err, m.step(ctx, uint32(queueID)))
		}
	}
	return err
}

// step moves the messages that a queue's active task is due to, and stores what became of the task.
func (m *mover) step(ctx context.Context, queueID uint32) error {
	history, err := m.load(ctx, queueID)
	if err != nil {
		return err
	}
	source, err := m.ns.Subscriptions.Settings(history.Queue)
	if errors.Is(err, errs.ErrNotFound) || err == nil && source.ID != queueID {
		delete(m.paces, queueID)
		return m.update(ctx, queueID, func(history *moveHistory) error {
			history.Tasks = nil
			return nil
		})
	}
	task := history.active()
	if err != nil || task == nil {
		delete(m.paces, queueID)
		return err
	}
	var moved int64
	var failure error
	if task.Status == taskRunning && task.Moved < task.ToMove {
		count := m.allowance(queueID, task)
		if count == 0 {
			return nil
		}
		if moved, failure = m.move(ctx, source.Name, task.Destination, count); moved == 0 && failure == nil {
			// What is left may be paused, or behind a message of its group that someone is looking at.
			if stats, err := m.ns.Subscriptions.Stats(source.Name); err == nil && visibleMessages(&stats) > 0 {
				return nil
			}
		}
	}
	return m.update(context.WithoutCancel(ctx), queueID, func(history *moveHistory) error {
		// A reload in the meantime may have undone the task's start.
		if current := history.active(); current != nil && current.Handle == task.Handle {
			current.advance(moved, failure)
		}
		return nil
	})
}

// allowance takes as many moves as the task's rate permits now.
func (m *mover) allowance(queueID uint32, task *moveTask) int {
	perSecond := cmp.Or(task.PerSecond, maxMovesPerSecond)
	pace := m.paces[queueID]
	if pace == nil || pace.Limit() != rate.Limit(perSecond) {
		pace = rate.NewLimiter(rate.Limit(perSecond), perSecond/stepsPerSecond+1)
		m.paces[queueID] = pace
	}
	count := int(min(int64(pace.Tokens()), task.ToMove-task.Moved))
	pace.AllowN(time.Now(), count)
	return count
}

func (t *moveTask) advance(moved int64, failure error) {
	t.Moved += moved
	switch {
	case t.Status == taskCancelling:
		t.Status = taskCancelled
	case awsapi.WorthRetrying(failure):
	case errors.Is(failure, errs.ErrNotFound):
		t.Status, t.FailureReason = taskFailed, queueDoesNotExist.Code
	case failure != nil:
		t.Status, t.FailureReason = taskFailed, failure.Error()
	case moved == 0 || t.Moved >= t.ToMove:
		t.Status = taskCompleted
	}
}

// move goes one message at a time, so that a failure part-way cannot reorder a group.
func (m *mover) move(ctx context.Context, source, destination string, count int) (moved int64, err error) {
	deliveries, err := m.ns.Workers.Receive(ctx, source, delivery.ReceiveOptions{Max: count, Volatile: true, KeyRuns: true})
	// Volatile leases never run out, so each must be settled even while the server stops.
	ctx = context.WithoutCancel(ctx)
	var unmoved []delivery.Receipt
	for _, d := range deliveries {
		if err == nil {
			err = m.moveOne(ctx, source, destination, d)
		}
		if err == nil {
			moved++
		} else {
			unmoved = append(unmoved, d.Receipt)
		}
	}
	if unmoved != nil {
		// This fails only if the queue is gone or the namespace reloads, and either ends the leases.
		_, _ = m.ns.Workers.Settle(ctx, source, ledger.Outcome{Action: ledger.Unsent}, unmoved...)
	}
	return moved, err
}

func (m *mover) moveOne(ctx context.Context, source, destination string, d delivery.Delivery) error {
	if destination == "" {
		if len(d.Event.Deaths) == 0 {
			return errUnknownOrigin
		}
		destination = d.Event.Deaths[0].Subscription
	}
	// The moved event has no history to make an envelope from, so it takes its envelope along.
	moved, err := m.wrapperFor(source).Wrap(ctx, &d)
	if err != nil {
		return err
	}
	_, err = m.ns.Commit(ctx, broker.Step{
		Strict:       true,
		Settlements:  []delivery.Settlement{{Subscription: source, Outcome: ledger.Outcome{Action: ledger.Ack}, Receipts: []delivery.Receipt{d.Receipt}}},
		Publications: []broker.Publication{{Subscription: destination, Events: []event.Event{ledger.Afresh(moved)}, Urgent: true}},
	})
	return err
}

// Package lab sends the same events through a classic queue, a log with consumer groups and a
// Waybill subscription, all on the real engine, and reports what each did with them.
//
// A run is nothing but its list of moves. Each look at it replays them in a new namespace that is
// held in memory and has a clock of its own. So there are no sessions to keep or expire, any node
// can answer, and an address can be sent to a colleague.
package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/broker"
	"waybill/internal/event"
	"waybill/internal/store/pebble"
)

const (
	roundLength = time.Minute
	// slowRounds is how long a slow worker takes over one event.
	slowRounds = 3
	// expiredAtOnce is how many events Expire removes.
	expiredAtOnce = 4
)

// running bounds the runs of a process, and so what the lab can take from real deliveries.
var running = make(chan struct{}, 2)

type lab struct {
	Setup
	ns        *broker.Namespace
	unixMilli atomic.Int64
	lanes     []*lane
	caption   string
	// idleRounds counts the latest rounds in which nothing moved but attempts that can never succeed.
	idleRounds int
}

// Run plays the moves from the start, when billing has two workers and nothing is published.
// A move that is not allowed gives errs.ErrInvalid.
func Run(ctx context.Context, moves Moves) (_ *Snapshot, err error) {
	select {
	case running <- struct{}{}:
		defer func() { <-running }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	db, err := pebble.Open("lab", pebble.Options{FS: vfs.NewMem(), MemTableBytes: 1 << 20})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	l := &lab{}
	l.unixMilli.Store(time.Date(2026, 1, 1, 9, 0, 0, 0, time.UTC).UnixMilli())
	now := func() time.Time { return time.UnixMilli(l.unixMilli.Load()) }
	if l.ns, err = broker.Open(ctx, "lab", db.Opener("lab"), broker.Options{Now: now, CacheBytes: 1 << 20}); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, l.ns.Close()) }()

	if err := l.start(ctx); err != nil {
		return nil, err
	}
	for _, move := range moves {
		if err := l.play(ctx, move); err != nil {
			return nil, err
		}
	}
	return l.snapshot(ctx)
}

func (l *lab) start(ctx context.Context) error {
	log, logErr := newGroupTransport(ctx, l.ns)
	waybill, waybillErr := newWaybillTransport(ctx, l.ns)
	if err := errors.Join(logErr, waybillErr); err != nil {
		return err
	}
	queue := &queueTransport{subscriptions{ns: l.ns, prefix: "queue.", labels: map[event.ID]Label{}}}
	l.lanes = []*lane{{kind: Queue, transport: queue}, {kind: Log, transport: log}, {kind: Waybill, transport: waybill}}
	if err := l.addService(ctx); err != nil {
		return err
	}
	l.addWorker(0)
	l.caption = "Billing has two workers in each lane. Publish a few events, then step."
	return nil
}

func (l *lab) play(ctx context.Context, move Move) error {
	o, err := l.read(move)
	if err != nil {
		return err
	}
	if move != Step && move != HandOut {
		l.idleRounds = 0
	}
	switch o.verb {
	case string(Publish):
		err = l.publish(ctx, l.Next(move))
	case string(HandOut):
		err = l.handOut(ctx)
	case string(Step):
		err = l.step(ctx)
	case string(AddService):
		err = l.addService(ctx)
	case string(Expire):
		err = l.expire(ctx)
	case verbWorker:
		l.addWorker(o.service)
	case verbSlow:
		l.toggleSlow(o)
	case verbCrash:
		l.crash(o)
	case verbFail:
		err = l.togglePoison(ctx, o.label)
	case verbRedrive:
		l.caption = fmt.Sprintf("Any dead letter of %s is redriven, with a new retry budget and the same idempotency key.", o.label)
		err = l.redrive(ctx, o.label)
	case verbReplay:
		err = l.replay(ctx, o.service)
	}
	if err != nil {
		return fmt.Errorf("lab: %s: %w", move, err)
	}
	l.Moves = append(l.Moves, move)
	return l.ns.Tick(ctx)
}

func (l *lab) eachLane(do func(*lane) error) error {
	for _, ln := range l.lanes {
		if err := do(ln); err != nil {
			return fmt.Errorf("%s: %w", ln.kind, err)
		}
	}
	return nil
}

func (l *lab) publish(ctx context.Context, label Label) error {
	l.Published = append(l.Published, label)
	l.caption = fmt.Sprintf("%s is published: copied into each queue, appended to partition %d, and stored once with a record for each subscription.",
		label, partitionOf(label))
	return l.eachLane(func(ln *lane) error { return ln.transport.publish(ctx, label) })
}

func (l *lab) addService(ctx context.Context) error {
	name := l.NextService()
	l.Services = append(l.Services, Service{Name: name, Slow: []bool{false}})
	l.caption = fmt.Sprintf("The service %s joins with one worker, and asks each lane for all that it has.", name)
	return l.eachLane(func(ln *lane) error {
		ln.pools = append(ln.pools, &pool{service: name, workers: []*worker{{}}})
		return ln.transport.join(ctx, name)
	})
}

func (l *lab) addWorker(service int) {
	s := &l.Services[service]
	s.Slow = append(s.Slow, false)
	for _, ln := range l.lanes {
		ln.pools[service].workers = append(ln.pools[service].workers, &worker{})
	}
	l.caption = fmt.Sprintf("Worker %d joins %s.", len(s.Slow), s.Name)
}

func (l *lab) toggleSlow(o order) {
	s := &l.Services[o.service]
	s.Slow[o.worker] = !s.Slow[o.worker]
	pace := "one round"
	if s.Slow[o.worker] {
		pace = fmt.Sprintf("%d rounds", slowRounds)
	}
	l.caption = fmt.Sprintf("Worker %d of %s now takes %s over an event.", o.worker+1, s.Name, pace)
}

func (l *lab) crash(o order) {
	for _, ln := range l.lanes {
		ln.pools[o.service].workers[o.worker].doomed = true
	}
	l.caption = fmt.Sprintf("Worker %d of %s will crash after handling an event, before it can ack.", o.worker+1, l.Services[o.service].Name)
}

func (l *lab) togglePoison(ctx context.Context, label Label) error {
	i := slices.Index(l.Poisoned, label)
	if i < 0 {
		l.Poisoned = append(l.Poisoned, label)
		l.caption = fmt.Sprintf("From now on, every attempt at %s fails.", label)
		return nil
	}
	l.Poisoned = slices.Delete(l.Poisoned, i, i+1)
	l.caption = fmt.Sprintf("The bug that %s hit is fixed, and any dead letter of it is redriven.", label)
	return l.redrive(ctx, label)
}

func (l *lab) redrive(ctx context.Context, label Label) error {
	return l.eachLane(func(ln *lane) error { return ln.transport.redrive(ctx, label) })
}

func (l *lab) replay(ctx context.Context, service int) error {
	var again []string
	err := l.eachLane(func(ln *lane) error {
		count, err := ln.replay(ctx, ln.pools[service])
		again = append(again, fmt.Sprintf("%s offers %d", ln.kind.inSentence(), count))
		return err
	})
	l.caption = fmt.Sprintf("The service %s asks for everything again: %s.", l.Services[service].Name, strings.Join(again, ", "))
	return err
}

func (l *lab) expire(ctx context.Context) error {
	var expired []Label
	err := l.eachLane(func(ln *lane) error {
		gone, err := ln.transport.expire(ctx, expiredAtOnce)
		if ln.kind == Log {
			expired = gone
		}
		return err
	})
	l.caption = fmt.Sprintf("Retention takes %s from the logs.", list(expired))
	return err
}

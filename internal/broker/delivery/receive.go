package delivery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// Limits on one receive.
const (
	MaxReceive = 10_000
	// MaxReceiveBytes is of bodies. The delivery that reaches it is the last.
	MaxReceiveBytes = 8 << 20
)

// Delivery is a leased event. Its idempotency key is event.IdempotencyKey(Event.ID, subscription).
type Delivery struct {
	Event *event.Event
	// Topic is where the event was published; empty if it was sent straight to a subscription.
	Topic string
	// Receipt.Attempt is the attempt number, from 1.
	Receipt Receipt
	// Generation is 0 until the first replay.
	Generation uint32
	// Failures is how much of the retry budget earlier attempts have spent.
	Failures uint32
	// FirstAttemptAt and LeaseEndsAt are Unix milliseconds; LeaseEndsAt is zero for a lease with no deadline.
	FirstAttemptAt, LeaseEndsAt int64
	// Limited says that a new record may be lost for want of a worker with room, so that it matters
	// whether this delivery's ack comes before or after a publish.
	Limited bool
}

// ReceiveOptions are the terms of one receive.
type ReceiveOptions struct {
	// Max of zero is one.
	Max  int
	Wait time.Duration
	// MaxBytes, if positive, lowers MaxReceiveBytes.
	MaxBytes int
	// Scope, if set, limits the receive to some partitions. It serves one receive only.
	Scope *ledger.Scope
	// Lease counts only if HasLease is set; otherwise the subscription's applies. Zero ends at once.
	Lease    time.Duration
	HasLease bool
	// Volatile leases have no deadline and end with the process, at no cost to the retry budget.
	// The caller must settle each of them. With Timed they have the deadline too.
	Volatile, Timed bool
	// AutoAck settles each delivery before it is returned.
	AutoAck bool
	// KeyRuns lets one receive take several consecutive deliveries of a key.
	KeyRuns bool
	// PreferUntried takes deliveries that have not failed before those that have.
	PreferUntried bool
	// ForPush must be set exactly when the subscription has Push; otherwise ErrConflict, also for
	// a receive that is waiting when that changes.
	ForPush bool
	// Owner must be the subscription's, if that has one; otherwise ErrExclusive.
	Owner string
	// MaxInFlight, if positive, leases nothing that would put more of the subscription in flight.
	// A receive that finds it reached gets ErrInFlightLimit.
	MaxInFlight int64
	// BeforeRead is as for a consumer. It is not called while there is nothing to deliver.
	BeforeRead func(ctx context.Context, count, bodyBytes int) error
}

// Receive leases up to opts.Max deliveries, waiting up to opts.Wait for the first. If ctx ends
// first, nothing stays leased.
func (ws Workers) Receive(ctx context.Context, subscription string, opts ReceiveOptions) ([]Delivery, error) {
	switch {
	case opts.Max < 0 || opts.Max > MaxReceive:
		return nil, errs.Invalid("max must be from 1 to %d, not %d", MaxReceive, opts.Max)
	case opts.Lease < 0 || opts.Lease > catalog.MaxLease:
		return nil, errs.Invalid("lease must be from 0s to 24h")
	}
	d := ws.Current()
	s, err := d.find(subscription)
	if err != nil {
		return nil, err
	}
	c := &Consumer{
		dispatcher: d, subscription: s, wake: make(chan struct{}, 1),
		ConsumerOptions: ConsumerOptions{Owner: opts.Owner, AutoAck: opts.AutoAck, BeforeRead: opts.BeforeRead},
		maxLeases:       max(opts.Max, 1), maxInFlight: opts.MaxInFlight, keyRuns: opts.KeyRuns, forPush: opts.ForPush,
	}
	firstLook, err := d.enlist(c, &opts)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	leases, err := d.await(ctx, c, firstLook, opts.Wait)
	if err != nil || len(leases) == 0 {
		return nil, err
	}
	deliveries, err := c.read(ctx, leases)
	if err == nil && len(deliveries) == 0 && opts.Scope == nil {
		// Their events were lost, and an answer of "nothing" would hide those that follow.
		opts.Wait -= time.Since(began)
		return ws.Receive(ctx, subscription, opts)
	}
	return deliveries, err
}

// enlist adds a receive to those waiting, and returns the first commit that can serve it.
func (d *Dispatcher) enlist(c *Consumer, opts *ReceiveOptions) (firstLook *commit.Commit, err error) {
	return commit.View(d.commits, func() (*commit.Commit, error) {
		s := c.subscription
		if err := s.admits(c); err != nil {
			return nil, err
		}
		if d.applyLimits(s); c.atInFlightLimit() {
			return nil, errs.ErrInFlightLimit
		}
		lease := s.Lease
		if opts.HasLease {
			lease = opts.Lease
		}
		c.terms = ledger.Terms{LeaseMillis: lease.Milliseconds(), Volatile: opts.Volatile, PreferUntried: opts.PreferUntried}
		c.terms.Timed, c.terms.Scope, c.maxBytes = opts.Timed, opts.Scope, opts.MaxBytes
		c.enlistedAt, s.receivers = d.commits.Now, append(s.receivers, c)
		d.touch(s)
		return d.commits.Open(), nil
	})
}

// pagingGrace is how long past its wait a receive stays for parked records that may be due.
const pagingGrace = 10 * time.Second

// noteDecided tells the receives that have got nothing whether that is the answer.
func (s *subscription) noteDecided() {
	for _, c := range s.receivers {
		if !c.decided && !s.ledger.Undecided(c.enlistedAt) && !s.resolving(c.enlistedAt) {
			if c.decided = true; c.overdue {
				wait.Wake(c.wake)
			}
		}
	}
}

// failUndecided ends the receives that wait for a read which has failed.
func (s *subscription) failUndecided(err error) {
	for _, c := range slices.Clone(s.receivers) {
		if !c.decided {
			c.end(err)
		}
	}
}

func (d *Dispatcher) await(ctx context.Context, c *Consumer, firstLook *commit.Commit, longest time.Duration) (leases []lease, err error) {
	var patience, grace <-chan time.Time
	if longest > 0 {
		timer := time.NewTimer(longest)
		defer timer.Stop()
		patience = timer.C
	}
	looked := firstLook.Done()
	if longest > 0 {
		looked = nil
	}
	for {
		graceOver := false
		select {
		case <-grace:
			graceOver = true
		case <-patience:
			patience, looked = nil, firstLook.Done()
			continue
		case <-looked:
		case <-c.wake:
		case <-d.commits.Done():
		case <-ctx.Done():
		}
		syncing, paging := false, false
		err = d.commits.Locked(func() error {
			if ctx.Err() != nil && c.ended == nil {
				c.end(ctx.Err())
			}
			// An answer of "nothing" must not come just because a page has yet to be read.
			syncing, c.overdue = len(c.open)+len(c.syncing) > 0, true
			if paging = !c.decided && !graceOver && c.ended == nil && !syncing && len(c.ready) == 0; !paging && len(c.ready) == 0 {
				c.leave()
			}
			leases = c.ready
			return c.ended
		})
		if err != nil || !syncing && !paging {
			return leases, err
		}
		if paging && grace == nil {
			grace = time.After(pagingGrace)
		}
		patience, looked = nil, nil
	}
}

// deliveries reads the events of durable leases. On an error none of them stays leased.
func (d *Dispatcher) deliveries(ctx context.Context, s *subscription, leases []lease) ([]Delivery, error) {
	deliveries := make([]Delivery, 0, len(leases))
	reader := log.Reader{}
	for i := range leases {
		if reader.Full() {
			s.noteEventsRead(leases[:i])
			return deliveries, d.giveBack(s, leases[i:])
		}
		l := &leases[i]
		ev, err := reader.Read(ctx, l.partition, l.offset, len(leases)-i)
		if err == nil && ev == nil {
			err = d.commits.Locked(func() error { d.failIfLost(s, l); return nil })
		}
		if ev != nil && l.corrected {
			ev, err = d.withCorrectedBody(ctx, s, ev)
		}
		if err != nil {
			if errors.Is(err, errs.ErrDamaged) {
				d.commits.Logger.Error("a delivery cannot be read", "subscription", s.id, "error", err)
			}
			s.noteEventsRead(leases[:i])
			d.noteReadFailure(s, &s.readFailures.ofEvent, faultOf(ctx, err), l.Receipt.Seq)
			return nil, cmp.Or(d.giveBack(s, leases), err)
		}
		if l.Event = ev; ev != nil {
			deliveries = append(deliveries, l.Delivery)
		}
	}
	s.noteEventsRead(leases)
	return deliveries, nil
}

func (d *Dispatcher) giveBack(s *subscription, leases []lease) error {
	return d.commits.Locked(func() error { d.takeBack(s, leases); return nil })
}

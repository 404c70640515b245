package broker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"waybill/internal/event"
	"waybill/internal/ledger"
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
	// FirstAttemptAt and LeaseEndsAt are Unix milliseconds; LeaseEndsAt is zero for a volatile lease.
	FirstAttemptAt, LeaseEndsAt int64
}

// ReceiveOptions are the terms of one receive.
type ReceiveOptions struct {
	// Max of zero is one.
	Max  int
	Wait time.Duration
	// Lease counts only if HasLease is set; otherwise the subscription's applies. Zero ends at once.
	Lease    time.Duration
	HasLease bool
	// Volatile leases have no deadline and end with the process, at no cost to the retry budget.
	// The caller must settle each of them.
	Volatile bool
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
}

// Receive leases up to opts.Max deliveries, waiting up to opts.Wait for the first. If ctx ends
// first, nothing stays leased.
func (n *Namespace) Receive(ctx context.Context, subscription string, opts ReceiveOptions) ([]Delivery, error) {
	switch {
	case opts.Max < 0 || opts.Max > MaxReceive:
		return nil, invalid("max must be from 1 to %d, not %d", MaxReceive, opts.Max)
	case opts.Lease < 0 || opts.Lease > MaxLease:
		return nil, invalid("lease must be from 0s to 24h")
	}
	e, s, err := n.find(subscription)
	if err != nil {
		return nil, err
	}
	c := &Consumer{
		engine: e, subscription: s, wake: make(chan struct{}, 1),
		ConsumerOptions: ConsumerOptions{Owner: opts.Owner},
		maxLeases:       max(opts.Max, 1), maxInFlight: opts.MaxInFlight, keyRuns: opts.KeyRuns, forPush: opts.ForPush,
	}
	firstLook, err := e.enlist(ctx, c, &opts)
	if err != nil {
		return nil, err
	}
	leases, err := e.await(ctx, c, firstLook, opts.Wait)
	if err != nil || len(leases) == 0 {
		return nil, err
	}
	return e.deliveries(ctx, s, leases)
}

// enlist adds a receive to those waiting, and returns the first commit that can serve it.
func (e *engine) enlist(ctx context.Context, c *Consumer, opts *ReceiveOptions) (firstLook *Commit, err error) {
	s := c.subscription
	for {
		err := e.locked(func() error {
			if s.Deleted {
				return notFound("subscription", s.Name)
			}
			if err := s.admits(c); err != nil {
				return err
			}
			if c.atInFlightLimit() {
				return ErrInFlightLimit
			}
			// An answer of "nothing" must not come just because the window has yet to be filled.
			if len(s.ledger.Wanted(1)) > 0 && !s.ledger.HasReady() {
				return nil
			}
			lease := s.Lease
			if opts.HasLease {
				lease = opts.Lease
			}
			c.terms = ledger.Terms{LeaseMillis: lease.Milliseconds(), Volatile: opts.Volatile, PreferUntried: opts.PreferUntried}
			s.receivers = append(s.receivers, c)
			e.touch(s)
			firstLook = e.open
			return nil
		})
		if err != nil || firstLook != nil {
			return firstLook, err
		}
		if err := e.pageIn(ctx, s); err != nil {
			return nil, err
		}
	}
}

func (e *engine) await(ctx context.Context, c *Consumer, firstLook *Commit, wait time.Duration) (leases []lease, err error) {
	var patience <-chan time.Time
	if wait > 0 {
		timer := time.NewTimer(wait)
		defer timer.Stop()
		patience = timer.C
	}
	looked := firstLook.Done()
	if wait > 0 {
		looked = nil
	}
	for {
		select {
		case <-patience:
			patience, looked = nil, firstLook.Done()
			continue
		case <-looked:
		case <-c.wake:
		case <-e.done:
		case <-ctx.Done():
		}
		syncing := false
		err = e.locked(func() error {
			if ctx.Err() != nil && c.ended == nil {
				c.end(ctx.Err())
			}
			if syncing = len(c.claimed) > 0; len(c.ready) == 0 {
				c.leave()
			}
			leases = c.ready
			return c.ended
		})
		if err != nil || !syncing {
			return leases, err
		}
		patience, looked = nil, nil
	}
}

// deliveries reads the events of durable leases. On an error none of them stays leased.
func (e *engine) deliveries(ctx context.Context, s *subscription, leases []lease) ([]Delivery, error) {
	deliveries := make([]Delivery, 0, len(leases))
	reader := eventReader{engine: e}
	for i := range leases {
		if reader.full() {
			return deliveries, e.giveBack(s, leases[i:])
		}
		l := &leases[i]
		ev, err := reader.read(ctx, l.partition, l.offset, len(leases)-i)
		if err == nil && ev == nil {
			// A purge may have come since the claim. If none did, the store has lost the event.
			err = e.locked(func() error {
				if r := s.ledger.Find(l.Receipt.Seq); r != nil && !r.Settled() && r.Generation == l.Generation {
					return missingEvent(l.partition, l.offset)
				}
				return nil
			})
		}
		if err != nil {
			if errors.Is(err, ErrDamaged) {
				e.ns.log.Error("a delivery cannot be read", "subscription", s.id, "error", err)
			}
			return nil, cmp.Or(e.giveBack(s, leases), err)
		}
		if l.Event = ev; ev != nil {
			deliveries = append(deliveries, l.Delivery)
		}
	}
	return deliveries, nil
}

func (e *engine) giveBack(s *subscription, leases []lease) error {
	return e.locked(func() error { e.unclaim(s, leases); return nil })
}

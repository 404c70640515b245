package delivery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/store/tier"
)

// Workers is a namespace as those who take and settle its deliveries see it.
type Workers struct{ Current func() *Dispatcher }

// ConsumerOptions are the terms of an attached consumer.
type ConsumerOptions struct {
	// Prefetch bounds this consumer's unsettled deliveries; zero is no limit.
	Prefetch int
	Shared   *Credit
	// A consumer gets deliveries only when those of higher Priority are full. Equals take turns.
	Priority int
	// Exclusive gives ErrExclusive if there is another consumer, and to any that comes later.
	Exclusive bool
	// Owner must be the subscription's, if that has one; otherwise ErrExclusive.
	Owner string
	// AutoAck has Next settle each delivery before it returns it. It ignores Prefetch and spends none of
	// Shared, but waits while others have spent all of that.
	AutoAck bool
	// BeforeRead, if set, is told by Next how many events and bytes of bodies it is about to fetch, and
	// may wait. That lets a door bound what many consumers hold together. Its error is Next's.
	BeforeRead func(ctx context.Context, count, bodyBytes int) error
}

// consumerBacklog is how many deliveries may wait for Next, whatever the prefetch.
const consumerBacklog = 1024

// Consumer is attached to a subscription, with volatile leases. A consumer that stops
// calling Next costs bounded memory and holds a bounded number of records.
type Consumer struct {
	ConsumerOptions
	dispatcher   *Dispatcher
	subscription *subscription
	terms        ledger.Terms
	// A waiting receive is a consumer that leaves after its first deliveries. These are for it.
	maxLeases        int
	maxBytes         int
	maxInFlight      int64
	keyRuns, forPush bool
	// decided is set once nothing that was due at enlistedAt can still be found, and overdue once the wait is over.
	enlistedAt       int64
	decided, overdue bool

	// open holds the leases in the open commit, syncing those in the one that is syncing, and ready those that are durable.
	open, syncing, ready []lease
	openBytes            int
	// held counts the leases that have not ended.
	held  int
	ended error
	wake  chan struct{}
}

// Attach adds a consumer to a subscription.
func (ws Workers) Attach(name string, opts ConsumerOptions) (*Consumer, error) {
	if opts.AutoAck {
		opts.Prefetch = 0
	}
	d := ws.Current()
	return view(d, name, func(s *subscription) (*Consumer, error) {
		c := &Consumer{ConsumerOptions: opts, dispatcher: d, subscription: s, wake: make(chan struct{}, 1)}
		if err := s.admits(c); err != nil {
			return nil, err
		}
		if len(s.consumers) > 0 && (opts.Exclusive || s.consumers[0].Exclusive) {
			return nil, errs.ErrExclusive
		}
		d.applyLimits(s)
		c.terms = ledger.Terms{Volatile: true, Holder: (*leaseHolder)(c)}
		at := len(s.consumers)
		for at > 0 && s.consumers[at-1].Priority < c.Priority {
			at--
		}
		s.consumers = slices.Insert(s.consumers, at, c)
		if credit := c.Shared; credit != nil {
			if credit.dispatcher != d {
				credit.dispatcher, credit.held, credit.consumers, credit.freed = d, 0, nil, false
			}
			credit.consumers = append(credit.consumers, c)
		}
		d.touch(s)
		return c, nil
	})
}

func (s *subscription) admits(c *Consumer) error {
	switch {
	case s.Deleted:
		return errs.NotFound("subscription", s.Name)
	case s.Owner != "" && s.Owner != c.Owner:
		return errs.ErrExclusive
	case s.Push != nil && !c.forPush:
		return errs.Conflict("subscription %q is pushed, so workers cannot pull from it", s.Name)
	case s.Push == nil && c.forPush:
		return errs.Conflict("subscription %q is not pushed", s.Name)
	}
	return nil
}

// leaseHolder is a Consumer as the ledger sees it.
type leaseHolder Consumer

func (h *leaseHolder) LeaseEnded() {
	h.held--
	if credit := h.Shared; credit != nil && !h.AutoAck {
		if credit.spent() {
			credit.free()
		}
		credit.held--
	}
}

// Next waits for deliveries, and returns at most MaxReceiveBytes of them. It gives ErrNotFound
// once the subscription is deleted, and ErrUnavailable after Detach or if the namespace reloads
// or closes. While the archive cannot be read it returns nothing, to be called again. One goroutine calls it.
func (c *Consumer) Next(ctx context.Context) ([]Delivery, error) {
	d := c.dispatcher
	for {
		var leases []lease
		if err := d.commits.Locked(func() error { leases = c.takeReady(); return c.ended }); err != nil {
			return nil, err
		}
		if len(leases) == 0 {
			select {
			case <-c.wake:
			case <-d.commits.Done():
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			continue
		}
		deliveries, err := c.read(ctx, leases)
		if len(deliveries) < len(leases) {
			// What was leased meanwhile must not overtake what has been given back. If the pipeline has stopped, so has the consumer.
			_ = d.commits.Locked(func() error { c.takeBackQueued(); return nil })
		}
		if errors.Is(err, tier.ErrUnreadable) {
			// An error would end the connection, with its other consumers.
			const archiveRetry = 250 * time.Millisecond
			time.Sleep(archiveRetry)
			return nil, ctx.Err()
		} else if err != nil || len(deliveries) > 0 {
			return deliveries, err
		}
	}
}

func (c *Consumer) read(ctx context.Context, leases []lease) ([]Delivery, error) {
	d := c.dispatcher
	if c.BeforeRead != nil {
		bytes := 0
		for i := range leases {
			bytes += int(leases[i].bodyBytes)
		}
		if err := c.BeforeRead(ctx, len(leases), bytes); err != nil {
			return nil, cmp.Or(d.giveBack(c.subscription, leases), err)
		}
	}
	deliveries, err := d.deliveries(ctx, c.subscription, leases)
	if d.opts.Tracer != nil && err == nil {
		d.trace(c, deliveries)
	}
	if err != nil || !c.AutoAck {
		return deliveries, err
	}
	// The ack comes after the read because it frees the body, and before the return because at
	// most once was asked for.
	return deliveries, d.commits.Apply(context.WithoutCancel(ctx), func() error {
		for i := range deliveries {
			d.report(c.subscription, deliveries[i].Receipt, ledger.Ack)
		}
		return nil
	})
}

func (c *Consumer) takeReady() []lease {
	n := 0
	for bytes := 0; n < len(c.ready) && bytes < MaxReceiveBytes; n++ {
		bytes += int(c.ready[n].bodyBytes)
	}
	if n > 0 && c.backlog() >= consumerBacklog {
		c.dispatcher.touch(c.subscription)
	}
	taken := c.ready[:n:n]
	if c.ready = c.ready[n:]; len(c.ready) == 0 {
		c.ready = nil
	}
	return taken
}

// seal may come twice in a commit, if the consumer's leases were taken back in it.
func (c *Consumer) seal() {
	if len(c.open) > 0 {
		c.syncing, c.open, c.openBytes = c.open, nil, 0
	}
}

func (c *Consumer) reveal() {
	if c.ready == nil {
		c.ready = c.syncing
	} else {
		c.ready = append(c.ready, c.syncing...)
	}
	c.syncing = nil
	wait.Wake(c.wake)
}

var errDetached = errs.Unavailable("the consumer is detached")

// Detach stops new deliveries and takes back those that Next has not taken. Those it has taken
// stay leased until the door settles them.
func (c *Consumer) Detach() {
	c.forwardBeforeAutoDelete()
	// A stopped pipeline's consumers have ended with it.
	_ = c.dispatcher.commits.Locked(func() error {
		s := c.subscription
		if c.ended == nil {
			c.end(errDetached)
			if s.AutoDelete && len(s.consumers) == 0 {
				c.dispatcher.delete(s)
			}
		}
		return nil
	})
}

func (c *Consumer) end(reason error) {
	c.leave()
	c.takeBackQueued()
	// With a single active consumer, the next in line is waiting.
	if c.dispatcher.subscriptions[c.subscription.id] != nil {
		c.dispatcher.touch(c.subscription)
	}
	c.ended = reason
	wait.Wake(c.wake)
}

// takeBackQueued ends the leases that Next has not taken.
func (c *Consumer) takeBackQueued() {
	c.dispatcher.takeBack(c.subscription, slices.Concat(c.ready, c.syncing, c.open))
	c.ready, c.syncing, c.open, c.openBytes = nil, nil, nil, 0
}

// leave takes the consumer out of the running for new deliveries.
func (c *Consumer) leave() {
	s := c.subscription
	same := func(other *Consumer) bool { return other == c }
	if i := slices.Index(s.consumers, c); i >= 0 && i < s.turn {
		s.turn--
	}
	s.consumers, s.receivers = slices.DeleteFunc(s.consumers, same), slices.DeleteFunc(s.receivers, same)
	if c.Shared != nil {
		c.Shared.consumers = slices.DeleteFunc(c.Shared.consumers, same)
	}
	if s.active == c {
		s.active = nil
	}
	s.workerSeenAt = c.dispatcher.commits.Now
	if s.usedAt = c.dispatcher.commits.Now; s.IdleExpiry > 0 {
		c.dispatcher.touch(s)
	}
}

// Turn reports whether the subscription has a single active consumer, and if so whether that is another.
func (c *Consumer) Turn() (singleActive, waiting bool) {
	commits, s := c.dispatcher.commits, c.subscription
	commits.Lock()
	defer commits.Unlock()
	active := s.active
	if active == nil && len(s.consumers) > 0 {
		active = s.consumers[0]
	}
	return s.SingleActive, s.SingleActive && active != c
}

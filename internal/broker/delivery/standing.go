package delivery

import (
	"cmp"
	"context"

	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
)

// Standing is a subscription's settings, without its bindings, and its stats at the same moment.
type Standing struct {
	Settings catalog.Subscription
	Stats    Stats
}

// Standings lists them by name. Without quiet it leaves out those of which there is nothing to tell,
// so that watching thousands of idle subscriptions costs little.
func (ss Subscriptions) Standings(quiet bool) ([]*Standing, error) {
	d := ss.Current()
	return viewSome(d, func(s *subscription) (*Standing, bool) {
		if !quiet && s.quiet() {
			return nil, false
		}
		return &Standing{s.Subscription, d.stats(s)}, true
	})
}

func (s *subscription) quiet() bool {
	if s.outstanding() > 0 || s.cursor != nil || s.breakerOpenedAt != 0 || s.ledger.Counters().Duplicates > 0 {
		return false
	}
	status := s.ledger.Status()
	return !status.Gone && status.Dropped == 0 && s.ledger.Recent().Streak.Attempts == 0
}

// Forwarder is a subscription that sends its dead letters elsewhere.
type Forwarder struct {
	To         catalog.Forward
	DelayQueue bool
}

// Forwarders lists them all.
func (ss Subscriptions) Forwarders() ([]Forwarder, error) {
	return viewSome(ss.Current(), func(s *subscription) (Forwarder, bool) {
		if s.Forward == nil {
			return Forwarder{}, false
		}
		return Forwarder{*s.Forward, s.delayQueue()}, true
	})
}

// delayQueue reports whether events are meant to expire here and so be forwarded. Only its history tells
// such a queue from one whose workers have gone. The TTL may be the events' own.
func (s *subscription) delayQueue() bool {
	if s.Forward == nil || s.Forward.SkipExpired {
		return false
	}
	c := s.ledger.Counters()
	return c.Delivered+ledger.Sum(&c.Failures) <= c.Forwarded && (s.HasTTL || s.ledger.Status().Expiring || c.Attempts == 0 && c.Forwarded > 0)
}

// Unsettled returns the record with a sequence number that the stats name, or none if it has been settled since.
func (rs Records) Unsettled(ctx context.Context, name string, seq uint64) ([]Record, error) {
	d := rs.Current()
	s, err := d.find(name)
	if err = cmp.Or(err, d.commits.Barrier(ctx)); err != nil {
		return nil, err
	}
	pages, err := d.pageAt(ctx, s, seq)
	for _, page := range pages {
		if r := page.Find(seq); r != nil && !r.Settled() && !r.Hidden() {
			return d.describe(ctx, []foundRecord{{s, r}})
		}
	}
	return nil, err
}

package catalog

import (
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
)

// NewShareGroup returns a subscription with the defaults of a Kafka share group: no key order, no backoff,
// no priorities and five attempts. It keeps a cap on the backoff, so that giving a first wait turns that on.
func NewShareGroup(name string) Subscription {
	s := NewSubscription(name)
	s.ShareGroup, s.Ordered, s.MaxPriority = true, false, 0
	s.Retry.Initial, s.Retry.MaxAttempts, s.Retry.MaxAge = 0, 5, Forever
	return s
}

func (t Target) taps() bool { return t.Subscription != nil && t.Subscription.ShareGroup }

// tap appends the share groups that are bound to the topic whose log takes the event.
func (c *Catalog) tap(reached []Target, t *TopicEntry) []Target {
	if t.table == nil {
		return reached
	}
	for _, to := range t.table.Taps() {
		if s := to.Subscription; s.visit != c.visit {
			s.visit, reached = c.visit, append(reached, to.Target)
		}
	}
	return reached
}

// Identity is what ties a topic's UID to the ids of its events.
type Identity struct {
	// ID is the Topic of each event.ID in its log.
	ID         uint32
	Partitions int
}

// Identify finds a topic by its UID, or gives ErrNotFound.
func (ts Topics) Identify(uid [16]byte) (Identity, error) {
	c := ts.Current()
	return commit.View(c.commits, func() (Identity, error) {
		if t := c.topicsByUID[uid]; t != nil {
			return Identity{t.ID, t.Partitions}, nil
		}
		return Identity{}, errs.ErrNotFound
	})
}

package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/transactions"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Limits on the publications of one step.
const (
	MaxPublishEvents = log.MaxBatchEvents
	MaxPublishBytes  = 64 << 20
	// MaxPublishRecords bounds their events times the subscriptions that each reaches.
	MaxPublishRecords = 1 << 22
)

// Publication is events for one topic, or for one subscription's hidden topic.
type Publication struct {
	Topic, Subscription string
	// Events become the broker's: it sets their ID and Time, and keeps them and their slices.
	Events []event.Event
	// DedupKey makes the whole publication idempotent at the cost of one row, not one for each event.
	DedupKey string
	// FollowsKey, if set, is the DedupKey of a publication to the same place. This one is ErrConflict unless that one
	// came first, so a publisher can keep its order without waiting for each answer.
	FollowsKey string
	// Partition counts only if HasPartition is set. Otherwise a key goes where Kafka's Java client
	// would put it, and events with no key share one partition, a different one each time.
	Partition    int32
	HasPartition bool
	// Kafka, if set, is the validated record batch that Events were decoded from, and is stored in
	// their place: the broker keeps it, and the Events slice stays the caller's. It needs HasPartition.
	Kafka []byte
	// Producer, if set, checks sequence numbers as Kafka does (ErrSequenceGap, ErrProducerFenced);
	// a repeat of one of the last five batches is answered with its first offsets and Duplicate.
	// It needs HasPartition.
	Producer *topic.Producer
	// Transaction is set if Kafka is a transactional batch. Its events stay hidden until that commits.
	Transaction *transactions.Caller
	// Urgent lets past a short disk and the quotas the server's own small events, such as the alert about it, and a moved one.
	Urgent bool
	// forwarded marks a dead letter, which an internal topic takes too.
	forwarded bool
}

// Placement is what became of one event.
type Placement struct {
	// ID holds the partition, the offset and the namespace's sequence number.
	ID        event.ID
	Duplicate bool
	// Routed is false if nothing was bound to take the event.
	Routed bool
	// Overflowed is set if a subscription at its length limit rejected its delivery. Others keep theirs.
	Overflowed bool
	// Forwarding is set on a step's first placement if the step left dead letters to be forwarded.
	Forwarding bool
}

// Publish is Commit for a step that only publishes.
func (n *Namespace) Publish(ctx context.Context, pubs ...Publication) ([]Placement, error) {
	return n.Commit(ctx, Step{Publications: pubs})
}

// turnPatience is how long a publication waits for one that it has overtaken on the way.
const turnPatience = time.Second

// AwaitTurn gives the publication that pub must follow a moment to arrive. A door calls it before it
// reads pub's events, so that the wait holds no memory. If pub's turn has still not come, its step says so.
func (n *Namespace) AwaitTurn(ctx context.Context, pub Publication) {
	e := n.engine.Load()
	if t, err := commit.View(e.commits, func() (*catalog.TopicEntry, error) { return e.destination(&pub) }); err == nil {
		_, _ = e.log.AwaitPublication(ctx, t.ID, pub.FollowsKey, turnPatience)
	}
}

// Reserves reports whether a client's publish to the topic gets ErrReserved. It lets a door that
// gathers many clients' events into one step refuse such an event alone.
func (n *Namespace) Reserves(topic string) bool { return slices.Contains(n.opts.ReservedTopics, topic) }

// ReservesQueue is Reserves for a send straight to a subscription.
func (n *Namespace) ReservesQueue(name string) bool {
	e := n.engine.Load()
	return len(n.opts.ReservedTopics) > 0 && errors.Is(e.commits.Locked(func() error {
		_, err := e.destination(&Publication{Subscription: name, Events: make([]event.Event, 1)})
		return err
	}), errs.ErrReserved)
}

func checkPublications(pubs []Publication) (size commit.Size, keyed bool, err error) {
	count, bytes := 0, 0
	for i := range pubs {
		pub := &pubs[i]
		if count += len(pub.Events); count > MaxPublishEvents {
			return size, false, event.TooLarge("events in one publish", count, MaxPublishEvents)
		}
		if n := max(len(pub.DedupKey), len(pub.FollowsKey)); n > event.MaxLabelBytes {
			return size, false, event.TooLarge("dedup key bytes", n, event.MaxLabelBytes)
		}
		if (pub.Kafka != nil || pub.Producer != nil) && (!pub.HasPartition || len(pub.Events) == 0) {
			return size, false, errs.Invalid("a producer's batch needs a partition and an event")
		}
		if err := checkTransactional(pub); err != nil {
			return size, false, err
		}
		keyed = keyed || pub.DedupKey != "" || pub.FollowsKey != ""
		for j := range pub.Events {
			ev := &pub.Events[j]
			if err := ev.CheckLimits(); err != nil {
				return size, false, err
			}
			if ev.Delay < 0 || ev.TTL < 0 {
				return size, false, errs.Invalid("a delay or a TTL cannot be negative")
			}
			bytes += ev.Size()
			keyed = keyed || ev.DedupKey != ""
		}
	}
	if bytes > MaxPublishBytes {
		return size, false, event.TooLarge("bytes in one publish", bytes, MaxPublishBytes)
	}
	return commit.Size{Records: count, Bytes: bytes}, keyed, nil
}

func (e *engine) destination(pub *Publication) (t *catalog.TopicEntry, err error) {
	if pub.Subscription == "" {
		t, err = e.catalog.Topic(pub.Topic)
	} else if s, notFound := e.catalog.Subscription(pub.Subscription); s != nil {
		t = s.InboxTopic
	} else {
		err = notFound
	}
	if err == nil && t.Internal && !pub.forwarded {
		return nil, errs.Invalid("topic %q is internal, and takes events only from other topics", t.Name)
	}
	// Only an operator can have dead letters forwarded to a subscription, so that is no way round a reserved topic.
	for i := 0; i < len(pub.Events) && err == nil && (!pub.forwarded || t.InboxOf == nil); i++ {
		if e.catalog.Refuses(t, &pub.Events[i]) {
			err = errs.ErrReserved
		} else if t.Compact {
			err = t.CheckKey(&pub.Events[i])
		}
	}
	return t, err
}

// holdDedupKeys takes the lock.
func (e *engine) holdDedupKeys(ctx context.Context, pubs []Publication) (*log.DedupSession, error) {
	topics := make([]*catalog.TopicEntry, len(pubs))
	err := e.commits.Locked(func() (err error) {
		for i := 0; i < len(pubs) && err == nil; i++ {
			topics[i], err = e.destination(&pubs[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var keys []log.DedupKey
	for i, pub := range pubs {
		if pub.FollowsKey != "" {
			if taken, err := e.log.AwaitPublication(ctx, topics[i].ID, pub.FollowsKey, 0); !taken {
				return nil, cmp.Or(err, errs.Conflict("the batch that this one must follow has not been stored"))
			}
		}
		if pub.DedupKey != "" {
			keys = append(keys, log.DedupKey{Topic: topics[i].ID, Scope: log.WholePublication, Key: pub.DedupKey})
		}
		for j := range pub.Events {
			if key := pub.Events[j].DedupKey; key != "" {
				keys = append(keys, log.DedupKey{Topic: topics[i].ID, Scope: log.OneEvent, Key: key})
			}
		}
	}
	return e.log.HoldDedupKeys(ctx, keys)
}

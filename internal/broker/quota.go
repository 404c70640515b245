package broker

import (
	"cmp"
	"context"
	"slices"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/quotas"
	"waybill/internal/core/quota"
)

// leastEventBytes is what an event counts for however small it is, so that empty ones are not free.
const leastEventBytes = 32

// SetQuota changes the limits that it is given, of which zero removes one, and names those that differed.
// What the namespace already holds beyond a new limit stays.
func (n *Namespace) SetQuota(ctx context.Context, change quota.Amounts) (changed []quota.Kind, _ error) {
	if err := quotas.Validate(change); err != nil {
		return nil, err
	}
	n.settingQuota.Lock()
	defer n.settingQuota.Unlock()
	limits, changed := quotas.Edit(n.Quotas.Limits(), change)
	if len(changed) == 0 {
		return nil, nil
	}
	doc, err := quotas.Document(limits)
	if err == nil {
		// If the caller left before the answer, the store would have limits that memory lacks.
		err = n.Documents.Put(context.WithoutCancel(ctx), doc)
	}
	if err != nil {
		return nil, err
	}
	n.Quotas.Enforce(limits)
	return changed, n.engine.Load().measureStored()
}

// Usage measures what counts against each quota but connections, which the engine does not know of.
// The rate is the last minute's average.
func (n *Namespace) Usage() (quota.Amounts, error) {
	e := n.engine.Load()
	stored, perSecond, measureErr := e.log.Totals()
	usage, err := commit.View(e.commits, func() (quota.Amounts, error) {
		_, subscriptions := e.catalog.Count()
		return quota.Amounts{
			quota.PublishRate: int64(perSecond), quota.StoredBytes: stored,
			quota.Topics: int64(e.countTopics()), quota.Subscriptions: int64(subscriptions),
		}, nil
	})
	return usage, cmp.Or(measureErr, err)
}

// countTopics leaves out the server's own. The lock is held.
func (e *engine) countTopics() int {
	topics, _ := e.catalog.Count()
	for _, name := range e.systemTopics {
		if t, _ := e.catalog.Topic(name); t != nil {
			topics--
		}
	}
	return topics
}

func (e *engine) mayAddTopic(name string) error {
	if slices.Contains(e.systemTopics, name) {
		return nil
	}
	return e.quotas.MayAdd(quota.Topics, e.countTopics())
}

func (e *engine) mayAddSubscription() error {
	_, subscriptions := e.catalog.Count()
	return e.quotas.MayAdd(quota.Subscriptions, subscriptions)
}

// measureStored takes the lock, but only in a namespace that has that quota.
func (e *engine) measureStored() error {
	if e.quotas.Limits()[quota.StoredBytes] == 0 {
		return nil
	}
	return e.quotas.MeasureStored(func() (int64, error) {
		stored, _, err := e.log.Totals()
		return stored, err
	})
}

// chargedBytes counts a Kafka batch as it is stored, which is compressed.
func chargedBytes(pubs []Publication) (bytes int64) {
	for i := range pubs {
		switch pub := &pubs[i]; {
		case pub.Urgent:
		case pub.Kafka != nil:
			bytes += int64(len(pub.Kafka))
		default:
			for j := range pub.Events {
				bytes += int64(max(pub.Events[j].Size(), leastEventBytes))
			}
		}
	}
	return bytes
}

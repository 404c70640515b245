package catalog

import (
	"cmp"
	"maps"
	"strconv"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/event"
)

type storedSubscription struct {
	Subscription
	// A deleted subscription has given up its name, and stays until its records have let go of their events.
	Deleted bool `json:"deleted,omitempty"`
}

// upgrade moves a queue's delay from where format 1 kept it, among a door's notes.
func (s *storedSubscription) upgrade() {
	const note = "sqs.DelaySeconds"
	if seconds, err := strconv.Atoi(s.Notes[note]); err == nil {
		s.Delay = time.Duration(seconds) * time.Second
		delete(s.Notes, note)
	}
}

// SubscriptionEntry is a subscription in a catalog.
type SubscriptionEntry struct {
	storedSubscription
	// InboxTopic is the hidden topic of the events that are sent straight to it.
	InboxTopic *TopicEntry
	bindings   bindingSet
	visit      uint64
	// inheritances counts the deleted subscriptions that have left it their SNS terms.
	inheritances int

	filterFailures failureCounts
}

// Subscription finds a subscription, or gives ErrNotFound.
func (c *Catalog) Subscription(name string) (*SubscriptionEntry, error) {
	if s := c.subscriptions[name]; s != nil {
		return s, nil
	}
	return nil, errs.NotFound("subscription", name)
}

// Editable returns a copy of a subscription's settings that may be changed in place, or the defaults and no entry.
func (c *Catalog) Editable(name string) (Subscription, *SubscriptionEntry) {
	entry := c.subscriptions[name]
	if entry == nil {
		return NewSubscription(name), nil
	}
	s := entry.Subscription
	s.Notes, s.Limit, s.Forward, s.Push = maps.Clone(s.Notes), cloned(s.Limit), cloned(s.Forward), cloned(s.Push)
	return s, entry
}

// Pushed returns the names of the push subscriptions, by id.
func (c *Catalog) Pushed() map[uint32]string {
	names := make(map[uint32]string, len(c.pushed))
	for s := range c.pushed {
		names[s.ID] = s.Name
	}
	return names
}

func cloned[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// PutSubscription creates or changes the subscription of that name, and reports whether it did
// either. hasRecords says that it has unsettled records, whose keys must keep their meaning.
func (c *Catalog) PutSubscription(settings Subscription, bindings *Rebinding, hasRecords bool) (_ *SubscriptionEntry, changed bool, err error) {
	if err := settings.validate(); err != nil {
		return nil, false, err
	}
	s, now := c.subscriptions[settings.Name], commit.TimeOf(c.commits.Now)
	settings.ID, settings.CreatedAt, settings.UpdatedAt = c.commits.NextID, now, now
	has := &bindingSet{}
	if settings.Bindings = nil; s != nil {
		has = &s.bindings
		settings.ID, settings.CreatedAt, settings.UpdatedAt, settings.Start = s.ID, s.CreatedAt, s.UpdatedAt, s.Start
		settings.ShareGroup = s.ShareGroup
	}
	row, err := encodeSettings(storedSubscription{Subscription: settings})
	if err == nil {
		err = c.checkRebinding(bindings, has, len(row), nil)
	}
	switch {
	case err != nil:
		return nil, false, err
	case s == nil && len(c.subscriptions) >= MaxSubscriptions:
		return nil, false, event.TooLarge("subscriptions", len(c.subscriptions)+1, MaxSubscriptions)
	case s == nil:
		if err := c.MayAddSubscription(); err != nil {
			return nil, false, err
		}
		c.newID()
		s = c.addSubscription(storedSubscription{Subscription: settings})
	case !bindings.changes() && Target{Subscription: s}.encodesAs(row):
		return s, false, nil
	case hasRecords && cmp.Or(settings.OrderBy, event.FieldKey) != cmp.Or(s.OrderBy, event.FieldKey):
		return nil, false, errs.Conflict("order_by of %q cannot change while it has unsettled records", s.Name)
	default:
		settings.UpdatedAt = now
		s.Subscription = settings
		c.applySubscription(s)
	}
	c.save(Target{Subscription: s})
	c.rebind(Target{Subscription: s}, bindings)
	return s, true, nil
}

func (c *Catalog) addSubscription(stored storedSubscription) *SubscriptionEntry {
	s := &SubscriptionEntry{storedSubscription: stored}
	s.InboxTopic = &TopicEntry{ID: s.ID, InboxOf: s}
	c.applySubscription(s)
	if !s.Deleted {
		c.subscriptions[s.Name] = s
	}
	return s
}

func (c *Catalog) applySubscription(s *SubscriptionEntry) {
	s.InboxTopic.Partitions, s.InboxTopic.Retention = 1, s.Inbox
	c.OnTopic(s.InboxTopic)
	setMember(c.pushed, s, s.Push != nil)
}

// DeleteSubscription frees the name and removes the bindings.
func (c *Catalog) DeleteSubscription(s *SubscriptionEntry) {
	c.passOnSNSTerms(s)
	delete(c.subscriptions, s.Name)
	s.Deleted, s.Forward, s.Push, s.Inbox = true, nil, nil, Retention{}
	c.applySubscription(s)
	c.save(Target{Subscription: s})
	c.unbindAll(Target{Subscription: s})
}

// ForgetSubscription removes the row of a deleted subscription that has no records left.
func (c *Catalog) ForgetSubscription(s *SubscriptionEntry) {
	c.commits.Set(rows.Subscription.Of(s.ID), nil)
}

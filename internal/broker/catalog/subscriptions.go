package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/route"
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
	visit      uint64
}

// Subscription finds a subscription, or gives ErrNotFound.
func (c *Catalog) Subscription(name string) (*SubscriptionEntry, error) {
	if s := c.subscriptions[name]; s != nil {
		return s, nil
	}
	return nil, errs.NotFound("subscription", name)
}

// Editable returns a copy of a subscription's settings that may be changed in place, or the defaults.
func (c *Catalog) Editable(name string) (_ Subscription, exists bool) {
	entry := c.subscriptions[name]
	if entry == nil {
		return NewSubscription(name), false
	}
	s := entry.Subscription
	s.Bindings, s.Notes = slices.Clone(s.Bindings), maps.Clone(s.Notes)
	s.Limit, s.Forward, s.Push = cloned(s.Limit), cloned(s.Forward), cloned(s.Push)
	return s, true
}

func cloned[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// PutSubscription creates or changes the subscription of that name, and reports whether it did
// either. hasRecords says that it has unsettled records, whose keys must keep their meaning.
func (c *Catalog) PutSubscription(settings Subscription, hasRecords bool) (_ *SubscriptionEntry, changed bool, err error) {
	if err := settings.Preflight(Subscription{}, false); err != nil {
		return nil, false, err
	}
	if settings.Bindings, err = c.checkBindings(settings.Bindings, nil); err != nil {
		return nil, false, err
	}
	s, now := c.subscriptions[settings.Name], commit.TimeOf(c.commits.Now)
	settings.ID, settings.CreatedAt, settings.UpdatedAt = c.commits.NextID, now, now
	if s != nil {
		settings.ID, settings.CreatedAt, settings.UpdatedAt, settings.Start = s.ID, s.CreatedAt, s.UpdatedAt, s.Start
	}
	row, err := encodeSettings(storedSubscription{Subscription: settings})
	var wasBound []route.Binding
	switch {
	case err != nil:
		return nil, false, err
	case s == nil && len(c.subscriptions) >= MaxSubscriptions:
		return nil, false, event.TooLarge("subscriptions", len(c.subscriptions)+1, MaxSubscriptions)
	case s == nil:
		c.newID()
		s = c.addSubscription(storedSubscription{Subscription: settings})
	case encodesAs(s.storedSubscription, row):
		return s, false, nil
	case hasRecords && cmp.Or(settings.OrderBy, event.FieldKey) != cmp.Or(s.OrderBy, event.FieldKey):
		return nil, false, errs.Conflict("order_by of %q cannot change while it has unsettled records", s.Name)
	default:
		settings.UpdatedAt = now
		wasBound, s.Subscription = s.Bindings, settings
		c.updateInbox(s)
	}
	c.saveSubscription(s)
	c.bind(Target{Subscription: s}, wasBound, s.Bindings)
	return s, true, nil
}

func (c *Catalog) addSubscription(stored storedSubscription) *SubscriptionEntry {
	s := &SubscriptionEntry{storedSubscription: stored}
	s.InboxTopic = &TopicEntry{ID: s.ID, InboxOf: s}
	c.updateInbox(s)
	if !s.Deleted {
		c.subscriptions[s.Name] = s
	}
	return s
}

func (c *Catalog) updateInbox(s *SubscriptionEntry) {
	s.InboxTopic.Partitions, s.InboxTopic.Retention = 1, s.Inbox
	c.OnTopic(s.InboxTopic)
}

func (c *Catalog) saveSubscription(s *SubscriptionEntry) {
	c.save(rows.Subscription.Of(s.ID), s.storedSubscription)
}

// DeleteSubscription frees the name and removes the bindings.
func (c *Catalog) DeleteSubscription(s *SubscriptionEntry) {
	delete(c.subscriptions, s.Name)
	wasBound := s.Bindings
	s.Deleted, s.Bindings, s.Forward, s.Push, s.Inbox = true, nil, nil, nil, Retention{}
	c.updateInbox(s)
	c.saveSubscription(s)
	c.bind(Target{Subscription: s}, wasBound, nil)
}

// ForgetSubscription removes the row of a deleted subscription that has no records left.
func (c *Catalog) ForgetSubscription(s *SubscriptionEntry) {
	c.commits.Set(rows.Subscription.Of(s.ID), nil)
}

package catalog

import (
	"encoding/json"
	"slices"

	"waybill/internal/broker/rows"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// Target is what a binding leads to: a subscription or another topic.
type Target struct {
	Subscription *SubscriptionEntry
	Topic        *TopicEntry
}

func (t Target) id() uint32 {
	if t.Subscription != nil {
		return t.Subscription.ID
	}
	return t.Topic.ID
}

func (t Target) bindings() *bindingSet {
	if t.Subscription != nil {
		return &t.Subscription.bindings
	}
	return &t.Topic.bindings
}

func (t Target) deleted() bool {
	return t.Subscription != nil && t.Subscription.Deleted || t.Topic != nil && t.Topic.Deleted
}

// row cannot fail, because these settings have been encoded before.
func (t Target) row() (key rows.Key, value []byte) {
	if s := t.Subscription; s != nil {
		value, _ = json.Marshal(&s.storedSubscription)
		return rows.Subscription.Of(s.ID), value
	}
	value, _ = json.Marshal(&t.Topic.storedTopic)
	return rows.Topic.Of(t.Topic.ID), value
}

// edge is a binding as a route table holds it.
type edge struct {
	Target
	// filtered is the binding, if that has a filter.
	filtered *binding
}

func (t *TopicEntry) routes() *route.Table[edge] {
	if t.table == nil {
		t.table = route.NewTable[edge](t.Routing)
	}
	return t.table
}

// Route appends the subscriptions, and the collecting topics, that an event published to t reaches.
// The answer is no good if it leaves the screening undecided.
func (c *Catalog) Route(reached []Target, t *TopicEntry, ev *event.Event, screening *Screening) []Target {
	if t.InboxOf != nil {
		return append(reached, Target{Subscription: t.InboxOf})
	}
	if t.Deleted { // A replay may still be reading it. With no bindings, its alternate would get every event.
		return reached
	}
	c.visit++
	t.visit = c.visit
	return c.tap(c.routeFrom(reached, t, ev, screening), t)
}

func (c *Catalog) routeFrom(reached []Target, t *TopicEntry, ev *event.Event, screening *Screening) []Target {
	var hash uint64
	if t.Routing == route.Hash {
		if hash = event.HashKey(t.HashBy.Of(ev)); hash == 0 && t.HashBy == "" {
			hash = event.HashKey(event.FieldType.Of(ev))
		}
	}
	start := len(c.matches)
	c.matches = t.routes().Match(c.matches, ev, hash)
	matched := len(c.matches) > start
	if c.HasFilters() {
		matched = c.screenMatches(start, ev, screening)
	}
	if !matched && t.Alternate != "" && c.topics[t.Alternate] != nil {
		c.matches = append(c.matches, edge{Target: Target{Topic: c.topics[t.Alternate]}})
	}
	for _, match := range c.matches[start:] {
		switch s, next := match.Subscription, match.Topic; {
		case s != nil && s.visit != c.visit:
			s.visit, reached = c.visit, append(reached, match.Target)
		case next == nil || next.visit == c.visit || c.Refuses(next, ev):
		case next.Collect:
			next.visit, reached = c.visit, append(reached, match.Target)
		default:
			next.visit = c.visit
			reached = c.routeFrom(reached, next, ev, screening)
		}
	}
	c.matches = c.matches[:start]
	return reached
}

// screenMatches drops the matches from start on that their filters refuse, and reports whether one is sure to
// stay. It keeps a topic that is in doubt, so that one pass finds every filter that the event could meet.
func (c *Catalog) screenMatches(start int, ev *event.Event, screening *Screening) (matched bool) {
	kept := c.matches[:start]
	for _, match := range c.matches[start:] {
		passes, known := true, true
		if match.filtered != nil {
			passes, known = screening.judge(match.filtered, ev)
		}
		if matched = matched || passes; passes || !known && match.Topic != nil {
			kept = append(kept, match)
		}
	}
	c.matches = kept
	return matched
}

// Refuses reports whether the event is a client's and the topic is reserved. The inbox of a
// subscription that is bound to a reserved topic is reserved too, or it would be a way round.
func (c *Catalog) Refuses(t *TopicEntry, ev *event.Event) bool {
	return ev.Origin != event.Server && slices.ContainsFunc(c.reserved, func(name string) bool {
		reserved := c.topics[name]
		return reserved == t || reserved != nil && t.InboxOf != nil && reserved.targets[t.ID] > 0
	})
}

// Upstream returns the topics whose events can reach a subscription.
func (c *Catalog) Upstream(s *SubscriptionEntry) []*TopicEntry {
	topics := []*TopicEntry{s.InboxTopic}
	seen := map[*TopicEntry]bool{}
	add := func(t *TopicEntry) {
		if !seen[t] {
			seen[t], topics = true, append(topics, t)
		}
	}
	addSources := func(of *bindingSet) {
		for _, b := range of.list {
			if b.shownIn(c.revision) {
				add(b.source)
			}
		}
	}
	if addSources(&s.bindings); s.ShareGroup {
		return topics
	}
	alternateOf := map[string][]*TopicEntry{}
	for t := range c.withAlternate {
		alternateOf[t.Alternate] = append(alternateOf[t.Alternate], t)
	}
	for i := 1; i < len(topics); i++ {
		if topics[i].Collect {
			continue // its own log has them
		}
		addSources(&topics[i].bindings)
		for _, other := range alternateOf[topics[i].Name] {
			add(other)
		}
	}
	return topics
}

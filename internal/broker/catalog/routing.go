package catalog

import (
	"maps"
	"reflect"
	"slices"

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

func (t Target) bindings() []route.Binding {
	if t.Subscription != nil {
		return t.Subscription.Bindings
	}
	return t.Topic.Bindings
}

// bind brings the topics up to date with a change of a target's bindings.
func (c *Catalog) bind(to Target, before, after []route.Binding) {
	if len(before) <= len(after) && slices.EqualFunc(before, after[:len(before)], sameBinding) {
		// Only additions, which need no table to be built again.
		before, after = nil, after[len(before):]
	}
	for _, b := range before {
		if t := c.topics[b.Topic]; t != nil {
			delete(t.bound, to.id())
			t.table = nil
		}
	}
	for _, b := range after {
		t := c.topics[b.Topic]
		if t == nil {
			continue
		}
		if t.bound == nil {
			t.bound = map[uint32]Target{}
		}
		t.bound[to.id()] = to
		// On a hash topic the order of the bindings decides who gets which keys.
		if t.table != nil && t.Routing != route.Hash {
			t.table.Add(b, to)
		} else {
			t.table = nil
		}
	}
	for _, b := range before {
		if t := c.topics[b.Topic]; t != nil && t.AutoDelete && len(t.bound) == 0 {
			c.deleteTopic(t)
		}
	}
}

func sameBinding(a, b route.Binding) bool { return reflect.DeepEqual(a, b) }

func (t *TopicEntry) routes() *route.Table[Target] {
	if t.table == nil {
		t.table = route.NewTable[Target](t.Routing)
		for _, id := range slices.Sorted(maps.Keys(t.bound)) {
			for _, b := range t.bound[id].bindings() {
				if b.Topic == t.Name {
					t.table.Add(b, t.bound[id])
				}
			}
		}
	}
	return t.table
}

// Route appends the subscriptions, and the collecting topics, that an event published to t reaches.
func (c *Catalog) Route(reached []Target, t *TopicEntry, ev *event.Event) []Target {
	if t.InboxOf != nil {
		return append(reached, Target{Subscription: t.InboxOf})
	}
	c.visit++
	t.visit = c.visit
	return c.routeFrom(reached, t, ev)
}

func (c *Catalog) routeFrom(reached []Target, t *TopicEntry, ev *event.Event) []Target {
	var hash uint64
	if t.Routing == route.Hash {
		if hash = event.HashKey(t.HashBy.Of(ev)); hash == 0 && t.HashBy == "" {
			hash = event.HashKey(event.FieldType.Of(ev))
		}
	}
	start := len(c.matches)
	c.matches = t.routes().Match(c.matches, ev, hash)
	if len(c.matches) == start && t.Alternate != "" && c.topics[t.Alternate] != nil {
		c.matches = append(c.matches, Target{Topic: c.topics[t.Alternate]})
	}
	for _, match := range c.matches[start:] {
		switch s, next := match.Subscription, match.Topic; {
		case s != nil && s.visit != c.visit:
			s.visit, reached = c.visit, append(reached, match)
		case next == nil || next.visit == c.visit || c.Refuses(next, ev):
		case next.Collect:
			next.visit, reached = c.visit, append(reached, match)
		default:
			next.visit = c.visit
			reached = c.routeFrom(reached, next, ev)
		}
	}
	c.matches = c.matches[:start]
	return reached
}

// Refuses reports whether the event is a client's and the topic is reserved. The inbox of a
// subscription that is bound to a reserved topic is reserved too, or it would be a way round.
func (c *Catalog) Refuses(t *TopicEntry, ev *event.Event) bool {
	return ev.Origin != event.Server && slices.ContainsFunc(c.reserved, func(name string) bool {
		reserved := c.topics[name]
		return reserved == t || reserved != nil && t.InboxOf != nil && reserved.bound[t.ID].Subscription != nil
	})
}

// Upstream returns the topics whose events can reach a subscription.
func (c *Catalog) Upstream(s *SubscriptionEntry) []*TopicEntry {
	topics := []*TopicEntry{s.InboxTopic}
	seen := map[*TopicEntry]bool{}
	add := func(t *TopicEntry) {
		if t != nil && !seen[t] {
			seen[t], topics = true, append(topics, t)
		}
	}
	for _, b := range s.Bindings {
		add(c.topics[b.Topic])
	}
	for i := 1; i < len(topics); i++ {
		if topics[i].Collect {
			continue // its own log has them
		}
		for _, b := range topics[i].Bindings {
			add(c.topics[b.Topic])
		}
		for _, other := range c.topics {
			if other.Alternate == topics[i].Name {
				add(other)
			}
		}
	}
	return topics
}

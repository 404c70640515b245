package broker

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"waybill/internal/event"
	"waybill/internal/route"
)

// target is what a binding leads to: a subscription or another topic.
type target struct {
	subscription *subscription
	topic        *topicState
}

func (t target) id() uint32 {
	if t.subscription != nil {
		return t.subscription.ID
	}
	return t.topic.id
}

func (t target) bindings() []route.Binding {
	if t.subscription != nil {
		return t.subscription.Bindings
	}
	return t.topic.Bindings
}

// bind brings the topics up to date with a change of a target's bindings.
func (e *engine) bind(to target, before, after []route.Binding) {
	if len(before) <= len(after) && slices.EqualFunc(before, after[:len(before)], sameBinding) {
		// Only additions, which need no table to be built again.
		before, after = nil, after[len(before):]
	}
	for _, b := range before {
		if t := e.topics[b.Topic]; t != nil {
			delete(t.bound, to.id())
			t.table = nil
		}
	}
	for _, b := range after {
		t := e.topics[b.Topic]
		if t == nil {
			continue
		}
		if t.bound == nil {
			t.bound = map[uint32]target{}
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
		if t := e.topics[b.Topic]; t != nil && t.AutoDelete && len(t.bound) == 0 {
			e.deleteTopic(t)
		}
	}
}

func sameBinding(a, b route.Binding) bool { return reflect.DeepEqual(a, b) }

func (t *topicState) routes() *route.Table[target] {
	if t.table == nil {
		t.table = route.NewTable[target](t.Routing)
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

// router is the scratch space of routing.
type router struct {
	// visit numbers the events routed. A topic or subscription marked with it has been reached
	// already, which both ends loops and makes several matching bindings one delivery.
	visit   uint64
	matches []target
	// A publish is planned before it is placed: the topic of each publication, or nil for a
	// repeat; what its events reach; and where in that each event's share ends.
	plan    []*topicState
	reached []target
	ends    []int
}

// route appends the subscriptions, and the collecting topics, that an event published to t reaches.
func (e *engine) route(reached []target, t *topicState, ev *event.Event) []target {
	if t.hidden {
		return append(reached, target{subscription: e.subscriptionsByID[t.id]})
	}
	e.router.visit++
	t.visit = e.router.visit
	return e.routeFrom(reached, t, ev)
}

func (e *engine) routeFrom(reached []target, t *topicState, ev *event.Event) []target {
	r := &e.router
	var hash uint64
	if t.Routing == route.Hash {
		if hash = t.HashBy.hash(ev); hash == 0 && t.HashBy == "" {
			hash = FieldType.hash(ev)
		}
	}
	start := len(r.matches)
	r.matches = t.routes().Match(r.matches, ev, hash)
	if len(r.matches) == start && t.Alternate != "" && e.topics[t.Alternate] != nil {
		r.matches = append(r.matches, target{topic: e.topics[t.Alternate]})
	}
	for _, match := range r.matches[start:] {
		switch s, next := match.subscription, match.topic; {
		case s != nil && s.visit != r.visit:
			s.visit, reached = r.visit, append(reached, match)
		case next == nil || next.visit == r.visit || next.refuses(ev):
		case next.Collect:
			next.visit, reached = r.visit, append(reached, match)
		default:
			next.visit = r.visit
			reached = e.routeFrom(reached, next, ev)
		}
	}
	r.matches = r.matches[:start]
	return reached
}

func (t *topicState) refuses(ev *event.Event) bool { return t.reserved && ev.Origin != event.Server }

// upstream returns the topics whose events can reach a subscription.
func (e *engine) upstream(s *subscription) []*topicState {
	topics := []*topicState{s.inbox}
	seen := map[*topicState]bool{}
	add := func(t *topicState) {
		if t != nil && !seen[t] {
			seen[t], topics = true, append(topics, t)
		}
	}
	for _, b := range s.Bindings {
		add(e.topics[b.Topic])
	}
	for i := 1; i < len(topics); i++ {
		if topics[i].Collect {
			continue // its own log has them
		}
		for _, b := range topics[i].Bindings {
			add(e.topics[b.Topic])
		}
		for _, other := range e.topics {
			if other.Alternate == topics[i].Name {
				add(other)
			}
		}
	}
	return topics
}

// hash is zero if the event has nothing in the field. It is stored, so it must never change.
func (f Field) hash(ev *event.Event) uint64 { return keyHash(f.of(ev)) }

func (f Field) of(ev *event.Event) []byte {
	switch f {
	case "", FieldKey:
		return ev.Key
	case FieldType:
		return []byte(ev.Type)
	}
	value, _ := ev.Header(strings.TrimPrefix(string(f), string(FieldHeader)))
	return value
}

func keyHash(key []byte) uint64 {
	if len(key) == 0 {
		return 0
	}
	return max(xxhash.Sum64(key), 1)
}

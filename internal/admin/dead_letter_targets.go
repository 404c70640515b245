package admin

import (
	"cmp"
	"errors"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// deadLetterTargets tells which subscriptions exist to keep the dead letters of others, and so need no worker.
// It reads the settings when it is first asked, and serves one round of diagnoses.
type deadLetterTargets struct {
	ns *broker.Namespace
	// byTopic and bySubscription hold the forwarders by their target. Those that agree in all else count as one.
	byTopic, bySubscription map[string]map[forwarding]struct{}
	topics                  map[string]catalog.Topic
	err                     error
}

// forwarding is how dead letters arrive. Unless retyped is set, they keep their own types.
type forwarding struct {
	eventType      string
	retyped, delay bool
}

// has makes an exception for the way back from a delay queue, which leads to a subscription that has workers.
func (t *deadLetterTargets) has(s *delivery.Stats) bool {
	if t.byTopic == nil {
		t.load()
	}
	counts := func(f forwarding) bool { return !f.delay || s.Attempts == 0 }
	for f := range t.bySubscription[s.Subscription] {
		if counts(f) {
			return true
		}
	}
	if len(t.byTopic) == 0 {
		return false
	}
	settings, err := t.ns.Subscriptions.Get(s.Subscription)
	t.note(err)
	seen := map[string]bool{}
	for bindings := settings.Bindings; len(bindings) > 0; bindings = bindings[1:] {
		b := bindings[0]
		topic := t.topic(b.Topic)
		for f := range t.byTopic[b.Topic] {
			if counts(f) && f.mayMatch(topic.Routing, b) {
				return true
			}
		}
		if !seen[b.Topic] {
			seen[b.Topic], bindings = true, append(bindings, topic.Bindings...)
		}
	}
	return false
}

func (f forwarding) mayMatch(routing route.Kind, b route.Binding) bool {
	if !f.retyped || routing != route.Topic && routing != route.Direct {
		return true
	}
	table := route.NewTable[bool](routing)
	table.Add(b, true, &route.Slot{})
	return len(table.Match(nil, &event.Event{Type: f.eventType}, 0)) > 0
}

func (t *deadLetterTargets) load() {
	t.byTopic, t.bySubscription, t.topics = map[string]map[forwarding]struct{}{}, map[string]map[forwarding]struct{}{}, map[string]catalog.Topic{}
	forwarders, err := t.ns.Subscriptions.Forwarders()
	t.note(err)
	for _, from := range forwarders {
		f := forwarding{delay: from.DelayQueue}
		if f.retyped = from.To.Type != nil; f.retyped {
			f.eventType = *from.To.Type
		}
		index, target := t.byTopic, from.To.Topic
		if target == "" {
			index, target = t.bySubscription, cmp.Or(from.To.Subscription, f.eventType)
		}
		if index[target] == nil {
			index[target] = map[forwarding]struct{}{}
		}
		index[target][f] = struct{}{}
	}
}

func (t *deadLetterTargets) topic(name string) catalog.Topic {
	topic, known := t.topics[name]
	if !known {
		var err error
		topic, err = t.ns.Topics.Get(name)
		t.note(err)
		t.topics[name] = topic
	}
	return topic
}

// note passes over what has been deleted meanwhile.
func (t *deadLetterTargets) note(err error) {
	if !errors.Is(err, errs.ErrNotFound) {
		t.err = cmp.Or(t.err, err)
	}
}

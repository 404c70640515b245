package admin

import (
	"slices"

	"waybill/internal/broker"
	"waybill/internal/core/route"
)

// TopicDeletionWarnings names what depends on a topic.
func TopicDeletionWarnings(ns *broker.Namespace, name string) ([]string, error) {
	subscriptions, err := ns.Subscriptions.List()
	if err != nil {
		return nil, err
	}
	topics, err := ns.Topics.List()
	var w warnings
	toIt := func(b route.Binding) bool { return b.Topic == name }
	for _, s := range subscriptions {
		w.addIf(slices.ContainsFunc(s.Bindings, toIt), "subscription %q loses its binding, and does not get it back if the topic is made again", s.Name)
		w.addIf(s.Forward != nil && s.Forward.Topic == name, "subscription %q forwards its dead letters here, and no longer can", s.Name)
	}
	for _, t := range topics {
		w.addIf(t.Name != name && slices.ContainsFunc(t.Bindings, toIt), "topic %q loses its binding", t.Name)
		w.addIf(t.Name != name && t.Alternate == name, "topic %q has this one as its alternate", t.Name)
	}
	return w.noting(), err
}

// SubscriptionDeletionWarnings names what depends on a subscription.
func SubscriptionDeletionWarnings(ns *broker.Namespace, name string) ([]string, error) {
	stats, err := ns.Subscriptions.Stats(name)
	if err != nil {
		return nil, err
	}
	subscriptions, err := ns.Subscriptions.List()
	var w warnings
	w.addIf(stats.Consumers > 0 || stats.Receivers > 0 || stats.InFlight > 0, "it is in use: workers are waiting on it, or deliveries are in flight")
	for _, s := range subscriptions {
		w.addIf(s.Name != name && s.Forward != nil && s.Forward.Subscription == name, "subscription %q forwards its dead letters here, and no longer can", s.Name)
	}
	return w.noting(), err
}

// noting keeps a full list from passing for a whole one.
func (w warnings) noting() []string {
	if len(w) == maxWarnings {
		return append(w, "more may depend on it than are listed here")
	}
	return w
}

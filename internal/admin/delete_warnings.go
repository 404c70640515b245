package admin

import (
	"fmt"
	"slices"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/core/route"
)

// TopicDeletionWarnings names what depends on a topic.
func TopicDeletionWarnings(ns *broker.Namespace, u *auth.User, name string) ([]string, error) {
	subscriptions, err := ns.Subscriptions.List()
	if err != nil {
		return nil, err
	}
	topics, err := ns.Topics.List()
	var w warnings
	toIt := func(b route.Binding) bool { return b.Topic == name }
	for _, s := range subscriptions {
		w.addIf(slices.ContainsFunc(s.Bindings, toIt), "%s loses its binding, and does not get it back if the topic is made again", dependant(u, auth.Subscription, s.Name))
		w.addIf(s.Forward != nil && s.Forward.Topic == name, "%s forwards its dead letters here, and no longer can", dependant(u, auth.Subscription, s.Name))
	}
	for _, t := range topics {
		w.addIf(t.Name != name && slices.ContainsFunc(t.Bindings, toIt), "%s loses its binding", dependant(u, auth.Topic, t.Name))
		w.addIf(t.Name != name && t.Alternate == name, "%s has this one as its alternate", dependant(u, auth.Topic, t.Name))
	}
	return w.noting(), err
}

// SubscriptionDeletionWarnings names what depends on a subscription.
func SubscriptionDeletionWarnings(ns *broker.Namespace, u *auth.User, name string) ([]string, error) {
	stats, err := ns.Subscriptions.Stats(name)
	if err != nil {
		return nil, err
	}
	subscriptions, err := ns.Subscriptions.List()
	var w warnings
	w.addIf(stats.Consumers > 0 || stats.Receivers > 0 || stats.InFlight > 0, "it is in use: workers are waiting on it, or deliveries are in flight")
	for _, s := range subscriptions {
		w.addIf(s.Name != name && s.Forward != nil && s.Forward.Subscription == name, "%s forwards its dead letters here, and no longer can", dependant(u, auth.Subscription, s.Name))
	}
	return w.noting(), err
}

// dependant names something only to a user who may view it.
func dependant(u *auth.User, kind auth.Kind, name string) string {
	if !u.May(auth.View, kind, name) {
		return fmt.Sprintf("a %s that you may not view", kind)
	}
	return fmt.Sprintf("%s %q", kind, name)
}

// noting keeps a full list from passing for a whole one.
func (w warnings) noting() []string {
	if len(w) == maxWarnings {
		return append(w, "more may depend on it than are listed here")
	}
	return w
}

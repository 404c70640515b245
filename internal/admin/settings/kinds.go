package settings

import (
	"context"
	"slices"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/scope"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
)

// Topics is the settings of topics.
var Topics = Kind[catalog.Topic, client.Topic]{
	Noun: "topic", Shape: topicShape, Apply: applyTopic, Allow: scope.TopicChange,
	Get: func(_ context.Context, ns *broker.Namespace, name string) (catalog.Topic, error) {
		return ns.Topics.Get(name)
	},
	Put: func(ctx context.Context, ns *broker.Namespace, name string, edit func(*catalog.Topic, bool) error) (catalog.Topic, error) {
		return ns.Topics.Put(ctx, name, edit)
	},
	Warn: func(ns *broker.Namespace, before, after catalog.Topic, _ bool, req Request) []string {
		return slices.Concat(admin.TopicWarnings(ns, after), admin.TopicChangeWarnings(before, after, req.Gives),
			admin.LostFilterWarnings(before.Bindings, after.Bindings))
	},
	Expressions: admin.TopicExpressions,
}

// Subscriptions is the settings of subscriptions.
var Subscriptions = Kind[catalog.Subscription, client.Subscription]{
	Noun: "subscription", Shape: subscriptionShape, Apply: applySubscription, Warn: warnOfSubscription, Allow: scope.SubscriptionChange,
	Get: func(_ context.Context, ns *broker.Namespace, name string) (catalog.Subscription, error) {
		return ns.Subscriptions.Get(name)
	},
	Put: func(ctx context.Context, ns *broker.Namespace, name string, edit func(*catalog.Subscription, bool) error) (catalog.Subscription, error) {
		return ns.Subscriptions.Put(ctx, name, edit)
	},
	Expressions: admin.SubscriptionExpressions,
}

func warnOfSubscription(ns *broker.Namespace, before, after catalog.Subscription, existed bool, req Request) []string {
	if !existed {
		return admin.SubscriptionWarnings(ns, after)
	}
	asked := after
	start, _ := req.at("start")
	if text, _ := start.(string); text != "" {
		asked.Start, _ = ParsePoint("start", text) // applySubscription has checked it.
	}
	return append(admin.SubscriptionChangeWarnings(before, asked, req.Gives), admin.SubscriptionWarnings(ns, after)...)
}

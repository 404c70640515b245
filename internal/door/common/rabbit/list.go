package rabbit

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/route"
)

// Type is the exchange's type, as it is declared.
func (e *Exchange) Type() string {
	if isDelayed(&e.Topic) {
		return delayedKind
	}
	for name, routing := range routingKinds {
		if routing == e.Routing {
			return name
		}
	}
	return string(e.Routing)
}

// Durable reports whether the exchange outlives a restart.
func (e *Exchange) Durable() bool { return !e.Transient }

// Arguments are those of the exchange's first declaration.
func (e *Exchange) Arguments() map[string]any { return exchangeArguments.declared(e.Notes) }

// PolicyName is empty if no policy is in effect.
func (e *Exchange) PolicyName() string { return e.Notes[notePolicy] }

// Type is classic, quorum or stream. A subscription from another door passes for classic.
func (q *Queue) Type() string {
	if q.IsStream {
		return stream
	}
	return cmp.Or(queueType(&q.Subscription), classic)
}

// IsClassic reports whether the queue was declared as a classic one.
func (q *Queue) IsClassic() bool { return queueType(&q.Subscription) == classic }

// Durable reports whether the queue outlives a restart.
func (q *Queue) Durable() bool { return !q.Transient }

// Arguments are those of the queue's first declaration, and its type.
func (q *Queue) Arguments() map[string]any {
	declared := queueArguments.declared(q.Notes)
	declared[argQueueType] = q.Type()
	return declared
}

// PolicyName is empty if no policy is in effect.
func (q *Queue) PolicyName() string { return q.Notes[notePolicy] }

// Exchanges lists by name, with the default exchange and the standard ones.
func (v Vhost) Exchanges(ctx context.Context) ([]Exchange, error) {
	topics, err := v.ns().Topics.List()
	if err != nil {
		return nil, err
	}
	all := []Exchange{{newExchange("", route.Direct)}}
	for _, topic := range topics {
		if !strings.HasPrefix(topic.Name, streamPrefix) {
			all = append(all, Exchange{topic})
		}
	}
	err = v.withRules(ctx, func(r *rules) error {
		for name := range standardExchanges {
			all = append(all, Exchange{r.standardExchange(name)})
		}
		return nil
	})
	// Of two with one name, the stored one comes first and stays.
	all = slices.DeleteFunc(all, func(e Exchange) bool { return e.Name != "" && !v.User.May(auth.View, auth.Topic, e.Name) })
	slices.SortStableFunc(all, func(a, b Exchange) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(all, func(a, b Exchange) bool { return a.Name == b.Name }), err
}

// Queues lists by name, with the streams.
func (v Vhost) Queues() ([]Queue, error) {
	subscriptions, err := v.ns().Subscriptions.List()
	if err != nil {
		return nil, err
	}
	topics, err := v.ns().Topics.List()
	all := make([]Queue, 0, len(subscriptions))
	for _, s := range subscriptions {
		all = append(all, Queue{Subscription: s})
	}
	for _, topic := range topics {
		if name, isStream := strings.CutPrefix(topic.Name, streamPrefix); isStream {
			all = append(all, Queue{catalog.Subscription{Name: name, Notes: topic.Notes, Bindings: topic.Bindings}, true})
		}
	}
	all = scope.Only(v.User, auth.View, auth.Subscription, all, func(q Queue) string { return q.Name })
	slices.SortStableFunc(all, func(a, b Queue) int { return strings.Compare(a.Name, b.Name) })
	return all, err
}

// Bindings lists them by source. It leaves out the default exchange's, which has one for every queue.
func (v Vhost) Bindings() ([]BindingDefinition, error) {
	queues, err := v.Queues()
	if err != nil {
		return nil, err
	}
	topics, err := v.ns().Topics.List()
	all := []BindingDefinition{}
	for _, topic := range topics {
		if !strings.HasPrefix(topic.Name, streamPrefix) && v.User.May(auth.View, auth.Topic, topic.Name) {
			all = v.appendBindings(all, topic.Bindings, topic.Name, toExchange)
		}
	}
	for _, q := range queues {
		all = v.appendBindings(all, q.Bindings, q.Name, toQueue)
	}
	slices.SortStableFunc(all, func(a, b BindingDefinition) int { return strings.Compare(a.Source, b.Source) })
	return all, err
}

// BindingsTo is Bindings for one destination. One that does not exist has none.
func (v Vhost) BindingsTo(name string, isQueue bool) ([]BindingDefinition, error) {
	kind, topic := toExchange, name
	if isQueue {
		if s, err := v.ns().Subscriptions.Get(name); err == nil || UnlessNotFound(err) != nil {
			return v.appendBindings([]BindingDefinition{}, s.Bindings, name, toQueue), err
		}
		kind, topic = toQueue, StreamTopic(name)
	}
	t, err := v.ns().Topics.Get(topic)
	return v.appendBindings([]BindingDefinition{}, t.Bindings, name, kind), UnlessNotFound(err)
}

func (v Vhost) appendBindings(all []BindingDefinition, bindings []route.Binding, destination, kind string) []BindingDefinition {
	for _, b := range bindings {
		def := BindingDefinition{
			Vhost: v.Name, Source: b.Topic, Destination: destination, DestinationType: kind,
			RoutingKey: b.Pattern, Arguments: fieldsIn([]byte(b.Tag)), stored: b,
		}
		// The rest is for the bindings of other doors.
		if b.Pattern == "" && !b.Exact {
			def.RoutingKey = "#"
		}
		if b.Tag == "" && len(b.Headers) > 0 {
			def.Arguments = headerArguments(&b)
		}
		all = append(all, def)
	}
	return all
}

func headerArguments(b *route.Binding) map[string]any {
	fields := map[string]any{"x-match": "all-with-x"}
	if b.MatchAny {
		fields["x-match"] = "any-with-x"
	}
	for _, h := range b.Headers {
		if fields[h.Name] = string(h.Value); h.Present {
			fields[h.Name] = nil
		}
	}
	return fields
}

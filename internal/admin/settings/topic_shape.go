package settings

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

func topicShape(t catalog.Topic) client.Topic {
	shape := client.Topic{
		Routing: string(t.Routing), Partitions: t.Partitions, HashBy: string(t.HashBy),
		Retention: showDuration(t.Retention.Age), RetentionBytes: t.Retention.Bytes, DedupWindow: showDuration(t.Retention.DedupWindow),
		Bindings: lists.Map(t.Bindings, bindingShape), Collect: t.Collect, Alternate: t.Alternate,
		Internal: t.Internal, Transient: t.Transient, AutoDelete: t.AutoDelete,
		LocalRetention:     (*client.Duration)(t.LocalRetention),
		TombstoneRetention: (*client.Duration)(t.Compaction.TombstoneRetention),
		MinCompactionLag:   (*client.Duration)(t.Compaction.MinLag), MaxCompactionLag: (*client.Duration)(t.Compaction.MaxLag),
	}
	if t.Compact {
		shape.Compact = new(true)
	}
	return shape
}

func applyTopic(t *catalog.Topic, shape client.Topic, _ bool, req Request) (err error) {
	// These two cannot go back to their defaults, so leaving them out keeps them.
	t.Routing, t.Partitions = cmp.Or(route.Kind(shape.Routing), t.Routing), cmp.Or(shape.Partitions, t.Partitions)
	t.Retention = catalog.NewTopic(t.Name).Retention
	if applyCompaction(t, shape, req); t.Compact {
		t.Retention.Age = catalog.Forever
	}
	if shape.LocalRetention != nil || !req.keeps("local_retention") {
		t.LocalRetention = (*time.Duration)(shape.LocalRetention)
	}
	t.Retention.Bytes = shape.RetentionBytes
	override(&t.Retention.Age, shape.Retention)
	override(&t.Retention.DedupWindow, shape.DedupWindow)
	t.HashBy, t.Collect, t.Alternate = event.Field(shape.HashBy), shape.Collect, shape.Alternate
	t.Internal, t.Transient, t.AutoDelete = shape.Internal, shape.Transient, shape.AutoDelete
	t.Bindings, err = bindingsOf(shape.Bindings, t.Bindings, req)
	return err
}

// applyCompaction keeps what a put leaves out, as a client from before these settings always does.
func applyCompaction(t *catalog.Topic, shape client.Topic, req Request) {
	if shape.Compact != nil || !req.keeps("compact") {
		t.Compact = shape.Compact != nil && *shape.Compact
	}
	apply := func(field string, setting **time.Duration, given *client.Duration) {
		if given != nil || !req.keeps(field) {
			*setting = (*time.Duration)(given)
		}
	}
	apply("tombstone_retention", &t.Compaction.TombstoneRetention, shape.TombstoneRetention)
	apply("min_compaction_lag", &t.Compaction.MinLag, shape.MinCompactionLag)
	apply("max_compaction_lag", &t.Compaction.MaxLag, shape.MaxCompactionLag)
}

func bindingShape(b route.Binding) client.Binding {
	return client.Binding{
		Topic: b.Topic, Pattern: b.Pattern, Exact: b.Exact, MatchAny: b.MatchAny, Tag: b.Tag, Filter: b.Filter, SNS: snsShape(b.SNS),
		Headers: lists.Map(b.Headers, func(h route.HeaderMatch) client.HeaderMatch {
			match := client.HeaderMatch{Name: h.Name, Type: h.Type, Present: h.Present}
			match.Value, match.ValueBase64 = wire.Split(string(h.Value))
			return match
		}),
	}
}

// bindingsOf returns current itself if the shapes describe it, so that a get put back changes
// nothing, not even an empty value into a missing one.
func bindingsOf(shapes []client.Binding, current []route.Binding, req Request) ([]route.Binding, error) {
	var bindings []route.Binding
	for _, shape := range shapes {
		b := route.Binding{Topic: shape.Topic, Pattern: shape.Pattern, Exact: shape.Exact, MatchAny: shape.MatchAny, Tag: shape.Tag, Filter: shape.Filter}
		for _, h := range shape.Headers {
			value, err := wire.Join("value", h.Value, h.ValueBase64)
			if err != nil {
				return nil, invalid("bindings: header %q: %v", h.Name, err)
			}
			b.Headers = append(b.Headers, route.HeaderMatch{Name: h.Name, Value: bytesOrNil(value), Type: h.Type, Present: h.Present})
		}
		bindings = append(bindings, b)
	}
	keepFilters(bindings, current, req)
	if err := keepSNS(bindings, shapes, current); err != nil {
		return nil, err
	}
	if slices.EqualFunc(bindings, current, func(a, b route.Binding) bool { return reflect.DeepEqual(bindingShape(a), bindingShape(b)) }) {
		return current, nil
	}
	return bindings, nil
}

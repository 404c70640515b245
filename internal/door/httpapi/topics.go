package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/log"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

const topicPath = "/v1/topics/{topic}"

func topicRoutes(s *Server) {
	topics := resource[catalog.Topic, client.Topic]{
		noun: "topic", getSummary: "Get a topic",
		get: func(_ context.Context, c *Caller) (catalog.Topic, error) { return c.Namespace.Topics.Get(c.name) },
		put: func(ctx context.Context, c *Caller, edit func(*catalog.Topic, bool) error) (catalog.Topic, error) {
			return c.Namespace.Topics.Put(ctx, c.name, edit)
		},
		shape: topicShape, apply: applyTopic, show: showTopic,
		warn: func(ns *broker.Namespace, before, t catalog.Topic, _ bool, req editRequest) []string {
			return append(admin.TopicWarnings(ns, t), admin.TopicChangeWarnings(before, t, req.gives)...)
		},
		withWarnings: func(t *client.Topic, warnings []string) { t.Warnings = warnings },
	}
	handle(s, Route{Method: http.MethodGet, Path: "/v1/topics", ID: "list-topics", Summary: "List topics", Role: auth.View}, listTopics)
	topics.addRoutes(s, topicPath)
	handle(s, Route{Method: http.MethodDelete, Path: topicPath, ID: "delete-topic", Summary: "Delete a topic and the bindings to it", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *struct {
			ExpectQuery
			IfUnused bool `query:"if_unused" doc:"Refuse while anything is bound to it."`
		}) (noContent, error) {
			return noContent{}, s.operator(c).DeleteTopic(ctx, c.name, in.IfUnused, in.limit())
		})
}

func listTopics(_ context.Context, c *Caller, in *PageQuery) (page client.TopicPage, _ error) {
	all, err := c.Namespace.Topics.List()
	if err == nil {
		page.Topics, page.Next, err = showPage(c, all, *in, func(t catalog.Topic) string { return t.Name }, showTopic)
	}
	return page, err
}

func topicShape(t catalog.Topic) client.Topic {
	shape := client.Topic{
		Routing: string(t.Routing), Partitions: t.Partitions, HashBy: string(t.HashBy),
		Retention: showDuration(t.Retention.Age), RetentionBytes: t.Retention.Bytes, DedupWindow: showDuration(t.Retention.DedupWindow),
		Bindings: lists.Map(t.Bindings, bindingShape), Collect: t.Collect, Alternate: t.Alternate,
		Internal: t.Internal, Transient: t.Transient, AutoDelete: t.AutoDelete,
		TombstoneRetention: (*client.Duration)(t.Compaction.TombstoneRetention),
		MinCompactionLag:   (*client.Duration)(t.Compaction.MinLag), MaxCompactionLag: (*client.Duration)(t.Compaction.MaxLag),
	}
	if t.Compact {
		shape.Compact = new(true)
	}
	return shape
}

func showTopic(c *Caller, t catalog.Topic) (client.Topic, error) {
	shape := topicShape(t)
	shape.Name, shape.CreatedAt, shape.Stats = t.Name, t.CreatedAt.UTC(), &client.TopicStats{}
	partitions, err := c.Namespace.Logs.Partitions(t.Name)
	for i, p := range partitions {
		shape.Stats.Events += p.Events()
		shape.Stats.Bytes += p.Bytes
		shape.Stats.Partitions = append(shape.Stats.Partitions, client.Partition{Partition: int32(i), Start: p.Start, End: p.End, Bytes: p.Bytes})
	}
	if t.Compact && err == nil {
		var progress []log.CompactionProgress
		progress, err = c.Namespace.Logs.Compaction(t.Name)
		for i, p := range progress[:min(len(progress), len(partitions))] {
			shape.Stats.Partitions[i].Compaction, shape.Stats.Partitions[i].UncompactedBytes = string(p.State), p.DirtyBytes
		}
	}
	return shape, err
}

func applyTopic(t *catalog.Topic, shape client.Topic, _ bool, req editRequest) (err error) {
	// These two cannot go back to their defaults, so leaving them out keeps them.
	t.Routing, t.Partitions = cmp.Or(route.Kind(shape.Routing), t.Routing), cmp.Or(shape.Partitions, t.Partitions)
	t.Retention = catalog.NewTopic(t.Name).Retention
	if applyCompaction(t, shape, req); t.Compact {
		t.Retention.Age = catalog.Forever
	}
	t.Retention.Bytes = shape.RetentionBytes
	override(&t.Retention.Age, shape.Retention)
	override(&t.Retention.DedupWindow, shape.DedupWindow)
	t.HashBy, t.Collect, t.Alternate = event.Field(shape.HashBy), shape.Collect, shape.Alternate
	t.Internal, t.Transient, t.AutoDelete = shape.Internal, shape.Transient, shape.AutoDelete
	t.Bindings, err = bindingsOf(shape.Bindings, t.Bindings)
	return err
}

// applyCompaction keeps what a put leaves out, as a client from before these settings always does.
func applyCompaction(t *catalog.Topic, shape client.Topic, req editRequest) {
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
		Topic: b.Topic, Pattern: b.Pattern, Exact: b.Exact, MatchAny: b.MatchAny, Tag: b.Tag,
		Headers: lists.Map(b.Headers, func(h route.HeaderMatch) client.HeaderMatch {
			match := client.HeaderMatch{Name: h.Name, Type: h.Type, Present: h.Present}
			match.Value, match.ValueBase64 = wire.Split(string(h.Value))
			return match
		}),
	}
}

// bindingsOf returns current itself if the shapes describe it, so that a get put back changes
// nothing, not even an empty value into a missing one.
func bindingsOf(shapes []client.Binding, current []route.Binding) ([]route.Binding, error) {
	var bindings []route.Binding
	for _, shape := range shapes {
		b := route.Binding{Topic: shape.Topic, Pattern: shape.Pattern, Exact: shape.Exact, MatchAny: shape.MatchAny, Tag: shape.Tag}
		for _, h := range shape.Headers {
			value, err := wire.Join("value", h.Value, h.ValueBase64)
			if err != nil {
				return nil, invalid("bindings: header %q: %v", h.Name, err)
			}
			b.Headers = append(b.Headers, route.HeaderMatch{Name: h.Name, Value: bytesOrNil(value), Type: h.Type, Present: h.Present})
		}
		bindings = append(bindings, b)
	}
	if slices.EqualFunc(bindings, current, func(a, b route.Binding) bool { return reflect.DeepEqual(bindingShape(a), bindingShape(b)) }) {
		return current, nil
	}
	return bindings, nil
}

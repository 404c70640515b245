package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

const topicPath = "/v1/topics/{topic}"

// TopicName is embedded in the input of a topic's routes.
type TopicName struct {
	Topic string `path:"topic"`
}

type topicInput[Body any] struct {
	TopicName
	Body Body
}

func topicRoutes(s *Server) {
	topics := resource[catalog.Topic, client.Topic]{
		server: s, schema: schemaOf[client.Topic](s),
		put: func(ns *broker.Namespace, ctx context.Context, name string, edit func(*catalog.Topic, bool) error) (catalog.Topic, error) {
			return ns.Topics.Put(ctx, name, edit)
		},
		shape: topicShape, apply: applyTopic, show: showTopic,
		warn: func(ns *broker.Namespace, _, t catalog.Topic, _ bool, _ editRequest) []string {
			return admin.TopicWarnings(ns, t)
		},
		withWarnings: func(t *client.Topic, warnings []string) { t.Warnings = warnings },
		subject:      func(name string) audit.Action { return audit.Action{Subject: "topic " + name} },
	}
	handle(s, Route{Method: http.MethodGet, Path: "/v1/topics", ID: "list-topics", Summary: "List topics", Role: auth.View}, listTopics)
	handle(s, Route{Method: http.MethodGet, Path: topicPath, ID: "get-topic", Summary: "Get a topic", Role: auth.View},
		func(_ context.Context, c *Caller, in *TopicName) (client.Topic, error) {
			t, err := c.Namespace.Topics.Get(in.Topic)
			if err != nil {
				return client.Topic{}, err
			}
			return showTopic(c.Namespace, t)
		})
	handle(s, Route{Method: http.MethodPut, Path: topicPath, ID: "put-topic", Summary: "Create a topic or replace its settings", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *topicInput[client.Topic]) (client.Topic, error) {
			return topics.replace(ctx, c, in.Topic, in.Body)
		})
	handle(s, Route{Method: http.MethodPatch, Path: topicPath, ID: "patch-topic", Summary: "Change a topic by a JSON merge patch", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *topicInput[map[string]any]) (client.Topic, error) {
			return topics.patch(ctx, c, in.Topic)
		})
	handle(s, Route{Method: http.MethodPost, Path: topicPath + "/plan", ID: "plan-topic", Summary: "Say what a put would change", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *topicInput[client.Topic]) (client.Plan, error) {
			return topics.plan(ctx, c, in.Topic, in.Body)
		})
	handle(s, Route{Method: http.MethodDelete, Path: topicPath, ID: "delete-topic", Summary: "Delete a topic and the bindings to it", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *struct {
			TopicName
			ExpectQuery
			IfUnused bool `query:"if_unused" doc:"Refuse while anything is bound to it."`
		}) (noContent, error) {
			return noContent{}, s.operator(c).DeleteTopic(ctx, in.Topic, in.IfUnused, in.limit())
		})
}

func listTopics(_ context.Context, c *Caller, in *PageQuery) (client.TopicPage, error) {
	all, err := c.Namespace.Topics.List()
	if err != nil {
		return client.TopicPage{}, err
	}
	shown, next, err := showPage(c.Namespace, all, *in, func(t catalog.Topic) string { return t.Name }, showTopic)
	return client.TopicPage{Topics: shown, Next: next}, err
}

// showPage leaves out whatever was deleted after it was listed.
func showPage[Stored, Shape any](ns *broker.Namespace, all []Stored, q PageQuery, name func(Stored) string,
	show func(*broker.Namespace, Stored) (Shape, error)) ([]Shape, string, error) {
	page, next, err := pageByName(all, q, name)
	shapes := make([]Shape, 0, len(page))
	for _, stored := range page {
		if shape, err := show(ns, stored); err == nil {
			shapes = append(shapes, shape)
		} else if !errors.Is(err, errs.ErrNotFound) {
			return nil, "", err
		}
	}
	return shapes, next, err
}

func topicShape(t catalog.Topic) client.Topic {
	return client.Topic{
		Routing: string(t.Routing), Partitions: t.Partitions, HashBy: string(t.HashBy),
		Retention: showDuration(t.Retention.Age), RetentionBytes: t.Retention.Bytes, DedupWindow: showDuration(t.Retention.DedupWindow),
		Bindings: convertAll(t.Bindings, bindingShape), Collect: t.Collect, Alternate: t.Alternate,
		Internal: t.Internal, Transient: t.Transient, AutoDelete: t.AutoDelete,
	}
}

func showTopic(ns *broker.Namespace, t catalog.Topic) (client.Topic, error) {
	shape := topicShape(t)
	shape.Name, shape.CreatedAt, shape.Stats = t.Name, t.CreatedAt.UTC(), &client.TopicStats{}
	partitions, err := ns.Logs.Partitions(t.Name)
	for i, p := range partitions {
		shape.Stats.Events += p.End - p.Start
		shape.Stats.Bytes += p.Bytes
		shape.Stats.Partitions = append(shape.Stats.Partitions, client.Partition{Partition: int32(i), Start: p.Start, End: p.End, Bytes: p.Bytes})
	}
	return shape, err
}

func applyTopic(t *catalog.Topic, shape client.Topic, _ bool, _ editRequest) (err error) {
	// These two cannot go back to their defaults, so leaving them out keeps them.
	t.Routing, t.Partitions = cmp.Or(route.Kind(shape.Routing), t.Routing), cmp.Or(shape.Partitions, t.Partitions)
	t.Retention = catalog.NewTopic(t.Name).Retention
	t.Retention.Bytes = shape.RetentionBytes
	override(&t.Retention.Age, shape.Retention)
	override(&t.Retention.DedupWindow, shape.DedupWindow)
	t.HashBy, t.Collect, t.Alternate = event.Field(shape.HashBy), shape.Collect, shape.Alternate
	t.Internal, t.Transient, t.AutoDelete = shape.Internal, shape.Transient, shape.AutoDelete
	t.Bindings, err = bindingsOf(shape.Bindings, t.Bindings)
	return err
}

func bindingShape(b route.Binding) client.Binding {
	return client.Binding{
		Topic: b.Topic, Pattern: b.Pattern, Exact: b.Exact, MatchAny: b.MatchAny, Tag: b.Tag,
		Headers: convertAll(b.Headers, func(h route.HeaderMatch) client.HeaderMatch {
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

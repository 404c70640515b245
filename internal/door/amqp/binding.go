package amqp

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/route"
	"waybill/internal/protocol/amqp/wire"
)

type bindingSpec struct {
	destination, source, key string
	arguments                wire.Table
}

// bindingChange is withBinding or withoutBinding. Neither alters the slice it is given.
type bindingChange func([]route.Binding, route.Binding) []route.Binding

func sameAs(b route.Binding) func(route.Binding) bool {
	return func(other route.Binding) bool {
		return other.Topic == b.Topic && other.Pattern == b.Pattern && other.Tag == b.Tag && (other.Exact || b.Pattern != "")
	}
}

func withBinding(bindings []route.Binding, b route.Binding) []route.Binding {
	if slices.ContainsFunc(bindings, sameAs(b)) {
		return bindings
	}
	return append(slices.Clip(bindings), b)
}

func withoutBinding(bindings []route.Binding, b route.Binding) []route.Binding {
	return slices.DeleteFunc(slices.Clone(bindings), sameAs(b))
}

type headerMode struct{ any, withX bool }

var readHeaderMode = oneOf(map[string]headerMode{
	"all": {}, "any": {any: true}, "all-with-x": {withX: true}, "any-with-x": {any: true, withX: true},
})

func (t topology) binding(ctx context.Context, spec bindingSpec) (route.Binding, error) {
	b := route.Binding{Topic: spec.source, Pattern: spec.key, Exact: true}
	source, err := t.exchange(ctx, spec.source)
	if err != nil {
		return b, err
	}
	if !utf8.ValidString(spec.key) {
		return b, preconditionFailed.because("the binding key is not UTF-8")
	}
	if len(spec.arguments) > 0 {
		b.Tag = string(wire.Nested(spec.arguments).Text())
	}
	if source.Routing != route.Headers {
		return b, nil
	}
	var mode headerMode
	if v, given := spec.arguments.Get("x-match"); given {
		if mode, err = readHeaderMode(v); err != nil {
			return b, preconditionFailed.because("Invalid x-match field value: %v", err)
		}
	}
	b.MatchAny = mode.any
	for name, v := range spec.arguments.All() {
		switch name := string(name); {
		case name == "x-match", strings.HasPrefix(name, "x-") && !mode.withX:
		case v.Tag == wire.TagVoid:
			b.Headers = append(b.Headers, route.HeaderMatch{Name: name, Present: true})
		default:
			b.Headers = append(b.Headers, route.HeaderMatch{Name: name, Value: bytes.Clone(v.Text()), Type: v.Kind()})
		}
	}
	return b, nil
}

// rebind changes a destination's bindings, if that is no change or the user has the role for it.
func (t topology) rebind(bindings *[]route.Binding, b route.Binding, change bindingChange, role auth.Role, r resource) (removed bool, err error) {
	changed := change(*bindings, b)
	if len(changed) == len(*bindings) {
		return false, nil
	}
	*bindings, removed = changed, len(changed) < len(*bindings)
	return removed, t.require(role, r)
}

func unbindDetail(b route.Binding) string {
	return fmt.Sprintf("unbound from topic %s, key %q", b.Topic, b.Pattern)
}

func (t topology) bindExchange(ctx context.Context, spec bindingSpec, change bindingChange) error {
	b, err := t.binding(ctx, spec)
	if err != nil {
		return err
	}
	if _, err := t.exchange(ctx, spec.destination); err != nil {
		return err
	}
	return t.bindTopic(ctx, spec.destination, b, change, t.exchangeNamed(spec.destination))
}

func (t topology) bindTopic(ctx context.Context, name string, b route.Binding, change bindingChange, r resource) error {
	var removed bool
	_, err := t.ns.Topics.Put(ctx, name, func(topic *catalog.Topic, exists bool) (err error) {
		if !exists {
			return r.missing()
		}
		removed, err = t.rebind(&topic.Bindings, b, change, auth.Admin, r)
		return err
	})
	if err == nil && removed {
		t.operator().Record(ctx, audit.Action{Verb: audit.Update, Subject: "topic " + name, Detail: unbindDetail(b)})
	}
	return err
}

func (t topology) bindQueue(ctx context.Context, spec bindingSpec, change bindingChange) error {
	b, err := t.binding(ctx, spec)
	if err != nil {
		return err
	}
	r := t.queueNamed(spec.destination)
	q, err := t.queue(spec.destination)
	if err != nil {
		return err
	}
	if q.isStream {
		return t.bindTopic(ctx, streamTopic(q.Name), b, change, r)
	}
	var removed bool
	_, err = t.ns.Subscriptions.Put(ctx, q.Name, func(s *catalog.Subscription, exists bool) (err error) {
		if !exists || s.ID != q.ID {
			return r.missing()
		}
		removed, err = t.rebind(&s.Bindings, b, change, roleToChange(s), r)
		return err
	})
	// An exclusive queue's bindings concern only the client that owns it.
	if err == nil && removed && q.Owner == "" {
		t.operator().Record(ctx, audit.Action{Verb: audit.Update, Subscription: q.Name, Detail: unbindDetail(b)})
	}
	return err
}

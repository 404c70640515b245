package amqp

import (
	"bytes"
	"context"
	"fmt"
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
	toQueue, unbind          bool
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

// bind makes or removes a binding. One that is as asked already takes no role.
func (t topology) bind(ctx context.Context, spec bindingSpec) error {
	b, err := t.binding(ctx, spec)
	if err != nil {
		return err
	}
	var q queue
	r, topic := t.exchangeNamed(spec.destination), spec.destination
	if spec.toQueue {
		r, topic = t.queueNamed(spec.destination), streamTopic(spec.destination)
		q, err = t.queue(spec.destination)
	} else {
		_, err = t.exchange(ctx, spec.destination)
	}
	if err != nil {
		return err
	}
	change := catalog.BindingChange{Binding: b, Unbind: spec.unbind, Allow: func(to catalog.Target) error {
		switch s := to.Subscription; {
		case s == nil:
			return t.require(auth.Admin, r)
		case s.ID != q.ID:
			return r.missing()
		default:
			return t.require(roleToChange(&s.Subscription), r)
		}
	}}
	var changed bool
	action := audit.Action{Verb: audit.Update, Detail: fmt.Sprintf("unbound from topic %s, key %q", b.Topic, b.Pattern)}
	if spec.toQueue && !q.isStream {
		action.Subscription = q.Name
		changed, err = t.ns.Subscriptions.ChangeBinding(ctx, q.Name, change)
	} else {
		action.Subject = "topic " + topic
		changed, err = t.ns.Topics.ChangeBinding(ctx, topic, change)
	}
	// An exclusive queue's bindings concern only the client that owns it.
	if err == nil && changed && spec.unbind && q.Owner == "" {
		t.ns.operator.Record(ctx, action)
	}
	return err
}

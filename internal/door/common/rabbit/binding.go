package rabbit

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/route"
	"waybill/internal/protocol/amqp/wire"
)

// BindingSpec is a binding to make or to remove.
type BindingSpec struct {
	Destination, Source, Key string
	Arguments                wire.Table
	ToQueue, Unbind          bool
}

type headerMode struct{ any, withX bool }

var readHeaderMode = oneOf(map[string]headerMode{
	"all": {}, "any": {any: true}, "all-with-x": {withX: true}, "any-with-x": {any: true, withX: true},
})

func (v Vhost) binding(ctx context.Context, spec BindingSpec) (route.Binding, error) {
	b := route.Binding{Topic: spec.Source, Pattern: spec.Key, Exact: true}
	source, err := v.storedExchange(ctx, spec.Source)
	if err != nil {
		return b, err
	}
	if !utf8.ValidString(spec.Key) {
		return b, PreconditionFailed.Because("the binding key is not UTF-8")
	}
	if len(spec.Arguments) > 0 {
		b.Tag = string(wire.Nested(spec.Arguments).Text())
	}
	if source.Routing != route.Headers {
		return b, nil
	}
	var mode headerMode
	if match, given := spec.Arguments.Get("x-match"); given {
		if mode, err = readHeaderMode(match); err != nil {
			return b, PreconditionFailed.Because("Invalid x-match field value: %v", err)
		}
	}
	b.MatchAny = mode.any
	for name, value := range spec.Arguments.All() {
		switch name := string(name); {
		case name == "x-match", strings.HasPrefix(name, "x-") && !mode.withX:
		case value.Tag == wire.TagVoid:
			b.Headers = append(b.Headers, route.HeaderMatch{Name: name, Present: true})
		default:
			b.Headers = append(b.Headers, route.HeaderMatch{Name: name, Value: bytes.Clone(value.Text()), Type: value.Kind()})
		}
	}
	return b, nil
}

// Bind makes or removes a binding. One that is as asked already takes no role.
func (v Vhost) Bind(ctx context.Context, spec BindingSpec) (changed bool, _ error) {
	b, err := v.binding(ctx, spec)
	if err != nil {
		return false, err
	}
	return v.changeBinding(ctx, spec, b)
}

// Unbind removes a binding that was listed, which may be one that only another door can make.
func (v Vhost) Unbind(ctx context.Context, listed BindingDefinition) error {
	_, err := v.changeBinding(ctx, BindingSpec{Destination: listed.Destination, ToQueue: listed.DestinationType == toQueue, Unbind: true}, listed.stored)
	return err
}

func (v Vhost) changeBinding(ctx context.Context, spec BindingSpec, b route.Binding) (changed bool, err error) {
	var q Queue
	r, topic := v.exchangeNamed(spec.Destination), spec.Destination
	if spec.ToQueue {
		r, topic = v.QueueNamed(spec.Destination), StreamTopic(spec.Destination)
		q, err = v.ownQueue(spec.Destination)
	} else {
		_, err = v.storedExchange(ctx, spec.Destination)
	}
	if err != nil {
		return false, err
	}
	change := catalog.BindingChange{Binding: b, Unbind: spec.Unbind, Allow: func(to catalog.Target) error {
		var err error
		switch s := to.Subscription; {
		case s == nil:
			err = v.require(auth.Admin, r)
		case s.ID != q.ID:
			err = r.Missing()
		default:
			err = v.requireOn(roleToChange(&s.Subscription), &s.Subscription)
		}
		if err != nil || spec.Unbind {
			return err
		}
		return v.refused(v.exchangeNamed(b.Topic), scope.Bind(v.User, b.Topic))
	}}
	action := audit.Action{Verb: audit.Update, Detail: fmt.Sprintf("unbound from topic %s, key %q", b.Topic, b.Pattern)}
	if spec.ToQueue && !q.IsStream {
		action.Subscription = q.Name
		changed, err = v.ns().Subscriptions.ChangeBinding(ctx, q.Name, change)
	} else {
		action.Subject = "topic " + topic
		changed, err = v.ns().Topics.ChangeBinding(ctx, topic, change)
	}
	// An exclusive queue's bindings concern only the client that owns it.
	if err == nil && changed && spec.Unbind && q.Owner == "" {
		v.Operator.Record(ctx, action)
	}
	return changed, err
}

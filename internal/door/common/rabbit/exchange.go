package rabbit

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

// ExchangeSpec is the declaration of an exchange.
type ExchangeSpec struct {
	Name, Type                    string
	Durable, AutoDelete, Internal bool
	Arguments                     wire.Table
}

// Exchange is a topic, which another door may have made.
type Exchange struct{ catalog.Topic }

const (
	argAlternate = "alternate-exchange"
	// A delayed exchange routes as its x-delayed-type says, and obeys the header x-delay.
	delayedKind     = "x-delayed-message"
	argDelayedType  = "x-delayed-type"
	argHashHeader   = "hash-header"
	argHashProperty = "hash-property"
)

var routingKinds = map[string]route.Kind{
	"direct": route.Direct, "fanout": route.Fanout, "topic": route.Topic, "headers": route.Headers, "x-consistent-hash": route.Hash,
}

// standardExchanges exist in every virtual host. Each becomes a topic when it is first used.
var standardExchanges = map[string]route.Kind{
	"amq.direct": route.Direct, "amq.fanout": route.Fanout, "amq.topic": route.Topic,
	"amq.headers": route.Headers, "amq.match": route.Headers, traceExchange: route.Topic,
}

const traceExchange = "amq.rabbitmq.trace"

var errDefaultExchange = AccessRefused.Because("operation not permitted on the default exchange")

var exchangeArguments = arguments[catalog.Topic]{
	{name: argAlternate, apply: typed(shortText, func(t *catalog.Topic, name string) { t.Alternate = name })},
	{name: argDelayedType, apply: checked[catalog.Topic](oneOf(routingKinds))},
	{name: argHashHeader, apply: typed(shortText, hashByHeader)},
	{name: argHashProperty, apply: typed(oneOf(map[string]string{
		"message_id": headerMessageID, "correlation_id": headerCorrelationID, "timestamp": headerTimestamp,
	}), hashByHeader)},
	{name: "x-retention", addition: true, apply: typed(retention, func(t *catalog.Topic, age time.Duration) { t.Retention.Age = age }),
		current: func(t *catalog.Topic) any { return shownDuration(t.Retention.Age) }},
	{name: "x-retention-bytes", addition: true, apply: typed(nonNegative, func(t *catalog.Topic, n int64) { t.Retention.Bytes = n }),
		current: func(t *catalog.Topic) any { return unlessZero(t.Retention.Bytes) }},
}

func hashByHeader(t *catalog.Topic, name string) {
	if t.Routing == route.Hash {
		t.HashBy = event.FieldHeader + event.Field(name)
	}
}

func retention(v wire.Value) (time.Duration, error) {
	if string(v.Data) == "forever" {
		return catalog.Forever, nil
	}
	return duration(v)
}

const shortenedRetention = "declared again with less retention"

// keepsLess reports whether a change of retention may remove events.
func keepsLess(after, before catalog.Retention) bool {
	return after.Age != catalog.Forever && (before.Age == catalog.Forever || after.Age < before.Age) ||
		after.Bytes > 0 && (before.Bytes <= 0 || after.Bytes < before.Bytes)
}

func newExchange(name string, routing route.Kind) catalog.Topic {
	topic := catalog.NewTopic(name)
	topic.Routing, topic.Retention.Age = routing, 0
	if routing == route.Hash {
		topic.HashBy = event.FieldType
	}
	return topic
}

func isDelayed(topic *catalog.Topic) bool { return topic.Notes[notePrefix+argDelayedType] != "" }

// topic gives the settings that the declaration asks for.
func (spec ExchangeSpec) topic(r Resource) (topic catalog.Topic, err error) {
	kind, given := spec.Type, spec.Arguments
	if kind == delayedKind {
		routesAs, ok := given.Get(argDelayedType)
		if !ok {
			return topic, PreconditionFailed.Because("invalid arg '%s' for %v: it is required", argDelayedType, r)
		}
		kind = string(routesAs.Text())
	} else {
		given = given.Without(func(name string) bool { return name == argDelayedType })
	}
	routing, known := routingKinds[kind]
	if !known {
		return topic, PreconditionFailed.Because("unknown exchange type '%s'", kind)
	}
	topic = newExchange(spec.Name, routing)
	topic.Transient, topic.AutoDelete, topic.Internal = !spec.Durable, spec.AutoDelete, spec.Internal
	topic.Notes = exchangeArguments.notes(given)
	topic.Notes[noteDeclared] = "true"
	if topic.Notes[notePrefix+argHashHeader] != "" && topic.Notes[notePrefix+argHashProperty] != "" {
		return topic, PreconditionFailed.Because("hash-header and hash-property are mutually exclusive")
	}
	err = exchangeArguments.apply(&topic, given, r)
	return topic, err
}

// Exchange finds an exchange, and stores nothing.
func (v Vhost) Exchange(ctx context.Context, name string) (Exchange, error) {
	if err := v.require(auth.AnyRole, v.exchangeNamed(name)); err != nil && name != "" {
		return Exchange{}, err
	}
	topic, err := v.ns().Topics.Settings(name)
	switch _, standard := standardExchanges[name]; {
	case name == "":
		return Exchange{newExchange("", route.Direct)}, nil
	case standard && errors.Is(err, errs.ErrNotFound):
		err = v.withRules(ctx, func(r *rules) error { topic = r.standardExchange(name); return nil })
	case errors.Is(err, errs.ErrNotFound), strings.HasPrefix(name, streamPrefix):
		err = v.exchangeNamed(name).Missing()
	}
	return Exchange{topic}, err
}

func (r *rules) standardExchange(name string) catalog.Topic {
	topic := newExchange(name, standardExchanges[name])
	topic.Internal = name == traceExchange
	r.shapeExchange(&topic)
	return topic
}

// storedExchange finds an exchange that is about to be used.
func (v Vhost) storedExchange(ctx context.Context, name string) (catalog.Topic, error) {
	if name == "" {
		return catalog.Topic{}, errDefaultExchange
	}
	if err := v.require(auth.AnyRole, v.exchangeNamed(name)); err != nil {
		return catalog.Topic{}, err
	}
	topic, err := v.ns().Topics.Settings(name)
	switch _, standard := standardExchanges[name]; {
	case standard && errors.Is(err, errs.ErrNotFound):
		err = v.withRules(ctx, func(r *rules) error {
			topic, err = v.ns().Topics.PutSettings(ctx, name, func(topic *catalog.Topic, exists bool) error {
				if !exists {
					*topic = r.standardExchange(name)
				}
				return nil
			})
			return err
		})
	case errors.Is(err, errs.ErrNotFound), strings.HasPrefix(name, streamPrefix):
		err = v.exchangeNamed(name).Missing()
	}
	return topic, err
}

// InspectExchange is a passive declaration.
func (v Vhost) InspectExchange(ctx context.Context, name string) error {
	if name == "" {
		return errDefaultExchange
	}
	_, err := v.Exchange(ctx, name)
	return err
}

// DeclareExchange makes an exchange, or checks that the one of that name is equivalent.
func (v Vhost) DeclareExchange(ctx context.Context, spec ExchangeSpec) (created bool, _ error) {
	if _, err := v.storedExchange(ctx, spec.Name); err != nil {
		if err := cmp.Or(UnlessNotFound(err), v.exchangeNamed(spec.Name).refuseReservedName()); err != nil {
			return false, err
		}
	}
	err := v.withRules(ctx, func(rules *rules) (err error) {
		created, err = v.putExchange(ctx, spec, rules)
		return err
	})
	return created, err
}

func (v Vhost) putExchange(ctx context.Context, spec ExchangeSpec, rules *rules) (created bool, _ error) {
	r := v.exchangeNamed(spec.Name)
	wanted, err := spec.topic(r)
	if err != nil {
		return false, err
	}
	var shortened bool
	_, err = v.ns().Topics.PutSettings(ctx, spec.Name, func(topic *catalog.Topic, exists bool) error {
		if created = !exists; created {
			*topic = wanted
			rules.shapeExchange(topic)
			return cmp.Or(v.require(auth.Admin, r), v.refused(r, scope.TopicChange(v.User, &catalog.Topic{}, &wanted)))
		}
		if err := r.requireEquivalent(append([]attribute{
			{"type", quote(string(wanted.Routing)), quote(string(topic.Routing))},
			flagAttribute("durable", spec.Durable, !topic.Transient),
			flagAttribute("auto_delete", spec.AutoDelete, topic.AutoDelete),
			flagAttribute("internal", spec.Internal, topic.Internal),
		}, exchangeArguments.attributes(wanted.Notes, topic.Notes)...)); err != nil {
			return err
		}
		before := topic.Retention
		if err := exchangeArguments.additions().apply(topic, spec.Arguments, r); err != nil || topic.Retention == before {
			return err
		}
		shortened = keepsLess(topic.Retention, before)
		return v.require(auth.Admin, r)
	})
	if err == nil && shortened {
		v.Operator.Record(ctx, audit.Action{Verb: audit.Update, Subject: "topic " + spec.Name, Detail: shortenedRetention})
	}
	return created, err
}

// DeleteExchange removes an exchange and the bindings to it.
func (v Vhost) DeleteExchange(ctx context.Context, name string, ifUnused bool) error {
	r := v.exchangeNamed(name)
	if name == "" {
		return errDefaultExchange
	}
	if strings.HasPrefix(name, reservedPrefix) {
		return AccessRefused.Because("deletion of system %v not allowed", r)
	}
	if err := v.require(auth.Admin, r); err != nil {
		return err
	}
	err := v.Operator.DeleteTopic(ctx, name, ifUnused, nil)
	if errors.Is(err, errs.ErrInUse) {
		return PreconditionFailed.Because("%v in use", r)
	}
	if errors.Is(err, errs.ErrNotFound) {
		return r.Missing()
	}
	return err
}

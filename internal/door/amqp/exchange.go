package amqp

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

type exchangeSpec struct {
	name, kind                    string
	durable, autoDelete, internal bool
	// A policy, which only an import has, shapes a new exchange and need not be repeated.
	arguments, policy wire.Table
}

const (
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

var errDefaultExchange = accessRefused.because("operation not permitted on the default exchange")

var exchangeArguments = arguments[catalog.Topic]{
	{name: "alternate-exchange", apply: typed(shortText, func(t *catalog.Topic, name string) { t.Alternate = name })},
	{name: argDelayedType, apply: checked[catalog.Topic](oneOf(routingKinds))},
	{name: argHashHeader, apply: typed(shortText, hashByHeader)},
	{name: argHashProperty, apply: typed(oneOf(map[string]string{
		"message_id": headerMessageID, "correlation_id": headerCorrelationID, "timestamp": headerTimestamp,
	}), hashByHeader)},
	{name: "x-retention", addition: true, apply: typed(retention, func(t *catalog.Topic, age time.Duration) { t.Retention.Age = age })},
	{name: "x-retention-bytes", addition: true, apply: typed(nonNegative, func(t *catalog.Topic, n int64) { t.Retention.Bytes = n })},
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
func (spec exchangeSpec) topic(r resource) (topic catalog.Topic, err error) {
	kind, given := spec.kind, spec.arguments
	if kind == delayedKind {
		routesAs, ok := given.Get(argDelayedType)
		if !ok {
			return topic, preconditionFailed.because("invalid arg '%s' for %v: it is required", argDelayedType, r)
		}
		kind = string(routesAs.Text())
	} else {
		given = given.Without(func(name string) bool { return name == argDelayedType })
	}
	routing, known := routingKinds[kind]
	if !known {
		return topic, preconditionFailed.because("unknown exchange type '%s'", kind)
	}
	topic = newExchange(spec.name, routing)
	topic.Transient, topic.AutoDelete, topic.Internal = !spec.durable, spec.autoDelete, spec.internal
	topic.Notes = exchangeArguments.notes(given)
	if topic.Notes[notePrefix+argHashHeader] != "" && topic.Notes[notePrefix+argHashProperty] != "" {
		return topic, preconditionFailed.because("hash-header and hash-property are mutually exclusive")
	}
	err = exchangeArguments.apply(&topic, underPolicy(given, spec.policy), r)
	return topic, err
}

// exchange finds an exchange, which may be a topic that another door made.
func (t topology) exchange(ctx context.Context, name string) (catalog.Topic, error) {
	if name == "" {
		return catalog.Topic{}, errDefaultExchange
	}
	topic, err := t.ns.Topics.Settings(name)
	if routing, standard := standardExchanges[name]; standard && errors.Is(err, errs.ErrNotFound) {
		return t.ns.Topics.PutSettings(ctx, name, func(topic *catalog.Topic, exists bool) error {
			if !exists {
				*topic = newExchange(name, routing)
				topic.Internal = name == traceExchange
			}
			return nil
		})
	}
	if errors.Is(err, errs.ErrNotFound) || strings.HasPrefix(name, streamPrefix) {
		return topic, t.exchangeNamed(name).missing()
	}
	return topic, err
}

// inspectExchange is a passive declaration, which stores nothing.
func (t topology) inspectExchange(ctx context.Context, name string) (err error) {
	if _, standard := standardExchanges[name]; !standard {
		_, err = t.exchange(ctx, name)
	}
	return err
}

func (t topology) declareExchange(ctx context.Context, spec exchangeSpec) error {
	r := t.exchangeNamed(spec.name)
	if _, err := t.exchange(ctx, spec.name); err != nil {
		if err := cmp.Or(unlessNotFound(err), r.refuseReservedName()); err != nil {
			return err
		}
	}
	wanted, err := spec.topic(r)
	if err != nil {
		return err
	}
	var shortened bool
	_, err = t.ns.Topics.PutSettings(ctx, spec.name, func(topic *catalog.Topic, exists bool) error {
		if !exists {
			*topic = wanted
			return t.require(auth.Admin, r)
		}
		if err := r.requireEquivalent(append([]attribute{
			{"type", quote(string(wanted.Routing)), quote(string(topic.Routing))},
			flagAttribute("durable", spec.durable, !topic.Transient),
			flagAttribute("auto_delete", spec.autoDelete, topic.AutoDelete),
			flagAttribute("internal", spec.internal, topic.Internal),
		}, exchangeArguments.attributes(wanted.Notes, topic.Notes)...)); err != nil {
			return err
		}
		before := topic.Retention
		if err := exchangeArguments.additions().apply(topic, spec.arguments, r); err != nil || topic.Retention == before {
			return err
		}
		shortened = keepsLess(topic.Retention, before)
		return t.require(auth.Admin, r)
	})
	if err == nil && shortened {
		t.ns.operator.Record(ctx, audit.Action{Verb: audit.Update, Subject: "topic " + spec.name, Detail: shortenedRetention})
	}
	return err
}

func (t topology) deleteExchange(ctx context.Context, name string, ifUnused bool) error {
	r := t.exchangeNamed(name)
	if name == "" {
		return errDefaultExchange
	}
	if strings.HasPrefix(name, reservedPrefix) {
		return accessRefused.because("deletion of system %v not allowed", r)
	}
	if err := t.require(auth.Admin, r); err != nil {
		return err
	}
	err := t.ns.operator.DeleteTopic(ctx, name, ifUnused, nil)
	if errors.Is(err, errs.ErrInUse) {
		return preconditionFailed.because("%v in use", r)
	}
	return unlessNotFound(err)
}

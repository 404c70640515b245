package amqp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/protocol/amqp/wire"
)

// ReadImport reads the definitions of one virtual host, as the HTTP API takes them.
func ReadImport(file []byte) (admin.Import, error) {
	export, err := ReadExport(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	if len(export.Vhosts) > 1 {
		return nil, fmt.Errorf(`the definitions cover %d virtual hosts: send one at a time, or use "waybill import rabbitmq"`, len(export.Vhosts))
	}
	defs := &Definitions{}
	for _, only := range export.Vhosts {
		defs = only
	}
	return func(ctx context.Context, ns *broker.Namespace, user *auth.User) (admin.ImportReport, error) {
		report, err := Import(ctx, ns, user, defs)
		report.Omitted, report.Warnings = append(report.Omitted, export.Omissions...), importWarnings(ns, defs)
		return report, err
	}, nil
}

// importWarnings passes over what is not in place, which the report lists as refused.
func importWarnings(ns *broker.Namespace, defs *Definitions) (all []string) {
	add := func(kind, name string, warnings []string) {
		for _, warning := range warnings {
			all = append(all, fmt.Sprintf("%s %s: %s", kind, name, warning))
		}
	}
	for _, exchange := range defs.Exchanges {
		if t, err := ns.Topics.Get(exchange.Name); err == nil {
			add("exchange", t.Name, admin.TopicWarnings(ns, t))
		}
	}
	for _, queue := range defs.Queues {
		if s, err := ns.Subscriptions.Get(queue.Name); err == nil {
			add("queue", s.Name, admin.SubscriptionWarnings(ns, s))
		}
	}
	return all
}

type importer struct {
	topology
	report   admin.ImportReport
	policies []policy
}

// Import declares the definitions as a client would, so an application's own declarations agree
// with them afterwards and a second import changes nothing. One refusal does not stop the rest.
func Import(ctx context.Context, ns *broker.Namespace, user *auth.User, defs *Definitions) (admin.ImportReport, error) {
	im := importer{
		topology: topology{ns: partsOf(ns, "", slog.New(slog.DiscardHandler)), vhost: ns.Name(), user: user},
		report:   admin.ImportReport{Refused: []admin.Omission{}, Omitted: []admin.Omission{}},
	}
	im.readPolicies(defs.Policies)
	for _, e := range defs.Exchanges {
		// RabbitMQ exports some of its own, which no client may declare.
		if strings.HasPrefix(e.Name, reservedPrefix) {
			continue
		}
		if err := im.tally(&im.report.Exchanges, "exchange", e.Name, im.importExchange(ctx, e)); err != nil {
			return im.report, err
		}
	}
	for _, q := range defs.Queues {
		if err := im.tally(&im.report.Queues, "queue", q.Name, im.importQueue(ctx, q)); err != nil {
			return im.report, err
		}
	}
	for _, b := range defs.Bindings {
		name := fmt.Sprintf("%s to %s by %q", b.Source, b.Destination, b.RoutingKey)
		if err := im.tally(&im.report.Bindings, "binding", name, im.importBinding(ctx, b)); err != nil {
			return im.report, err
		}
	}
	return im.report, nil
}

// tally returns the errors that are no fault of the item.
func (im *importer) tally(done *int, kind, name string, err error) error {
	if err == nil {
		*done++
		return nil
	}
	e := asException(err, 0)
	if errors.Is(err, broker.ErrStandIn) || !e.closesChannelOnly() && !errors.Is(err, wire.ErrMalformed) {
		return err
	}
	im.report.Refused = append(im.report.Refused, admin.Omission{Kind: kind, Name: name, Reason: e.text})
	return nil
}

func (im *importer) omit(kind, name, format string, args ...any) {
	im.report.Omitted = append(im.report.Omitted, admin.Omission{Kind: kind, Name: name, Reason: fmt.Sprintf(format, args...)})
}

func (im *importer) omitUnknown(kind string, def QueueDefinition, known func(string) bool) {
	for _, name := range slices.Sorted(maps.Keys(def.Arguments)) {
		if !known(name) && name != argQueueType && name != argConsumerTimeout {
			im.omit(kind, def.Name, "the argument %s has no effect", name)
		}
	}
}

func (im *importer) importExchange(ctx context.Context, def ExchangeDefinition) (err error) {
	spec := exchangeSpec{name: def.Name, kind: def.Type, durable: def.durable(), autoDelete: def.AutoDelete, internal: def.Internal}
	if spec.arguments, err = tableOf(def.Arguments); err != nil {
		return err
	}
	spec.policy = im.policyFor(def.Name, "exchanges")
	im.omitUnknown("exchange", def.QueueDefinition, exchangeArguments.has)
	return im.declareExchange(ctx, spec)
}

func (im *importer) importQueue(ctx context.Context, def QueueDefinition) (err error) {
	spec := queueSpec{name: def.Name, durable: def.durable(), autoDelete: def.AutoDelete}
	if spec.arguments, err = tableOf(def.Arguments); err != nil {
		return err
	}
	kind, typed := spec.arguments.Get(argQueueType)
	if !typed {
		kind = wire.String(cmp.Or(def.Type, classic))
		spec.arguments = spec.arguments.With(argQueueType, kind)
	}
	spec.policy = im.policyFor(def.Name, "queues", map[string]string{
		classic: "classic_queues", quorum: "quorum_queues", stream: "streams",
	}[string(kind.Data)])
	im.omitUnknown("queue", def, queueArguments.has)
	_, err = im.declareQueue(ctx, spec)
	return err
}

func (im *importer) importBinding(ctx context.Context, def BindingDefinition) (err error) {
	spec := bindingSpec{source: def.Source, destination: def.Destination, key: def.RoutingKey, toQueue: strings.EqualFold(def.DestinationType, "queue")}
	if spec.arguments, err = tableOf(def.Arguments); err != nil {
		return err
	}
	if !spec.toQueue && !strings.EqualFold(def.DestinationType, "exchange") {
		return preconditionFailed.because("destination_type '%s' is neither queue nor exchange", def.DestinationType)
	}
	return im.bind(ctx, spec)
}

// policy is a RabbitMQ policy, as the arguments that have the same effect.
type policy struct {
	PolicyDefinition
	pattern   *regexp.Regexp
	arguments wire.Table
}

// policyArguments maps the keys of a policy that an import carries over.
var policyArguments = map[string]string{
	"alternate-exchange": "alternate-exchange", "dead-letter-exchange": argDeadLetterExchange, "dead-letter-routing-key": argDeadLetterKey,
	"message-ttl": "x-message-ttl", "expires": "x-expires", "max-length": "x-max-length", "max-length-bytes": "x-max-length-bytes",
	"overflow": "x-overflow", "delivery-limit": "x-delivery-limit", "max-age": "x-max-age", "consumer-timeout": argConsumerTimeout,
}

func (im *importer) readPolicies(defs []PolicyDefinition) {
	for _, def := range defs {
		carried := map[string]any{}
		for _, key := range slices.Sorted(maps.Keys(def.Definition)) {
			if name, known := policyArguments[key]; known {
				carried[name] = def.Definition[key]
			} else {
				im.omit("policy", def.Name, "%s has no effect", key)
			}
		}
		pattern, badPattern := regexp.Compile(def.Pattern)
		arguments, badValue := tableOf(carried)
		if err := cmp.Or(badPattern, badValue); err != nil {
			im.omit("policy", def.Name, "not applied: %v", err)
			continue
		}
		if len(carried) > 0 {
			im.omit("policy", def.Name, "applied to what this import made; what is declared later will not get it")
		}
		im.policies = append(im.policies, policy{def, pattern, arguments})
	}
	slices.SortStableFunc(im.policies, func(a, b policy) int { return cmp.Compare(b.Priority, a.Priority) })
}

// policyFor gives the arguments of the one policy that applies: the first that matches.
func (im *importer) policyFor(name string, kinds ...string) wire.Table {
	for _, p := range im.policies {
		if (p.ApplyTo == "" || p.ApplyTo == "all" || slices.Contains(kinds, p.ApplyTo)) && p.pattern.MatchString(name) {
			return p.arguments
		}
	}
	return nil
}

package rabbit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
	if len(export.Vhosts) == 0 && len(export.Empty) == 1 {
		export.Vhosts, export.Empty = export.Empty, nil
	}
	export.OmitEmpty()
	defs := &Definitions{}
	for _, only := range export.Vhosts {
		defs = only
	}
	return func(ctx context.Context, operator admin.Operator, user *auth.User) (admin.ImportReport, error) {
		ns := operator.Namespace
		report, err := Vhost{Name: ns.Name(), User: user, Operator: operator}.Import(ctx, defs)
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
	Vhost
	report admin.ImportReport
}

// Import declares the definitions as a client would, so an application's own declarations agree
// with them afterwards and a second import changes nothing. One refusal does not stop the rest.
func (v Vhost) Import(ctx context.Context, defs *Definitions) (admin.ImportReport, error) {
	im := importer{v, admin.ImportReport{Refused: []admin.Omission{}, Omitted: []admin.Omission{}}}
	for _, vhost := range defs.Vhosts {
		if err := im.tally(new(int), "virtual host", vhost.Name, im.importMetadata(ctx, vhost.Metadata)); err != nil {
			return im.report, err
		}
	}
	if err := im.importPolicies(ctx, defs.Policies); err != nil {
		return im.report, err
	}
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
	refusal, refused := RefusalOf(err)
	if errors.Is(err, broker.ErrStandIn) || !refused {
		return err
	}
	im.report.Refused = append(im.report.Refused, admin.Omission{Kind: kind, Name: name, Reason: refusal.Text})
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

// importMetadata keeps what the file does not mention.
func (im *importer) importMetadata(ctx context.Context, given Metadata) error {
	return im.PutMetadata(ctx, func(m *Metadata) {
		m.Description, m.DefaultQueueType = cmp.Or(given.Description, m.Description), cmp.Or(given.DefaultQueueType, m.DefaultQueueType)
		if given.Tags != nil {
			m.Tags = given.Tags
		}
	})
}

// importPolicies stores them together, so that what exists goes straight to the one that wins.
func (im *importer) importPolicies(ctx context.Context, defs []PolicyDefinition) error {
	var valid []*policy
	var totalBytes int
	for _, def := range defs {
		p, err := newPolicy(def)
		if err == nil {
			err = checkPolicyTotals(len(valid)+1, totalBytes+p.bytes)
		}
		if err != nil {
			im.omit("policy", def.Name, "not applied: %v", err)
			continue
		}
		for _, warning := range p.warnings() {
			im.omit("policy", def.Name, "%s", warning)
		}
		valid, totalBytes = append(valid, p), totalBytes+p.bytes
	}
	if len(valid) == 0 {
		return nil
	}
	_, err := im.putPolicies(ctx, valid)
	for _, p := range valid {
		if err := im.tally(&im.report.Policies, "policy", p.Name, err); err != nil {
			return err
		}
	}
	return nil
}

func (im *importer) importExchange(ctx context.Context, def ExchangeDefinition) (err error) {
	spec := ExchangeSpec{Name: def.Name, Type: def.Type, Durable: def.durable(), AutoDelete: def.AutoDelete, Internal: def.Internal}
	if spec.Arguments, err = TableOf(def.Arguments); err != nil {
		return err
	}
	im.omitUnknown("exchange", def.QueueDefinition, exchangeArguments.has)
	_, err = im.DeclareExchange(ctx, spec)
	return err
}

func (im *importer) importQueue(ctx context.Context, def QueueDefinition) (err error) {
	spec := QueueSpec{Name: def.Name, Durable: def.durable(), AutoDelete: def.AutoDelete}
	if spec.Arguments, err = TableOf(def.Arguments); err != nil {
		return err
	}
	if existing, err := im.Queue(def.Name); err == nil {
		// The default type may have changed since the same file made it.
		def.Type = cmp.Or(def.Type, existing.Type())
	}
	if _, typed := spec.Arguments.Get(argQueueType); !typed && def.Type != "" {
		spec.Arguments = spec.Arguments.With(argQueueType, wire.String(def.Type))
	}
	im.omitUnknown("queue", def, queueArguments.has)
	_, _, err = im.DeclareQueue(ctx, spec)
	return err
}

func (im *importer) importBinding(ctx context.Context, def BindingDefinition) (err error) {
	spec := BindingSpec{Source: def.Source, Destination: def.Destination, Key: def.RoutingKey, ToQueue: strings.EqualFold(def.DestinationType, toQueue)}
	if spec.Arguments, err = TableOf(def.Arguments); err != nil {
		return err
	}
	if !spec.ToQueue && !strings.EqualFold(def.DestinationType, toExchange) {
		return PreconditionFailed.Because("destination_type '%s' is neither queue nor exchange", def.DestinationType)
	}
	_, err = im.Bind(ctx, spec)
	return err
}

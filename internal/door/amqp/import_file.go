package amqp

import (
	"bytes"
	"context"
	"fmt"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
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

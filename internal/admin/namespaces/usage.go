package namespaces

import (
	"errors"
	"strconv"

	"waybill/client"
	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/core/quota"
	"waybill/internal/text/units"
)

// Fields gives the place of each limit in a client's Quota.
func Fields(q *client.Quota) map[quota.Kind]**int64 {
	return map[quota.Kind]**int64{
		quota.PublishRate: &q.PublishBytesPerSecond, quota.StoredBytes: &q.StoredBytes,
		quota.Connections: &q.Connections, quota.Topics: &q.Topics, quota.Subscriptions: &q.Subscriptions,
	}
}

// IsInBytes reports whether a quota is written as a size.
func IsInBytes(kind quota.Kind) bool { return kind == quota.PublishRate || kind == quota.StoredBytes }

// Format words an amount of a quota for a person.
func Format(kind quota.Kind, amount int64) string {
	if IsInBytes(kind) {
		return units.Size(amount).String()
	}
	return strconv.FormatInt(amount, 10)
}

// Summary words a namespace's use of each quota, such as "3 of 10", in the order of quota.Kinds.
func Summary(n client.Namespace) []string {
	cells := make([]string, len(quota.Kinds))
	if u := n.Usage; u != nil {
		used := []int64{u.PublishBytesPerSecond, u.StoredBytes, u.Connections, u.Topics, u.Subscriptions}
		for i, kind := range quota.Kinds {
			cells[i] = Format(kind, used[i])
			if limit := *Fields(&n.Quota)[kind]; limit != nil {
				cells[i] += " of " + Format(kind, *limit)
			}
		}
	}
	return cells
}

func usageOf(ns *broker.Namespace, clients *connections.Registry) (quota.Amounts, error) {
	usage, err := ns.Usage()
	if err == nil {
		usage[quota.Connections] = clients.Publishers(ns.Name())
	}
	return usage, err
}

// Uses describes the quotas that are set. With none it measures nothing.
func Uses(ns *broker.Namespace, clients *connections.Registry) (uses []client.QuotaUse, _ error) {
	limits := ns.Quotas.Limits()
	if limits == nil {
		return nil, nil
	}
	usage, err := usageOf(ns, clients)
	for _, kind := range quota.Kinds {
		if refusals := ns.Quotas.Refusals(kind); limits[kind] > 0 && err == nil {
			uses = append(uses, client.QuotaUse{Quota: string(kind), Limit: limits[kind], Used: usage[kind], Refusals: refusals.Count, Refusing: refusals.Ongoing})
		}
	}
	return uses, err
}

func describe(ns *broker.Namespace, clients *connections.Registry) (client.Namespace, error) {
	shape := client.Namespace{Name: ns.Name()}
	usage, err := usageOf(ns, clients)
	if err != nil {
		return shape, err
	}
	shape.Usage = &client.Usage{
		PublishBytesPerSecond: usage[quota.PublishRate], StoredBytes: usage[quota.StoredBytes],
		Connections: usage[quota.Connections], Topics: usage[quota.Topics], Subscriptions: usage[quota.Subscriptions],
	}
	for _, kind := range quota.Kinds {
		if limit := ns.Quotas.Limits()[kind]; limit > 0 {
			*Fields(&shape.Quota)[kind] = &limit
		}
		if ns.Quotas.Refusals(kind).Ongoing {
			shape.Refusing = append(shape.Refusing, string(kind))
		}
	}
	shape.Usage.Events, shape.Usage.Records, err = count(ns)
	return shape, err
}

// count leaves out the alerts, which would change the number between the question and the deletion.
func count(ns *broker.Namespace) (events, records int64, _ error) {
	topics, topicsErr := ns.Topics.List()
	subscriptions, err := ns.Subscriptions.List()
	if err := errors.Join(topicsErr, err); err != nil {
		return 0, 0, err
	}
	for _, t := range topics {
		partitions, err := ns.Logs.Partitions(t.Name)
		if err != nil && !errors.Is(err, errs.ErrNotFound) {
			return 0, 0, err
		}
		for i := 0; i < len(partitions) && t.Name != admin.AlertsTopic; i++ {
			events += partitions[i].Events()
		}
	}
	for _, s := range subscriptions {
		stats, err := ns.Subscriptions.Stats(s.Name)
		if err != nil && !errors.Is(err, errs.ErrNotFound) {
			return 0, 0, err
		}
		records += stats.Pending + stats.DeadLettered
	}
	return events, records, nil
}

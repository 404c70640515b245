package metrics

import (
	"context"

	"waybill/internal/access/connections"
	"waybill/internal/admin/namespaces"
	"waybill/internal/broker"
)

var (
	quotaLimit    = NewGauge("quota_limit", "A quota of the namespace.", "quota")
	quotaUsed     = NewGauge("quota_used", "What the namespace uses of a quota.", "quota")
	quotaRefusals = NewCounter("quota_refusals_total", "Times that a quota refused a client or slowed one down.", "quota")
)

// Quotas has series for the quotas that are set.
func Quotas(clients *connections.Registry) Source {
	return func(_ context.Context, ns *broker.Namespace, out Samples) error {
		uses, err := namespaces.Uses(ns, clients)
		for _, u := range uses {
			out.Add(quotaLimit, float64(u.Limit), u.Quota)
			out.Add(quotaUsed, float64(u.Used), u.Quota)
			out.Add(quotaRefusals, float64(u.Refusals), u.Quota)
		}
		return err
	}
}

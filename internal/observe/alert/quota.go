package alert

import (
	"context"
	"fmt"

	"waybill/internal/broker"
	"waybill/internal/broker/quotas"
	"waybill/internal/core/quota"
)

// QuotaReached is the kind of alert for a quota that is refusing clients or slowing them down.
const QuotaReached = "quota_reached"

var quotaEffects = map[quota.Kind]string{
	quota.PublishRate:   "Publishers are being slowed down",
	quota.StoredBytes:   "Publishes are being refused",
	quota.Connections:   "New publishers' connections are being refused",
	quota.Topics:        "New topics are being refused",
	quota.Subscriptions: "New subscriptions are being refused",
}

// Quotas is a Check. It raises an alert for each quota that has lately refused something.
func Quotas(_ context.Context, ns *broker.Namespace) (conditions []Condition, _ error) {
	for kind, limit := range ns.Quotas.Limits() {
		if !ns.Quotas.Refusals(kind).Ongoing {
			continue
		}
		severity := Warning
		if kind == quota.StoredBytes {
			severity = Critical
		}
		conditions = append(conditions, Condition{Relearn: quotas.Memory, Alert: Alert{
			Kind: QuotaReached, Subject: string(kind), Severity: severity,
			Detail: fmt.Sprintf("%s, because the namespace has reached its quota: %s is %d.", quotaEffects[kind], kind, limit),
		}})
	}
	return conditions, nil
}

package alert

import (
	"context"
	"fmt"
	"strings"

	"waybill/internal/broker"
)

// DataDamaged is the kind of alert for stored data that was lost within the last day, or that cannot be read or passed.
const DataDamaged = "data_damaged"

// Damage is a Check. It raises one alert for each topic or subscription, which names the first few ranges.
func Damage(_ context.Context, ns *broker.Namespace) (conditions []Condition, _ error) {
	const named = 5
	losses, err := ns.Logs.Losses()
	details := map[string][]string{}
	for _, loss := range losses {
		a := Alert{Kind: DataDamaged, Subscription: loss.Subscription, Subject: loss.Topic, Severity: Critical, Since: loss.At}
		if details[a.key()] == nil {
			conditions = append(conditions, Condition{Alert: a})
		}
		details[a.key()] = append(details[a.key()], loss.Detail)
	}
	for i := range conditions {
		c := &conditions[i]
		all := details[c.key()]
		if c.Detail = strings.Join(all[:min(len(all), named)], " "); len(all) > named {
			c.Detail += fmt.Sprintf(" The server's log names %d more.", len(all)-named)
		}
	}
	return conditions, err
}

package alert

import (
	"context"
	"fmt"
	"strings"

	"waybill/internal/broker"
)

// DataDamaged is the kind of alert for stored data that was lost within the last day, or that cannot be read or passed.
const DataDamaged = "data_damaged"

// passLostEvents spares an operator one discard for each lost event of a key, since each dies only in its turn.
const passLostEvents = ` Each lost event becomes a dead letter that may hold its key. To pass them all at once, run ` +
	`"waybill sub update --namespace %s SUBSCRIPTION --on-dead-letter continue", which also frees the keys of other dead letters. Set it back once the backlog has gone.`

// Damage is a Check. It raises one alert for each topic or subscription, which names the first few ranges.
func Damage(_ context.Context, ns *broker.Namespace) (conditions []Condition, _ error) {
	const named = 5
	losses, err := ns.Logs.Losses()
	details, lostEvents := map[string][]string{}, map[string]bool{}
	for _, loss := range losses {
		a := Alert{Kind: DataDamaged, Subscription: loss.Subscription, Subject: loss.Topic, Severity: Critical, Since: loss.At}
		if details[a.key()] == nil {
			conditions = append(conditions, Condition{Alert: a})
		}
		details[a.key()] = append(details[a.key()], loss.Detail)
		lostEvents[a.key()] = lostEvents[a.key()] || loss.Offsets != nil
	}
	for i := range conditions {
		c := &conditions[i]
		all := details[c.key()]
		if c.Detail = strings.Join(all[:min(len(all), named)], " "); len(all) > named {
			c.Detail += fmt.Sprintf(" The server's log names %d more.", len(all)-named)
		}
		if lostEvents[c.key()] {
			c.Detail += fmt.Sprintf(passLostEvents, ns.Name())
		}
	}
	return conditions, err
}

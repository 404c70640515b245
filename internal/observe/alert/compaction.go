package alert

import (
	"context"
	"fmt"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/log"
	"waybill/internal/text/units"
)

const (
	// CompactionStalled is the kind of alert for a compacted topic that is not being compacted.
	CompactionStalled = "compaction_stalled"
	// A failure that lasts a minute is no passing fault of the store. A large partition's passes may take many.
	compactionFailsFor = time.Minute
	compactionWaitsFor = time.Hour
)

// Compaction is a Check. It raises one alert for a topic, about its first partition that has stalled.
func Compaction(_ context.Context, ns *broker.Namespace) (conditions []Condition, _ error) {
	partitions, err := ns.Logs.Compactions()
	for _, p := range partitions {
		patience, why := compactionWaitsFor, "It has not caught up, because its passes are long or other partitions come first."
		switch p.State {
		case log.CompactionFailing:
			patience, why = compactionFailsFor, fmt.Sprintf("It fails: %v.", p.Failure)
		case log.CompactionAwaitsReplay:
			why = "It waits for a replay or a late start to pass, so look for a subscription that is catching up."
		}
		if p.DueSince.IsZero() || ns.Now().Sub(p.DueSince) < patience || len(conditions) > 0 && conditions[len(conditions)-1].Subject == p.Topic {
			continue
		}
		conditions = append(conditions, Condition{Relearn: patience, Alert: Alert{
			Kind: CompactionStalled, Subject: p.Topic, Severity: Warning, Since: p.DueSince,
			Detail: fmt.Sprintf("Partition %d of topic %s has %s to compact. %s", p.Partition, p.Topic, units.Size(p.DirtyBytes), why),
		}})
	}
	return conditions, err
}

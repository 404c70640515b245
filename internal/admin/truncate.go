package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"waybill/internal/admin/audit"
	"waybill/internal/broker/errs"
)

// TruncateLog removes the events before an offset in some of a topic's partitions, as one action. It returns
// where each now starts. After an error, the partitions that it had not cut are missing from starts.
func (o Operator) TruncateLog(ctx context.Context, topic string, before map[int32]int64) (starts map[int32]int64, err error) {
	bounds, err := o.Namespace.Logs.Partitions(topic)
	if err != nil {
		return nil, err
	}
	action, cuts := audit.On(audit.Discard, "topic", topic), []string{}
	defer func() {
		if action.Detail = strings.Join(cuts, ", "); len(cuts) > 0 {
			o.Record(ctx, action)
		}
	}()
	starts = map[int32]int64{}
	for _, partition := range slices.Sorted(maps.Keys(before)) {
		if partition < 0 || int(partition) >= len(bounds) {
			return starts, errs.NoPartition(topic, partition)
		}
		start, err := o.Namespace.Logs.Truncate(context.WithoutCancel(ctx), topic, partition, before[partition])
		if err != nil {
			return starts, err
		}
		if starts[partition] = start; start > bounds[partition].Start {
			action.Count += start - bounds[partition].Start
			cuts = append(cuts, fmt.Sprintf("partition %d before %d", partition, start))
		}
	}
	return starts, nil
}

package metrics

import (
	"context"

	"waybill/internal/broker"
)

var (
	uncompactedBytes = NewGauge("topic_uncompacted_bytes", "Size of a compacted topic's events that compaction has yet to look at.", "topic")
	compactionDue    = NewGauge("topic_compaction_due_seconds", "How long a compaction has been due, failing or put off in some partition.", "topic")
)

func compactionSeries(_ context.Context, ns *broker.Namespace, out Samples) error {
	partitions, err := ns.Logs.Compactions()
	bytes, seconds := map[string]float64{}, map[string]float64{}
	for _, p := range partitions {
		if bytes[p.Topic] += float64(p.DirtyBytes); !p.DueSince.IsZero() {
			seconds[p.Topic] = max(seconds[p.Topic], ns.Now().Sub(p.DueSince).Seconds())
		}
	}
	for topic := range bytes {
		out.Add(uncompactedBytes, bytes[topic], topic)
		out.Add(compactionDue, seconds[topic], topic)
	}
	return err
}

package metrics

import (
	"cmp"
	"context"
	"slices"

	"waybill/internal/access/connections"
	"waybill/internal/broker"
	"waybill/internal/broker/log"
)

// MaxLogs is how many topics of a namespace get series, counting the subscriptions that are sent events directly.
const MaxLogs = 1000

var (
	topicEvents       = NewCounter("topic_published_events_total", "Events added to a topic's log.", "topic")
	topicBytes        = NewCounter("topic_published_bytes_total", "Bytes added to a topic's log.", "topic")
	topicUnrouted     = NewCounter("topic_unrouted_events_total", "Published events that no binding took.", "topic")
	topicStored       = NewGauge("topic_stored_bytes", "A topic's retained log, and what unsettled records keep beyond it.", "topic")
	topicFilterFailed = NewCounter("topic_filter_failures_total", "Events on which a filter of a topic's own bindings failed, and so did not match.", "topic", "reason")

	directEvents = NewCounter("direct_published_events_total", "Events sent straight to a subscription.", subscription)
	directBytes  = NewCounter("direct_published_bytes_total", "Bytes sent straight to a subscription.", subscription)
	directStored = NewGauge("direct_stored_bytes", "What is stored of the events sent straight to a subscription.", subscription)

	logsWithoutSeries = NewGauge("topics_without_series", "Topics, and subscriptions that are sent events directly, left out because they are too many.")
	connected         = NewGauge("connections", "Clients that are connected.", "door")
)

func trafficSeries(_ context.Context, ns *broker.Namespace, out Samples) error {
	all, err := ns.Logs.AllActivity()
	if err != nil {
		return err
	}
	// A transient queue has a new name for each connection. A transient topic is only an exchange that is not durable.
	all = slices.DeleteFunc(all, func(a log.Activity) bool { return a.Transient && a.Subscription != "" })
	out.Add(logsWithoutSeries, float64(max(len(all)-MaxLogs, 0)))
	if len(all) > MaxLogs {
		// Totals seldom change their order, where rates would have series come and go.
		slices.SortStableFunc(all, func(a, b log.Activity) int {
			return cmp.Or(cmp.Compare(b.Published.Events, a.Published.Events), cmp.Compare(b.StoredBytes, a.StoredBytes))
		})
		all = all[:MaxLogs]
	}
	for _, a := range all {
		if a.Subscription != "" {
			out.Add(directEvents, float64(a.Published.Events), a.Subscription)
			out.Add(directBytes, float64(a.Published.Bytes), a.Subscription)
			out.Add(directStored, float64(a.StoredBytes), a.Subscription)
			continue
		}
		out.Add(topicEvents, float64(a.Published.Events), a.Topic)
		out.Add(topicBytes, float64(a.Published.Bytes), a.Topic)
		out.Add(topicUnrouted, float64(a.Published.Unrouted), a.Topic)
		out.Add(topicStored, float64(a.StoredBytes), a.Topic)
		for reason, count := range ns.Topics.FilterFailures(a.Topic) {
			out.Add(topicFilterFailed, float64(count), a.Topic, reason)
		}
	}
	return nil
}

// Connections counts clients by door. Each of the open doors has a series, also while it has none.
func Connections(registry *connections.Registry, open []string) Source {
	return func(_ context.Context, ns *broker.Namespace, out Samples) error {
		counts := registry.PerDoor(ns.Name())
		for _, door := range open {
			if _, used := counts[door]; !used {
				out.Add(connected, 0, door)
			}
		}
		for door, count := range counts {
			out.Add(connected, float64(count), door)
		}
		return nil
	}
}

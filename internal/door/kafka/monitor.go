package kafka

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"waybill/internal/broker"
	"waybill/internal/core/group"
	"waybill/internal/observe/alert"
	"waybill/internal/observe/metrics"
)

const (
	// GroupOvertaken is the kind of alert for a group that lost records to retention.
	GroupOvertaken = "group_overtaken"
	// GroupOverLimit is the kind of alert for a consumer group that asks for more than it may divide.
	GroupOverLimit = "group_over_limit"
	// A live consumer jumps over a gap within seconds, which is too soon for anyone to have noticed.
	overtakenAlertLingers = time.Hour
)

// GroupAlerts is an alert.Check.
func GroupAlerts(ctx context.Context, ns *broker.Namespace) ([]alert.Condition, error) {
	groups, err := ns.Groups.List(ctx)
	var conditions []alert.Condition
	for _, g := range groups {
		if g.TopicsLeftOut > 0 {
			conditions = append(conditions, alert.Condition{Alert: alert.Alert{
				Kind: GroupOverLimit, Subject: g.Name, Severity: alert.Critical,
				Detail: fmt.Sprintf("Group %s is at its limit of %d partitions or %d subscriptions. Topics that it asks for and does not read: %d.",
					g.Name, group.MaxPartitions, group.MaxSubscriptions, g.TopicsLeftOut),
			}})
		}
		var topics []string
		for _, o := range g.Offsets {
			if o.Overtaken || ns.Now().Sub(o.MovedOnAt) < overtakenAlertLingers {
				topics = append(topics, o.Topic)
			}
		}
		if len(topics) > 0 {
			conditions = append(conditions, alert.Condition{Alert: alert.Alert{
				Kind: GroupOvertaken, Subject: g.Name, Severity: alert.Warning,
				Detail: fmt.Sprintf("Records of %s were removed before group %s had read them. Missed in all: %d.",
					strings.Join(slices.Compact(topics), ", "), g.Name, g.Total().Missed),
			}})
		}
	}
	return conditions, err
}

var (
	groupMembers    = metrics.NewGauge("kafka_group_members", "Consumers in a group.", "group")
	groupLagRecords = metrics.NewGauge("kafka_group_lag_records", "Retained records past a group's committed offsets.", "group", "topic")
	groupLagSeconds = metrics.NewGauge("kafka_group_lag_seconds", "Age of the oldest record past a group's committed offsets.", "group", "topic")
	groupMissed     = metrics.NewGauge("kafka_group_missed_records", "Records removed before a group committed past them.", "group", "topic")
)

// GroupMetrics is a metrics.Source.
func GroupMetrics(ctx context.Context, ns *broker.Namespace, out metrics.Samples) error {
	groups, err := ns.Groups.List(ctx)
	if err != nil {
		return err
	}
	for _, g := range groups {
		if err := ns.Groups.MeasureAges(ctx, &g); err != nil {
			return err
		}
		out.Add(groupMembers, float64(len(g.Members)), g.Name)
		for topic, lag := range g.ByTopic() {
			out.Add(groupLagRecords, float64(lag.Lag), g.Name, topic)
			out.Add(groupLagSeconds, lag.Age.Seconds(), g.Name, topic)
			out.Add(groupMissed, float64(lag.Missed), g.Name, topic)
		}
	}
	return nil
}

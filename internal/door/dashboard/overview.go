package dashboard

import (
	"slices"
	"strings"

	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/observe/alert"
)

// A longer list is cut, and the page says how to narrow it.
const (
	maxListed       = 100
	maxListedAlerts = 8
)

func listed[T any](items []T) []T { return items[:min(len(items), maxListed)] }

type overview struct {
	Admin      bool
	Alerts     []alertRow
	MoreAlerts int
	Filter     string
	Rows       []overviewRow
	// Total counts the namespace's subscriptions, Matching those that pass the filter.
	Total, Matching, Troubled int
	Pending, DeadLettered     int64
	DeliveredPerSecond        float64
	HasTopics                 bool
}

type overviewRow struct {
	standing
	Age, Flow          chart
	DeliveredPerSecond float64
}

type alertRow struct {
	alert.Alert
	Began Moment
}

func loadOverview(v *Visit) (any, error) {
	ranked, err := worstFirst(v.NS)
	if err != nil {
		return nil, err
	}
	topics, err := v.NS.Topics.List()
	if err != nil {
		return nil, err
	}
	alerts, err := v.alerts("")
	if err != nil {
		return nil, err
	}
	page := overview{
		Admin: v.Admin(), Filter: v.field("filter"), Total: len(ranked),
		Alerts: alerts[:min(len(alerts), maxListedAlerts)], MoreAlerts: max(0, len(alerts)-maxListedAlerts),
		HasTopics: slices.ContainsFunc(topics, func(t catalog.Topic) bool { return t.Name != alert.Topic }),
	}
	for _, s := range ranked {
		t := v.trend(s)
		page.Pending += s.Stats.Pending
		page.DeadLettered += s.Stats.DeadLettered
		page.DeliveredPerSecond += t.delivered.recent()
		if s.Health.Level >= admin.Warning {
			page.Troubled++
		}
		if !containsFold(s.Name(), page.Filter) {
			continue
		}
		if page.Matching++; page.Matching <= maxListed {
			page.Rows = append(page.Rows, overviewRow{s, ageChart(s, t), flowChart(t), t.delivered.recent()})
		}
	}
	return page, nil
}

// alerts lists what is firing for one subscription, or for all if the name is empty.
func (v *Visit) alerts(subscription string) ([]alertRow, error) {
	firing, err := alert.Firing(v.Ctx, v.NS.whole)
	firing = lists.Filter(firing, func(a alert.Alert) bool {
		return a.VisibleTo(v.User) && (subscription == "" || a.Subscription == subscription)
	})
	return lists.Map(firing, func(a alert.Alert) alertRow { return alertRow{a, v.Moment(a.Since)} }), err
}

func containsFold(name, part string) bool {
	return strings.Contains(strings.ToLower(name), strings.ToLower(part))
}

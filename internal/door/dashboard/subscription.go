package dashboard

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/settings"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// previewRows is the length of each list on a subscription's page; the full ones are a link away.
const previewRows = 5

type subscriptionPage struct {
	standing
	Diagnosis *admin.Diagnosis
	Admin     bool
	Alerts    []alertRow

	Age, Pending, Flow                  chart
	DeliveredPerSecond, FailedPerSecond float64

	Breakdowns []breakdown
	// CountedAt is set if the breakdowns are older than the page.
	CountedAt    Moment
	Groups       []groupShare
	Classes      []classRow
	BlockedKeys  blockedKeyList
	Dead, Oldest recordList
	Actions      []actionRow

	Takes []bindingText
	// HeaderNames are those of a push, whose values are secret.
	HeaderNames []string
}

// breakdown is a bar chart of the pending records.
type breakdown struct {
	Title string
	Bars  []bar
}

type bar struct {
	Label, Width string
	Count        int64
}

type classRow struct {
	Class         ledger.Class
	Pending, Dead int64
	Width         string
	Paused        bool
}

type groupShare struct {
	delivery.Group
	Width string
}

func loadSubscription(v *Visit) (any, error) {
	name := v.Param("name")
	d, err := admin.Diagnose(v.Ctx, v.NS.whole, name)
	if err != nil {
		return nil, err
	}
	s, stats, backlog := standing{&d.Settings, &d.Stats, d.Health}, &d.Stats, &d.Backlog
	t := v.trend(s)
	page := &subscriptionPage{
		standing: s, Diagnosis: d, Admin: v.Admin(),
		Age: ageChart(s, t), Pending: pendingChart(t), Flow: flowChart(t),
		DeliveredPerSecond: t.delivered.recent(), FailedPerSecond: t.failed.recent(),
		Classes: classRows(stats),
	}
	// Only the bindings that are shown are described, since there may be thousands.
	shown := catalog.Subscription{Bindings: listed(s.Settings.Bindings)}
	page.Takes = v.describeBindings(settings.Subscriptions.Tree(shown)["bindings"])
	if push := s.Settings.Push; push != nil {
		page.HeaderNames = slices.Sorted(maps.Keys(push.Headers))
	}
	if !backlog.TakenAt.IsZero() {
		page.Breakdowns = breakdowns(backlog)
	}
	if backlog.Reused {
		page.CountedAt = v.Moment(backlog.TakenAt)
	}
	for _, g := range backlog.Groups {
		page.Groups = append(page.Groups, groupShare{g, percent(float64(g.Pending), float64(max(g.Pending, stats.Pending)))})
	}
	page.BlockedKeys = v.blockedKeyList(backlog.BlockedKeys[:min(len(backlog.BlockedKeys), previewRows)])
	if page.Alerts, err = v.alerts(name); err != nil {
		return nil, err
	}
	if page.Dead, err = v.preview(name, ledger.DeadLettered, stats.DeadLettered); err != nil {
		return nil, err
	}
	if page.Oldest, err = v.preview(name, ledger.Pending, stats.Pending); err != nil {
		return nil, err
	}
	page.Actions, _, err = v.actions(audit.Query{Subscription: name, Limit: previewRows})
	return page, err
}

// preview lists the first records in a state, and does not search for more than there are.
func (v *Visit) preview(subscription string, state ledger.State, count int64) (recordList, error) {
	list, _, err := v.records(subscription, delivery.Filter{States: []ledger.State{state}}, 0, int(min(count, previewRows)), searchDeadline())
	return list, err
}

func breakdowns(b *delivery.Backlog) []breakdown {
	var waits, attempts []string
	for w := ledger.NotWaiting + 1; w < ledger.NumWaits; w++ {
		waits = append(waits, waitName(w))
	}
	ages := lists.Map(delivery.BacklogAgeBounds[:], func(bound time.Duration) string { return "up to " + span(bound) })
	from := uint32(0)
	for _, to := range delivery.BacklogAttemptBounds {
		switch to {
		case 0:
			attempts = append(attempts, "not tried")
		case from:
			attempts = append(attempts, fmt.Sprint(to))
		default:
			attempts = append(attempts, fmt.Sprintf("%d to %d", from, to))
		}
		from = to + 1
	}
	// Waits have no order, so the empty ones would only be noise.
	byWait := slices.DeleteFunc(bars(waits, b.ByWait[ledger.NotWaiting+1:]), func(b bar) bool { return b.Count == 0 })
	return []breakdown{
		{"Waiting on", byWait},
		{"Age", bars(append(ages, "older"), b.ByAge[:])},
		{"Attempts", bars(append(attempts, fmt.Sprintf("%d or more", from)), b.ByAttempts[:])},
	}
}

func bars(labels []string, counts []int64) []bar {
	var total int64
	for _, n := range counts {
		total += n
	}
	bars := make([]bar, len(counts))
	for i, n := range counts {
		bars[i] = bar{labels[i], percent(float64(n), float64(total)), n}
	}
	return bars
}

// Redriven reports whether the row's pending records owe their class to a limit, and not to an attempt.
func (r classRow) Redriven() bool {
	return r.Pending > 0 && slices.Contains(delivery.LimitClasses, r.Class)
}

func classRows(s *delivery.Stats) []classRow {
	var rows []classRow
	var total int64
	for c := ledger.NoClass + 1; c < ledger.NumClasses; c++ {
		row := classRow{Class: c, Pending: s.PendingByClass[c], Dead: s.DeadByClass[c], Paused: slices.Contains(s.PausedClasses, c)}
		if row.Pending+row.Dead > 0 || row.Paused {
			rows, total = append(rows, row), total+row.Pending+row.Dead
		}
	}
	for i, row := range rows {
		rows[i].Width = percent(float64(row.Pending+row.Dead), float64(total))
	}
	return rows
}

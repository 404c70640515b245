package dashboard

import (
	"cmp"
	"slices"

	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/bridge"
	"waybill/internal/text/units"
)

type sourcesPage struct {
	*Visit
	Filter, SetAsideTopic string
	Rows                  []sourceRow
	Matching              int
}

// sourceRow holds no settings, so that no template can show a secret.
type sourceRow struct {
	Name, Topic, Upstream string
	bridge.Status
	Level admin.Level
	// Waiting is the lag as text, and empty until that is measured.
	Waiting string
}

func loadSources(v *Visit) (any, error) {
	sources := v.dashboard.config.Sources
	all, err := sources.List(v.Ctx, v.NS.whole)
	if err != nil {
		return nil, err
	}
	page := sourcesPage{Visit: v, Filter: v.field("filter"), SetAsideTopic: bridge.SetAsideTopic}
	all = lists.Filter(all, func(s bridge.Source) bool { return containsFold(s.Name, page.Filter) })
	page.Rows = lists.Map(all, func(s bridge.Source) sourceRow { return newSourceRow(s, sources.Status(v.NS.whole, s.Name)) })
	slices.SortStableFunc(page.Rows, func(a, b sourceRow) int { return cmp.Compare(b.Level, a.Level) })
	page.Matching, page.Rows = len(page.Rows), listed(page.Rows)
	return page, nil
}

func newSourceRow(source bridge.Source, status bridge.Status) sourceRow {
	row := sourceRow{Name: source.Name, Topic: source.Topic, Upstream: source.Upstream().String(), Status: status}
	if status.Lag != nil {
		row.Waiting = units.Number(*status.Lag)
	}
	switch {
	case status.State == bridge.Failing:
		row.Level = admin.Critical
	case status.State != bridge.Running, source.Lagging(status):
		row.Level = admin.Warning
	}
	return row
}

func switchSource(paused bool) func(*Visit) (any, error) {
	return func(v *Visit) (any, error) {
		return Redirect("sources"), v.dashboard.config.Sources.PauseAs(v.Ctx, v.operator(), v.Param("name"), paused)
	}
}

package dashboard

import "waybill/internal/audit"

func init() {
	register(Page{Path: "activity", Template: "activity.html", Section: "Activity", Order: 80, Live: true, Load: loadActivity})
}

type actionRow struct {
	audit.Action
	When Moment
}

// Counted reports whether the action's count means anything.
func (a actionRow) Counted() bool {
	return a.Count > 0 || a.Verb == audit.Redrive || a.Verb == audit.Discard || a.Verb == audit.Replay
}

type activityPage struct {
	Subscription string
	Actions      []actionRow
	Next         string
	Kept         int
}

func loadActivity(v *Visit) (any, error) {
	page := activityPage{Subscription: v.Param("name"), Kept: audit.Kept}
	var err error
	page.Actions, page.Next, err = v.actions(audit.Query{Subscription: page.Subscription, Cursor: v.Param("cursor"), Limit: pageRows})
	return page, err
}

func (v *Visit) actions(q audit.Query) (rows []actionRow, next string, err error) {
	actions, next, err := audit.List(v.Ctx, v.NS, q)
	for _, a := range actions {
		rows = append(rows, actionRow{a, v.Moment(a.At)})
	}
	return rows, next, err
}

// Record logs something that the visitor has done. It is done either way, so a failure to log it
// is not reported to them as if it were not.
func (v *Visit) Record(a audit.Action) {
	a.User, a.Via = v.signedIn(), "dashboard"
	if err := audit.Record(v.Ctx, v.NS, a); err != nil {
		v.dashboard.config.Logger.Warn("an operator's action was not recorded", "action", a.Verb, "user", a.User, "error", err)
	}
}

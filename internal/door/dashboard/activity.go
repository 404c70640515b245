package dashboard

import (
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
)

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
	actions, next, err := audit.List(v.Ctx, v.NS.whole, q)
	return lists.Map(actions, func(a audit.Action) actionRow { return actionRow{a, v.Moment(a.At)} }), next, err
}

// operator is the visitor as the action log names them.
func (v *Visit) operator() admin.Operator {
	return admin.Operator{Namespace: v.NS.whole, User: v.signedIn(), Via: audit.ViaDashboard, Logger: v.dashboard.config.Logger}
}

// Record logs something that the visitor has done.
func (v *Visit) Record(a audit.Action) { v.operator().Record(v.Ctx, a) }

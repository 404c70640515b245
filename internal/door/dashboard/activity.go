package dashboard

import (
	"regexp"

	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/event"
)

type actionRow struct {
	audit.Action
	When Moment
}

// Counted reports whether the action's count means anything.
func (a actionRow) Counted() bool {
	return a.Count > 0 || a.Verb == audit.Redrive || a.Verb == audit.Discard || a.Verb == audit.Replay || a.Verb == audit.Erase
}

var eventInDetail = regexp.MustCompile(`^[^"]*\bevent ([\w-]+)`)

// Event is the id of the one event that the action concerned, if there was one.
func (a actionRow) Event() string {
	if match := eventInDetail.FindStringSubmatch(a.Detail); match != nil {
		if id, err := event.ParseID(match[1]); err == nil {
			return id.String()
		}
	}
	return ""
}

type activityPage struct {
	Subscription string
	Actions      []actionRow
	Pager        pager
	Kept         int
}

func loadActivity(v *Visit) (any, error) {
	page := activityPage{Subscription: v.Param("name"), Kept: audit.Kept}
	actions, next, err := v.actions(audit.Query{Subscription: page.Subscription, Cursor: v.Param("cursor"), Limit: pageRows})
	page.Actions, page.Pager = actions, v.pager(link("activity", "name", page.Subscription), next, true)
	return page, err
}

func (v *Visit) actions(q audit.Query) (rows []actionRow, next string, err error) {
	if q.Subscription == "" {
		q.Global = v.dashboard.config.Accounts.Actions(v.User)
	}
	actions, next, err := v.sight().Actions(v.Ctx, q)
	return lists.Map(actions, func(a audit.Action) actionRow { return actionRow{a, v.Moment(a.At)} }), next, err
}

// operator is the visitor as the action log names them.
func (v *Visit) operator() admin.Operator {
	return admin.Operator{Namespace: v.NS.whole, User: v.signedIn(), Via: audit.ViaDashboard, Logger: v.dashboard.config.Logger}
}

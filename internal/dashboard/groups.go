package dashboard

import (
	"slices"
	"strings"

	"waybill/internal/audit"
	"waybill/internal/broker"
)

func init() {
	register(
		Page{Path: "groups", Template: "groups.html", Section: "Groups", Order: 30, Live: true, Load: loadGroups},
		Page{Path: "group", Template: "group.html", Section: "Groups", Live: true, Load: loadGroup},
		Page{Path: "reset-group", Template: "reset-group.html", Section: "Groups", Load: previewGroupReset, Submit: resetGroup},
	)
}

type groupsPage struct {
	Filter   string
	Rows     []broker.Group
	Matching int
}

func loadGroups(v *Visit) (any, error) {
	groups, err := v.NS.Groups(v.Ctx)
	if err != nil {
		return nil, err
	}
	page := groupsPage{Filter: v.field("filter")}
	groups = slices.DeleteFunc(groups, func(g broker.Group) bool { return !containsFold(g.Name, page.Filter) })
	page.Matching, page.Rows = len(groups), groups[:min(len(groups), maxListed)]
	for i := range page.Rows {
		if err := v.NS.MeasureAges(v.Ctx, &page.Rows[i]); err != nil {
			return nil, err
		}
	}
	return page, nil
}

type groupPage struct {
	broker.Group
	*Visit
	JustReset bool
}

func loadGroup(v *Visit) (any, error) {
	g, err := v.NS.Group(v.Ctx, v.Param("name"))
	if err == nil {
		err = v.NS.MeasureAges(v.Ctx, &g)
	}
	return groupPage{Group: g, Visit: v, JustReset: v.Param("done") == string(audit.Reset)}, err
}

type groupResetPage struct {
	Name, Topic, Typed, Problem string
	Admin                       bool
	// To is what was typed, with a duration turned into the time that it meant.
	To    string
	Moves []groupMove
}

type groupMove struct {
	broker.Position
	// From is nil where the group has no offset yet.
	From *broker.GroupOffset
}

func (v *Visit) groupReset() (reset broker.GroupReset, err error) {
	reset = broker.GroupReset{Topic: v.field("topic"), Offset: broker.LatestOffset}
	if to := v.field("to"); !strings.EqualFold(to, "latest") {
		reset.Time, err = v.startingPoint(to)
	}
	return reset, err
}

func previewGroupReset(v *Visit) (any, error) {
	page := groupResetPage{Name: v.Param("name"), Topic: v.field("topic"), Typed: v.field("to"), To: "latest", Admin: v.Admin()}
	g, err := v.NS.Group(v.Ctx, page.Name)
	if err != nil || page.Typed == "" {
		return page, err
	}
	var positions []broker.Position
	reset, err := v.groupReset()
	if reset.DryRun = true; err == nil {
		positions, err = v.NS.ResetGroup(v.Ctx, g.Name, reset)
	}
	if err != nil {
		page.Problem, err = v.formProblem(err)
		return page, err
	}
	if !reset.Time.IsZero() {
		page.To = v.Moment(reset.Time).Exact()
	}
	current := map[broker.TopicPartition]*broker.GroupOffset{}
	for i, o := range g.Offsets {
		current[o.TopicPartition] = &g.Offsets[i]
	}
	for _, p := range positions {
		page.Moves = append(page.Moves, groupMove{p, current[p.TopicPartition]})
	}
	return page, nil
}

func resetGroup(v *Visit) (any, error) {
	name := v.Param("name")
	reset, err := v.groupReset()
	if err == nil {
		_, err = v.NS.ResetGroup(v.Ctx, name, reset)
	}
	if err != nil {
		return nil, err
	}
	v.Record(audit.GroupReset(name, reset))
	return Redirect(link("group", "name", name, "done", string(audit.Reset))), nil
}

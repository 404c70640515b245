package dashboard

import (
	"fmt"

	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/scope"
	"waybill/internal/base/lists"
	"waybill/internal/broker/groups"
)

type groupsPage struct {
	Filter   string
	Rows     []groups.Group
	Matching int
}

func loadGroups(v *Visit) (any, error) {
	all, err := v.NS.Groups.List(v.Ctx)
	if err != nil {
		return nil, err
	}
	page := groupsPage{Filter: v.field("filter")}
	all = lists.Filter(all, func(g groups.Group) bool { return containsFold(g.Name, page.Filter) })
	page.Matching, page.Rows = len(all), listed(all)
	for i := range page.Rows {
		if err := v.NS.Groups.MeasureAges(v.Ctx, &page.Rows[i]); err != nil {
			return nil, err
		}
	}
	return page, nil
}

type groupPage struct {
	groups.Group
	*Visit
}

func loadGroup(v *Visit) (any, error) {
	g, err := v.NS.Groups.Get(v.Ctx, v.Param("name"))
	if err == nil {
		err = v.NS.Groups.MeasureAges(v.Ctx, &g)
	}
	return groupPage{Group: g, Visit: v}, err
}

type groupResetPage struct {
	Name, Topic, Typed, Problem string
	Admin                       bool
	// To is what was typed, with a duration turned into the time that it meant.
	To    string
	Moves []groupMove
}

type groupMove struct {
	groups.Position
	// From is nil where the group has no offset yet.
	From *groups.Offset
}

const positionFormat = "%q %d %d"

// Field is the position as the form carries it.
func (m groupMove) Field() string { return fmt.Sprintf(positionFormat, m.Topic, m.Partition, m.Offset) }

func (v *Visit) groupReset() (groups.Reset, error) {
	at, err := admin.ParseTypedPoint(v.field("to"), v.Now)
	if topic := v.field("topic"); err == nil && topic != "" {
		err = scope.Bind(v.User, topic)
	}
	return groups.Reset{Topic: v.field("topic"), Time: at, Offset: groups.LatestOffset}, err
}

func previewGroupReset(v *Visit) (any, error) {
	page := groupResetPage{Name: v.Param("name"), Topic: v.field("topic"), Typed: v.field("to"), Admin: v.Admin()}
	g, err := v.NS.Groups.Get(v.Ctx, page.Name)
	if err != nil || page.Typed == "" {
		return page, err
	}
	var positions []groups.Position
	reset, err := v.groupReset()
	if reset.DryRun = true; err == nil {
		positions, err = v.operator().ResetGroup(v.Ctx, g.Name, reset, nil)
	}
	if err != nil {
		page.Problem, err = v.formProblem(err)
		return page, err
	}
	page.To = admin.FormatPoint(reset.Time)
	current := map[groups.TopicPartition]*groups.Offset{}
	for i, o := range g.Offsets {
		current[o.TopicPartition] = &g.Offsets[i]
	}
	page.Moves = lists.Map(positions, func(p groups.Position) groupMove { return groupMove{p, current[p.TopicPartition]} })
	return page, nil
}

func resetGroup(v *Visit) (any, error) {
	reset, err := v.groupReset()
	if err != nil {
		return nil, err
	}
	var shown []groups.Position
	for _, text := range v.request.Form["position"] {
		var p groups.Position
		if _, err := fmt.Sscanf(text, positionFormat, &p.Topic, &p.Partition, &p.Offset); err != nil {
			return nil, errUnconfirmed
		}
		shown = append(shown, p)
	}
	if len(shown) == 0 {
		return nil, errUnconfirmed
	}
	_, err = v.operator().ResetGroup(v.Ctx, v.Param("name"), reset, shown)
	return Redirect(link("group", "name", v.Param("name"), "done", string(audit.Reset))), err
}

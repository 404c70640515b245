package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/base/lists"
	"waybill/internal/broker/groups"
	"waybill/internal/core/group"
)

const groupPath = "/v1/groups/{group}"

func groupRoutes(s *Server) {
	handle(s, Route{Method: http.MethodGet, Path: "/v1/groups", ID: "list-groups", Summary: "List Kafka consumer groups", Role: auth.View}, listGroups)
	handle(s, Route{Method: http.MethodGet, Path: groupPath, ID: "get-group", Summary: "Get a group's members, offsets and lag", Role: auth.View}, getGroup)
	handle(s, Route{Method: http.MethodPost, Path: groupPath + "/reset", ID: "reset-group", Summary: "Move the offsets of a group with no members", Role: auth.Admin}, s.resetGroup)
	handle(s, Route{Method: http.MethodDelete, Path: groupPath, ID: "delete-group", Summary: "Delete a group with no members", Role: auth.Admin}, s.deleteGroup)
}

func listGroups(ctx context.Context, c *Caller, in *PageQuery) (client.GroupPage, error) {
	all, err := c.Namespace.Groups.List(ctx)
	if err != nil {
		return client.GroupPage{}, err
	}
	shown, next, err := showPage(c, all, *in, func(g groups.Group) string { return g.Name },
		func(c *Caller, g groups.Group) (client.Group, error) { return showGroup(ctx, c.Namespace, g) })
	return client.GroupPage{Groups: shown, Next: next}, err
}

func getGroup(ctx context.Context, c *Caller, _ *struct{}) (client.Group, error) {
	g, err := c.Namespace.Groups.Get(ctx, c.name)
	if err != nil {
		return client.Group{}, err
	}
	return showGroup(ctx, c.Namespace, g)
}

func showGroup(ctx context.Context, ns *namespace, g groups.Group) (client.Group, error) {
	err := ns.Groups.MeasureAges(ctx, &g)
	total := g.Total()
	return client.Group{
		Name: g.Name, Protocol: g.Type.String(), State: string(g.State), Generation: g.Generation, Assignor: g.Protocol,
		GroupLag: client.GroupLag{Lag: total.Lag, LagSeconds: total.Age.Seconds(), Missed: total.Missed},
		Members: lists.Map(g.Members, func(m group.Member) client.GroupMember {
			return client.GroupMember{
				ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.Host, Partitions: m.Partitions, Protocol: g.Speaks(m).String(),
			}
		}),
		Offsets: lists.Map(g.Offsets, func(o groups.Offset) client.GroupOffset {
			return client.GroupOffset{
				GroupPosition: positionShape(o.Position), CommittedAt: o.CommittedAt.UTC(), Start: o.Log.Start, End: o.Log.End,
				GroupLag: client.GroupLag{Lag: o.Lag, LagSeconds: o.Age.Seconds(), Missed: o.Missed},
			}
		}),
	}, err
}

func positionShape(p groups.Position) client.GroupPosition {
	return client.GroupPosition{Topic: p.Topic, Partition: p.Partition, Offset: p.Offset}
}

func (s *Server) resetGroup(ctx context.Context, c *Caller, in *input[client.GroupReset]) (client.GroupPositions, error) {
	reset, err := groupResetOf(in.Body)
	if err == nil && reset.Topic != "" {
		err = scope.Bind(c.User, reset.Topic)
	}
	if err != nil {
		return client.GroupPositions{}, err
	}
	confirmed := lists.Map(in.Body.Positions, func(p client.GroupPosition) groups.Position {
		return groups.Position{TopicPartition: groups.TopicPartition{Topic: p.Topic, Partition: p.Partition}, Offset: p.Offset}
	})
	positions, err := s.operator(c).ResetGroup(ctx, c.name, reset, confirmed)
	return client.GroupPositions{Positions: lists.Map(positions, positionShape), DryRun: reset.DryRun}, err
}

func groupResetOf(shape client.GroupReset) (reset groups.Reset, err error) {
	reset = groups.Reset{Topic: shape.Topic, Partitions: shape.Partitions, Offset: groups.LatestOffset, DryRun: shape.DryRun}
	switch {
	case (shape.To == "") == (shape.Offset == nil):
		err = invalid("give one of to and offset")
	case shape.Offset != nil:
		reset.Offset = *shape.Offset
	default:
		reset.Time, err = parsePoint("to", shape.To)
	}
	return reset, err
}

func (s *Server) deleteGroup(ctx context.Context, c *Caller, _ *struct{}) (noContent, error) {
	return noContent{}, s.operator(c).DeleteGroup(ctx, c.name)
}

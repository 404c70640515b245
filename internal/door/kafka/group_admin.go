package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/core/group"
)

const seesGroups = auth.Consume | auth.View

var stateNames = map[group.State]string{
	group.Empty:       "Empty",
	group.Joining:     "PreparingRebalance",
	group.Assigning:   "CompletingRebalance",
	group.Stable:      "Stable",
	group.Reconciling: "Reconciling",
}

func (r *request) lookAtGroup(name string) (groups.Group, error) {
	if err := r.user.Check(seesGroups, auth.Group, name); err != nil {
		return groups.Group{}, err
	}
	return r.ns.Groups.Get(r.working, name)
}

func (r *request) listGroups(req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse) {
	if !r.user.MaySome(seesGroups, auth.Group, auth.Subscription) {
		return
	}
	listed, err := r.ns.Groups.List(r.working)
	if err == nil {
		resp.Groups, err = r.listShareGroups()
	}
	resp.ErrorCode = groupCodes.of(err)
	for _, g := range listed {
		resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
			Group: g.Name, ProtocolType: g.ProtocolType, GroupState: stateNames[g.State], GroupType: g.Type.String(),
		})
	}

	hasType, hasState := filterBy(req.TypesFilter), filterBy(req.StatesFilter)
	resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool {
		return !hasType(g.GroupType) || !hasState(g.GroupState) || r.checkAnyGroup(seesGroups, g.Group) != nil
	})
}

// filterBy tests a word against a request's filter, in any case. An empty filter passes all.
func filterBy(filter []string) func(string) bool {
	wanted := map[string]bool{}
	for _, word := range filter {
		wanted[strings.ToLower(strings.TrimSpace(word))] = true
	}
	return func(word string) bool { return len(wanted) == 0 || wanted[strings.ToLower(word)] }
}

func (r *request) describeGroups(req *kmsg.DescribeGroupsRequest, resp *kmsg.DescribeGroupsResponse) {
	for _, name := range distinct(req.Groups, itself) {
		g, err := r.lookAtGroup(name)
		if g.Type != group.ClassicType {
			g, err = groups.Group{}, fmt.Errorf("%w: group %q is not a classic group", errs.ErrNotFound, name)
		}
		if errors.Is(err, errs.ErrNotFound) && req.Version < 6 {
			err = nil // Older clients expect a dead group instead.
		}
		out := kmsg.NewDescribeGroupsResponseGroup()
		out.ErrorCode, out.ErrorMessage = groupCodes.explain(err)
		out.Group, out.State, out.ProtocolType = name, cmp.Or(stateNames[g.State], "Dead"), g.ProtocolType
		for _, m := range g.Members {
			member := kmsg.DescribeGroupsResponseGroupMember{
				MemberID: m.ID, InstanceID: nullIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: "/" + m.Host,
			}
			if g.State == group.Stable {
				out.Protocol, member.MemberAssignment = g.Protocol, m.Assignment
				member.ProtocolMetadata, _ = m.Offers(g.Protocol)
			}
			out.Members = append(out.Members, member)
		}
		resp.Groups = append(resp.Groups, out)
	}
}

func (r *request) deleteGroups(req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	for _, name := range distinct(req.Groups, itself) {
		err := r.checkAnyGroup(auth.Admin, name)
		if err == nil {
			err = r.deleteGroupOfAnyType(name)
		}
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: groupCodes.of(err)})
	}
}

package groups

import (
	"context"

	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/core/group"
)

// The members of a consumer group change one at a time, so each has a document of its own. In the
// group's, they would make a rebalance write bytes by the square of their number.
const groupMemberKind = "group_member"

// unknownRevision is that of no member.
const unknownRevision = -1

type storedMember struct {
	Group string `json:"group"`
	group.Member
}

// memberName is unambiguous because a group's name holds no control characters.
func memberName(group, memberID string) string { return group + "\x1f" + memberID }

// putMembers makes members the ones that have documents, and writes those that changed.
func (tx *turn) putMembers(g *storedGroup, members []group.Member) {
	revisions := make(map[string]int64, len(members))
	for _, m := range members {
		if stored, ok := g.memberRevisions[m.ID]; !ok || stored != m.Revision {
			tx.writes = append(tx.writes, groupDocument(groupMemberKind, memberName(g.Name, m.ID), storedMember{g.Name, m}))
		}
		revisions[m.ID] = m.Revision
	}
	for id := range g.memberRevisions {
		if _, stays := revisions[id]; !stays {
			tx.writes = append(tx.writes, documents.Document{Kind: groupMemberKind, Name: memberName(g.Name, id)})
		}
	}
	g.memberRevisions = revisions
}

// loadRosters returns the groups without their offsets.
func loadRosters(ctx context.Context, from documentLister) (map[string]*storedGroup, error) {
	stored, err := loadGroupDocuments[storedGroup](ctx, from, groupKind)
	if err != nil {
		return nil, err
	}
	groups := make(map[string]*storedGroup, len(stored))
	for _, g := range stored {
		groups[g.Name] = &g
	}
	members, err := loadGroupDocuments[storedMember](ctx, from, groupMemberKind)
	if err != nil {
		return nil, err
	}
	for _, m := range members {
		g := groups[m.Group]
		if g == nil || g.Type != group.ConsumerType {
			return nil, errs.Damaged("consumer group %q has members but is missing", m.Group)
		}
		if len(m.HeldSince) != len(m.Held) {
			return nil, errs.Damaged("member %q of group %q has %d partitions and %d epochs for them", m.ID, m.Group, len(m.Held), len(m.HeldSince))
		}
		if g.memberRevisions == nil {
			g.memberRevisions = map[string]int64{}
		}
		g.Members, g.memberRevisions[m.ID] = append(g.Members, m.Member), m.Revision
	}
	return groups, nil
}

// Check verifies that the stored rosters decode, and that no partition has two owners in one.
func Check(ctx context.Context, stored documents.Stored) error {
	groups, err := loadRosters(ctx, stored)
	for name, g := range groups {
		owners := map[group.Partition]string{}
		for _, m := range g.Members {
			for _, p := range m.Held {
				if other, taken := owners[p]; taken {
					return errs.Damaged("members %q and %q of group %q hold the same partition", other, m.ID, name)
				}
				owners[p] = m.ID
			}
		}
	}
	return err
}

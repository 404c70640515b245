package kafka

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker/groups"
)

const consumerProtocolType = "consumer"

func (g *group) startRound(state groups.GroupState, now time.Time) {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.RebalanceTimeout)
	}
	g.state, g.roundEndsAt, g.changed = state, now.Add(longest), true
}

// rebalance follows any change to the members.
func (g *group) rebalance(now time.Time) {
	g.changed = true
	if g.state != groups.GroupJoining {
		for _, m := range g.members {
			if m.syncing != nil {
				m.interrupt(kerr.RebalanceInProgress)
				m.heardAt = now
			}
		}
		g.startRound(groups.GroupJoining, now)
	}
	g.tryFinishJoining(now)
}

func (g *group) tryFinishJoining(now time.Time) {
	awaited := len(g.invited) > 0 && len(g.members) > 0
	if g.state == groups.GroupJoining && !awaited && !slices.ContainsFunc(g.members, func(m *member) bool { return m.joining == nil }) {
		g.finishJoining(now)
	}
}

func (g *group) finishJoining(now time.Time) {
	// A static member that is late keeps its place until its session ends.
	g.remove(func(m *member) bool { return m.joining == nil && m.InstanceID == "" })
	if len(g.members) == 0 {
		g.generation++
		g.state, g.protocol, g.leader, g.changed = groups.GroupEmpty, "", "", true
		return
	}
	first := slices.IndexFunc(g.members, func(m *member) bool { return m.joining != nil })
	if first < 0 {
		g.startRound(groups.GroupJoining, now) // Nobody is here to lead.
		return
	}
	if leader := g.find(g.leader, ""); leader == nil || leader.joining == nil {
		g.leader = g.members[first].ID
	}
	g.generation++
	g.protocol = g.vote()
	g.startRound(groups.GroupAssigning, now)
	for _, m := range g.members {
		if m.joining != nil {
			m.joining <- g.joinedAs(m)
			m.joining, m.heardAt = nil, now
		}
	}
}

// vote picks the protocol that most members like best, of those that all offer.
func (g *group) vote() (winner string) {
	shared := map[string]bool{}
	for _, p := range g.members[0].Protocols {
		shared[p.Name] = allOffer(g.members, p.Name)
	}
	votes := map[string]int{}
	for _, m := range g.members {
		name := m.Protocols[slices.IndexFunc(m.Protocols, func(p groups.GroupProtocol) bool { return shared[p.Name] })].Name
		if votes[name]++; votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

func (g *group) finishAssigning(assignments map[string][]byte, now time.Time) {
	g.state, g.changed = groups.GroupStable, true
	for _, m := range g.members {
		m.Assignment = bytes.Clone(assignments[m.ID])
		m.Partitions = assignedPartitions(g.protocolType, m.Assignment)
		if m.syncing != nil {
			m.syncing <- g.syncedAs(m)
			m.syncing, m.heardAt = nil, now
		}
	}
}

// remove reports whether anyone went.
func (g *group) remove(gone func(*member) bool) bool {
	before := len(g.members)
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if !gone(m) {
			return false
		}
		m.interrupt(kerr.UnknownMemberID)
		return true
	})
	return len(g.members) < before
}

// expire does whatever is due.
func (g *group) expire(now time.Time) {
	maps.DeleteFunc(g.invited, func(_ string, lapsesAt time.Time) bool { return !now.Before(lapsesAt) })
	if g.remove(func(m *member) bool { return !m.waiting() && !now.Before(m.sessionEndsAt()) }) {
		g.rebalance(now)
	}
	switch overdue := !now.Before(g.roundEndsAt); {
	case overdue && g.state == groups.GroupJoining:
		g.finishJoining(now)
	case overdue && g.state == groups.GroupAssigning:
		g.remove(func(m *member) bool { return m.syncing == nil })
		g.rebalance(now)
	default:
		g.tryFinishJoining(now)
	}
}

// nextDue is when expire may next have work; zero for a group with nobody in it.
func (g *group) nextDue() (next time.Time) {
	consider := func(t time.Time) {
		if next.IsZero() || t.Before(next) {
			next = t
		}
	}
	if g.state == groups.GroupJoining || g.state == groups.GroupAssigning {
		consider(g.roundEndsAt)
	}
	for _, lapsesAt := range g.invited {
		consider(lapsesAt)
	}
	for _, m := range g.members {
		if !m.waiting() {
			consider(m.sessionEndsAt())
		}
	}
	return next
}

func (m *member) waiting() bool            { return m.joining != nil || m.syncing != nil }
func (m *member) sessionEndsAt() time.Time { return m.heardAt.Add(m.SessionTimeout) }

// update keeps the member's assignment, which is its until the next one is made.
func (m *member) update(req *joinRequest, now time.Time) {
	req.Assignment, req.Partitions = m.Assignment, m.Partitions
	m.GroupMember, m.heardAt = req.GroupMember, now
}

// interrupt answers whatever the member is waiting for with an error.
func (m *member) interrupt(err error) {
	if m.joining != nil {
		m.joining <- joined{err: err, generation: -1, memberID: m.ID}
	}
	if m.syncing != nil {
		m.syncing <- synced{err: err}
	}
	m.joining, m.syncing = nil, nil
}

func offered(m *groups.GroupMember, protocol string) (metadata []byte, ok bool) {
	for _, p := range m.Protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

func allOffer(members []*member, protocol string) bool {
	return !slices.ContainsFunc(members, func(m *member) bool {
		_, ok := offered(&m.GroupMember, protocol)
		return !ok
	})
}

func metadataBytes(protocols []groups.GroupProtocol) (size int) {
	for _, p := range protocols {
		size += len(p.Name) + len(p.Metadata)
	}
	return size
}

// subscribedTopics is nil unless the metadata is an ordinary consumer's.
func subscribedTopics(protocolType string, metadata []byte) []string {
	var subscription kmsg.ConsumerMemberMetadata
	if protocolType != consumerProtocolType || subscription.ReadFrom(metadata) != nil {
		return nil
	}
	return slices.Sorted(slices.Values(subscription.Topics))
}

// assignedPartitions is nil unless the assignment is an ordinary consumer's.
func assignedPartitions(protocolType string, encoded []byte) map[string][]int32 {
	var assignment kmsg.ConsumerMemberAssignment
	if protocolType != consumerProtocolType || assignment.ReadFrom(encoded) != nil {
		return nil
	}
	partitions := map[string][]int32{}
	for _, t := range assignment.Topics {
		partitions[t.Topic] = slices.Sorted(slices.Values(t.Partitions))
	}
	return partitions
}

package group

import (
	"bytes"
	"maps"
	"slices"
	"time"
)

func (g *Classic) startRound(state State, now time.Time) {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.RebalanceTimeout)
	}
	g.state, g.roundEndsAt, g.changed = state, now.Add(longest), true
}

// rebalance follows any change to the members.
func (g *Classic) rebalance(now time.Time) {
	g.changed = true
	if g.state != Joining {
		for _, m := range g.members {
			if m.waiting() {
				g.interrupt(m, ErrRebalancing)
				m.heardAt = now
			}
		}
		g.startRound(Joining, now)
	}
	g.tryFinishJoining(now)
}

func (g *Classic) tryFinishJoining(now time.Time) {
	awaited := len(g.invited) > 0 && len(g.members) > 0
	if g.state == Joining && !awaited && !slices.ContainsFunc(g.members, func(m *member) bool { return !m.waiting() }) {
		g.finishJoining(now)
	}
}

func (g *Classic) finishJoining(now time.Time) {
	// A static member that is late keeps its place until its session ends.
	g.remove(func(m *member) bool { return !m.waiting() && m.InstanceID == "" })
	if len(g.members) == 0 {
		g.generation++
		g.state, g.protocol, g.leader, g.changed = Empty, "", "", true
		return
	}
	first := slices.IndexFunc(g.members, (*member).waiting)
	if first < 0 {
		g.startRound(Joining, now) // Nobody is here to lead.
		return
	}
	if leader := find(g.members, g.leader, ""); leader == nil || !leader.waiting() {
		g.leader = g.members[first].ID
	}
	g.generation++
	g.protocol = g.vote()
	g.startRound(Assigning, now)
	g.release(now)
}

// release answers those who waited for the round that has ended.
func (g *Classic) release(now time.Time) {
	for _, m := range g.members {
		if m.waiting() {
			g.answers = append(g.answers, g.answer(m.waiter, m))
			m.waiter, m.heardAt = nil, now
		}
	}
}

// vote picks the protocol that most members like best, of those that all offer.
func (g *Classic) vote() (winner string) {
	shared := map[string]bool{}
	for _, p := range g.members[0].Protocols {
		shared[p.Name] = allOffer(g.members, p.Name)
	}
	votes := map[string]int{}
	for _, m := range g.members {
		name := m.Protocols[slices.IndexFunc(m.Protocols, func(p Protocol) bool { return shared[p.Name] })].Name
		if votes[name]++; votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

func (g *Classic) finishAssigning(req SyncRequest, now time.Time) {
	g.state, g.changed = Stable, true
	for _, m := range g.members {
		m.Assignment = bytes.Clone(req.Assignments[m.ID])
		m.Partitions = req.Partitions(g.protocolType, m.Assignment)
	}
	g.release(now)
}

// remove reports whether anyone went.
func (g *Classic) remove(gone func(*member) bool) bool {
	before := len(g.members)
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if !gone(m) {
			return false
		}
		g.interrupt(m, ErrUnknownMember)
		return true
	})
	return len(g.members) < before
}

// Expire does whatever is due.
func (g *Classic) Expire(now time.Time) {
	maps.DeleteFunc(g.invited, func(_ string, lapsesAt time.Time) bool { return !now.Before(lapsesAt) })
	if g.remove(func(m *member) bool { return !m.waiting() && !now.Before(m.sessionEndsAt()) }) {
		g.rebalance(now)
	}
	switch overdue := !now.Before(g.roundEndsAt); {
	case overdue && g.state == Joining:
		g.finishJoining(now)
	case overdue && g.state == Assigning:
		g.remove(func(m *member) bool { return !m.waiting() })
		g.rebalance(now)
	default:
		g.tryFinishJoining(now)
	}
}

// NextDue is when Expire may next have work; zero for a group with nobody in it.
func (g *Classic) NextDue() (next time.Time) {
	consider := func(t time.Time) {
		if next.IsZero() || t.Before(next) {
			next = t
		}
	}
	if g.state == Joining || g.state == Assigning {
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

func (m *member) waiting() bool            { return m.waiter != nil }
func (m *member) sessionEndsAt() time.Time { return m.heardAt.Add(m.SessionTimeout) }

// update keeps the member's assignment, which is its until the next one is made.
func (m *member) update(req *JoinRequest, now time.Time) {
	req.Assignment, req.Partitions = m.Assignment, m.Partitions
	m.Member, m.heardAt = req.Member, now
}

// interrupt answers whatever the member is waiting for with an error.
func (g *Classic) interrupt(m *member, err error) {
	if m.waiting() {
		g.answers = append(g.answers, Answer{To: m.waiter, Err: err, MemberID: m.ID})
		m.waiter = nil
	}
}

func allOffer(members []*member, protocol string) bool {
	return !slices.ContainsFunc(members, func(m *member) bool {
		_, ok := m.Offers(protocol)
		return !ok
	})
}

func metadataBytes(protocols []Protocol) (size int) {
	for _, p := range protocols {
		size += len(p.Name) + len(p.Metadata)
	}
	return size
}

func sameProtocols(a, b []Protocol) bool {
	return slices.EqualFunc(a, b, func(a, b Protocol) bool { return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata) })
}

package group

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A consumer group serves members of the classic protocol while an application moves from one protocol
// to the other. Each is a follower in rebalances of its own: its generation is its epoch, its join says
// what it has given up, and its sync gets what the server assigned.

// firstEpoch is that of a consumer group before anyone has joined.
const firstEpoch = 1

// ClassicReader reads a member's metadata and its assignment, which is empty before its first. It fails
// if either has more than a consumer group could carry on with.
type ClassicReader func(metadata, assignment []byte) (ClassicSubscription, error)

// upgraded is a classic group's roster as a consumer group's, in which each member keeps what it has.
func upgraded(classic Roster, catalog *Catalog, read ClassicReader) (Roster, error) {
	roster := Roster{Type: ConsumerType, Generation: firstEpoch}
	if len(classic.Members) == 0 {
		return roster, nil
	}
	if classic.ProtocolType != ConsumerProtocolType {
		return roster, errors.New("its members are not consumers")
	}
	roster.Generation, roster.Members = max(classic.Generation, firstEpoch), classic.Members

	taken := map[Partition]bool{}
	take := func(named map[string][]int32) Assignment {
		return catalog.identified(named).only(func(p Partition) bool {
			free := !taken[p]
			taken[p] = true
			return free
		})
	}
	for i := range roster.Members {
		roster.Members[i].Target = take(roster.Members[i].Partitions)
	}
	for i := range roster.Members {
		m := &roster.Members[i]
		subscription, err := read(m.Protocols[0].Metadata, m.Assignment)
		if err != nil {
			return roster, fmt.Errorf("member %s %w", m.ID, err)
		}
		// Between the two rounds of a cooperative rebalance, a member still reads what it is no longer assigned.
		m.Revoking = take(subscription.Owned)
		m.Held = NewAssignment(slices.Concat(m.Target, m.Revoking))
		m.Epoch, m.PreviousEpoch, m.HeldSince = roster.Generation, roster.Generation, slices.Repeat([]int32{roster.Generation}, len(m.Held))
		m.Rack, m.Assignment, m.Partitions = subscription.Rack, nil, catalog.named(m.Held)
	}
	return roster, nil
}

func (g *Consumer) allSpeakClassic() bool {
	return len(g.members) > 0 && !slices.ContainsFunc(g.members, func(m *consumer) bool { return !m.SpeaksClassic() })
}

// downgraded is the roster as a classic group's. Its members must all join again, to choose a leader.
func (g *Consumer) downgraded() Roster {
	roster := Roster{State: Joining, Generation: g.epoch, ProtocolType: ConsumerProtocolType}
	for _, m := range g.members {
		member := m.Member
		member.Standing = Standing{}
		roster.Members = append(roster.Members, member)
	}
	return roster
}

// Join is answered at once.
func (g *Consumer) Join(from Waiter, req JoinRequest, now time.Time) {
	g.now = now
	m, err := g.admitClassic(&req)
	if err != nil {
		g.answers = append(g.answers, Answer{To: from, Err: err, MemberID: req.ID})
		return
	}
	g.reconcile(m, new(g.catalog.identified(req.Subscription.Owned)))
	m.heardAt, m.dueAt = now, now.Add(m.RebalanceTimeout)
	g.answers = append(g.answers, m.answer(from))
}

func (g *Consumer) admitClassic(req *JoinRequest) (m *consumer, err error) {
	m = find(g.members, req.ID, req.InstanceID)
	// They need one in common for the day when they are a classic group again.
	shared := slices.ContainsFunc(req.Protocols, func(p Protocol) bool {
		return !slices.ContainsFunc(g.members, func(other *consumer) bool {
			_, offered := other.Offers(p.Name)
			return other != m && other.SpeaksClassic() && !offered
		})
	})
	switch {
	case !shared || req.ProtocolType != ConsumerProtocolType || req.Subscription == nil:
		return nil, ErrProtocol
	case req.ID == "":
		req.ID = cmp.Or(req.InstanceID, req.ClientID) + "-" + req.Nonce
		if req.Invite && req.InstanceID == "" {
			return nil, ErrInvited // No round waits for it, so the id need not be remembered.
		}
	case req.InstanceID != "":
		if m, err = identify(g.members, req.ID, req.InstanceID); err != nil {
			return nil, err
		}
	}
	profile := req.Member
	if m != nil {
		profile.InstanceID, profile.Standing, profile.Partitions = m.InstanceID, m.Standing, m.Partitions
	}
	profile.Rack, profile.Pattern = req.Subscription.Rack, ""
	return g.admit(m, profile)
}

func (m *consumer) answer(to Waiter) Answer {
	return Answer{To: to, MemberID: m.ID, Generation: m.Epoch, ProtocolType: ConsumerProtocolType, Protocol: m.Protocols[0].Name}
}

// hear checks that a request is from a classic member in its own epoch, and renews its session.
func (g *Consumer) hear(from Identity, now time.Time) (*consumer, error) {
	m, err := identify(g.members, from.MemberID, from.InstanceID)
	switch {
	case err != nil:
		return nil, err
	case !m.SpeaksClassic():
		return nil, ErrUnknownMember
	case from.Generation != m.Epoch:
		return nil, ErrOldGeneration
	}
	m.heardAt, g.now = now, now
	g.retarget()
	return m, nil
}

// Sync is answered at once.
func (g *Consumer) Sync(from Waiter, req SyncRequest, now time.Time) {
	answer := Answer{To: from}
	switch m, err := g.hear(req.Identity, now); {
	case err != nil:
		answer.Err = err
	case req.ProtocolType != "" && req.ProtocolType != ConsumerProtocolType, req.Protocol != "" && req.Protocol != m.Protocols[0].Name:
		answer.Err = ErrProtocol
	case m.Epoch != g.epoch && len(m.Revoking) == 0:
		answer.Err = ErrRebalancing
	default:
		answer, m.dueAt = m.answer(from), time.Time{}
		answer.Partitions = g.catalog.named(m.Assigned())
	}
	g.answers = append(g.answers, answer)
}

// Heartbeat has a classic member join again whenever that would take it nearer to its target.
func (g *Consumer) Heartbeat(from Identity, now time.Time) error {
	m, err := g.hear(from, now)
	if err != nil || g.reconciled(m) {
		return err
	}
	if m.Epoch == g.epoch && slices.ContainsFunc(m.Target.without(m.Held), func(p Partition) bool { return g.owners[p] != nil }) {
		return nil // A join may stop all its reading, so it waits until one join gets it everything.
	}
	if m.dueAt.IsZero() {
		m.dueAt = now.Add(m.RebalanceTimeout)
	}
	return ErrRebalancing
}

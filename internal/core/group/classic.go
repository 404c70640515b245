package group

import (
	"slices"
	"time"
)

// Classic is a group under the classic rebalance protocol. After each call, Take says what to do.
//
// A rebalance has two rounds. While joining, every member must join again; then the generation
// rises and all are answered. While assigning, they sync, and the leader's sync brings the
// assignment for which the others wait. Cooperative assignors simply do this twice.
type Classic struct {
	state                          State
	generation                     int32
	protocolType, protocol, leader string
	// members is in order of arrival.
	members []*member
	// invited holds the ids given to clients that have yet to join with them, and when each lapses.
	invited map[string]time.Time
	// roundEndsAt is when a round stops waiting for laggards.
	roundEndsAt time.Time

	// changed and answers are what Take has yet to hand over.
	changed bool
	answers []Answer
}

type member struct {
	Member
	heardAt time.Time
	// waiter is set while the member waits in the current round, during which it cannot heartbeat.
	waiter Waiter
}

// Waiter is the caller's handle on a join or a sync, and is never nil. It comes back in exactly one Answer.
type Waiter any

// Answer ends a join or a sync.
type Answer struct {
	To                                       Waiter
	Err                                      error
	Generation                               int32
	ProtocolType, Protocol, Leader, MemberID string
	Assignment                               []byte
	// Partitions is set in place of Assignment where the server made it, and is for the door to encode.
	Partitions map[string][]int32
	// Members and SkipAssignment are for the leader's join alone.
	Members        []Member
	SkipAssignment bool
}

// Identity is who a request says it is from.
type Identity struct {
	MemberID, InstanceID string
	Generation           int32
}

// JoinRequest has no ID if it is from a new member.
type JoinRequest struct {
	Member
	ProtocolType string
	// Subscription is nil unless the door could read it in the member's metadata.
	Subscription *ClassicSubscription
	// Nonce is random text, for the id of a new member.
	Nonce string
	// Invite makes a new member ask again with its id. Otherwise one that times out and tries again
	// would leave a ghost behind each time.
	Invite bool
	// CanSkipAssignment says that the client can lead without assigning.
	CanSkipAssignment bool
}

// ClassicSubscription is what a consumer group needs of a classic member's metadata, besides its topics.
type ClassicSubscription struct {
	Owned map[string][]int32
	Rack  string
}

// SyncRequest asks for a member's assignment. The leader's brings everyone's.
type SyncRequest struct {
	Identity
	// ProtocolType and Protocol are checked if they are set.
	ProtocolType, Protocol string
	Assignments            map[string][]byte
	// Partitions reads an assignment, whose encoding is the door's.
	Partitions func(protocolType string, assignment []byte) map[string][]int32
}

func restoreClassic(roster Roster, now time.Time) *Classic {
	g := &Classic{
		state: roster.State, generation: roster.Generation, invited: map[string]time.Time{},
		protocolType: roster.ProtocolType, protocol: roster.Protocol, leader: roster.Leader,
		changed: len(roster.Members) > 0, // The broker must hear that they are being watched again.
	}
	for _, m := range roster.Members {
		g.members = append(g.members, &member{Member: m, heardAt: now})
	}
	if g.state == Joining || g.state == Assigning {
		g.startRound(Joining, now)
	}
	return g
}

// Take returns the answers that are ready, and whether Roster must be stored before they are sent.
func (g *Classic) Take() (answers []Answer, changed bool) {
	answers, changed, g.answers, g.changed = g.answers, g.changed, nil, false
	return answers, changed
}

// Abandon answers all who wait with err, for a caller that gives the group up.
func (g *Classic) Abandon(err error) []Answer {
	for _, m := range g.members {
		g.interrupt(m, err)
	}
	answers, _ := g.Take()
	return answers
}

// Roster is a copy, which later calls leave alone.
func (g *Classic) Roster() Roster {
	roster := Roster{State: g.state, Generation: g.generation, ProtocolType: g.protocolType, Protocol: g.protocol, Leader: g.leader}
	for _, m := range g.members {
		roster.Members = append(roster.Members, m.Member)
	}
	return roster
}

// hear checks that a request is from a member of this generation, and renews its session.
func (g *Classic) hear(from Identity, now time.Time) (*member, error) {
	m, err := identify(g.members, from.MemberID, from.InstanceID)
	if err != nil {
		return nil, err
	}
	if from.Generation != g.generation {
		return nil, ErrOldGeneration
	}
	m.heardAt = now
	return m, nil
}

// Heartbeat is how a member learns that it must join again.
func (g *Classic) Heartbeat(from Identity, now time.Time) error {
	_, err := g.hear(from, now)
	if err == nil && g.state == Joining {
		return ErrRebalancing
	}
	return err
}

// MayCommit allows commits while joining, which is when members hand their partitions over.
func (g *Classic) MayCommit(from Committer, _ []NamedPartition, now time.Time) error {
	if from.needsNoMember(len(g.members)) {
		return nil
	}
	_, err := g.hear(from.Identity, now)
	if err == nil && g.state == Assigning && !from.Transactional {
		return ErrRebalancing
	}
	return err
}

// Join is answered at once, or when the round of joining ends.
func (g *Classic) Join(from Waiter, req JoinRequest, now time.Time) {
	if err := g.admit(from, &req, now); err != nil {
		g.answers = append(g.answers, Answer{To: from, Err: err, MemberID: req.ID})
	}
	// The broker must know a group from its first invitation, for its limit to bound those too.
	g.changed = g.changed || (len(g.members) == 0 && len(g.invited) > 0)
}

func (g *Classic) admit(from Waiter, req *JoinRequest, now time.Time) (err error) {
	m := find(g.members, req.ID, req.InstanceID)
	if err := g.checkOffer(req, m); err != nil {
		return err
	}
	_, invited := g.invited[req.ID]
	switch {
	case invited && m == nil:
		delete(g.invited, req.ID)
	case req.ID != "":
		if m, err = identify(g.members, req.ID, req.InstanceID); err != nil {
			return err
		}
		if g.keepsPlace(m, req) {
			m.heardAt = now
			g.answers = append(g.answers, g.answer(from, m))
			return nil
		}
		req.InstanceID = m.InstanceID
	case m != nil:
		req.ID = req.InstanceID + "-" + req.Nonce
		if g.replace(from, m, req, now) {
			return nil
		}
	case len(g.members)+len(g.invited) >= MaxMembers:
		return ErrFull
	default:
		req.ID = req.ClientID + "-" + req.Nonce
		if req.Invite && req.InstanceID == "" {
			g.invited[req.ID] = now.Add(req.SessionTimeout)
			return ErrInvited
		}
	}

	if m == nil {
		m = new(member)
		g.members = append(g.members, m)
	}
	g.interrupt(m, ErrRebalancing)
	m.update(req, now)
	g.rebalance(now)
	m.waiter, g.protocolType = from, req.ProtocolType
	g.tryFinishJoining(now)
	return nil
}

// checkOffer makes sure that the group, with req in place of the member self, still has a protocol in common.
func (g *Classic) checkOffer(req *JoinRequest, self *member) error {
	others := slices.DeleteFunc(slices.Clone(g.members), func(m *member) bool { return m == self })
	size := metadataBytes(req.Protocols)
	for _, m := range others {
		size += metadataBytes(m.Protocols)
	}
	shared := slices.ContainsFunc(req.Protocols, func(p Protocol) bool { return allOffer(others, p.Name) })
	switch {
	case !shared || req.ProtocolType == "" || (len(g.members) > 0 && req.ProtocolType != g.protocolType):
		return ErrProtocol
	case size > maxGroupBytes:
		return ErrFull
	}
	return nil
}

// keepsPlace reports whether a member's join only repeats one whose answer it lost. A stable group's
// leader joins again when it sees new partitions, so that always means a rebalance.
func (g *Classic) keepsPlace(m *member, req *JoinRequest) bool {
	return sameProtocols(m.Protocols, req.Protocols) && (g.state == Assigning || (g.state == Stable && m.ID != g.leader))
}

// replace gives a static member's place to its new process, and fences the old one. It reports
// whether that could be done without a rebalance, in which case it has answered.
func (g *Classic) replace(from Waiter, m *member, req *JoinRequest, now time.Time) bool {
	oldLeader, sameTopics := g.leader, slices.Equal(m.Topics, req.Topics)
	if g.leader == m.ID {
		g.leader = req.ID
	}
	g.interrupt(m, ErrFenced)
	m.update(req, now)
	g.changed = true
	if g.state != Stable || !sameTopics || g.vote() != g.protocol {
		return false
	}
	answer := g.answer(from, m)
	if req.CanSkipAssignment {
		answer.SkipAssignment = m.ID == g.leader
	} else {
		// Told that it leads, an older client would make an assignment that nobody gets.
		answer.Leader, answer.Members = oldLeader, nil
	}
	g.answers = append(g.answers, answer)
	return true
}

func (g *Classic) answer(to Waiter, m *member) Answer {
	answer := Answer{
		To: to, MemberID: m.ID, Assignment: m.Assignment,
		Generation: g.generation, ProtocolType: g.protocolType, Protocol: g.protocol, Leader: g.leader,
	}
	if m.ID == g.leader {
		answer.Members = g.Roster().Members
	}
	return answer
}

// Sync is answered at once, or when the leader has assigned.
func (g *Classic) Sync(from Waiter, req SyncRequest, now time.Time) {
	switch m, err := g.hear(req.Identity, now); {
	case err != nil:
		g.answers = append(g.answers, Answer{To: from, Err: err})
	case req.ProtocolType != "" && req.ProtocolType != g.protocolType, req.Protocol != "" && req.Protocol != g.protocol:
		g.answers = append(g.answers, Answer{To: from, Err: ErrProtocol})
	case g.state == Joining:
		g.answers = append(g.answers, Answer{To: from, Err: ErrRebalancing})
	case g.state == Stable:
		g.answers = append(g.answers, g.answer(from, m))
	default:
		g.interrupt(m, ErrRebalancing)
		if m.waiter = from; m.ID == g.leader {
			g.finishAssigning(req, now)
		}
	}
}

// Leave takes a static member's instance id alone, which is how an operator removes one.
func (g *Classic) Leave(memberID, instanceID string, now time.Time) error {
	if _, invited := g.invited[memberID]; invited {
		delete(g.invited, memberID)
		g.tryFinishJoining(now)
		return nil
	}
	if m := find(g.members, memberID, instanceID); m != nil && memberID == "" {
		memberID = m.ID
	}
	m, err := identify(g.members, memberID, instanceID)
	if err == nil {
		g.remove(func(other *member) bool { return other == m })
		g.rebalance(now)
	}
	return err
}

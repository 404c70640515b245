package kafka

import (
	"bytes"
	"crypto/rand"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"waybill/internal/broker/groups"
)

// Limits on a group.
const (
	maxMembers    = 2000
	maxGroupBytes = 4 << 20 // of its members' metadata
)

// group is the classic rebalance protocol, with no I/O and no clock of its own.
//
// A rebalance has two rounds. While joining, every member must join again; then the generation
// rises and all are answered. While assigning, they sync, and the leader's sync brings the
// assignment for which the others wait. Cooperative assignors simply do this twice.
//
// An answer goes into a channel with room for it, so answering never blocks.
type group struct {
	state                          groups.GroupState
	generation                     int32
	protocolType, protocol, leader string
	// members is in order of arrival.
	members []*member
	// invited holds the ids given to clients that have yet to join with them, and when each lapses.
	invited map[string]time.Time
	// roundEndsAt is when a round stops waiting for laggards.
	roundEndsAt time.Time
	// changed says that the roster is not what the engine last heard.
	changed bool
}

type member struct {
	groups.GroupMember
	heardAt time.Time
	// One of these is set while the member waits in a round, during which it cannot heartbeat.
	joining chan<- joined
	syncing chan<- synced
}

// identity is who a request says it is from.
type identity struct {
	memberID, instanceID string
	generation           int32
}

type joinRequest struct {
	groups.GroupMember
	protocolType string
	// invite makes a new member ask again with its id. Otherwise one that times out and tries again
	// would leave a ghost behind each time.
	invite bool
	// canSkipAssignment says that the client can lead without assigning.
	canSkipAssignment bool
}

type joined struct {
	err                                      error
	generation                               int32
	protocolType, protocol, leader, memberID string
	// members is for the leader alone.
	members        []groups.GroupMember
	skipAssignment bool
}

type synced struct {
	err                    error
	protocolType, protocol string
	assignment             []byte
}

func restoreGroup(roster groups.Roster, now time.Time) *group {
	g := &group{
		state: roster.State, generation: roster.Generation, invited: map[string]time.Time{},
		protocolType: roster.ProtocolType, protocol: roster.Protocol, leader: roster.Leader,
	}
	for _, m := range roster.Members {
		g.members = append(g.members, &member{GroupMember: m, heardAt: now})
	}
	// The engine must hear that the members are being watched again.
	g.changed = len(g.members) > 0
	if g.state == groups.GroupJoining || g.state == groups.GroupAssigning {
		g.startRound(groups.GroupJoining, now)
	}
	return g
}

func (g *group) roster() groups.Roster {
	return groups.Roster{
		State: g.state, Generation: g.generation, Members: g.listMembers(),
		ProtocolType: g.protocolType, Protocol: g.protocol, Leader: g.leader,
	}
}

func (g *group) listMembers() (members []groups.GroupMember) {
	for _, m := range g.members {
		members = append(members, m.GroupMember)
	}
	return members
}

// find goes by the instance id if there is one.
func (g *group) find(memberID, instanceID string) *member {
	for _, m := range g.members {
		if (instanceID == "" && m.ID == memberID) || (instanceID != "" && m.InstanceID == instanceID) {
			return m
		}
	}
	return nil
}

func (g *group) identify(memberID, instanceID string) (*member, error) {
	switch m := g.find(memberID, instanceID); {
	case m == nil:
		return nil, kerr.UnknownMemberID
	case m.ID != memberID:
		return nil, kerr.FencedInstanceID
	default:
		return m, nil
	}
}

// hear checks that a request is from a member of this generation, and renews its session.
func (g *group) hear(from identity, now time.Time) (*member, error) {
	m, err := g.identify(from.memberID, from.instanceID)
	if err != nil {
		return nil, err
	}
	if from.generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	m.heardAt = now
	return m, nil
}

func (g *group) heartbeat(from identity, now time.Time) error {
	_, err := g.hear(from, now)
	if err == nil && g.state == groups.GroupJoining {
		return kerr.RebalanceInProgress
	}
	return err
}

// mayCommit allows commits while joining, which is when members hand their partitions over.
func (g *group) mayCommit(from identity, now time.Time) error {
	if from.generation < 0 && len(g.members) == 0 {
		return nil // a tool, or a consumer that picks its own partitions
	}
	_, err := g.hear(from, now)
	if err == nil && g.state == groups.GroupAssigning {
		return kerr.RebalanceInProgress
	}
	return err
}

func (g *group) join(req joinRequest, now time.Time) <-chan joined {
	answer := make(chan joined, 1)
	if err := g.admit(&req, answer, now); err != nil {
		answer <- joined{err: err, generation: -1, memberID: req.ID}
	}
	return answer
}

func (g *group) admit(req *joinRequest, answer chan<- joined, now time.Time) (err error) {
	m := g.find(req.ID, req.InstanceID)
	if err := g.checkOffer(req, m); err != nil {
		return err
	}
	_, invited := g.invited[req.ID]
	switch {
	case invited && m == nil:
		delete(g.invited, req.ID)
	case req.ID != "":
		if m, err = g.identify(req.ID, req.InstanceID); err != nil {
			return err
		}
		if g.keepsPlace(m, req) {
			m.heardAt = now
			answer <- g.joinedAs(m)
			return nil
		}
		req.InstanceID = m.InstanceID
	case m != nil:
		req.ID = newMemberID(req.InstanceID)
		if g.replace(m, req, answer, now) {
			return nil
		}
	case len(g.members)+len(g.invited) >= maxMembers:
		return kerr.GroupMaxSizeReached
	default:
		req.ID = newMemberID(req.ClientID)
		if req.invite && req.InstanceID == "" {
			g.invited[req.ID] = now.Add(req.SessionTimeout)
			return kerr.MemberIDRequired
		}
	}

	if m == nil {
		m = new(member)
		g.members = append(g.members, m)
	}
	m.interrupt(kerr.RebalanceInProgress)
	m.update(req, now)
	m.joining, g.protocolType = answer, req.protocolType
	g.rebalance(now)
	return nil
}

func newMemberID(prefix string) string { return prefix + "-" + rand.Text() }

// checkOffer makes sure that the group, with req in place of the member self, still has a protocol in common.
func (g *group) checkOffer(req *joinRequest, self *member) error {
	others := slices.DeleteFunc(slices.Clone(g.members), func(m *member) bool { return m == self })
	size := metadataBytes(req.Protocols)
	for _, m := range others {
		size += metadataBytes(m.Protocols)
	}
	shared := slices.ContainsFunc(req.Protocols, func(p groups.GroupProtocol) bool { return allOffer(others, p.Name) })
	switch {
	case !shared || req.protocolType == "" || (len(g.members) > 0 && req.protocolType != g.protocolType):
		return kerr.InconsistentGroupProtocol
	case size > maxGroupBytes:
		return kerr.GroupMaxSizeReached
	}
	return nil
}

// keepsPlace reports whether a member's join only repeats one whose answer it lost. A stable group's
// leader joins again when it sees new partitions, so that always means a rebalance.
func (g *group) keepsPlace(m *member, req *joinRequest) bool {
	unchanged := slices.EqualFunc(m.Protocols, req.Protocols, func(a, b groups.GroupProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	return unchanged && (g.state == groups.GroupAssigning || (g.state == groups.GroupStable && m.ID != g.leader))
}

// replace gives a static member's place to its new process, and fences the old one. It reports
// whether that could be done without a rebalance, in which case it has answered.
func (g *group) replace(m *member, req *joinRequest, answer chan<- joined, now time.Time) bool {
	oldLeader, sameTopics := g.leader, slices.Equal(m.Topics, req.Topics)
	if g.leader == m.ID {
		g.leader = req.ID
	}
	m.interrupt(kerr.FencedInstanceID)
	m.update(req, now)
	g.changed = true
	if g.state != groups.GroupStable || !sameTopics || g.vote() != g.protocol {
		return false
	}
	result := g.joinedAs(m)
	if req.canSkipAssignment {
		result.skipAssignment = m.ID == g.leader
	} else {
		// Told that it leads, an older client would make an assignment that nobody gets.
		result.leader, result.members = oldLeader, nil
	}
	answer <- result
	return true
}

func (g *group) joinedAs(m *member) joined {
	result := joined{generation: g.generation, protocolType: g.protocolType, protocol: g.protocol, leader: g.leader, memberID: m.ID}
	if m.ID == g.leader {
		result.members = g.listMembers()
	}
	return result
}

type syncRequest struct {
	identity
	// protocolType and protocol are empty before version 5.
	protocolType, protocol string
	assignments            map[string][]byte
}

func (g *group) sync(req syncRequest, now time.Time) <-chan synced {
	answer := make(chan synced, 1)
	m, err := g.hear(req.identity, now)
	switch {
	case err != nil:
		answer <- synced{err: err}
	case req.protocolType != "" && req.protocolType != g.protocolType, req.protocol != "" && req.protocol != g.protocol:
		answer <- synced{err: kerr.InconsistentGroupProtocol}
	case g.state == groups.GroupJoining:
		answer <- synced{err: kerr.RebalanceInProgress}
	case g.state == groups.GroupStable:
		answer <- g.syncedAs(m)
	default:
		m.interrupt(kerr.RebalanceInProgress)
		if m.syncing = answer; m.ID == g.leader {
			g.finishAssigning(req.assignments, now)
		}
	}
	return answer
}

func (g *group) syncedAs(m *member) synced {
	return synced{protocolType: g.protocolType, protocol: g.protocol, assignment: m.Assignment}
}

// leave takes a static member's instance id alone, which is how an operator removes one.
func (g *group) leave(memberID, instanceID string, now time.Time) error {
	if _, invited := g.invited[memberID]; invited {
		delete(g.invited, memberID)
		g.tryFinishJoining(now)
		return nil
	}
	if m := g.find(memberID, instanceID); m != nil && memberID == "" {
		memberID = m.ID
	}
	m, err := g.identify(memberID, instanceID)
	if err == nil {
		g.remove(func(other *member) bool { return other == m })
		g.rebalance(now)
	}
	return err
}

package group

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// The epochs by which a heartbeat asks for something.
const (
	JoinEpoch  = 0
	LeaveEpoch = -1
	// AwayEpoch is for a static member that will be back, and keeps its partitions until its session ends.
	AwayEpoch = -2
)

// waitingInterval is for a member that is due partitions which others still hold. Once given up, they
// lie unread until it asks again. In a large group it is longer, to keep to 1,000 heartbeats a second.
const waitingInterval = 250 * time.Millisecond

// Consumer is a group under the consumer protocol, in which the server divides the partitions.
//
// A change of members, subscriptions or topics raises the group's epoch and gives each member a new
// target. Each then moves towards its own at its heartbeats, and nobody else stops. It first gives up
// what is no longer its, and only then enters the epoch and takes what the others have let go.
//
// So a partition is in at most one member's Held, and a member in the group's epoch holds nothing
// outside its Target.
type Consumer struct {
	epoch int32
	// members is in order of arrival.
	members []*consumer
	owners  map[Partition]*consumer

	catalog  *Catalog
	patterns patterns
	// matches holds, for each pattern that has been tried on catalog, the places of its topics there.
	matches map[string][]int
	// topics is what the targets were made from, and is nil after a restore.
	topics        []Topic
	assignor      string
	topicsLeftOut int
	// membersChanged and topicsChanged say that the targets may be out of date.
	membersChanged, topicsChanged bool
	// restsUntil is when the targets may next be made. now is the time of the latest call.
	restsUntil, now time.Time

	revision int64
	// changed and answers are what Take has yet to hand over.
	changed bool
	answers []Answer
}

type consumer struct {
	Member
	heardAt time.Time
	// dueAt, if set, is when it is removed unless it has done what it was told to: give partitions up,
	// or under the classic protocol, join or sync.
	dueAt time.Time
	// told is false until an answer has carried its latest assignment.
	told bool
}

// BeatRequest is a heartbeat. What is nil, empty or negative in it is as the member said before.
type BeatRequest struct {
	MemberID, InstanceID string
	Epoch                int32
	ClientID, Host       string
	Rack, Assignor       string
	RebalanceTimeout     time.Duration
	// SessionTimeout and HeartbeatInterval are the server's choice, and count only in a join.
	SessionTimeout, HeartbeatInterval time.Duration
	// Topics is sorted. An empty Pattern, unlike a nil one, ends the subscription by pattern.
	Topics  []string
	Pattern *string
	// Owned is what the member is reading.
	Owned *Assignment
	// ReadClassic reads what the members of a classic group told each other, whose encoding is the door's.
	ReadClassic ClassicReader
}

// BeatAnswer has no Assignment if the member knows it already.
type BeatAnswer struct {
	Epoch      int32
	Assignment *Assignment
	// Interval is how long the member should wait before its next heartbeat.
	Interval time.Duration
}

func restoreConsumer(roster Roster, catalog *Catalog, now time.Time) *Consumer {
	g := &Consumer{
		epoch: roster.Generation, now: now, assignor: roster.Protocol, topicsLeftOut: roster.TopicsLeftOut,
		owners: map[Partition]*consumer{}, catalog: catalog, patterns: patterns{}, matches: map[string][]int{},
		changed: len(roster.Members) > 0, // The broker must hear that they are being watched again.
	}
	for _, stored := range roster.Members {
		m := &consumer{Member: stored, heardAt: now}
		if len(m.Revoking) > 0 {
			m.dueAt = now.Add(m.RebalanceTimeout)
		}
		for _, p := range m.Held {
			g.owners[p] = m
		}
		g.patterns.restore(m.Pattern)
		g.members, g.revision = append(g.members, m), max(g.revision, m.Revision)
	}
	return g
}

// Take returns the answers that are ready, and whether Roster must be stored before they are sent.
func (g *Consumer) Take() (answers []Answer, changed bool) {
	g.retarget()
	answers, changed, g.answers, g.changed = g.answers, g.changed, nil, false
	return answers, changed
}

// Abandon has nobody to answer, because no member of a consumer group waits.
func (g *Consumer) Abandon(error) []Answer { return nil }

// Roster is a copy, which later calls leave alone.
func (g *Consumer) Roster() Roster {
	roster := Roster{
		Type: ConsumerType, State: Empty, Generation: g.epoch, ProtocolType: ConsumerProtocolType, Protocol: g.assignor,
		TopicsLeftOut: g.topicsLeftOut, Members: make([]Member, len(g.members)),
	}
	for i, m := range g.members {
		if roster.Members[i] = m.Member; g.membersChanged || !g.reconciled(m) {
			roster.State = Reconciling
		} else if roster.State == Empty {
			roster.State = Stable
		}
	}
	return roster
}

func (g *Consumer) touch(m *consumer) {
	g.revision++
	m.Revision, g.changed = g.revision, true
}

func (g *Consumer) beat(req BeatRequest, now time.Time) (BeatAnswer, error) {
	if g.now = now; req.Epoch < JoinEpoch {
		return g.depart(&req, now)
	}
	m, err := g.sender(&req)
	if err != nil {
		return BeatAnswer{}, err
	}
	var profile Member
	if m != nil {
		profile = m.Member
	}
	profile.ID, profile.InstanceID = req.MemberID, cmp.Or(profile.InstanceID, req.InstanceID)
	profile.ClientID, profile.Host, profile.Protocols = req.ClientID, req.Host, nil
	if req.Epoch == JoinEpoch {
		// A new process, or one that starts over, says all that it wants.
		profile.Topics, profile.Pattern, profile.Assignor = nil, "", ""
		profile.SessionTimeout, profile.HeartbeatInterval = req.SessionTimeout, req.HeartbeatInterval
	}
	profile.Rack, profile.Assignor = cmp.Or(req.Rack, profile.Rack), cmp.Or(req.Assignor, profile.Assignor)
	if req.RebalanceTimeout >= 0 {
		profile.RebalanceTimeout = req.RebalanceTimeout
	}
	if req.Topics != nil {
		profile.Topics = req.Topics
	}
	if req.Pattern != nil {
		profile.Pattern = *req.Pattern
	}
	if m, err = g.admit(m, profile); err != nil {
		return BeatAnswer{}, err
	}
	m.heardAt = now
	g.reconcile(m, req.Owned)
	if len(m.Revoking) == 0 {
		m.dueAt = time.Time{}
	} else if m.dueAt.IsZero() {
		m.dueAt = now.Add(m.RebalanceTimeout)
	}

	answer := BeatAnswer{Epoch: m.Epoch, Interval: m.HeartbeatInterval}
	if len(m.Revoking) == 0 && (len(m.Held) < len(m.Target) || g.membersChanged) {
		answer.Interval = min(answer.Interval, max(waitingInterval, time.Duration(len(g.members))*time.Millisecond))
	}
	// A client says everything again after an error, when it cannot know what it has missed.
	saysAll := req.RebalanceTimeout >= 0 && (req.Topics != nil || req.Pattern != nil) && req.Owned != nil
	if saysAll || !m.told {
		answer.Assignment, m.told = new(m.Assigned()), true
	}
	return answer, nil
}

// sender is nil for a member that is new.
func (g *Consumer) sender(req *BeatRequest) (*consumer, error) {
	if req.Epoch == JoinEpoch {
		m := find(g.members, req.MemberID, req.InstanceID)
		if m != nil && m.ID != req.MemberID && m.Epoch != AwayEpoch && !m.SpeaksClassic() {
			return nil, ErrInstanceInUse
		}
		if namesake := find(g.members, req.MemberID, ""); namesake != nil && namesake != m {
			return nil, ErrFenced // The member id goes with another instance id, or with none.
		}
		return m, nil
	}
	m, err := identify(g.members, req.MemberID, req.InstanceID)
	switch {
	case err != nil:
		return nil, err
	case m.SpeaksClassic():
		return nil, ErrUnknownMember
	case req.Epoch == m.Epoch:
		return m, nil
	}
	// One epoch behind, it has lost an answer, which is harmless if it reads nothing that it should not.
	if m.Epoch == AwayEpoch || req.Epoch != m.PreviousEpoch || req.Owned == nil || len(req.Owned.without(m.Assigned())) > 0 {
		return nil, ErrFencedEpoch
	}
	m.told = false
	return m, nil
}

// admit makes profile what the member m says of itself, or a new member if m is nil.
func (g *Consumer) admit(m *consumer, profile Member) (*consumer, error) {
	resubscribes := m == nil || !slices.Equal(m.Topics, profile.Topics) || m.Pattern != profile.Pattern || m.Assignor != profile.Assignor
	if !resubscribes && m.sameProcess(&profile) {
		return m, nil
	}
	if err := g.makeRoom(m, &profile); err != nil {
		return nil, err
	}
	if m == nil {
		m = new(consumer)
		g.members = append(g.members, m)
	}
	if m.ID != profile.ID {
		m.dueAt, m.told = time.Time{}, false
	}
	m.Member, g.membersChanged = profile, g.membersChanged || resubscribes
	g.touch(m)
	return m, nil
}

func (m *consumer) sameProcess(other *Member) bool {
	return m.ID == other.ID && m.ClientID == other.ClientID && m.Host == other.Host && m.Rack == other.Rack &&
		m.SessionTimeout == other.SessionTimeout && m.HeartbeatInterval == other.HeartbeatInterval &&
		m.RebalanceTimeout == other.RebalanceTimeout && sameProtocols(m.Protocols, other.Protocols)
}

// makeRoom holds the group, with profile in place of the member self, to its limits.
func (g *Consumer) makeRoom(self *consumer, profile *Member) error {
	members, size, inUse := 1, subscriptionBytes(profile), map[string]bool{}
	for _, m := range g.members {
		if m != self {
			members, size, inUse[m.Pattern] = members+1, size+subscriptionBytes(&m.Member), true
		}
	}
	delete(inUse, "")
	switch {
	case members > MaxMembers:
		return fmt.Errorf("%w: it may have %d members", ErrFull, MaxMembers)
	case size > maxGroupBytes:
		return fmt.Errorf("%w: its members' subscriptions may have %d bytes together", ErrFull, maxGroupBytes)
	case profile.Pattern == "" || inUse[profile.Pattern]:
		return nil
	case len(inUse) >= MaxPatterns:
		return fmt.Errorf("%w: a group may have %d different ones", ErrPattern, MaxPatterns)
	}
	compiled, err := compilePattern(profile.Pattern)
	if err == nil {
		g.patterns[profile.Pattern] = compiled
	}
	return err
}

func subscriptionBytes(m *Member) (size int) {
	if m.SpeaksClassic() {
		return metadataBytes(m.Protocols) // Its topics are named in there.
	}
	const lengthBytes = 2
	for _, topic := range m.Topics {
		size += lengthBytes + len(topic)
	}
	return size
}

func (g *Consumer) depart(req *BeatRequest, now time.Time) (BeatAnswer, error) {
	m, err := identify(g.members, req.MemberID, req.InstanceID)
	if err != nil {
		return BeatAnswer{}, err
	}
	if req.Epoch == LeaveEpoch {
		g.remove(func(other *consumer) bool { return other == m })
	} else {
		g.hold(m, AwayEpoch, m.Assigned(), nil)
		m.heardAt = now
	}
	return BeatAnswer{Epoch: req.Epoch}, nil
}

// Leave takes a static member's instance id alone, which is how an operator removes one.
func (g *Consumer) Leave(memberID, instanceID string, now time.Time) error {
	g.now = now
	if m := find(g.members, memberID, instanceID); m != nil && memberID == "" {
		memberID = m.ID
	}
	m, err := identify(g.members, memberID, instanceID)
	if err == nil {
		g.remove(func(other *consumer) bool { return other == m })
	}
	return err
}

func (g *Consumer) remove(gone func(*consumer) bool) {
	g.members = slices.DeleteFunc(g.members, func(m *consumer) bool {
		if !gone(m) {
			return false
		}
		for _, p := range m.Held {
			delete(g.owners, p)
		}
		g.membersChanged, g.changed = true, true
		return true
	})
}

// MayCommit takes an earlier epoch for partitions that the member has held ever since. Otherwise any
// commit that crossed a heartbeat would fail, and with it the transaction that it is part of.
func (g *Consumer) MayCommit(from Committer, partitions []NamedPartition, _ time.Time) error {
	if from.needsNoMember(len(g.members)) {
		return nil
	}
	m := find(g.members, from.MemberID, "")
	switch {
	case m == nil:
		return ErrUnknownMember
	case !m.SpeaksClassic() && !from.KnowsEpochs && !from.Transactional:
		return ErrOldRequest
	case from.Generation == m.Epoch:
		return nil
	case from.Generation > m.Epoch:
		return m.wrongEpoch()
	}
	for _, named := range partitions {
		p, _ := g.catalog.partition(named)
		if i, held := m.Held.find(p); !held || from.Generation < m.HeldSince[i] {
			return m.wrongEpoch()
		}
	}
	return nil
}

// Expire removes the members that have been silent, or slow to do as they were told.
func (g *Consumer) Expire(now time.Time) {
	g.now = now
	g.remove(func(m *consumer) bool { return !now.Before(m.expiresAt()) })
}

// NextDue is when Expire may next have work; zero for a group with nobody in it.
func (g *Consumer) NextDue() (next time.Time) {
	if g.membersChanged || g.topicsChanged {
		next = g.restsUntil
	}
	for _, m := range g.members {
		if at := m.expiresAt(); next.IsZero() || at.Before(next) {
			next = at
		}
	}
	return next
}

func (m *consumer) expiresAt() time.Time {
	sessionEndsAt := m.heardAt.Add(m.SessionTimeout)
	if !m.dueAt.IsZero() && m.dueAt.Before(sessionEndsAt) {
		return m.dueAt
	}
	return sessionEndsAt
}

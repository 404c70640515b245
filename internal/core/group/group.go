package group

import (
	"errors"
	"fmt"
	"time"
)

// Limits on a group.
const (
	MaxMembers    = 2000
	maxGroupBytes = 4 << 20 // of its members' metadata and topic names
)

// Why a member's request is refused.
var (
	ErrUnknownMember = errors.New("the group has no such member")
	ErrFenced        = errors.New("another member has taken over the instance id")
	ErrOldGeneration = errors.New("the group is in another generation")
	ErrRebalancing   = errors.New("the group is rebalancing")
	ErrFull          = errors.New("the group is full")
	ErrInvited       = errors.New("join again with the member id given")
	ErrProtocol      = errors.New("the member has no protocol in common with the group")

	ErrNoGroup       = errors.New("there is no such group")
	ErrOtherType     = errors.New("the group does not use the consumer protocol")
	ErrFencedEpoch   = errors.New("the member is in another epoch, and must give up its partitions and join again")
	ErrStaleEpoch    = errors.New("the member is in another epoch, which its next heartbeat will tell it")
	ErrInstanceInUse = errors.New("a member with that instance id has not left")
	ErrPattern       = errors.New("the regular expression cannot be used")
	ErrOldRequest    = errors.New("a member under the consumer protocol must commit with a request that has its epoch")
)

// Group is a group of either type. It becomes a consumer group when a member joins by Beat, and a
// classic one when only members of the classic protocol are left. After each call, Take says what to do.
type Group struct {
	rules
	// exists is false until the group has had a roster to store.
	exists  bool
	catalog *Catalog
	// answers are those that the rules before a change of type had yet to hand over.
	answers []Answer
}

// rules is what both types of group do.
type rules interface {
	Join(from Waiter, req JoinRequest, now time.Time)
	Sync(from Waiter, req SyncRequest, now time.Time)
	Heartbeat(from Identity, now time.Time) error
	Leave(memberID, instanceID string, now time.Time) error
	MayCommit(from Committer, partitions []NamedPartition, now time.Time) error
	Expire(now time.Time)
	NextDue() time.Time
	Take() (answers []Answer, changed bool)
	Abandon(err error) []Answer
	Roster() Roster
}

// Committer is who commits offsets. Its Generation is its epoch, under the consumer protocol.
type Committer struct {
	Identity
	// Transactional is set for a producer that commits on a member's behalf.
	Transactional bool
	// KnowsEpochs says that the client would understand ErrStaleEpoch and ErrNoGroup.
	KnowsEpochs bool
}

// needsNoMember is true of a tool, of a consumer that picks its own partitions, and of a producer
// that relies on its own fencing.
func (c Committer) needsNoMember(members int) bool {
	return c.Generation < 0 && (members == 0 || (c.Transactional && c.MemberID == "" && c.InstanceID == ""))
}

// Restore carries on from a stored roster, or from the zero Roster if there is none. Its members'
// sessions start afresh.
func Restore(roster Roster, now time.Time) *Group {
	g := &Group{exists: roster.State != "", catalog: NewCatalog(nil)}
	switch {
	case !g.exists:
		g.rules = restoreClassic(Roster{State: Empty}, now)
	case roster.Type == ConsumerType:
		g.rules = restoreConsumer(roster, g.catalog, now)
	default:
		g.rules = restoreClassic(roster, now)
	}
	return g
}

// Type says which rules apply now.
func (g *Group) Type() Type {
	if _, ok := g.rules.(*Consumer); ok {
		return ConsumerType
	}
	return ClassicType
}

// Observe says which topics exist. It must come before Beat, and before any other call on a restored
// consumer group, which would otherwise take its topics for deleted.
func (g *Group) Observe(catalog *Catalog) {
	g.catalog = catalog
	if consumer, ok := g.rules.(*Consumer); ok {
		consumer.observe(catalog)
	}
}

// Retell is for when answers may have been lost. Each member's next Beat gives its assignment again.
func (g *Group) Retell() {
	if consumer, ok := g.rules.(*Consumer); ok {
		for _, m := range consumer.members {
			m.told = false
		}
	}
}

// Take returns the answers that are ready, and whether Roster must be stored before they are sent.
func (g *Group) Take() (answers []Answer, changed bool) {
	answers, changed = g.rules.Take()
	answers, g.answers, g.exists = append(g.answers, answers...), nil, g.exists || changed
	return answers, changed
}

// Beat is a heartbeat of the consumer protocol, by which a member also joins and leaves.
func (g *Group) Beat(req BeatRequest, now time.Time) (BeatAnswer, error) {
	defer g.fallBack(now)
	classic, ok := g.rules.(*Classic)
	switch {
	case !ok:
		return g.rules.(*Consumer).beat(req, now)
	case req.Epoch != JoinEpoch && !g.exists:
		return BeatAnswer{}, ErrNoGroup
	case req.Epoch != JoinEpoch:
		return BeatAnswer{}, ErrOtherType
	}
	roster, err := upgraded(classic.Roster(), g.catalog, req.ReadClassic)
	if err != nil {
		return BeatAnswer{}, fmt.Errorf("%w, and cannot move to it: %w", ErrOtherType, err)
	}
	// A join that is refused leaves the group as it was.
	consumer := restoreConsumer(roster, g.catalog, now)
	consumer.membersChanged = true
	answer, err := consumer.beat(req, now)
	if err == nil {
		g.answers, g.rules = append(g.answers, classic.Abandon(ErrRebalancing)...), consumer
	}
	return answer, err
}

// Join is the classic protocol's. It is answered at once, or when the round of joining ends.
func (g *Group) Join(from Waiter, req JoinRequest, now time.Time) {
	defer g.fallBack(now)
	switch consumer, ok := g.rules.(*Consumer); {
	case !g.exists && req.ID != "":
		g.answers = append(g.answers, Answer{To: from, Err: ErrUnknownMember, MemberID: req.ID})
	case ok && len(consumer.members) == 0:
		classic := restoreClassic(Roster{State: Empty}, now)
		if classic.Join(from, req, now); classic.changed {
			g.rules = classic
		} else {
			g.answers = append(g.answers, classic.answers...)
		}
	default:
		g.rules.Join(from, req, now)
	}
}

// Leave takes a static member's instance id alone, which is how an operator removes one.
func (g *Group) Leave(memberID, instanceID string, now time.Time) error {
	defer g.fallBack(now)
	return g.rules.Leave(memberID, instanceID, now)
}

// Expire does whatever is due.
func (g *Group) Expire(now time.Time) {
	defer g.fallBack(now)
	g.rules.Expire(now)
}

// MayCommit checks that offsets in those partitions are the committer's to store.
func (g *Group) MayCommit(from Committer, partitions []NamedPartition, now time.Time) error {
	err := ErrNoGroup
	if g.exists || from.Generation < 0 {
		err = g.rules.MayCommit(from, partitions, now)
	}
	if !from.KnowsEpochs && (errors.Is(err, ErrNoGroup) || errors.Is(err, ErrStaleEpoch)) {
		return ErrOldGeneration
	}
	return err
}

// fallBack hands the assigning back to the members once all of them speak the classic protocol.
func (g *Group) fallBack(now time.Time) {
	if consumer, ok := g.rules.(*Consumer); ok && consumer.allSpeakClassic() {
		g.answers, g.rules = append(g.answers, consumer.answers...), restoreClassic(consumer.downgraded(), now)
	}
}

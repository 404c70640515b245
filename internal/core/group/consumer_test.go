package group

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

func groupOver(topics ...Topic) *Group {
	g := Restore(Roster{}, testStart)
	g.Observe(NewCatalog(topics))
	return g
}

func joining(memberID string, topics ...string) BeatRequest {
	return BeatRequest{
		MemberID: memberID, Topics: append([]string{}, topics...), Owned: new(Assignment),
		RebalanceTimeout: testRebalance, SessionTimeout: testSession, HeartbeatInterval: time.Second,
	}
}

func mustBeat(t *testing.T, g *Group, req BeatRequest, now time.Time) BeatAnswer {
	t.Helper()
	answer, err := g.Beat(req, now)
	if g.Take(); err != nil {
		t.Fatal(err)
	}
	return answer
}

func beating(memberID string, epoch int32, owned *Assignment) BeatRequest {
	return BeatRequest{MemberID: memberID, Epoch: epoch, Owned: owned, RebalanceTimeout: -1}
}

func TestAMemberThatKeepsWhatItMustGiveUpIsRemovedAtItsRebalanceTimeout(t *testing.T) {
	g := groupOver(testTopic(1, 2))
	a := mustBeat(t, g, joining("a", "topic-1"), testStart)
	b := mustBeat(t, g, joining("b", "topic-1"), testStart)
	if len(*b.Assignment) != 0 || b.Interval != waitingInterval || a.Interval != time.Second {
		t.Fatalf("got %+v and %+v", a, b)
	}
	for _, after := range []time.Duration{time.Second, 2 * time.Second} {
		mustBeat(t, g, beating("a", a.Epoch, a.Assignment), testStart.Add(after))
	}
	due := g.NextDue()
	g.Expire(due)
	if b = mustBeat(t, g, beating("b", b.Epoch, nil), due); due.Sub(testStart) != time.Second+testRebalance || len(*b.Assignment) != 2 {
		t.Errorf("at %v got %+v", due.Sub(testStart), b)
	}
}

func TestAnEarlierEpochCommitsOnlyWhatTheMemberHasHeldSince(t *testing.T) {
	g := groupOver(testTopic(1, 2))
	first := mustBeat(t, g, joining("a", "topic-1"), testStart)
	mustBeat(t, g, joining("b", "topic-1"), testStart)
	kept := mustBeat(t, g, beating("a", first.Epoch, first.Assignment), testStart).Assignment
	want := func(when string, index int32, wanted error) {
		t.Helper()
		from := Committer{Identity: Identity{MemberID: "a", Generation: first.Epoch}, KnowsEpochs: true}
		if err := g.MayCommit(from, []NamedPartition{{"topic-1", index}}, testStart); !errors.Is(err, wanted) {
			t.Errorf("%s: got %v", when, err)
		}
	}
	want("while it gives the partition up", 1, nil)
	second := mustBeat(t, g, beating("a", first.Epoch, kept), testStart)
	want("the one that it kept", 0, nil)
	want("the one that it gave up", 1, ErrStaleEpoch)
	mustBeat(t, g, beating("b", LeaveEpoch, nil), testStart)
	mustBeat(t, g, beating("a", second.Epoch, kept), testStart)
	want("the one that it has got back", 1, ErrStaleEpoch)

	for from, wanted := range map[Committer]error{
		{Identity: Identity{Generation: -1}}:                                               ErrUnknownMember,
		{Identity: Identity{Generation: -1}, Transactional: true}:                          nil,
		{Identity: Identity{MemberID: "a", Generation: second.Epoch}}:                      ErrOldRequest,
		{Identity: Identity{MemberID: "a", Generation: 99}, Transactional: true}:           ErrOldGeneration,
		{Identity: Identity{MemberID: "b", Generation: second.Epoch}, Transactional: true}: ErrUnknownMember,
	} {
		if err := g.MayCommit(from, []NamedPartition{{"topic-1", 0}}, testStart); !errors.Is(err, wanted) {
			t.Errorf("%+v: got %v", from, err)
		}
	}
}

func TestAPatternMatchesWholeNamesAndIsBounded(t *testing.T) {
	for pattern, want := range map[string]int{
		"topic-1": 1, "topic-1|topic-12": 2, "opic.*": 0, "(?i)TOPIC.*": 2, `\Qtopic-12`: 1,
		"(": -1, "a)|(b": -1, `(?=a)`: -1, strings.Repeat("a", MaxPatternBytes): 0, strings.Repeat("a", MaxPatternBytes+1): -1,
		strings.Repeat("[ab]{1000}", 9): -1,
	} {
		g, req := groupOver(testTopic(1, 1), testTopic(12, 1)), joining("a")
		req.Pattern = &pattern
		answer, err := g.Beat(req, testStart)
		_, changed := g.Take()
		if refused := errors.Is(err, ErrPattern) && !changed && g.Type() == ClassicType; refused != (want < 0) || (!refused && len(*answer.Assignment) != want) {
			t.Errorf("%.40s: got %+v, %v", pattern, answer, err)
		}
	}
}

func TestAConsumerGroupTakesMembersAndSubscriptionsUpToItsLimits(t *testing.T) {
	for name, c := range map[string]struct {
		fit  int
		edit func(req *BeatRequest)
		want error
	}{
		"members":  {MaxMembers, func(*BeatRequest) {}, ErrFull},
		"patterns": {MaxPatterns, func(req *BeatRequest) { req.Pattern = &req.MemberID }, ErrPattern},
		"bytes":    {4, func(req *BeatRequest) { req.Topics = []string{strings.Repeat("t", maxGroupBytes/4-2)} }, ErrFull},
	} {
		g := groupOver()
		for i := range c.fit + 1 {
			req := joining(fmt.Sprintf("%04d", i))
			c.edit(&req)
			if _, err := g.Beat(req, testStart); (i < c.fit && err != nil) || (i == c.fit && !errors.Is(err, c.want)) {
				t.Fatalf("%s: member %d got %v", name, i, err)
			}
		}
	}
}

func TestANewTopicThatDoesNotFitIsLeftOutUntilItDoes(t *testing.T) {
	large, first := testTopic(2, MaxPartitions), testTopic(1, 1)
	g, req := groupOver(large), joining("a")
	req.Pattern = new(".*")
	epoch := mustBeat(t, g, req, testStart).Epoch
	g.Observe(NewCatalog([]Topic{first, large}))
	g.Expire(g.NextDue())
	if _, changed := g.Take(); !changed || g.Roster().TopicsLeftOut != 1 || g.Roster().Generation != epoch {
		t.Fatalf("changed %v, %d left out, epoch %d", changed, g.Roster().TopicsLeftOut, g.Roster().Generation)
	}
	g.Observe(NewCatalog([]Topic{first}))
	if got := mustBeat(t, g, beating("a", epoch, new(Assignment)), g.NextDue()); len(*got.Assignment) != 1 || g.Roster().TopicsLeftOut != 0 {
		t.Errorf("got %d partitions", len(*got.Assignment))
	}
}

func TestNeitherAHeartbeatNorAnotherGroupsTopicChangesAStableGroup(t *testing.T) {
	g := groupOver(testTopic(1, 2))
	a := mustBeat(t, g, joining("a", "topic-1"), testStart)
	g = Restore(g.Roster(), testStart)
	g.Observe(NewCatalog([]Topic{testTopic(1, 2)}))
	if again := mustBeat(t, g, beating("a", a.Epoch, nil), testStart); again.Epoch != a.Epoch || again.Assignment == nil {
		t.Fatalf("after a restart: %+v", again)
	}
	g.Observe(NewCatalog([]Topic{testTopic(1, 2), testTopic(2, 2)}))
	again, err := g.Beat(beating("a", a.Epoch, a.Assignment), testStart)
	if _, changed := g.Take(); err != nil || changed || again.Assignment != nil {
		t.Errorf("got %+v, %v, changed %v", again, err, changed)
	}
}

func TestMembersThatJoinALargeGroupTogetherShareAnEpoch(t *testing.T) {
	g := groupOver(testTopic(1, largeGroup))
	first := mustBeat(t, g, joining("a", "topic-1"), testStart)
	for _, id := range []string{"b", "c", "d"} {
		if got := mustBeat(t, g, joining(id, "topic-1"), testStart); got.Epoch != first.Epoch || got.Interval != waitingInterval || g.Roster().State != Reconciling {
			t.Fatalf("%s got %+v", id, got)
		}
	}
	due := g.NextDue()
	g.Expire(due)
	_, changed := g.Take()
	if roster := g.Roster(); !changed || due.Sub(testStart) > longestRest || roster.Generation != first.Epoch+1 || len(roster.Members[3].Target) != largeGroup/4 {
		t.Errorf("at %v: changed %v, epoch %d", due.Sub(testStart), changed, roster.Generation)
	}
}

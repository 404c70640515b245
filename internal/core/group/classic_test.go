package group

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"waybill/internal/base/proptest"
)

const (
	testSession   = 10 * time.Second
	testRebalance = 4 * time.Second
)

var testStart = time.Unix(1000, 0)

// rig is a caller whose waiters are channels.
type rig struct {
	*Classic
	joins int
}

func emptyGroup() *rig { return &rig{Classic: restoreClassic(Roster{State: Empty}, testStart)} }

func (g *rig) send() (changed bool) {
	answers, changed := g.Take()
	for _, answer := range answers {
		select {
		case answer.To.(chan Answer) <- answer:
		default:
			panic("a request was answered twice")
		}
	}
	return changed
}

func (g *rig) join(req JoinRequest, now time.Time) chan Answer {
	answer := make(chan Answer, 1)
	g.joins++
	req.Nonce = fmt.Sprint(g.joins)
	g.Join(answer, req, now)
	g.send()
	return answer
}

func (g *rig) sync(req SyncRequest, now time.Time) chan Answer {
	answer := make(chan Answer, 1)
	req.Partitions = func(string, []byte) map[string][]int32 { return nil }
	g.Sync(answer, req, now)
	g.send()
	return answer
}

func (g *rig) expire(now time.Time) { g.Expire(now); g.send() }

func offer(memberID, instanceID string, protocols ...string) JoinRequest {
	req := JoinRequest{ProtocolType: "consumer", Member: Member{
		ID: memberID, InstanceID: instanceID, SessionTimeout: testSession, RebalanceTimeout: testRebalance,
	}}
	for _, name := range protocols {
		req.Protocols = append(req.Protocols, Protocol{Name: name})
	}
	return req
}

func TestALateMemberIsDroppedUnlessItIsStatic(t *testing.T) {
	for instanceID, want := range map[string]int{"": 1, "static": 2} {
		g := emptyGroup()
		late := <-g.join(offer("", instanceID, "range"), testStart)
		waiting := g.join(offer("", "", "range"), testStart)
		if err := g.Heartbeat(Identity{late.MemberID, instanceID, late.Generation}, testStart); !errors.Is(err, ErrRebalancing) {
			t.Fatal(err)
		}
		g.expire(g.NextDue())
		if got := <-waiting; got.Leader != got.MemberID || len(got.Members) != want {
			t.Errorf("instance %q: got %+v", instanceID, got)
		}
	}
}

func TestTheFavouriteOfTheSharedProtocolsWins(t *testing.T) {
	g := emptyGroup()
	first := <-g.join(offer("", "", "range", "sticky", "cooperative"), testStart)
	g.join(offer("", "", "cooperative", "sticky"), testStart)
	g.join(offer("", "", "range", "cooperative", "sticky"), testStart)
	if got := <-g.join(offer(first.MemberID, "", "range", "sticky", "cooperative"), testStart); got.Protocol != "cooperative" {
		t.Errorf("got %+v", got)
	}
}

func TestAStaticMemberThatReturnsForOtherTopicsRebalances(t *testing.T) {
	g := emptyGroup()
	first := <-g.join(offer("", "static", "range"), testStart)
	<-g.sync(SyncRequest{Identity: Identity{first.MemberID, "static", first.Generation}}, testStart)
	req := offer("", "static", "range")
	req.Topics = []string{"another"}
	if got := <-g.join(req, testStart); got.Generation != first.Generation+1 {
		t.Errorf("got %+v", got)
	}
}

func TestWhateverMembersDoEachIsAnsweredAndSilenceEmptiesTheGroup(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		g, now := emptyGroup(), testStart
		var unanswered []func() bool
		someone := func(t *rapid.T) Identity {
			known := []Identity{{}, {InstanceID: "one"}, {InstanceID: "two"}}
			for _, m := range g.members {
				known = append(known, Identity{m.ID, m.InstanceID, g.generation})
			}
			for id := range g.invited {
				known = append(known, Identity{MemberID: id})
			}
			return known[rapid.IntRange(0, len(known)-1).Draw(t, "who")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				who := someone(t)
				req := offer(who.MemberID, who.InstanceID, rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", ""}), 1, 2).Draw(t, "protocols")...)
				req.Invite = rapid.Bool().Draw(t, "invite")
				answer := g.join(req, now)
				unanswered = append(unanswered, func() bool { return len(answer) == 0 })
			},
			"sync": func(t *rapid.T) {
				answer := g.sync(SyncRequest{Identity: someone(t)}, now)
				unanswered = append(unanswered, func() bool { return len(answer) == 0 })
			},
			"heartbeat": func(t *rapid.T) { _ = g.Heartbeat(someone(t), now) },
			"leave":     func(t *rapid.T) { who := someone(t); _ = g.Leave(who.MemberID, who.InstanceID, now); g.send() },
			"wait":      func(*rapid.T) { now = now.Add(3 * time.Second); g.expire(now) },
			"": func(t *rapid.T) {
				settled := g.state == Assigning || g.state == Stable
				if (g.state == Empty) != (len(g.members) == 0) || settled && (find(g.members, g.leader, "") == nil || !allOffer(g.members, g.protocol)) {
					t.Fatalf("%+v", g.Roster())
				}
			},
		})
		for range 100 {
			if due := g.NextDue(); !due.IsZero() {
				g.expire(due)
			}
		}
		for i, waits := range unanswered {
			if waits() {
				t.Fatalf("request %d was never answered", i)
			}
		}
		if g.state != Empty {
			t.Fatalf("%+v", g.Roster())
		}
	})
}

func TestAFollowerWaitsForTheLeadersAssignment(t *testing.T) {
	g := emptyGroup()
	leader := <-g.join(offer("", "", "range"), testStart)
	second := g.join(offer("", "", "range"), testStart)
	leader = <-g.join(offer(leader.MemberID, "", "range"), testStart)
	follower := <-second
	waiting := g.sync(SyncRequest{Identity: Identity{follower.MemberID, "", follower.Generation}}, testStart)
	if len(waiting) > 0 || len(follower.Members) > 0 || len(leader.Members) != 2 {
		t.Fatalf("leader %+v, follower %+v, %d answers", leader, follower, len(waiting))
	}
	g.sync(SyncRequest{
		Identity: Identity{leader.MemberID, "", leader.Generation}, Assignments: map[string][]byte{follower.MemberID: []byte("yours")},
	}, testStart)
	if got := <-waiting; string(got.Assignment) != "yours" || g.Roster().State != Stable {
		t.Errorf("got %+v in %+v", got, g.Roster())
	}
}

func TestARestoredRosterIsStoredOnceAndThenOnlyWhenItChanges(t *testing.T) {
	g := rig{Classic: restoreClassic(Roster{State: Stable, Generation: 3, Members: []Member{{ID: "m", SessionTimeout: testSession}}}, testStart)}
	if !g.send() {
		t.Error("the broker does not hear that the member is watched")
	}
	if err := g.Heartbeat(Identity{"m", "", 3}, testStart.Add(time.Second)); err != nil || g.send() {
		t.Errorf("a heartbeat got %v, or changed the roster", err)
	}
	due := g.NextDue()
	if g.Expire(due); due.Sub(testStart) != time.Second+testSession || !g.send() || g.Roster().State != Empty {
		t.Errorf("at %v: %+v", due, g.Roster())
	}
}

func TestAbandonAnswersThoseWhoWait(t *testing.T) {
	g, lost := emptyGroup(), errors.New("lost")
	g.join(offer("", "", "range"), testStart)
	waiting := g.join(offer("", "", "range"), testStart)
	if got := g.Abandon(lost); len(got) != 1 || got[0].To != Waiter(waiting) || !errors.Is(got[0].Err, lost) {
		t.Errorf("got %+v", got)
	}
}

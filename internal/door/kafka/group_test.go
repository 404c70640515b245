package kafka

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/groups"
	wire "waybill/internal/door/kafka/kafkatest"
)

const (
	testSession   = 10 * time.Second
	testRebalance = 4 * time.Second
)

var testStart = time.Unix(1000, 0)

func emptyGroup() *group { return restoreGroup(groups.Roster{State: groups.GroupEmpty}, testStart) }

func offer(memberID, instanceID string, protocols ...string) joinRequest {
	req := joinRequest{protocolType: consumerProtocolType, GroupMember: groups.GroupMember{
		ID: memberID, InstanceID: instanceID, SessionTimeout: testSession, RebalanceTimeout: testRebalance,
	}}
	for _, name := range protocols {
		req.Protocols = append(req.Protocols, groups.GroupProtocol{Name: name})
	}
	return req
}

func TestALateMemberIsDroppedUnlessItIsStatic(t *testing.T) {
	for instanceID, want := range map[string]int{"": 1, "static": 2} {
		g := emptyGroup()
		late := <-g.join(offer("", instanceID, "range"), testStart)
		waiting := g.join(offer("", "", "range"), testStart)
		if err := g.heartbeat(identity{late.memberID, instanceID, late.generation}, testStart); !errors.Is(err, kerr.RebalanceInProgress) {
			t.Fatal(err)
		}
		g.expire(g.nextDue())
		if got := <-waiting; got.leader != got.memberID || len(got.members) != want {
			t.Errorf("instance %q: got %+v", instanceID, got)
		}
	}
}

func TestTheFavouriteOfTheSharedProtocolsWins(t *testing.T) {
	g := emptyGroup()
	first := <-g.join(offer("", "", "range", "sticky", "cooperative"), testStart)
	g.join(offer("", "", "cooperative", "sticky"), testStart)
	g.join(offer("", "", "range", "cooperative", "sticky"), testStart)
	if got := <-g.join(offer(first.memberID, "", "range", "sticky", "cooperative"), testStart); got.protocol != "cooperative" {
		t.Errorf("got %+v", got)
	}
}

func TestAStaticMemberThatReturnsForOtherTopicsRebalances(t *testing.T) {
	g := emptyGroup()
	first := <-g.join(offer("", "static", "range"), testStart)
	<-g.sync(syncRequest{identity: identity{first.memberID, "static", first.generation}}, testStart)
	req := offer("", "static", "range")
	req.Topics = []string{"another"}
	if got := <-g.join(req, testStart); got.generation != first.generation+1 {
		t.Errorf("got %+v", got)
	}
}

func TestWhateverMembersDoEachIsAnsweredAndSilenceEmptiesTheGroup(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, now := emptyGroup(), testStart
		var unanswered []func() bool
		someone := func(t *rapid.T) identity {
			known := []identity{{}, {instanceID: "one"}, {instanceID: "two"}}
			for _, m := range g.members {
				known = append(known, identity{m.ID, m.InstanceID, g.generation})
			}
			for id := range g.invited {
				known = append(known, identity{memberID: id})
			}
			return known[rapid.IntRange(0, len(known)-1).Draw(t, "who")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				who := someone(t)
				req := offer(who.memberID, who.instanceID, rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", ""}), 1, 2).Draw(t, "protocols")...)
				req.invite = rapid.Bool().Draw(t, "invite")
				answer := g.join(req, now)
				unanswered = append(unanswered, func() bool { return len(answer) == 0 })
			},
			"sync": func(t *rapid.T) {
				answer := g.sync(syncRequest{identity: someone(t)}, now)
				unanswered = append(unanswered, func() bool { return len(answer) == 0 })
			},
			"heartbeat": func(t *rapid.T) { _ = g.heartbeat(someone(t), now) },
			"leave":     func(t *rapid.T) { who := someone(t); _ = g.leave(who.memberID, who.instanceID, now) },
			"wait":      func(*rapid.T) { now = now.Add(3 * time.Second); g.expire(now) },
			"": func(t *rapid.T) {
				settled := g.state == groups.GroupAssigning || g.state == groups.GroupStable
				if (g.state == groups.GroupEmpty) != (len(g.members) == 0) || settled && (g.find(g.leader, "") == nil || !allOffer(g.members, g.protocol)) {
					t.Fatalf("%+v", g.roster())
				}
			},
		})
		for range 100 {
			if due := g.nextDue(); !due.IsZero() {
				g.expire(due)
			}
		}
		for i, waits := range unanswered {
			if waits() {
				t.Fatalf("request %d was never answered", i)
			}
		}
		if g.state != groups.GroupEmpty {
			t.Fatalf("%+v", g.roster())
		}
	})
}

func TestMembersCarryOnThroughARestart(t *testing.T) {
	directory := brokertest.NewRegistry(t, broker.Options{})
	r := newRig(t, Config{Directory: directory})
	c, join := r.dial(), wire.Join("billing", "", "orders")
	join.Version = 3
	me := wire.Do[*kmsg.JoinGroupResponse](c, join)
	mine := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "orders", Partitions: []int32{3, 1}}}}
	wire.Do[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
		Group: "billing", MemberID: me.MemberID, Generation: me.Generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: me.MemberID, MemberAssignment: mine.AppendTo(nil)}},
	})
	r.check(r.door.Shutdown(t.Context()))

	commit := wire.Commit("billing", "orders", 1, 0)
	commit.MemberID, commit.Generation = me.MemberID, me.Generation
	if got := serve(t, Config{Directory: directory}).dial().Committed(commit); got != "NONE" {
		t.Errorf("the member's commit got %s", got)
	}
	g, err := r.ns.Groups.Get(t.Context(), "billing")
	if r.check(err); fmt.Sprint(g.State, g.Members[0].Partitions) != "stablemap[orders:[1 3]]" {
		t.Errorf("got %+v", g)
	}
}

func TestAnOvertakenGroupAlertsUntilAnHourAfterItMovesOnOrUntilAReset(t *testing.T) {
	clock := brokertest.NewClock()
	r := newRig(t, Config{Directory: brokertest.NewRegistry(t, broker.Options{Now: clock.Now})})
	c := r.dial()
	overtake := func() {
		c.Produced(wire.Produce("orders", 0, wire.Batch(nil, "a", "b", "c")))
		clock.Advance(8 * 24 * time.Hour)
		r.check(r.ns.Tick(t.Context()))
	}
	want := func(detail string) {
		t.Helper()
		alerts, err := GroupAlerts(t.Context(), r.ns)
		if r.check(err); (len(alerts) == 0) != (detail == "") || !strings.Contains(fmt.Sprint(alerts), detail) {
			t.Fatalf("got %+v, want %q", alerts, detail)
		}
	}
	c.Committed(wire.Commit("billing", "orders", 0, 0))
	want("")
	overtake()
	want("Missed in all: 3.")
	c.Committed(wire.Commit("billing", "orders", 0, 3))
	want("Missed in all: 3.")
	clock.Advance(overtakenAlertLingers)
	want("")

	overtake()
	want("Missed in all: 6.")
	_, err := r.ns.Groups.Reset(t.Context(), "billing", groups.Reset{})
	r.check(err)
	want("")
}

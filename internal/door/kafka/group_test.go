package kafka

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/groups"
	wire "waybill/internal/door/kafka/kafkatest"
)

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

package broker_test

import (
	"errors"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/event"
)

// groupRig is the group "billing" on the topic "orders", which keeps events for an hour.
type groupRig struct {
	*testing.T
	ns    *broker.Namespace
	clock *brokertest.Clock
}

func newGroupRig(t *testing.T) *groupRig {
	r := &groupRig{T: t, clock: brokertest.NewClock()}
	r.ns = brokertest.Open(t, broker.Options{Now: r.clock.Now})
	r.createTopic()
	return r
}

func (r *groupRig) want(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got %v, want %v", err, want)
	}
}

func (r *groupRig) createTopic() {
	_, err := r.ns.PutTopic(r.Context(), "orders", func(t *broker.Topic, _ bool) error {
		t.Partitions, t.Retention.Age = 2, time.Hour
		return nil
	})
	r.want(err, nil)
}

func (r *groupRig) publish(count int) {
	_, err := r.ns.Publish(r.Context(), broker.Publication{Topic: "orders", HasPartition: true, Events: make([]event.Event, count)})
	r.want(err, nil)
}

func (r *groupRig) advance(d time.Duration) {
	r.clock.Advance(d)
	r.want(r.ns.Tick(r.Context()), nil)
}

func ordersAt(partition int32, offset int64) broker.Position {
	return broker.Position{TopicPartition: broker.TopicPartition{Topic: "orders", Partition: partition}, Offset: offset}
}

func (r *groupRig) commit(offset int64) {
	r.Helper()
	r.want(r.ns.CommitOffsets(r.Context(), "billing", ordersAt(0, offset)), nil)
}

func (r *groupRig) group() broker.Group {
	r.Helper()
	g, err := r.ns.Group(r.Context(), "billing")
	r.want(err, nil)
	r.want(r.ns.MeasureAges(r.Context(), &g), nil)
	return g
}

func (r *groupRig) wantLag(want broker.GroupLag) {
	r.Helper()
	if got := r.group().Total(); got != want {
		r.Fatalf("got %+v, want %+v", got, want)
	}
}

func (r *groupRig) setRoster(roster broker.Roster) {
	_, err := r.ns.BeginSetRoster(r.Context(), "billing", roster)
	r.want(err, nil)
}

func TestGroupLagIsInRecordsAndInAge(t *testing.T) {
	r := newGroupRig(t)
	r.publish(2)
	r.advance(time.Minute)
	r.publish(3)
	r.advance(time.Minute)
	r.commit(1)
	r.wantLag(broker.GroupLag{Lag: 4, Age: 2 * time.Minute})
	r.commit(2)
	r.wantLag(broker.GroupLag{Lag: 3, Age: time.Minute})
	r.commit(99)
	r.wantLag(broker.GroupLag{})
}

func TestWhatAGroupMissedStaysCountedAfterItMovesOn(t *testing.T) {
	r := newGroupRig(t)
	r.publish(5)
	r.commit(2)
	r.advance(2 * time.Hour)
	r.publish(1)
	r.commit(2)
	r.wantLag(broker.GroupLag{Lag: 1, Missed: 3})
	if o := r.group().Offsets[0]; !o.Overtaken {
		t.Fatalf("not overtaken: %+v", o)
	}

	r.commit(6)
	r.wantLag(broker.GroupLag{Missed: 3})
	if o := r.group().Offsets[0]; o.Overtaken || !o.MovedOnAt.Equal(r.ns.Now()) {
		t.Fatalf("has not moved on: %+v", o)
	}

	r.publish(4)
	r.advance(2 * time.Hour)
	r.wantLag(broker.GroupLag{Missed: 7})
}

func TestAGroupHasNotMissedWhatItReadOrWhatCameBeforeIt(t *testing.T) {
	r := newGroupRig(t)
	r.publish(5)
	r.advance(2 * time.Hour)
	r.commit(0)
	r.wantLag(broker.GroupLag{})

	r.publish(5)
	r.commit(10)
	r.commit(5)
	r.advance(2 * time.Hour)
	r.wantLag(broker.GroupLag{})
}

func TestOffsetsOfADeletedTopicDoNotApplyToItsNamesake(t *testing.T) {
	r := newGroupRig(t)
	r.publish(3)
	r.commit(3)
	r.want(r.ns.DeleteTopic(t.Context(), "orders", false), nil)
	r.createTopic()
	if offsets := r.group().Offsets; len(offsets) != 0 {
		t.Fatalf("kept %+v", offsets)
	}
}

func TestResetGroup(t *testing.T) {
	r := newGroupRig(t)
	r.publish(2)
	r.advance(time.Minute)
	r.publish(3)
	r.commit(4)
	for _, c := range []struct {
		reset          broker.GroupReset
		told, stored   int64
		partitionsTold int
	}{
		{broker.GroupReset{DryRun: true}, 0, 4, 1},
		{broker.GroupReset{Time: r.ns.Now()}, 2, 2, 1},
		{broker.GroupReset{Topic: "orders", Partitions: []int32{0, 0}, Offset: 1}, 1, 1, 1},
		{broker.GroupReset{Topic: "orders", Offset: broker.LatestOffset}, 5, 5, 2},
	} {
		told, err := r.ns.ResetGroup(t.Context(), "billing", c.reset)
		r.want(err, nil)
		if stored := r.group().Offsets[0].Offset; len(told) != c.partitionsTold || told[0].Offset != c.told || stored != c.stored {
			t.Errorf("%+v: told %+v and stored %d", c.reset, told, stored)
		}
	}
	_, err := r.ns.ResetGroup(t.Context(), "billing", broker.GroupReset{Topic: "absent"})
	r.want(err, broker.ErrNotFound)
	_, err = r.ns.ResetGroup(t.Context(), "billing", broker.GroupReset{Topic: "orders", Partitions: []int32{2}})
	r.want(err, broker.ErrNotFound)
}

func TestAGroupWithMembersIsNeitherResetNorDeleted(t *testing.T) {
	r := newGroupRig(t)
	r.commit(0)
	r.setRoster(broker.Roster{State: broker.GroupStable, Members: []broker.GroupMember{{ID: "m"}}})
	_, err := r.ns.ResetGroup(t.Context(), "billing", broker.GroupReset{})
	r.want(err, broker.ErrInUse)
	r.want(r.ns.DeleteGroup(t.Context(), "billing"), broker.ErrInUse)

	r.setRoster(broker.Roster{State: broker.GroupEmpty})
	r.want(r.ns.DeleteGroup(t.Context(), "billing"), nil)
	r.want(r.ns.DeleteGroup(t.Context(), "billing"), broker.ErrNotFound)
}

func TestOneBadPositionRefusesTheWholeCommit(t *testing.T) {
	r := newGroupRig(t)
	r.want(r.ns.CommitOffsets(t.Context(), "billing", ordersAt(0, 0), ordersAt(2, 0)), broker.ErrNotFound)
	r.want(r.ns.CommitOffsets(t.Context(), "bad\nname", ordersAt(0, 0)), broker.ErrInvalid)
	if groups, err := r.ns.Groups(t.Context()); err != nil || len(groups) != 0 {
		t.Fatalf("got %+v, %v", groups, err)
	}
}

func TestOnlyAGroupWithNothingInItLapses(t *testing.T) {
	r := newGroupRig(t)
	r.commit(0)
	r.advance(365 * 24 * time.Hour)
	r.group()
	r.want(r.ns.DeleteOffsets(t.Context(), "billing", ordersAt(0, 0).TopicPartition), nil)
	_, err := r.ns.Group(t.Context(), "billing")
	r.want(err, broker.ErrNotFound)
}

func TestAGroupSurvivesPowerLossAndItsSilentMembersLapse(t *testing.T) {
	disk := brokertest.NewCrashableDisk(t)
	r := &groupRig{T: t, clock: brokertest.NewClock()}
	restart := func() {
		disk.PowerLoss()
		ns, err := broker.Open(t.Context(), "default", disk.Open, broker.Options{Now: r.clock.Now})
		r.want(err, nil)
		t.Cleanup(func() { ns.Close() })
		r.ns = ns
	}
	restart()
	r.createTopic()
	r.publish(5)
	r.commit(1)
	r.advance(2 * time.Hour)
	r.setRoster(broker.Roster{State: broker.GroupStable, Generation: 4, Members: []broker.GroupMember{{ID: "m", SessionTimeout: time.Minute}}})
	r.commit(5)

	restart()
	if g := r.group(); g.Offsets[0].Offset != 5 || g.Total().Missed != 4 || g.Generation != 4 || len(g.Members) != 1 {
		t.Fatalf("after a restart: %+v", g)
	}
	r.advance(2 * time.Minute)
	if g := r.group(); g.State != broker.GroupEmpty || len(g.Members) != 0 {
		t.Fatalf("after their session: %+v", g)
	}
}

package broker_test

import (
	"errors"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/core/group"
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
	_, err := r.ns.Topics.Put(r.Context(), "orders", func(t *catalog.Topic, _ bool) error {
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

func ordersAt(partition int32, offset int64) groups.Position {
	return groups.Position{TopicPartition: groups.TopicPartition{Topic: "orders", Partition: partition}, Offset: offset}
}

func (r *groupRig) commit(offset int64) {
	r.Helper()
	r.want(r.ns.Groups.CommitOffsets(r.Context(), "billing", ordersAt(0, offset)), nil)
}

func (r *groupRig) group() groups.Group {
	r.Helper()
	g, err := r.ns.Groups.Get(r.Context(), "billing")
	r.want(err, nil)
	r.want(r.ns.Groups.MeasureAges(r.Context(), &g), nil)
	return g
}

func (r *groupRig) wantLag(want groups.Lag) {
	r.Helper()
	if got := r.group().Total(); got != want {
		r.Fatalf("got %+v, want %+v", got, want)
	}
}

func (r *groupRig) setRoster(roster group.Roster) {
	_, err := r.ns.Groups.BeginSetRoster(r.Context(), "billing", roster)
	r.want(err, nil)
}

func TestGroupLagIsInRecordsAndInAge(t *testing.T) {
	r := newGroupRig(t)
	r.publish(2)
	r.advance(time.Minute)
	r.publish(3)
	r.advance(time.Minute)
	r.commit(1)
	r.wantLag(groups.Lag{Lag: 4, Age: 2 * time.Minute})
	r.commit(2)
	r.wantLag(groups.Lag{Lag: 3, Age: time.Minute})
	r.commit(99)
	r.wantLag(groups.Lag{})
}

func TestWhatAGroupMissedStaysCountedAfterItMovesOn(t *testing.T) {
	r := newGroupRig(t)
	r.publish(5)
	r.commit(2)
	r.advance(2 * time.Hour)
	r.publish(1)
	r.commit(2)
	r.wantLag(groups.Lag{Lag: 1, Missed: 3})
	if o := r.group().Offsets[0]; !o.Overtaken {
		t.Fatalf("not overtaken: %+v", o)
	}

	r.commit(6)
	r.wantLag(groups.Lag{Missed: 3})
	if o := r.group().Offsets[0]; o.Overtaken || !o.MovedOnAt.Equal(r.ns.Now()) {
		t.Fatalf("has not moved on: %+v", o)
	}

	r.publish(4)
	r.advance(2 * time.Hour)
	r.wantLag(groups.Lag{Missed: 7})
}

func TestAGroupHasNotMissedWhatItReadOrWhatCameBeforeIt(t *testing.T) {
	r := newGroupRig(t)
	r.publish(5)
	r.advance(2 * time.Hour)
	r.commit(0)
	r.wantLag(groups.Lag{})

	r.publish(5)
	r.commit(10)
	r.commit(5)
	r.advance(2 * time.Hour)
	r.wantLag(groups.Lag{})
}

func TestOffsetsOfADeletedTopicDoNotApplyToItsNamesake(t *testing.T) {
	r := newGroupRig(t)
	r.publish(3)
	r.commit(3)
	r.want(r.ns.Logs.DeleteTopic(t.Context(), "orders", false, nil), nil)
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
		reset          groups.Reset
		told, stored   int64
		partitionsTold int
	}{
		{groups.Reset{DryRun: true}, 0, 4, 1},
		{groups.Reset{Time: r.ns.Now()}, 2, 2, 1},
		{groups.Reset{Topic: "orders", Partitions: []int32{0, 0}, Offset: 1}, 1, 1, 1},
		{groups.Reset{Topic: "orders", Offset: groups.LatestOffset}, 5, 5, 2},
	} {
		told, err := r.ns.Groups.Reset(t.Context(), "billing", c.reset)
		r.want(err, nil)
		if stored := r.group().Offsets[0].Offset; len(told) != c.partitionsTold || told[0].Offset != c.told || stored != c.stored {
			t.Errorf("%+v: told %+v and stored %d", c.reset, told, stored)
		}
	}
	_, err := r.ns.Groups.Reset(t.Context(), "billing", groups.Reset{Topic: "absent"})
	r.want(err, errs.ErrNotFound)
	_, err = r.ns.Groups.Reset(t.Context(), "billing", groups.Reset{Topic: "orders", Partitions: []int32{2}})
	r.want(err, errs.ErrNotFound)
}

func TestAGroupWithMembersIsNeitherResetNorDeleted(t *testing.T) {
	r := newGroupRig(t)
	r.commit(0)
	r.setRoster(group.Roster{State: group.Stable, Members: []group.Member{{ID: "m"}}})
	_, err := r.ns.Groups.Reset(t.Context(), "billing", groups.Reset{})
	r.want(err, errs.ErrInUse)
	r.want(r.ns.Groups.Delete(t.Context(), "billing"), errs.ErrInUse)

	r.setRoster(group.Roster{State: group.Empty})
	r.want(r.ns.Groups.Delete(t.Context(), "billing"), nil)
	r.want(r.ns.Groups.Delete(t.Context(), "billing"), errs.ErrNotFound)
}

func TestOneBadPositionRefusesTheWholeCommit(t *testing.T) {
	r := newGroupRig(t)
	r.want(r.ns.Groups.CommitOffsets(t.Context(), "billing", ordersAt(0, 0), ordersAt(2, 0)), errs.ErrNotFound)
	r.want(r.ns.Groups.CommitOffsets(t.Context(), "bad\nname", ordersAt(0, 0)), errs.ErrInvalid)
	if groups, err := r.ns.Groups.List(t.Context()); err != nil || len(groups) != 0 {
		t.Fatalf("got %+v, %v", groups, err)
	}
}

func TestOnlyAGroupWithNothingInItLapses(t *testing.T) {
	r := newGroupRig(t)
	r.commit(0)
	r.advance(365 * 24 * time.Hour)
	r.group()
	_, err := r.ns.Groups.DeleteOffsets(t.Context(), "billing", ordersAt(0, 0).TopicPartition)
	r.want(err, nil)
	_, err = r.ns.Groups.Get(t.Context(), "billing")
	r.want(err, errs.ErrNotFound)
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
	r.setRoster(group.Roster{State: group.Stable, Generation: 4, Members: []group.Member{{ID: "m", SessionTimeout: time.Minute}}})
	r.commit(5)

	restart()
	if g := r.group(); g.Offsets[0].Offset != 5 || g.Total().Missed != 4 || g.Generation != 4 || len(g.Members) != 1 {
		t.Fatalf("after a restart: %+v", g)
	}
	r.advance(2 * time.Minute)
	if g := r.group(); g.State != group.Empty || len(g.Members) != 0 {
		t.Fatalf("after their session: %+v", g)
	}
}

func TestEachGroupKeepsItsOwnOffsetInAPartitionAcrossAPowerLoss(t *testing.T) {
	f := start(t, broker.Options{})
	names := []string{"first", "second", "deleted"}
	for i, name := range names {
		f.ok(f.ns.Groups.CommitOffsets(f.Context(), name, groups.Position{TopicPartition: groups.TopicPartition{Topic: "t"}, Offset: int64(i)}))
	}
	f.ok(f.ns.Groups.Delete(f.Context(), "deleted"))
	f.crash()
	for i, name := range names[:2] {
		g, err := f.ns.Groups.Get(f.Context(), name)
		f.ok(err)
		equal(f, "the number of offsets of "+name, len(g.Offsets), 1)
		equal(f, "its offset", g.Offsets[0].Offset, int64(i))
	}
}

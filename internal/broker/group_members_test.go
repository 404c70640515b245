package broker_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/core/group"
	"waybill/internal/store"
)

func consumerRoster(members int) group.Roster {
	roster := group.Roster{Type: group.ConsumerType, State: group.Stable}
	for i := range int32(members) {
		roster.Members = append(roster.Members, group.Member{
			ID: fmt.Sprintf("%03d", i), SessionTimeout: time.Minute,
			Standing: group.Standing{Epoch: 1, Held: group.Assignment{{Index: i}}, HeldSince: []int32{1}},
		})
	}
	return roster
}

func (f *fixture) setRoster(roster group.Roster) {
	f.Helper()
	stored, err := f.ns.Groups.BeginSetRoster(f.Context(), "billing", roster)
	f.ok(err)
	f.ok(stored.Wait(f.Context()))
}

func TestAConsumerGroupWritesOnlyTheMembersThatChanged(t *testing.T) {
	f := start(t, broker.Options{})
	disk, roster := f.watched(), consumerRoster(100)
	f.setRoster(roster)
	disk.watch(func(batch *store.Batch) error {
		if len(batch.Writes) > 10 {
			t.Errorf("a commit has %d rows", len(batch.Writes))
		}
		return nil
	})
	roster.Members = slices.Clone(roster.Members[1:])
	roster.Members[0].Epoch, roster.Members[0].Revision = 2, 1
	f.setRoster(roster)
	disk.watch(anyCommit)

	f.crash()
	g, err := f.ns.Groups.Get(t.Context(), "billing")
	f.ok(err)
	equal(f, "members, and the first one's epoch", fmt.Sprint(len(g.Members), g.Members[0].Epoch), "99 2")

	f.setRoster(group.Roster{State: group.Joining, Members: []group.Member{{ID: "classic", SessionTimeout: time.Minute}}})
	f.crash()
	g, err = f.ns.Groups.Get(t.Context(), "billing")
	f.ok(err)
	equal(f, "once it is classic again", fmt.Sprintln(g.Type, g.State, len(g.Members)), "classic joining 1\n")
}

func TestCheckFindsAPartitionWithTwoOwners(t *testing.T) {
	f := start(t, broker.Options{})
	roster := consumerRoster(2)
	roster.Members[1].Held = roster.Members[0].Held
	f.setRoster(roster)
	f.offline(func(s store.Store) {
		_, err := broker.Check(t.Context(), s)
		f.fails(err, errs.ErrDamaged)
	})
}

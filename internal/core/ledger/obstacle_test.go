package ledger

import (
	"slices"
	"testing"

	"waybill/internal/event"
)

func TestACensusListsAnyStretchOfKeysInAnyNumberOfPasses(t *testing.T) {
	const keys = 5000
	c := NewKeyCensus(orderedRules, 2*keys, 300)
	c.List = KeyList{From: 1001, Max: 3}
	for again := true; again; again = c.EndPass() {
		for i := range uint64(2 * keys) {
			r := &Record{Event: event.ID{Seq: i + 1}, KeyHash: (i%keys + 1) * 0x9e3779b97f4a7c15, Since: int64(i)}
			if i < keys {
				r.State, r.Class, r.flags = DeadLettered, Timeout, holdsKey
			}
			c.Add(r)
		}
	}
	if got := c.List.Keys(); !slices.Equal(got, []BlockedKey{{1001, 1}, {1002, 1}, {1003, 1}}) {
		t.Errorf("listed %v", got)
	}
	if got := c.Obstructed[DeadLetter]; got != (Obstructed{Keys: keys, Waiting: keys, Due: keys, HeadSeq: 1, WaitingSince: keys}) {
		t.Errorf("found %+v", got)
	}
}

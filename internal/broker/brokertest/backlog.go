package brokertest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// checkBacklog holds every figure of the breakdown to the reference, whatever is parked.
func (m *model) checkBacklog(s *refSubscription) {
	got, err := m.ns.Subscriptions.Backlog(m.t.Context(), s.name)
	m.ok(err)
	now := m.ns.Now()
	var want delivery.Backlog
	for r, wait := range s.waits(now) {
		age, _ := slices.BinarySearch(delivery.BacklogAgeBounds[:], now.Sub(r.since))
		attempts, _ := slices.BinarySearch(delivery.BacklogAttemptBounds[:], r.attempt)
		want.ByAge[age]++
		want.ByAttempts[attempts]++
		want.ByWait[wait]++
	}
	m.require(got.ByAge == want.ByAge && got.ByAttempts == want.ByAttempts && got.ByWait == want.ByWait,
		"%s: the backlog by age, attempts and wait is %v %v %v, want %v %v %v", s.name, got.ByAge, got.ByAttempts, got.ByWait, want.ByAge, want.ByAttempts, want.ByWait)

	var blocked []string
	for _, key := range got.BlockedKeys {
		blocked = append(blocked, fmt.Sprint(key.Head.EventID, string(key.Head.Key), key.Waiting))
	}
	m.require(slices.Equal(blocked, s.blockedKeys()), "%s: the blocked keys are %q, want %q", s.name, blocked, s.blockedKeys())
	m.checkGroups(s, got.Groups)
}

func (s *refSubscription) blockedKeys() (lines []string) {
	heads, waiting := map[string]*refRecord{}, map[string]int64{}
	for _, r := range s.records {
		switch {
		case !s.ordered || r.key == "":
		case heads[r.key] == nil && (r.state == ledger.Pending || r.state == ledger.DeadLettered && r.holdsKey):
			heads[r.key] = r
		case heads[r.key] != nil && heads[r.key].class != ledger.NoClass && r.state == ledger.Pending:
			waiting[r.key]++
		}
	}
	keys := slices.SortedFunc(maps.Keys(waiting), func(a, b string) int {
		return cmp.Or(cmp.Compare(waiting[b], waiting[a]), cmp.Compare(heads[a].id.Seq, heads[b].id.Seq))
	})
	for _, key := range keys[:min(len(keys), ledger.BlockedKeysKept)] {
		lines = append(lines, fmt.Sprint(heads[key].id, key, waiting[key]))
	}
	return lines
}

// checkGroups allows any order among groups of one size.
func (m *model) checkGroups(s *refSubscription, got []delivery.Group) {
	pending, inFlight := map[string]int64{}, map[string]int64{}
	for _, r := range s.records {
		if s.fair && r.state == ledger.Pending {
			if pending[r.key]++; r.leased {
				inFlight[r.key]++
			}
		}
	}
	sizes := slices.Sorted(maps.Values(pending))
	slices.Reverse(sizes)
	m.require(len(got) == min(len(sizes), 10), "%s shows %d of %d groups", s.name, len(got), len(sizes))
	for i, g := range got {
		name := string(g.Name)
		m.require(g.Pending == sizes[i] && g.Pending == pending[name] && g.InFlight == inFlight[name],
			"%s: group %d is %q with %d pending and %d in flight, want %d and %d, of the sizes %v", s.name, i, name, g.Pending, g.InFlight, pending[name], inFlight[name], sizes)
	}
}

package delivery

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// The upper bounds of a Backlog's buckets.
var (
	BacklogAgeBounds     = [...]time.Duration{10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 24 * time.Hour}
	BacklogAttemptBounds = [...]uint32{0, 1, 2, 5, 20}
)

const (
	groupsShown = 10
	// groupsNamed bounds the events that are read when many groups turn out to have no name.
	groupsNamed = 250
	// censusKeyBytes is what a census takes for each key of its table, filters included. leastCensusKeys
	// lets a small backlog be counted in one pass, and a large one however small the cache is.
	censusKeyBytes  = 70
	leastCensusKeys = 2 * smallBacklog
)

// Backlog breaks down all the pending records. Buckets work as in a Histogram.
type Backlog struct {
	// TakenAt is when the count began. It is zero, like all the rest, if none has finished.
	TakenAt time.Time
	// Reused is set if the count began before the call.
	Reused     bool
	ByAge      [len(BacklogAgeBounds) + 1]int64
	ByAttempts [len(BacklogAttemptBounds) + 1]int64
	ByWait     [ledger.NumWaits]int64
	// BlockedKeys holds the 20 keys with the most pending records behind a failed or dead-lettered one.
	BlockedKeys []BlockedKey
	// Groups holds the 10 with the most pending records, if the subscription has FairBy.
	Groups []Group
	// Positions is set for a share group. Callers share it.
	Positions Positions
}

// BlockedKey is a key whose first record keeps the others waiting.
type BlockedKey struct {
	// Head is the record that the others wait for, as it is now; its Key is the key.
	Head    Record
	Waiting int64
}

// Group is the pending records that take their turns together.
type Group struct {
	// Name is the value of the FairBy field. It is empty for the records that lacked the field,
	// and for those that were made under another setting, which all count as one group.
	Name []byte
	// Pending includes InFlight.
	Pending, InFlight int64
}

// survey is one count of a backlog. It reads the store without the lock, so a record that changes
// meanwhile is counted as it was when its page was read.
type survey struct {
	// Backlog lacks its BlockedKeys, which show makes from blocked.
	Backlog
	blocked []ledger.BlockedKey
	// listed holds the keys that the survey was asked to list.
	listed []ledger.BlockedKey

	rules  ledger.Rules
	fairBy event.Field
	groups map[uint16]groupCount
}

type groupCount struct {
	id                uint16
	pending, inFlight int64
	newest            event.ID
}

// surveySize is the most records that a survey must count.
func (s *subscription) surveySize() int64 {
	pending := ledger.Sum(&s.ledger.Counters().Pending)
	if pending > 0 && s.Ordered && s.HoldOnDeadLetter {
		return s.unsettled()
	}
	return pending
}

// borrowForCensus waits for the turn to count a large backlog, and takes the memory from the event cache.
func (d *Dispatcher) borrowForCensus(ctx context.Context, s *subscription) (censusKeys int, giveBack func(), _ error) {
	d.commits.Lock()
	size := s.surveySize()
	d.commits.Unlock()
	// The backlog may grow during the wait.
	bytes, giveBack, err := d.log.Cache().Borrow(ctx, 2*int(size)*censusKeyBytes)
	return max(bytes/censusKeyBytes, leastCensusKeys), giveBack, err
}

func (d *Dispatcher) survey(ctx context.Context, s *subscription, list ledger.KeyList, censusKeys int) (*survey, error) {
	began := time.Now()
	var v survey
	var count blockageCount
	var size int64
	var endSeq uint64
	var breakerOpen bool
	err := d.commits.Locked(func() error {
		v.TakenAt, v.rules = commit.TimeOf(d.commits.Now), s.ledger.Rules(d.commits.Now)
		size, endSeq, breakerOpen = s.surveySize(), d.commits.NextSeq, s.breakerOpenedAt != 0
		v.Positions, count.of = d.startPositions(s), s.tally()
		if v.fairBy = s.FairBy; v.fairBy != "" {
			v.groups = map[uint16]groupCount{}
		}
		return nil
	})
	if err == nil {
		err = d.commits.Barrier(ctx) // The records that the tally counts, and those behind the cursor, must be there to read.
	}
	if err != nil || size == 0 {
		return &v, err
	}
	census := ledger.NewKeyCensus(v.rules, int(size), censusKeys)
	census.List = list
	err = d.eachActive(ctx, s, endSeq, func(r *ledger.Record) { v.count(r); census.Add(r) })
	for err == nil && census.EndPass() {
		err = d.eachActive(ctx, s, endSeq, census.Add)
	}
	if err == nil {
		count.found, err = d.describeBlockages(ctx, s, census)
	}
	if err == nil {
		count.endedAt, count.cost = time.Now(), time.Since(began)
		err = d.commits.Locked(func() error { s.surveys.blockage = count; return nil })
	}
	if err != nil {
		return nil, err
	}
	// A later pass may have seen records change, and the waits must still add up.
	v.ByWait[ledger.OnKey] = min(census.Behind, v.ByWait[ledger.OnWorker])
	v.ByWait[ledger.OnWorker] -= v.ByWait[ledger.OnKey]
	if breakerOpen {
		v.ByWait[ledger.OnBreaker], v.ByWait[ledger.OnWorker] = v.ByWait[ledger.OnWorker], 0
	}
	v.blocked, v.listed = census.Blocked, census.List.Keys()
	return &v, d.nameGroups(ctx, &v)
}

// count leaves the waits for a key to the census.
func (v *survey) count(r *ledger.Record) {
	if r.State != ledger.Pending {
		return
	}
	v.ByAge[bucket(BacklogAgeBounds[:], millis(v.TakenAt.UnixMilli()-r.Since))]++
	v.ByAttempts[bucket(BacklogAttemptBounds[:], r.Attempt)]++
	v.ByWait[v.rules.WaitOf(r, false)]++
	v.Positions.count(r.Event)
	if v.groups != nil {
		g := v.groups[r.Group]
		g.id, g.pending, g.newest = r.Group, g.pending+1, r.Event
		if r.InFlight() {
			g.inFlight++
		}
		v.groups[r.Group] = g
	}
}

func bucket[T cmp.Ordered](bounds []T, v T) int {
	i, _ := slices.BinarySearch(bounds, v)
	return i
}

// eachActive visits, once and in order, the records below endSeq of the pages that have a pending record or hold a key.
func (d *Dispatcher) eachActive(ctx context.Context, s *subscription, endSeq uint64, visit func(*ledger.Record)) error {
	const slicePages = 4 * ledger.SlicePages
	for from := uint64(0); from < endSeq; {
		pages, next, err := d.markedPages(ctx, s, pendingMarkers, from, slicePages)
		if err != nil {
			return err
		}
		for _, page := range pages {
			for _, r := range page.Records {
				if r.Event.Seq < endSeq {
					visit(r)
				}
			}
		}
		if from = next; next != math.MaxUint64 && ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

func (d *Dispatcher) nameGroups(ctx context.Context, v *survey) error {
	groups := slices.SortedFunc(maps.Values(v.groups), func(a, b groupCount) int {
		return cmp.Or(cmp.Compare(b.pending, a.pending), cmp.Compare(b.inFlight, a.inFlight), cmp.Compare(a.newest.Seq, b.newest.Seq))
	})
	v.groups = nil
	reader := &log.Reader{}
	var unnamed Group
	// stale is set once a group of an earlier setting is met, since smaller ones may then add to unnamed.
	var stale bool
	for _, g := range groups[:min(len(groups), groupsNamed)] {
		if enough := len(v.Groups) >= groupsShown || len(v.Groups) == groupsShown-1 && unnamed.Pending > 0; enough && !stale {
			break
		}
		ev, _, err := d.log.Kept(ctx, reader, g.newest)
		if err != nil {
			return err
		}
		group := Group{Pending: g.pending, InFlight: g.inFlight}
		if ev != nil {
			group.Name = slices.Clone(v.rules.GroupName(g.id, ev))
		}
		if len(group.Name) > 0 {
			v.Groups = append(v.Groups, group)
		} else {
			unnamed.Pending, unnamed.InFlight = unnamed.Pending+g.pending, unnamed.InFlight+g.inFlight
			stale = stale || g.id != 0
		}
	}
	if unnamed.Pending > 0 {
		v.Groups = append(v.Groups, unnamed)
		slices.SortStableFunc(v.Groups, func(a, b Group) int { return cmp.Compare(b.Pending, a.Pending) })
	}
	v.Groups = v.Groups[:min(len(v.Groups), groupsShown)]
	return nil
}

func (d *Dispatcher) show(ctx context.Context, s *subscription, v *survey) (backlog Backlog, err error) {
	backlog = v.Backlog
	backlog.BlockedKeys, err = d.showKeys(ctx, s, v.blocked, func(head *ledger.Record) bool { return head.TakesKey() && head.Class != ledger.NoClass })
	return backlog, err
}

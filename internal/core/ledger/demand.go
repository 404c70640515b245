package ledger

import (
	"math"
	"slices"
)

// SlicePages is about how many pages one read brings in.
const SlicePages = sliceRecords / PageRecords

// Want is what a ledger needs from the store.
type Want struct {
	// Pages are the open pages to load.
	Pages     []uint64
	Stretches []Stretch
	Keys      []KeyQuery

	demands []*queue
	// revisitFrom, if set, is where the last of the stretches goes on with a revisit.
	revisitFrom uint64
}

// Stretch asks for the pages of a lane's entries, from an entry up to and including a key.
type Stretch struct {
	From  Entry
	ToKey uint64
	Pages int
	// Found is for the reader to set to the entries that it read the pages of.
	Found []Entry
}

// demand has the next read make a queue's first record fit to hand out. r is that record, unless it is parked.
func (w *Window) demand(q *queue, r *Record) {
	w.lane(q.head.Lane).demanded = true
	w.demands = append(w.demands, q)
	if r != nil {
		q.asked = r.page
		q.asked.pins++
	}
}

// Wants reports whether Wanted would ask for something.
func (w *Window) Wants() bool {
	return len(w.unloaded)+len(w.demands)+len(w.ledger.keys.releasing) > 0 || len(w.stretches()) > 0
}

// Congested reports whether the pages of releasing records are piling up. Nothing that makes more of them may go on.
func (w *Window) Congested() bool {
	return len(w.ledger.keys.releasing) > 0 && w.resident > 2*w.limit()+2*sliceRecords
}

// slice is how many pages one read may bring in.
func (w *Window) slice() int { return max(1, min(SlicePages, w.limit()/4/PageRecords)) }

// readsAhead reports whether the pages at the frontier are wanted.
func (w *Window) readsAhead() bool {
	if !w.HasParked() || !w.draining && len(w.demands)+len(w.ledger.keys.releasing) == 0 {
		return false
	}
	_, room := w.front()
	return room >= w.slice()*PageRecords
}

// stretches returns what is wanted for the ledger's own purposes, whether or not a worker waits.
func (w *Window) stretches() (stretches []Stretch) {
	l := w.ledger
	if !w.HasParked() {
		return nil
	}
	want := func(id queueID, toKey uint64, wanted bool) {
		if q := &l.queues[id]; wanted && q.parked && q.head.Key <= toKey {
			stretches = append(stretches, Stretch{From: q.head, ToKey: toKey})
		}
	}
	want(timerLane, uint64(l.now), true)
	want(forwardQueue, math.MaxUint64, l.queues[forwardQueue].len() == 0)
	want(waitingLane, math.MaxUint64, w.oldestIsOnDisk)
	want(pagesLane, math.MaxUint64, w.readsAhead())
	if l.revisitFrom != 0 && !l.reindexing {
		stretches = append(stretches, Stretch{From: Entry{Lane: ParkedPages, Key: l.revisitFrom}, ToKey: math.MaxUint64})
	}
	return stretches
}

// Wanted returns what to read next. The reader admits the pages, and then calls Supplied.
func (w *Window) Wanted() (want Want) {
	l := w.ledger
	want.Pages = slices.Clone(w.unloaded[:min(len(w.unloaded), SlicePages)])
	congested := w.Congested()
	// When records go out in order, reading ahead brings what is waited for, at far less cost than a search.
	searching := congested || l.outOfOrder || !w.readsAhead()
	// Demands past a slice's worth end unmet. If a worker still waits they are made again, in the order of the turns by then.
	want.demands = w.demands[:min(len(w.demands), sliceRecords)]
	for _, q := range want.demands {
		if _, r, ok := q.first(l.horizon()); ok && r == nil && searching && !congested && len(want.Stretches) < w.slice() {
			want.Stretches = append(want.Stretches, Stretch{From: q.head, ToKey: math.MaxUint64})
		}
	}
	if searching {
		want.Keys = l.keyQueries(want.demands)
	}
	if !congested {
		want.Stretches = append(want.Stretches, w.stretches()...)
		w.draining = false
		if w.HasParked() && !l.reindexing {
			want.revisitFrom, l.revisitRestarted = l.revisitFrom, false
		}
	}
	for i := range want.Stretches {
		want.Stretches[i].Pages = max(1, w.slice()/len(want.Stretches))
	}
	return want
}

// Supplied ends a read for Wanted, with answers to some of its keys.
func (w *Window) Supplied(want Want, answers []KeyAnswer) {
	l := w.ledger
	l.learn(answers)
	w.oldestIsOnDisk = false
	for _, q := range want.demands {
		w.lane(q.head.Lane).demanded = false
		if q.asked != nil {
			q.asked.pins--
			q.asked = nil
		}
	}
	w.demands = slices.Clone(w.demands[len(want.demands):])
	for _, stretch := range want.Stretches {
		for i := 0; i < len(stretch.Found) && stretch.From.Lane.queue() >= readyQueue; i++ {
			w.pages[w.locate(stretch.Found[i].First)].searched = true
		}
	}
	if want.revisitFrom != 0 && !l.revisitRestarted {
		l.revisitFrom, l.headerChanged = 0, true
		if found := want.Stretches[len(want.Stretches)-1].Found; len(found) > 0 {
			l.revisitFrom = found[len(found)-1].Key + 1
		}
	}
}

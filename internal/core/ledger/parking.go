package ledger

import (
	"math"
	"slices"
)

// These bound the records that are read ahead of the workers.
const minFront, maxFront = 2 * sliceRecords, 128 << 10

// pace estimates how many records the workers will soon need: what they take in a second or, since key
// order wants several records in memory for each one that is out, eight times the most in flight. It
// rises at once, and falls by an eighth a second.
type pace struct {
	second       int64
	leases, soon int
}

func (p *pace) leased(now, inFlight int64) {
	soon := p.at(now)
	p.leases++
	p.soon = min(max(soon, p.leases, 8*int(inFlight)), maxFront)
}

func (p *pace) at(now int64) int {
	if second := now / 1000; second > p.second {
		p.soon = int(float64(p.soon) * math.Pow(7.0/8, float64(second-p.second)))
		p.second, p.leases = second, 0
	}
	return max(p.soon, minFront)
}

// limit is how many records may be in memory. A backlog that does not fit gains little from holding more
// than its workers will soon need, and a restart must load all that is held.
func (w *Window) limit() int {
	limit := min(w.size, w.pool.share(w.charged)-w.overhead())
	if w.HasParked() {
		limit = min(limit, 2*w.pace.at(w.ledger.now)+int(w.ledger.counters.InFlight))
	}
	return max(limit, 1)
}

// overhead is what the window holds beside records, counted in records.
func (w *Window) overhead() int { return len(w.ledger.turns.groups) + w.ledger.keys.filterRecords() }

func (w *Window) charge() {
	holds := w.resident + w.overhead()
	w.pool.resize(w.charged, holds)
	w.charged = holds
}

// Close gives the window's memory back to the pool.
func (w *Window) Close() {
	w.pool.resize(w.charged, 0)
	w.pool = nil
}

// Surplus is how many records the next flush will try to park.
func (w *Window) Surplus() int {
	surplus := w.resident - w.limit()
	for i := 0; i < len(w.idle) && surplus > 0; i++ {
		if p := w.idle[i]; p.active == 0 && !p.parked {
			surplus -= len(p.records)
		}
	}
	return max(surplus, 0)
}

// front counts the first pages, as many as fit in half of the limit. They are not parked, because
// nothing before them is: their keys need no look-up. room is how many more records would fit among them.
func (w *Window) front() (pages, room int) {
	room = w.limit() / 2
	for _, p := range w.pages {
		if p.first >= w.frontier() {
			break
		}
		if room -= len(p.records); room < 0 {
			return pages, 0
		}
		pages++
	}
	return pages, room
}

// parkSurplus parks pages from the last back: first those that offer no work, then those that hold no
// queue's first record, and then any. It does a slice, beyond as much as has just been added.
func (w *Window) parkSurplus(park func(*page)) {
	surplus, budget := w.Surplus(), w.added+sliceRecords
	if w.added, w.parkingUnfinished = 0, false; surplus == 0 {
		return
	}
	front, _ := w.front()
	for _, spare := range []func(*page) bool{
		func(p *page) bool { return p.work > 0 },
		func(p *page) bool { return slices.ContainsFunc(p.records, (*Record).firstInQueue) },
		func(*page) bool { return false },
	} {
		for i := len(w.pages) - 1; i >= front && surplus > 0; i-- {
			if w.parkingUnfinished = budget <= 0; w.parkingUnfinished {
				return
			}
			if p := w.pages[i]; p.active > 0 && p.pins == 0 && !spare(p) && !w.mustStay(p) {
				surplus -= len(p.records)
				budget -= len(p.records)
				park(p)
			}
		}
	}
	if surplus > w.limit()+4*PageRecords {
		w.splitOffLeases(front, budget)
	}
}

// splitOffLeases gives scattered leases pages of their own, so that the next flush can park their neighbours.
func (w *Window) splitOffLeases(front, budget int) {
	for i := len(w.pages) - 1; i >= front && budget > 0; i-- {
		records := w.pages[i].records
		cut := func(at int) bool { return records[at].InFlight() != records[at-1].InFlight() }
		if p := w.pages[i]; p.pins > 0 && 8*p.pins < len(records) && slices.ContainsFunc(records, (*Record).InFlight) {
			w.split(i, cut, nil)
			budget, w.parkingUnfinished = budget-len(records), true
		}
	}
}

func (r *Record) firstInQueue() bool { return r.queue.offersWork() && r.slots[0] == 0 }

// mustStay is true of a page that would be read back at once, with nothing gained in between, and of a
// tail with room: a slow publisher would otherwise park one page for each event.
func (w *Window) mustStay(p *page) bool {
	l := w.ledger
	if top := l.queues[forwardQueue].top(); p == w.next || top != nil && top.page == p || p == w.tail && len(p.records) < PageRecords {
		return true
	}
	// No lane could wake the first record of a key when a later one leaves flight.
	return l.counters.InFlight > 0 && slices.ContainsFunc(p.records, func(r *Record) bool {
		return r.prev == nil && r.next != nil && l.chains[r.KeyHash].inFlight > 0
	})
}

// park lists a page in its lanes and takes it out of memory. The caller stores it, with its marks.
func (w *Window) park(p *page) {
	l := w.ledger
	stored := Page{First: p.first, Records: p.records, Parked: true}
	w.beginFirstFilter()
	l.markForParking(stored, p.searched)
	for _, r := range slices.Backward(p.records) {
		if r.active() {
			l.noteParked(r)
			l.withdraw(r)
			l.unchain(r)
			l.countParked(r, +1)
			w.countInMemory(r, -1)
		}
	}
	for _, e := range stored.Entries() {
		w.addEntry(e)
	}
	p.parked, w.moved = true, true
	w.evict(p)
}

// markForParking says what each record waits on, which decides the lanes that its page is in.
func (l *Ledger) markForParking(p Page, searched bool) {
	anyBehind := false
	for _, r := range p.Records {
		// A failed record may hold its key for long. Whatever comes behind it then need not rewrite its page.
		if r.chained && r.Class != NoClass {
			r.marks |= followed
		}
		stuck := l.stuckBehindKey(r, searched)
		if r.marks &^= behind; r.State == Pending && r.Due > l.now {
			r.marks |= asleep
		} else if r.State == Pending && stuck {
			r.marks, anyBehind = r.marks|behind, true
		}
	}
	// Waking a record that is behind may take a look-up, so none is marked whose page would be read as
	// soon anyway. But if it might be read in vain again, all are, or a search could go round for ever.
	var entries []Entry
	if anyBehind && (!searched || p.First < l.Window.frontier()) {
		entries = p.Entries()
	}
	for _, r := range p.Records {
		if !r.marked(behind) {
			continue
		}
		id, _ := readyPlace(r)
		if id < retryQueue && slices.ContainsFunc(entries, func(e Entry) bool { return e.Lane == laneOf(id, r.Group) && priorityOf(e.Key) >= r.Priority }) {
			r.marks &^= behind
		} else if r.prev != nil {
			r.prev.marks |= followed
		}
	}
}

// hotKey is a length of chain at which the key's next record is all but sure to be read ahead in time.
const hotKey = 16

// stuckBehindKey leaves out a record whose key will probably be free by its turn, unless a search has come upon it.
func (l *Ledger) stuckBehindKey(r *Record, searched bool) bool {
	if !r.chained || !l.ordered(r) {
		return false
	}
	if r.prev == nil {
		return r.marked(behind)
	}
	c := l.chains[r.KeyHash]
	return searched || c.length >= hotKey || c.head.Class != NoClass || c.head.queue == delayQueue || c.head.marked(behind)
}

func (l *Ledger) countParked(r *Record, n int64) {
	l.headerChanged = true
	l.parked.Count(r, n)
}

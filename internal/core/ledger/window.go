package ledger

import (
	"slices"
	"sort"
)

// Window is the pages of a ledger that are in memory.
//
// A page with an active record is either open, and then it is in memory or being loaded at start-up, or
// parked: it is on disk only, and listed in lanes by when it will be needed. Memory holds nothing for
// a parked page, only the head of each lane. So a window's size does not depend on its backlog's.
//
// A page changes only in memory. While a read is under way none leaves, and the read starts only once
// the store knows which are parked. So what it finds needs no lock, and Admit need only skip the pages
// that it already has.
type Window struct {
	ledger *Ledger
	// size bounds the records in memory, as the pool does. charged is what the pool knows of.
	size, charged int
	pool          *Pool

	pages []*page // by first
	// byAge ranks the unchanged pages that have a pending record.
	byAge ranking[*page]
	// tail is the page that takes newly published records; no page anywhere lies beyond it.
	tail *page
	// recent is where the last search ended. Receipts mostly come in order.
	recent *page
	// next holds the record that was last found to be next for a worker.
	next *page

	changed      []*page
	changedHeads []*queue
	// idle holds the pages that had no active record when last seen.
	idle []*page

	// unloaded lists the open pages that start-up has yet to read. None has a record older than unloadedSince.
	unloaded      []uint64
	unloadedSince int64
	// demands holds the queues that workers wait on, the longest first.
	demands []*queue
	pace    pace
	// draining is set by progress since the last read, and oldestIsOnDisk when the length limit needs a page.
	draining, oldestIsOnDisk bool

	// resident counts the records in pages, and active those of them that are.
	// added counts those that have come since pages were last parked.
	resident, active, added int
	// parkFirst lets one flush park pages although a read has begun.
	reading, parkFirst, parkingUnfinished bool
	// moved is set when a page is parked, opened or split. Flush clears it, and notes its commit in movedIn.
	moved   bool
	movedIn uint64
	// thinFrom is where the search for pages to thin goes on.
	thinFrom uint64
}

type page struct {
	first   uint64
	records []*Record
	// work counts the records whose queue offers work, and pins the reasons why the page cannot be parked.
	active, work, pins int
	// stored describes the page as the commit numbered writtenBy wrote it.
	stored    Summary
	writtenBy uint64
	ageSlot   int

	// parked is set when the page has left memory, and searched if it was read because a worker's turn fell on it.
	isChanged, isIdle, parked, searched bool
}

func (p *page) rankSlot() *int            { return &p.ageSlot }
func (p *page) outranks(other *page) bool { return p.stored.OldestSince < other.stored.OldestSince }

func (w *Window) rankByAge(p *page) {
	if p.stored.OldestSince != 0 {
		w.byAge.put(p)
	}
}

// oldestSince is when the oldest pending record became due, or Never.
func (w *Window) oldestSince() int64 {
	oldest := min(w.unloadedSince, w.lowestIn(ageLane))
	if len(w.byAge) > 0 {
		oldest = min(oldest, w.byAge[0].stored.OldestSince)
	}
	for _, p := range w.changed {
		if since := Summarize(p.records).OldestSince; since != 0 {
			oldest = min(oldest, since)
		}
	}
	return oldest
}

// Active counts the records in memory that bear on what is handed out.
func (w *Window) Active() int { return w.active }

// locate returns the index of the last page that starts at or before seq, or -1.
func (w *Window) locate(seq uint64) int {
	return sort.Search(len(w.pages), func(i int) bool { return w.pages[i].first > seq }) - 1
}

// Find returns the record with that sequence number if it is in memory.
func (w *Window) Find(seq uint64) *Record {
	if p := w.recent; p != nil && seq >= p.first {
		if i, found := search(p.records, seq); found {
			return p.records[i]
		}
	}
	i := w.locate(seq)
	if i < 0 {
		return nil
	}
	w.recent = w.pages[i]
	return Page{Records: w.recent.records}.Find(seq)
}

// Walk visits the records of the pages in memory that start in [from, to), but stops between
// pages once it has seen a slice's worth. It returns where to go on, which is to when done.
func (w *Window) Walk(from, to uint64, visit func(*Record)) (next uint64) {
	seen := 0
	for _, p := range w.pages[sort.Search(len(w.pages), func(i int) bool { return w.pages[i].first >= from }):] {
		if p.first >= to {
			break
		}
		if seen >= sliceRecords {
			return p.first
		}
		for _, r := range p.records {
			visit(r)
		}
		seen += len(p.records)
	}
	return to
}

func (w *Window) countInMemory(r *Record, n int) {
	r.page.count(r, n)
	if r.active() {
		w.active += n
	}
	if r.State == Pending {
		w.ledger.outOfOrder = w.ledger.outOfOrder || r.Priority != 0 || r.Group != 0
	}
	if r.InFlight() {
		w.ledger.turns.changing(r.Group).inFlight += n
	}
}

func (p *page) count(r *Record, n int) {
	if r.active() {
		p.active += n
	}
	if r.is(inFlight | releasing) {
		p.pins += n
	}
}

func (w *Window) append(r *Record) {
	if w.tail == nil || len(w.tail.records) >= PageRecords {
		filled := w.tail != nil
		if w.tail = (&page{first: r.Event.Seq}); filled {
			w.tail.records = make([]*Record, 0, PageRecords)
		}
		w.pages = append(w.pages, w.tail)
	}
	r.page = w.tail
	w.tail.records = append(w.tail.records, r)
	w.resident++
	w.added++
}

// insert places a record among older ones. The stored page before it must be in memory.
func (w *Window) insert(r *Record) {
	i := w.locate(r.Event.Seq)
	at := 0
	if i >= 0 {
		at, _ = search(w.pages[i].records, r.Event.Seq)
	}
	if i < 0 || at == len(w.pages[i].records) && at >= PageRecords {
		if i >= 0 && w.pages[i] == w.tail {
			w.tail = nil
		}
		i, at = i+1, 0
		w.pages = slices.Insert(w.pages, i, &page{first: r.Event.Seq})
	}
	r.page = w.pages[i]
	r.page.records = slices.Insert(r.page.records, at, r)
	w.resident++
	w.added++
	if len(r.page.records) >= 2*PageRecords {
		// The caller has yet to end its change of r, so it must not be counted as active here.
		w.split(i, func(at int) bool { return at == PageRecords }, r)
	}
}

// split cuts the page at index i before each record for which cut is true.
func (w *Window) split(i int, cut func(at int) bool, uncounted *Record) {
	p := w.pages[i]
	records := p.records
	pieces := []*page{p}
	var filling []*Record
	for at, r := range records {
		if at > 0 && cut(at) {
			pieces[len(pieces)-1].records, filling = filling, nil
			pieces = append(pieces, &page{first: r.Event.Seq, searched: p.searched})
		}
		r.page, filling = pieces[len(pieces)-1], append(filling, r)
		if r != uncounted {
			p.count(r, -1)
			r.page.count(r, +1)
		}
		if r.queue.offersWork() {
			p.work--
			r.page.work++
		}
	}
	pieces[len(pieces)-1].records = filling
	for _, piece := range pieces {
		w.markChanged(piece)
	}
	w.pages, w.moved = slices.Insert(w.pages, i+1, pieces[1:]...), true
	if w.tail == p {
		w.tail = pieces[len(pieces)-1]
	}
}

func (w *Window) markChanged(p *page) {
	if !p.isChanged {
		p.isChanged = true
		w.changed = append(w.changed, p)
		w.byAge.remove(p)
	}
}

func (w *Window) noteIfIdle(p *page) {
	if p.active == 0 && !p.isIdle {
		p.isIdle = true
		w.idle = append(w.idle, p)
	}
}

func (w *Window) flush(commit uint64, arena []byte) []byte {
	write := func(p *page) {
		stored := Page{First: p.first, Records: p.records, Parked: p.parked}
		write := PageWrite{First: p.first, Before: p.stored, After: stored.Summary()}
		write.ReviewAt = w.ledger.policy.reviewAt(write.Before, write.After)
		if len(p.records) > 0 {
			start := len(arena)
			arena = stored.encode(arena)
			write.Value = arena[start:]
		}
		w.ledger.effects.Pages = append(w.ledger.effects.Pages, write)
		p.stored, p.writtenBy, p.isChanged = write.After, commit, false
	}
	for _, p := range w.changed {
		w.noteIfIdle(p)
	}
	if !w.reading || w.parkFirst {
		w.parkSurplus(func(p *page) { w.park(p); write(p) })
	}
	for _, p := range w.changed {
		if p.isChanged {
			write(p)
			w.rankByAge(p)
			w.noteIfIdle(p)
		}
	}
	clear(w.changed)
	w.changed = reuse(w.changed)
	w.flushHeads()
	if w.moved {
		w.movedIn = commit
	}
	w.moved, w.parkFirst = false, false
	w.charge()
	return arena
}

package ledger

import (
	"math"
	"slices"
	"sort"
)

// Window is the pages of a ledger that are in memory, and a list of the active pages that are not.
//
// A page changes only in memory, and leaves memory only when its last write is durable and no
// read is under way. So a page that is not in memory is exact on disk, a read needs no lock, and
// Admit need only skip the pages that it already has.
type Window struct {
	ledger *Ledger
	// size is how many active records it keeps.
	size int

	pages  []*page // by first
	onDisk []stub  // by first
	// tail is the page that takes newly published records; no page anywhere lies beyond it.
	tail *page
	// recent is where the last search ended. Receipts mostly come in order.
	recent *page

	changed []*page
	// idle holds the pages that had no active record when last seen.
	idle []*page

	// resident counts the records in pages, and the other two those that are active, and pending.
	resident, active, pendingInMemory int
	reading                           bool
	// thinFrom is where the search for pages to thin goes on.
	thinFrom uint64
}

type page struct {
	first   uint64
	records []*Record
	active  int
	// stored describes the page as the commit numbered writtenBy wrote it.
	stored    Summary
	writtenBy uint64

	isChanged, isIdle bool
}

// stub is all that memory holds of an active page that is only on disk.
type stub struct {
	first       uint64
	oldestSince int64
}

// frontier is where the first of those starts.
func (w *Window) frontier() uint64 {
	if len(w.onDisk) == 0 {
		return math.MaxUint64
	}
	return w.onDisk[0].first
}

// locate returns the index of the last page that starts at or before seq, or -1.
func (w *Window) locate(seq uint64) int {
	return sort.Search(len(w.pages), func(i int) bool { return w.pages[i].first > seq }) - 1
}

func (w *Window) locateStub(first uint64) (int, bool) {
	i := sort.Search(len(w.onDisk), func(i int) bool { return w.onDisk[i].first >= first })
	return i, i < len(w.onDisk) && w.onDisk[i].first == first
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

func (w *Window) each(visit func(*Record)) {
	for _, p := range w.pages {
		for _, r := range p.records {
			visit(r)
		}
	}
}

func (w *Window) countInMemory(r *Record, n int) {
	if r.active() {
		r.page.active += n
		w.active += n
	}
	if r.State == Pending {
		w.pendingInMemory += n
	}
}

func (w *Window) append(r *Record) {
	if w.tail == nil || len(w.tail.records) >= pageRecords {
		w.tail = &page{first: r.Event.Seq}
		w.pages = append(w.pages, w.tail)
	}
	r.page = w.tail
	w.tail.records = append(w.tail.records, r)
	w.resident++
}

// insert places a record among older ones. The stored page before it must be in memory.
func (w *Window) insert(r *Record) {
	i := w.locate(r.Event.Seq)
	at := 0
	if i >= 0 {
		at, _ = search(w.pages[i].records, r.Event.Seq)
	}
	if i < 0 || at == len(w.pages[i].records) && at >= pageRecords {
		if i >= 0 && w.pages[i] == w.tail {
			w.tail = nil
		}
		i, at = i+1, 0
		w.pages = slices.Insert(w.pages, i, &page{first: r.Event.Seq})
	}
	r.page = w.pages[i]
	r.page.records = slices.Insert(r.page.records, at, r)
	w.resident++
	if len(r.page.records) >= 2*pageRecords {
		// The caller has yet to end its change of r, so it must not be counted as active here.
		w.split(i, func(at int) bool { return at == pageRecords }, r)
	}
}

// split cuts the page at index i before each record for which cut is true.
func (w *Window) split(i int, cut func(at int) bool, uncounted *Record) {
	p := w.pages[i]
	records := p.records
	pieces := []*page{p}
	var filling []*Record
	p.active = 0
	for at, r := range records {
		if at > 0 && cut(at) {
			pieces[len(pieces)-1].records, filling = filling, nil
			pieces = append(pieces, &page{first: r.Event.Seq})
		}
		r.page, filling = pieces[len(pieces)-1], append(filling, r)
		if r.active() && r != uncounted {
			r.page.active++
		}
	}
	pieces[len(pieces)-1].records = filling
	for _, piece := range pieces {
		w.markChanged(piece)
	}
	w.pages = slices.Insert(w.pages, i+1, pieces[1:]...)
	if w.tail == p {
		w.tail = pieces[len(pieces)-1]
	}
}

func (w *Window) markChanged(p *page) {
	if !p.isChanged {
		p.isChanged = true
		w.changed = append(w.changed, p)
	}
}

func (w *Window) noteIfIdle(p *page) {
	if p.active == 0 && !p.isIdle {
		p.isIdle = true
		w.idle = append(w.idle, p)
	}
}

func (w *Window) flush(commit uint64, arena []byte) []byte {
	for _, p := range w.changed {
		write := PageWrite{First: p.first, Before: p.stored, After: Summarize(p.records)}
		write.ReviewAt = w.ledger.policy.reviewAt(write.Before, write.After)
		if len(p.records) > 0 {
			start := len(arena)
			arena = encodePage(arena, p.first, p.records)
			write.Value = arena[start:]
		}
		w.ledger.effects.Pages = append(w.ledger.effects.Pages, write)
		p.stored, p.writtenBy, p.isChanged = write.After, commit, false
		w.noteIfIdle(p)
	}
	clear(w.changed)
	w.changed = reuse(w.changed)
	return arena
}

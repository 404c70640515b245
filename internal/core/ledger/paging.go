package ledger

import (
	"math"
	"slices"
)

// NoteOpen notes, at start-up, a stored page that is open. Pages must come in order.
func (w *Window) NoteOpen(first uint64, oldestSince int64) {
	if w.unloaded = append(w.unloaded, first); oldestSince != 0 {
		w.unloadedSince = min(w.unloadedSince, oldestSince)
	}
}

// firstUnloaded is where the first open page starts that is not yet in memory.
func (w *Window) firstUnloaded() uint64 {
	if len(w.unloaded) == 0 {
		return math.MaxUint64
	}
	return w.unloaded[0]
}

// BeginRead keeps pages from leaving memory or being split until EndRead, which comes once what was
// read has been admitted and used. durable numbers the last commit that is. The reader must wait for
// the commit numbered movedIn or, with flushFirst, for the one that holds the next flush.
func (w *Window) BeginRead(durable uint64) (movedIn uint64, flushFirst bool) {
	// Back-to-back reads would otherwise never let a page leave.
	w.Trim(durable)
	w.reading, w.parkFirst = true, w.Surplus() > 0
	return w.movedIn, w.parkFirst || w.moved
}

// EndRead ends what BeginRead began.
func (w *Window) EndRead() { w.reading, w.parkFirst = false, false }

// Admit brings stored pages into memory, and opens those that were parked. heads has the new head of
// each lane that one of them was first in.
func (w *Window) Admit(now int64, pages []Page, heads []Head) {
	l := w.ledger
	l.now = now
	for _, head := range heads {
		w.setHead(head)
	}
	var admitted []*page
	for _, stored := range pages {
		if i := w.locate(stored.First); i < 0 || w.pages[i].first != stored.First {
			admitted = append(admitted, w.insertStored(i+1, stored))
		}
	}
	for _, p := range admitted {
		for _, r := range p.records {
			if r.page = p; r.active() {
				w.countInMemory(r, +1)
				l.index(r)
			}
		}
	}
	// These are changes, so they come once every chain is whole.
	for _, p := range admitted {
		for _, r := range p.records {
			l.applyPolicy(r)
			l.endEarlierLease(r)
		}
		w.noteIfIdle(p)
		w.added += len(p.records)
	}
	w.charge()
}

func (w *Window) insertStored(at int, stored Page) *page {
	l := w.ledger
	p := &page{first: stored.First, records: stored.Records, stored: stored.Summary()}
	w.pages = slices.Insert(w.pages, at, p)
	w.resident += len(p.records)
	w.rankByAge(p)
	if i, listed := slices.BinarySearch(w.unloaded, p.first); listed {
		if w.unloaded, w.oldestIsOnDisk = deleteAt(w.unloaded, i), false; len(w.unloaded) == 0 {
			w.unloaded, w.unloadedSince = nil, Never
		}
	}
	for _, e := range stored.Entries() {
		l.effects.Entries = append(l.effects.Entries, EntryWrite{Entry: e, Delete: true})
	}
	for _, r := range p.records {
		switch {
		case stored.Parked && r.active():
			l.countParked(r, -1)
			if r.marks &^= asleep; l.revisitFrom != 0 {
				r.marks &^= behind
			}
		case r.is(releasing):
			l.keys.releasing = append(l.keys.releasing, r)
			fallthrough
		case r.active() && l.parked.Behind > 0:
			// Marking a record does not rewrite an open page, so any of them may have been marked.
			r.marks = followed
		}
	}
	if stored.Parked {
		w.moved = true
		w.markChanged(p)
	}
	return p
}

// endEarlierLease ends a volatile lease that is read from disk. A leased page never leaves memory, so it is an earlier process's.
func (l *Ledger) endEarlierLease(r *Record) {
	if r.is(volatile) {
		l.beginChange(r)
		l.endAttempt(r, WorkerLost)
		l.noteFailure(r, Attempt{Uncharged: true, Excerpt: "the server restarted"})
		l.endChange(r)
	}
}

// Trim lets go of the pages that have no active record, given that the commits up to durable are
// stored. It reports whether it left something to flush.
func (w *Window) Trim(durable uint64) (changed bool) {
	if w.reading {
		return false
	}
	w.idle = slices.DeleteFunc(w.idle, func(p *page) bool {
		leaves := p.active == 0 && !p.parked
		if leaves && (p.isChanged || p.writtenBy > durable) {
			return false
		}
		if p.isIdle = false; leaves {
			w.evict(p)
		}
		return true
	})
	w.thin()
	w.ledger.shrinkChains()
	w.dropFilterIfUseless()
	w.charge()
	return len(w.changed) > 0
}

// evict takes out a page whose records are in no queue or chain.
func (w *Window) evict(p *page) {
	w.resident -= len(p.records)
	w.pages = deleteAt(w.pages, w.locate(p.first))
	w.byAge.remove(p)
	for _, shortcut := range []**page{&w.tail, &w.recent, &w.next} {
		if *shortcut == p {
			*shortcut = nil
		}
	}
}

// thin splits stragglers from their settled neighbours once those take an eighth of the limit, so that
// the neighbours can leave memory. Beyond the frontier it is cheaper to park the whole page.
func (w *Window) thin() {
	surplus := w.resident - w.active - max(w.limit()/8, PageRecords)
	for _, p := range w.idle {
		surplus -= len(p.records)
	}
	i := w.locate(w.thinFrom) + 1
	for budget := min(sliceRecords, len(w.pages)); surplus > 0 && budget > 0; budget-- {
		i %= len(w.pages)
		p := w.pages[i]
		w.thinFrom = p.first
		if records := p.records; p.active > 0 && p.active <= len(records)/4 && p.first < w.frontier() {
			surplus -= len(records) - p.active
			budget -= len(records)
			w.split(i, func(at int) bool { return records[at].active() != records[at-1].active() }, nil)
		}
		i++
	}
}

// deleteAt moves the shorter side, so it is quick at the front, where a draining backlog deletes.
func deleteAt[T any](list []T, i int) []T {
	if i > len(list)/2 {
		return slices.Delete(list, i, i+1)
	}
	copy(list[1:], list[:i])
	clear(list[:1])
	return list[1:]
}

package ledger

import "slices"

// NoteStored notes, at start-up, a stored page that is active. Pages must come in order.
func (w *Window) NoteStored(first uint64, oldestSince int64) {
	w.onDisk = append(w.onDisk, stub{first, oldestSince})
}

// Wanted returns the first pages that are only on disk, at most limit, if the window has room for them.
func (w *Window) Wanted(limit int) (firsts []uint64) {
	if len(w.onDisk) == 0 {
		return nil
	}
	room := w.size - w.active
	for i := len(w.pages) - 1; i >= 0 && w.pages[i].first > w.frontier(); i-- {
		room += w.pages[i].active
	}
	for _, s := range w.onDisk[:min(limit, len(w.onDisk))] {
		if room <= 0 {
			break
		}
		firsts = append(firsts, s.first)
		room -= pageRecords
	}
	return firsts
}

// SetReading must be true from before stored pages are read until they are admitted and used.
func (w *Window) SetReading(reading bool) { w.reading = reading }

// Admit brings stored pages into memory.
func (w *Window) Admit(now int64, pages []Page) {
	w.ledger.now = now
	for _, stored := range pages {
		i := w.locate(stored.First)
		if i >= 0 && w.pages[i].first == stored.First {
			continue
		}
		p := &page{first: stored.First, records: stored.Records, stored: Summarize(stored.Records)}
		w.pages = slices.Insert(w.pages, i+1, p)
		if at, listed := w.locateStub(p.first); listed {
			w.onDisk = deleteAt(w.onDisk, at)
		}
		w.resident += len(p.records)
		for _, r := range p.records {
			w.admitRecord(p, r)
		}
		w.noteIfIdle(p)
	}
}

func (w *Window) admitRecord(p *page, r *Record) {
	r.page = p
	if !r.active() {
		return
	}
	w.countInMemory(r, +1)
	w.ledger.index(r)
	w.ledger.releaseKeyIfAllowed(r)
	// A leased page never leaves memory, so this lease is an earlier process's.
	if r.is(volatile) {
		w.ledger.beginChange(r)
		w.ledger.endAttempt(r, WorkerLost)
		w.ledger.noteFailure(r, Attempt{Uncharged: true, Excerpt: "the server restarted"})
		w.ledger.endChange(r)
	}
}

// Trim lets go of the pages that need not be in memory, given that the commits up to durable
// are stored. It reports whether it left something to flush.
func (w *Window) Trim(durable uint64) (changed bool) {
	if w.reading {
		return false
	}
	clean := func(p *page) bool { return !p.isChanged && p.writtenBy <= durable }
	w.idle = slices.DeleteFunc(w.idle, func(p *page) bool {
		if p.active == 0 && !clean(p) {
			return false
		}
		if p.isIdle = false; p.active == 0 {
			w.evict(w.locate(p.first))
		}
		return true
	})
	before := w.active
	for i := len(w.pages) - 1; i >= 0; i-- {
		p := w.pages[i]
		if before -= p.active; before < w.size && p.first < w.frontier() {
			break
		}
		// A tail with room stays, or a slow publisher would put one page on disk for each event.
		filling := p == w.tail && len(p.records) < pageRecords
		if clean(p) && p.active > 0 && !p.stored.Leased && !filling {
			at, _ := w.locateStub(p.first)
			w.onDisk = slices.Insert(w.onDisk, at, stub{p.first, p.stored.OldestSince})
			w.evict(i)
		}
	}
	w.thin()
	return len(w.changed) > 0
}

func (w *Window) evict(i int) {
	p := w.pages[i]
	if p.active > 0 {
		for _, r := range slices.Backward(p.records) {
			w.ledger.unindex(r)
			w.countInMemory(r, -1)
		}
	}
	w.resident -= len(p.records)
	w.pages = deleteAt(w.pages, i)
	if w.tail == p {
		w.tail = nil
	}
	if w.recent == p {
		w.recent = nil
	}
}

// thin splits stragglers from their settled neighbours once those take an eighth of a window,
// so that the neighbours can leave memory.
func (w *Window) thin() {
	surplus := w.resident - w.active - max(w.size/8, pageRecords)
	for _, p := range w.idle {
		surplus -= len(p.records)
	}
	i := w.locate(w.thinFrom) + 1
	for budget := min(sliceRecords, len(w.pages)); surplus > 0 && budget > 0; budget-- {
		i %= len(w.pages)
		p := w.pages[i]
		w.thinFrom = p.first
		if records := p.records; p.active > 0 && p.active < len(records) {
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

package ledger

import "slices"

// Shelve notes, at start-up, a stored page that is active. Pages must come in order.
func (l *Ledger) Shelve(first uint64, oldestSince int64) {
	l.shelf = append(l.shelf, stub{first, oldestSince})
}

// Wanted returns the first shelved pages, at most limit, if the window has room for them.
func (l *Ledger) Wanted(limit int) (firsts []uint64) {
	if len(l.shelf) == 0 {
		return nil
	}
	room := l.policy.Window - l.active
	for i := len(l.pages) - 1; i >= 0 && l.pages[i].first > l.frontier(); i-- {
		room += l.pages[i].active
	}
	for _, s := range l.shelf[:min(limit, len(l.shelf))] {
		if room <= 0 {
			break
		}
		firsts = append(firsts, s.first)
		room -= pageRecords
	}
	return firsts
}

// SetReading must be true from before stored pages are read until they are admitted and used.
func (l *Ledger) SetReading(reading bool) { l.reading = reading }

// Admit brings stored pages into memory.
func (l *Ledger) Admit(now int64, pages []Page) {
	l.now = now
	for _, stored := range pages {
		i := l.locate(stored.First)
		if i >= 0 && l.pages[i].first == stored.First {
			continue
		}
		p := &page{first: stored.First, records: stored.Records, stored: Summarize(stored.Records)}
		l.pages = slices.Insert(l.pages, i+1, p)
		if at, shelved := l.locateStub(p.first); shelved {
			l.shelf = deleteAt(l.shelf, at)
		}
		l.resident += len(p.records)
		for _, r := range p.records {
			l.admitRecord(p, r)
		}
		l.noteIfIdle(p)
	}
}

func (l *Ledger) admitRecord(p *page, r *Record) {
	r.page = p
	if !r.active() {
		return
	}
	l.countInMemory(r, +1)
	l.index(r)
	l.releaseKeyIfAllowed(r)
	// A leased page never leaves memory, so this lease is an earlier process's.
	if r.is(volatile) {
		l.lift(r)
		l.endAttempt(r, WorkerLost)
		l.noteFailure(r, Attempt{Uncharged: true, Excerpt: "the server restarted"})
		l.lay(r)
	}
}

// Trim lets go of the pages that need not be in memory, given that the commits up to durable
// are stored. It reports whether it left something to flush.
func (l *Ledger) Trim(durable uint64) (changed bool) {
	if l.reading {
		return false
	}
	clean := func(p *page) bool { return !p.isChanged && p.writtenBy <= durable }
	l.idle = slices.DeleteFunc(l.idle, func(p *page) bool {
		if p.active == 0 && !clean(p) {
			return false
		}
		if p.isIdle = false; p.active == 0 {
			l.evict(l.locate(p.first))
		}
		return true
	})
	before := l.active
	for i := len(l.pages) - 1; i >= 0; i-- {
		p := l.pages[i]
		if before -= p.active; before < l.policy.Window && p.first < l.frontier() {
			break
		}
		// A tail with room stays, or a slow publisher would put one page on the shelf for each event.
		filling := p == l.tail && len(p.records) < pageRecords
		if clean(p) && p.active > 0 && !p.stored.Leased && !filling {
			at, _ := l.locateStub(p.first)
			l.shelf = slices.Insert(l.shelf, at, stub{p.first, p.stored.OldestSince})
			l.evict(i)
		}
	}
	l.thin()
	return len(l.changed) > 0
}

func (l *Ledger) evict(i int) {
	p := l.pages[i]
	if p.active > 0 {
		for _, r := range slices.Backward(p.records) {
			l.unindex(r)
			l.countInMemory(r, -1)
		}
	}
	l.resident -= len(p.records)
	l.pages = deleteAt(l.pages, i)
	if l.tail == p {
		l.tail = nil
	}
	if l.recent == p {
		l.recent = nil
	}
}

// thin splits stragglers from their settled neighbours once those take an eighth of a window,
// so that the neighbours can leave memory.
func (l *Ledger) thin() {
	surplus := l.resident - l.active - max(l.policy.Window/8, pageRecords)
	for _, p := range l.idle {
		surplus -= len(p.records)
	}
	i := l.locate(l.thinFrom) + 1
	for budget := min(sliceRecords, len(l.pages)); surplus > 0 && budget > 0; budget-- {
		i %= len(l.pages)
		p := l.pages[i]
		l.thinFrom = p.first
		if records := p.records; p.active > 0 && p.active < len(records) {
			surplus -= len(records) - p.active
			budget -= len(records)
			l.split(i, func(at int) bool { return records[at].active() != records[at-1].active() }, nil)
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

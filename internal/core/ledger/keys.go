package ledger

import (
	"cmp"
	"math"
	"slices"

	"waybill/internal/core/keyindex"
)

// keys keeps key order exact across parked pages. Two things must be known about them.
//
// Nothing goes out until no earlier record of its key is parked. That is so below the frontier, or if
// the filter has never seen the key; otherwise the owner looks the key up in its index.
//
// A record that is parked as behind is in no ready lane, so something must fetch it. An earlier record
// of its key is marked followed, and hands that duty on when it lets the key go. If the next record may
// be parked, it stays in its chain, releasing, until a look-up has found that one. The flag is stored,
// so a crash cannot strand the key.
type keys struct {
	filters
	// foundInVain counts the records that look-ups have found blocked since one was last free in its turn.
	foundInVain int
	// releasing holds every record with that flag, and some that have lost it.
	releasing []*Record
}

// KeyQuery asks for the first parked record that takes a key, from From up to Before.
type KeyQuery struct {
	Hash, From, Before uint64
	releasing          bool
}

// NeedsPage reports whether the page of the record that was found must be admitted along with the answer.
func (q KeyQuery) NeedsPage(found *Record) bool { return q.releasing || !found.marked(followed) }

// KeyAnswer says that no record below ClearTo that takes the key is parked, and whether one was Found there.
type KeyAnswer struct {
	Hash, ClearTo uint64
	Found         bool
}

// clearBefore reports whether it is known that no record of r's key below seq is parked.
func (l *Ledger) clearBefore(r *Record, seq uint64) bool {
	frontier := l.Window.frontier()
	if !r.chained || seq <= frontier {
		return true
	}
	c := l.chains[r.KeyHash]
	if seq > c.clearTo && l.keys.filter != nil && !l.keys.filter.MayHave(keyindex.PrefixOf(r.KeyHash)) {
		c.clearTo = math.MaxUint64
	}
	return seq <= c.clearTo
}

// noteParked is called before the frontier moves. The record need not be chained: a new policy may not have reached it.
func (l *Ledger) noteParked(r *Record) {
	if r.KeyHash == 0 || !r.TakesKey() {
		return
	}
	l.keys.addToFilters(r.KeyHash)
	if c := l.chains[r.KeyHash]; c != nil {
		c.clearTo = min(r.Event.Seq, max(c.clearTo, l.Window.frontier()))
	}
	if r.prev == nil && r.next != nil && r.marked(followed|behind) {
		r.next.marks |= behind
	}
}

// handOn is for a changing record that is followed. If that is letting its key go, it passes the duty
// to a neighbour in its chain or else becomes releasing.
func (l *Ledger) handOn(r *Record) {
	was := r.is(releasing)
	r.flags &^= releasing
	if !l.mustRelease(r) {
		if r.chained && !r.TakesKey() {
			if heir := cmp.Or(r.prev, r.next); heir != nil {
				heir.marks |= followed
			}
		}
		return
	}
	if r.flags |= releasing; !was {
		l.keys.releasing = append(l.keys.releasing, r)
	}
}

func (l *Ledger) mustRelease(r *Record) bool {
	return !r.TakesKey() && r.prev == nil && l.ordered(r) && l.parked.Behind > 0 && !l.clearBefore(r, seqOf(r.next))
}

// seqOf is past the end for nil.
func seqOf(r *Record) uint64 {
	if r == nil {
		return math.MaxUint64
	}
	return r.Event.Seq
}

// KeyQueryFor returns what must be looked up to know whether a record, which may have been read from disk, is behind a parked one.
func (l *Ledger) KeyQueryFor(r *Record) (_ KeyQuery, needed bool) {
	q := KeyQuery{Hash: r.KeyHash, From: l.Window.frontier(), Before: r.Event.Seq}
	if c := l.chains[r.KeyHash]; c != nil {
		q.From = max(q.From, c.clearTo)
	}
	return q, l.ordered(r) && q.From < q.Before
}

// releaseBatch is how many releasing records one read looks up.
const releaseBatch = sliceRecords / 2

// keyQueries asks first about the records that workers wait for, then about the releasing ones, and
// then about those that workers will come to next.
func (l *Ledger) keyQueries(demands []*queue) (queries []KeyQuery) {
	ask := func(r *Record) {
		if !l.clearBefore(r, r.Event.Seq) {
			q, _ := l.KeyQueryFor(r)
			queries = append(queries, q)
		}
	}
	demands = slices.DeleteFunc(slices.Clone(demands), func(q *queue) bool { return q.asked == nil || q.len() == 0 })
	for _, q := range demands {
		ask(q.top())
	}
	for _, r := range l.keys.releasing[:min(len(l.keys.releasing), releaseBatch)] {
		if r.is(releasing) && l.mustRelease(r) {
			q, _ := l.KeyQueryFor(r)
			q.Before, q.releasing = seqOf(r.next), true
			queries = append(queries, q)
		}
	}
	for _, q := range demands {
		for _, item := range q.items[1:min(q.len(), 1+sliceRecords/len(demands))] {
			ask(item.record)
		}
	}
	return queries
}

// learn takes the answers to keyQueries, once the pages that they need are admitted.
func (l *Ledger) learn(answers []KeyAnswer) {
	for _, a := range answers {
		c := l.chains[a.Hash]
		if c == nil {
			continue
		}
		if c.clearTo = max(c.clearTo, a.ClearTo); !a.Found {
			continue
		}
		if found := l.Window.Find(a.ClearTo); found != nil {
			// Were it parked again unmarked, those behind it would have it read back for ever.
			found.marks |= followed
		} else if a.ClearTo < c.head.Event.Seq {
			c.head.marks |= behind
			l.keys.foundInVain++
			l.schedule(c.head, c)
		}
	}
	batch := l.keys.releasing[:min(len(l.keys.releasing), releaseBatch)]
	l.keys.releasing = l.keys.releasing[len(batch):]
	for _, r := range batch {
		if r.is(releasing) && l.mustRelease(r) {
			l.keys.releasing = append(l.keys.releasing, r)
		} else if r.is(releasing) {
			l.beginChange(r)
			l.endChange(r)
		}
	}
	if clear(batch); len(l.keys.releasing) == 0 {
		l.keys.releasing = nil
	}
}

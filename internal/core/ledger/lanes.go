package ledger

import (
	"cmp"
	"math"
	"slices"

	"waybill/internal/event/pack"
)

// Lane is a stored list of parked pages, in the order in which one queue needs them.
type Lane uint32

// ParkedPages lists every parked page. Its key is the page's last sequence number.
const ParkedPages = Lane(pagesLane) << 16

func laneOf(id queueID, group uint16) Lane { return Lane(id)<<16 | Lane(group) }

func (l Lane) queue() queueID { return queueID(l >> 16) }
func (l Lane) group() uint16  { return uint16(l) }

// Entry lists the page that starts at First in a lane. Key is that of its first record there.
type Entry struct {
	Lane       Lane
	Key, First uint64
}

// Compare orders entries as they are stored.
func (e Entry) Compare(other Entry) int {
	return cmp.Or(cmp.Compare(e.Lane, other.Lane), cmp.Compare(e.Key, other.Key), cmp.Compare(e.First, other.First))
}

// EntryWrite is an entry to store or delete.
type EntryWrite struct {
	Entry
	Delete bool
}

// Head is the first entry of a lane, unless the lane is Empty.
type Head struct {
	Entry
	Empty bool
}

// Entries returns the page's entries. They follow from the stored page alone, so whoever reads it can delete them.
func (p Page) Entries() []Entry {
	if !p.Parked {
		return nil
	}
	entries := []Entry{{ParkedPages, p.Last(), p.First}}
	list := func(lane Lane, key uint64) {
		for i := range entries {
			if e := &entries[i]; e.Lane == lane {
				e.Key = min(e.Key, key)
				return
			}
		}
		entries = append(entries, Entry{lane, key, p.First})
	}
	for _, r := range p.Records {
		if r.is(forwardDue) {
			list(laneOf(forwardQueue, 0), r.Event.Seq)
		}
		if r.State != Pending {
			continue
		}
		list(laneOf(waitingLane, 0), p.First)
		list(laneOf(ageLane, 0), uint64(r.Since))
		if r.ExpiresAt != 0 {
			list(laneOf(timerLane, 0), uint64(r.ExpiresAt))
		}
		if id, key := readyPlace(r); r.marked(asleep) {
			list(laneOf(timerLane, 0), uint64(r.Due))
		} else if !r.marked(behind) {
			list(laneOf(id, r.Group), key)
		}
	}
	return entries
}

func (w *Window) lane(lane Lane) *queue { return w.ledger.queueOf(lane.queue(), lane.group()) }

// firstIn is where the first page in a shared lane starts.
func (w *Window) firstIn(id queueID) uint64 {
	if q := &w.ledger.queues[id]; q.parked {
		return q.head.First
	}
	return math.MaxUint64
}

// lowestIn is the first key, a time, of a shared lane, or Never.
func (w *Window) lowestIn(id queueID) int64 {
	if q := &w.ledger.queues[id]; q.parked {
		return int64(q.head.Key)
	}
	return Never
}

// frontier is where the first parked page starts.
func (w *Window) frontier() uint64 { return w.firstIn(pagesLane) }

// HasParked reports whether any page is parked.
func (w *Window) HasParked() bool { return w.ledger.queues[pagesLane].parked }

// RestoreHead notes, at start-up, the stored head of a lane.
func (w *Window) RestoreHead(e Entry) error {
	id := e.Lane.queue()
	if (id == noQueue || id > forwardQueue) && (id < readyQueue || id >= retryQueue+readyQueue || id.class() >= NumClasses) {
		return pack.ErrDamaged
	}
	q := w.lane(e.Lane)
	q.head, q.parked = e, true
	return nil
}

// HeadsAmong returns those of the entries that are first in their lanes.
func (w *Window) HeadsAmong(entries []Entry) []Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return w.lane(e.Lane).head != e })
}

func (w *Window) addEntry(e Entry) {
	w.ledger.effects.Entries = append(w.ledger.effects.Entries, EntryWrite{Entry: e})
	if q := w.lane(e.Lane); !q.parked || e.Compare(q.head) < 0 {
		w.setHead(Head{Entry: e})
	}
}

func (w *Window) setHead(h Head) {
	q := w.lane(h.Lane)
	if q.head, q.parked = h.Entry, !h.Empty; !q.headChanged {
		q.headChanged = true
		w.changedHeads = append(w.changedHeads, q)
	}
}

func (w *Window) flushHeads() {
	for _, q := range w.changedHeads {
		q.headChanged = false
		w.ledger.effects.Heads = append(w.ledger.effects.Heads, Head{q.head, !q.parked})
	}
	w.changedHeads = nil
}

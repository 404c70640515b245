package topic

import "waybill/internal/event"

// maxLingering bounds the keys that a cleaner remembers from pinned chunks. Past it, any key is
// taken to be among them.
const maxLingering = 1 << 15

// leastMarkerRetention, in milliseconds, lets a reader that took aborted events just before they went still learn of their abort.
const leastMarkerRetention = 60_000

// Cleaner decides what one pass of compaction removes. It is shown each chunk of the log, in order.
type Cleaner struct {
	// Latest has the keys from the partition's first dirty event up to Judged.End.
	Latest *KeyMap
	// Judged starts where the log does.
	Judged             Span
	TombstoneRetention int64
	// Aborted is asked about each batch of a transaction.
	Aborted func(*event.Batch) bool
	// Unseen is set if pins keep events from before the log's start, which any marker may be about.
	Unseen bool

	// unmarked holds the producers that have an event left whose transaction's marker is yet to come.
	unmarked map[int64]struct{}
	// lingering holds the hashes of the keys that have a superseded event in a pinned chunk. If their
	// tombstones went, a reader would take that event for the key's state. A collision only delays one.
	lingering map[uint64]struct{}
	markedAt  int64
	blocked   bool
}

// Verdict is what becomes of one chunk's events. Its lists are in order.
type Verdict struct {
	Remove []int64
	// Marks replaces the chunk's.
	Marks []Mark
	// Aborts holds those of Remove that are the retained markers of aborted transactions.
	Aborts []int64
}

// judgement is a Verdict in the making.
type judgement struct {
	*Cleaner
	Verdict
	now    int64
	pinned bool
	// earlier holds the chunk's marks that have not been passed.
	earlier []Mark
}

// Judge decides on the next chunk, which has those marks. Nothing is removed from one that is pinned.
func (c *Cleaner) Judge(now int64, chunk *event.Chunk, marks []Mark, pinned bool) (Verdict, error) {
	j := judgement{Cleaner: c, now: now, pinned: pinned, earlier: marks}
	for _, batch := range chunk.Batches {
		if err := j.judgeBatch(batch); err != nil {
			return Verdict{}, err
		}
	}
	return j.Verdict, nil
}

func (j *judgement) judgeBatch(b *event.Batch) error {
	switch {
	case !b.Transactional():
		return b.Skim(j.judgeEvent)
	case b.Marker():
		return j.judgeMarker(b)
	}
	judge, removed := j.judgeEvent, len(j.Remove)
	if j.Aborted(b) {
		judge = func(e event.Brief) { j.removeOrMark(Mark{Offset: e.Offset}) }
	}
	err := b.Skim(judge)
	if len(j.Remove)-removed < b.Held() {
		if j.unmarked == nil {
			j.unmarked = map[int64]struct{}{}
		}
		j.unmarked[b.ProducerID()] = struct{}{}
	}
	return err
}

// judgeMarker has a marker outlive its transaction's events as a tombstone outlives those of its key.
func (j *judgement) judgeMarker(b *event.Batch) error {
	offset, removed := b.First.Offset, len(j.Remove)
	_, needed := j.unmarked[b.ProducerID()]
	delete(j.unmarked, b.ProducerID())
	switch mark, marked := j.markOf(offset); {
	case offset < j.Judged.First:
		j.removeOrMark(Mark{Offset: offset})
		return nil
	case needed:
	case j.Unseen:
		j.blocked = true
	case marked:
		j.expire(mark)
	default:
		j.keepMarked(Mark{offset, j.now + max(leastMarkerRetention-j.TombstoneRetention, 0)})
	}
	if len(j.Remove) == removed {
		return nil
	}
	aborts, err := b.MarksAbort()
	if aborts {
		j.Aborts = append(j.Aborts, offset)
	}
	return err
}

func (j *judgement) judgeEvent(e event.Brief) {
	mark, marked := j.markOf(e.Offset)
	switch {
	case e.Offset < j.Judged.First, marked && mark.At == 0, e.Key != nil && j.Latest.Supersedes(e.Key, e.Offset):
		if j.removeOrMark(Mark{Offset: e.Offset}); j.pinned {
			j.linger(e.Key)
		}
	case marked:
		j.expire(mark)
	case e.Tombstone && e.Key != nil && e.Offset < j.Judged.End && !j.lingers(e.Key):
		j.keepMarked(Mark{e.Offset, j.now})
	}
}

func (j *judgement) markOf(offset int64) (Mark, bool) {
	for len(j.earlier) > 0 && j.earlier[0].Offset < offset {
		j.earlier = j.earlier[1:]
	}
	if len(j.earlier) > 0 && j.earlier[0].Offset == offset {
		return j.earlier[0], true
	}
	return Mark{}, false
}

func (j *judgement) removeOrMark(m Mark) {
	if j.pinned {
		j.Marks, j.blocked = append(j.Marks, m), true
	} else {
		j.Remove = append(j.Remove, m.Offset)
	}
}

// expire counts from the mark and not from the event's own time. Whoever read an older event of
// the key, the moment before that went, then has the whole retention to reach the tombstone.
func (j *judgement) expire(m Mark) {
	if j.now-m.At >= j.TombstoneRetention {
		j.removeOrMark(m)
	} else {
		j.keepMarked(m)
	}
}

func (j *judgement) keepMarked(m Mark) {
	if j.Marks = append(j.Marks, m); j.markedAt == 0 || m.At < j.markedAt {
		j.markedAt = m.At
	}
}

func (c *Cleaner) linger(key []byte) {
	if c.lingering == nil {
		c.lingering = map[uint64]struct{}{}
	}
	if len(c.lingering) < maxLingering {
		c.lingering[event.HashKey(key)] = struct{}{}
	}
}

func (c *Cleaner) lingers(key []byte) bool {
	_, found := c.lingering[event.HashKey(key)]
	return found || len(c.lingering) == maxLingering
}

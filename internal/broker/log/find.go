package log

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Source is a topic, as a search sees it.
type Source struct {
	ID uint32
	// Topic is its name, also once it is deleted. A hidden topic has its Subscription's name instead.
	Topic, Subscription string
}

// Search selects the events with one key, or one dedup key, that are retained or that a record still needs.
type Search struct {
	// One of Key and DedupKey is set. The dedup key of a whole publication is found within its window.
	Key      []byte
	DedupKey string
	// In, if set, chooses the topics. It runs without the namespace's lock.
	In func(Source) bool
	// From is included and To is not. Either may be zero.
	From, To time.Time
	// Before is the Next of the page before, or zero.
	Before uint64
	// Uncommitted also finds the events of open and aborted transactions, which must never be shown.
	Uncommitted bool
	// Limit is as in a Query, but has no maximum. Deadline, if set, ends the page early.
	Limit    int
	Deadline time.Time
	// MaxReads, if positive, gives ErrBroadSearch at once if finding all would take more reads of the log.
	MaxReads int64
}

// ErrBroadSearch is for a caller that has another way.
var ErrBroadSearch = errors.New("the search would read too much of the log")

// Match is an event that a search found.
type Match struct {
	ID     event.ID
	Source Source
	// Bytes is about its size.
	Bytes int
}

// Found is a page of matches, newest first. Where the index is not built yet, a search reads a bounded
// amount of the log, so a page may be short or empty. Next is zero after the last.
type Found struct {
	Matches []Match
	Next    uint64
}

// Find searches all the topics of a namespace.
func (ls Logs) Find(ctx context.Context, s Search) (Found, error) { return ls.Current().Find(ctx, s) }

// A search reads searchWindow offsets at a time. Through a long run of others' events it takes
// more, for as long as they are under windowBytes.
const (
	searchWindow = chunkEvents
	windowBytes  = 1 << 20
)

// Find compares whole keys, whatever the index says.
func (l *Log) Find(ctx context.Context, s Search) (found Found, _ error) {
	if (len(s.Key) == 0) == (s.DedupKey == "") {
		return found, errs.Invalid("give either a key or a dedup key")
	}
	// Every event before this is durable, so no page can miss one that a later page would pass.
	before, err := commit.Update(ctx, l.commits, func() (uint64, error) { return l.commits.NextSeq, nil })
	if err != nil {
		return found, err
	}
	s.Before = min(cmp.Or(s.Before, math.MaxUint64), before)
	trails, err := l.trailsOf(ctx, &s)
	if err != nil {
		return found, err
	}
	var reads int64
	for _, t := range trails {
		reads += int64(len(t.places)) + t.places.Len()/searchWindow
	}
	if s.MaxReads > 0 && reads > s.MaxReads {
		return found, ErrBroadSearch
	}
	for i := 0; i < len(trails) && (s.Before < before || !s.To.IsZero()); i++ {
		if err := trails[i].skipNewer(ctx); err != nil {
			return found, err
		}
	}
	return s.follow(ctx, trails)
}

// follow always takes the trail whose next match could be the newest. So wherever it stops, it has
// found all the matches from that trail's bound on.
func (s *Search) follow(ctx context.Context, trails []*trail) (found Found, _ error) {
	limit, looked, lookedBytes := cmp.Or(s.Limit, defaultPage), 0, 0
	for {
		if trails = slices.DeleteFunc(trails, (*trail).ended); len(trails) == 0 {
			return found, nil
		}
		t := slices.MaxFunc(trails, func(a, b *trail) int { return cmp.Compare(a.bound(), b.bound()) })
		lookedEnough := looked >= searchEvents || lookedBytes >= searchBytes || HasPassed(s.Deadline)
		switch last := len(t.matches) - 1; {
		case last >= 0 && len(found.Matches) == limit, last < 0 && lookedEnough && t.bound() < s.Before:
			found.Next = t.bound()
			return found, nil
		case last >= 0:
			found.Matches, t.matches = append(found.Matches, t.matches[last]), t.matches[:last]
		default:
			offsets, bytes, err := t.readBack(ctx)
			if err != nil {
				return Found{}, err
			}
			looked, lookedBytes = looked+max(offsets, searchWindow), lookedBytes+bytes
		}
	}
}

// trail is a search's way back through one partition.
type trail struct {
	search    *Search
	partition *Partition
	source    Source
	// places is what is left to read, and published the offsets that the dedup key of a whole publication stands for.
	places, published topic.Spans
	// matches holds those that are read and not yet taken, oldest first. Any other is before seq.
	matches []Match
	seq     uint64
	// wider is how many offsets the next read takes beyond searchWindow.
	wider int64
}

func (t *trail) ended() bool { return len(t.matches) == 0 && len(t.places) == 0 }

// bound is above the sequence number of the trail's next match.
func (t *trail) bound() uint64 {
	if len(t.matches) > 0 {
		return t.matches[len(t.matches)-1].ID.Seq + 1
	}
	return t.seq
}

// trailsOf has a trail for each partition in which the key may be.
func (l *Log) trailsOf(ctx context.Context, s *Search) ([]*trail, error) {
	var trails []*trail
	var ends []int64
	err := l.eachIn(maps.Values(l.topics), func(t *Topic) {
		source := Source{ID: t.ID, Topic: t.Name}
		if t.InboxOf != nil {
			source.Subscription = t.InboxOf.Name
		}
		for _, p := range t.partitions {
			if p.keptFrom() < p.durableEnd.Offset {
				trails, ends = append(trails, &trail{search: s, partition: p, source: source, seq: min(s.Before, p.keys.nextSeq)}), append(ends, p.durableEnd.Offset)
			}
		}
	})
	hash := cmp.Or(event.HashKey(s.Key), hashDedupKey(s.DedupKey))
	publications := map[uint32][]event.ID{}
	for i := 0; i < len(trails) && err == nil; i++ {
		t := trails[i]
		if s.In != nil && !s.In(t.source) {
			continue
		}
		t.places, err = t.partition.placesOf(ctx, hash, topic.Span{End: ends[i]}, maxPlaces/len(trails))
		if s.DedupKey != "" && err == nil {
			err = t.addPublication(ctx, publications, ends[i])
		}
	}
	return slices.DeleteFunc(trails, (*trail).ended), err
}

// addPublication asks the topic's dedup rows, because events do not store the key of their whole
// publication. known holds the answer for the topic that was asked last.
func (t *trail) addPublication(ctx context.Context, known map[uint32][]event.ID, end int64) error {
	p := t.partition
	if _, asked := known[p.Topic.ID]; !asked {
		id := newDedupID(p.Topic.ID, WholePublication, t.search.DedupKey)
		entries, err := p.log.readDedup(ctx, []dedupID{id})
		if err != nil {
			return err
		}
		clear(known)
		known[p.Topic.ID] = entries[id].events
	}
	var spans []topic.Span
	for _, id := range known[p.Topic.ID] {
		if p.Has(id) && id.Offset < end {
			spans = append(spans, topic.Span{First: id.Offset, End: id.Offset + 1})
		}
	}
	if len(spans) == 0 {
		return nil
	}
	v, err := p.viewIndex()
	t.published = topic.Union(spans).And(v.kept)
	t.places = topic.Union(append(t.places, t.published...))
	return err
}

func (s *Search) tooNew(k keyed) bool {
	return k.ID.Seq >= s.Before || !s.To.IsZero() && !time.UnixMilli(k.time).Before(s.To)
}

// skipNewer bisects away the places that are too new. Sequence numbers and times both rise with offsets.
func (t *trail) skipNewer(ctx context.Context) error {
	low, high := t.places[0].First, t.places[len(t.places)-1].End
	for high-low > searchWindow {
		middle := (low + high) / 2
		first, err := t.partition.firstKeyed(ctx, t.places, topic.Span{First: middle, End: high})
		if err != nil {
			return err
		}
		if first == nil || t.search.tooNew(*first) {
			high = middle
		} else {
			low = first.ID.Offset
		}
	}
	t.places = t.places.Within(topic.Span{End: high})
	return nil
}

// firstKeyed returns the first stored event that is at one of some places and within a span, or nil.
func (p *Partition) firstKeyed(ctx context.Context, places topic.Spans, within topic.Span) (first *keyed, err error) {
	for offset := places.Next(within.First, within.End); offset < within.End && first == nil && err == nil; offset = places.Next(offset, within.End) {
		window := topic.Span{First: offset, End: min(offset+min(places.RunFrom(offset), 16*searchWindow), within.End)}
		err = p.walkKeys(ctx, window, func(_ *event.Batch, k keyed) bool { first = &k; return false })
		offset = window.End
	}
	return first, err
}

// readBack reads the last window of the places, and returns how many offsets and about how many bytes that was.
func (t *trail) readBack(ctx context.Context) (offsets, read int, err error) {
	s, p, last := t.search, t.partition, &t.places[len(t.places)-1]
	window := topic.Span{First: max(last.First, last.End-searchWindow-t.wider), End: last.End}
	if last.End = window.First; last.Len() == 0 {
		t.places = t.places[:len(t.places)-1]
	}
	var batch *event.Batch
	var judged, shown bool
	var judgeErr error
	err = p.walkKeys(ctx, window, func(b *event.Batch, k keyed) bool {
		if b != batch {
			batch, judged, read = b, false, read+b.Size()
		}
		t.seq = min(t.seq, k.ID.Seq)
		if time.UnixMilli(k.time).Before(s.From) {
			t.places = nil
			return true
		}
		if !t.has(k) || s.tooNew(k) || b.Marker() {
			return true
		}
		if !judged {
			var outcomes Outcomes
			outcomes, judgeErr = p.Outcomes(ctx, []*event.Batch{b})
			judged, shown = true, s.Uncommitted || outcomes.Of(b) == Committed
		}
		if shown {
			t.matches = append(t.matches, Match{ID: k.ID, Source: t.source, Bytes: b.EventBytesAt(k.ID.Offset)})
		}
		return judgeErr == nil
	})
	if t.wider = 0; len(t.matches) == 0 && read < windowBytes {
		t.wider = min(window.Len(), 32*searchWindow) * 2
	}
	return int(window.Len()), read, cmp.Or(err, judgeErr)
}

func (t *trail) has(k keyed) bool {
	if s := t.search; s.DedupKey != "" {
		return k.dedupKey == s.DedupKey || t.published.Overlaps(topic.Span{First: k.ID.Offset, End: k.ID.Offset + 1})
	}
	return bytes.Equal(k.key, t.search.Key)
}

// Load returns the event of a match, or nil if that has gone since.
func (ls Logs) Load(ctx context.Context, reader *Reader, m Match) (*event.Event, error) {
	ev, _, err := ls.Current().Kept(ctx, reader, m.ID)
	if ev != nil {
		ev = ev.Clone() // One event must not keep its whole chunk in memory.
	}
	return ev, err
}

// CompleteFrom returns a sequence number from which on some topics, which all exist, still have every event.
func (l *Log) CompleteFrom(ctx context.Context, topics []*Topic) (seq uint64, _ error) {
	for _, t := range topics {
		partitions, err := commit.View(l.commits, func() ([]*Partition, error) { return t.partitions, nil })
		for i := 0; i < len(partitions) && err == nil; i++ {
			var from uint64
			from, err = partitions[i].completeFrom(ctx)
			seq = max(seq, from)
		}
		if err != nil {
			return 0, err
		}
	}
	return seq, nil
}

func (p *Partition) completeFrom(ctx context.Context) (uint64, error) {
	p.log.commits.Lock()
	whole, nextSeq := topic.Span{First: max(p.books.Start.Offset, p.books.Compaction.Goal), End: p.durableEnd.Offset}, p.keys.nextSeq
	p.log.commits.Unlock()
	if whole.First == 0 {
		return 0, nil
	}
	first, err := p.firstKeyed(ctx, topic.Spans{whole}, whole)
	if first == nil {
		return nextSeq, err
	}
	return first.ID.Seq, nil
}

// TopicByID returns nil for a topic that has been dropped.
func (l *Log) TopicByID(id uint32) *Topic { return l.topics[id] }

package log

import (
	"context"
	"errors"
	"slices"
	"sort"

	"waybill/internal/base/wait"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/keyindex"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// keyIndex says where in a partition a key or a dedup key may be. Each kept offset is in one of
// three parts: a stretch, whose postings are stored; the tail, whose postings are in memory; or a
// hole, which has none and must be read. So any part of the index can be thrown away, and answers stay right.
//
// Only the Indexer adds or removes stretches. The namespace's lock guards all of it.
type keyIndex struct {
	keyindex.Directory
	tail tail
	// nextID names the next stretch. It never falls, so a reader cannot take a new block for an old one.
	nextID uint64
	// damaged names the stretches that a reader could not use. It is only ever appended to or replaced.
	damaged []uint64
	// removed counts the events that rewrites have taken since loading.
	removed int64
	// nextSeq is above the sequence number of every event in the partition.
	nextSeq uint64
	// queued is set while the partition is in the log's toIndex.
	queued bool
}

// tail holds the postings of every event from first on, durable or not.
type tail struct {
	first int64
	// postings is in order of offset, and only ever appended to or replaced.
	postings []posting
	// since is when it began to fill, and charged how much of the cache it has taken.
	since   int64
	charged int
}

type posting struct {
	hash   uint64
	offset int64
}

// postingBytes allows for the spare room of a growing slice.
const postingBytes = 24

// hashDedupKey keeps a dedup key apart from a key that is spelled the same.
func hashDedupKey(dedupKey string) uint64 {
	if dedupKey == "" {
		return 0
	}
	return max(^event.HashKey([]byte(dedupKey)), 1)
}

func appendPostings(postings []posting, offset int64, key []byte, dedupKey string) []posting {
	if len(key) > 0 {
		postings = append(postings, posting{event.HashKey(key), offset})
	}
	if dedupKey != "" {
		postings = append(postings, posting{hashDedupKey(dedupKey), offset})
	}
	return postings
}

// openIndex is for a partition that has just been loaded: all of it is a hole, until restoreIndex.
func (p *Partition) openIndex() {
	p.keys.tail.first, p.keys.nextSeq = p.NextOffset(), p.log.commits.NextSeq
	p.queueIndexing()
}

// restoreIndex gives up an index whose directory is damaged, and has its blocks cleared away.
func (p *Partition) restoreIndex(row []byte) {
	directory, err := keyindex.DecodeDirectory(row)
	if err != nil {
		p.log.commits.Logger.Warn("a key index is damaged, and will be built again", "topic", p.Topic.Name, "partition", p.Index)
		directory = keyindex.Directory{Strays: true}
	}
	p.keys.Directory = directory
	for _, s := range directory.Stretches {
		p.keys.nextID = max(p.keys.nextID, s.ID)
	}
}

// saveIndex stores the partition's start too. A stretch leaves out what was no longer kept, which must
// not come back after a crash.
func (p *Partition) saveIndex() {
	p.log.commits.Set(p.rowsOf(rows.Stretches), p.keys.Encode())
	p.moved = true
	p.touch()
}

func (p *Partition) blockKey(stretch uint64, block int) rows.Key {
	return p.rowsOf(rows.IndexBlock).Add64(stretch).Add32(uint32(block))
}

func (p *Partition) queueIndexing() {
	if !p.keys.queued {
		p.keys.queued, p.log.toIndex = true, append(p.log.toIndex, p)
	}
}

// noteKeys takes the events that are about to be appended.
func (p *Partition) noteKeys(events []event.Event) {
	t, offset := &p.keys.tail, p.NextOffset()
	if offset == t.first {
		t.since = p.log.commits.Now
	}
	for i := range events {
		t.postings = appendPostings(t.postings, offset+int64(i), events[i].Key, events[i].DedupKey)
	}
	p.keys.nextSeq = p.log.commits.NextSeq
}

// While tails fill more than crowded of their memory, each that has crowdedPostings is closed.
const (
	crowded         = 0.25
	crowdedPostings = 256
)

// sealTail accounts for what a commit has added. A tail that there is no memory for becomes a hole.
func (p *Partition) sealTail() {
	t := &p.keys.tail
	hurry := p.NextOffset()-t.first >= p.log.stretchEvents
	switch fullness := p.chargeTail(); {
	case fullness > 1:
		p.forgetTail(p.NextOffset())
	case fullness > crowded && len(t.postings) >= crowdedPostings:
		hurry = true
	}
	if p.queueIndexing(); hurry {
		wait.Wake(p.log.indexWake)
	}
}

// chargeTail returns zero if the tail's size has not changed.
func (p *Partition) chargeTail() (fullness float64) {
	t := &p.keys.tail
	if bytes := len(t.postings) * postingBytes; bytes != t.charged {
		fullness, t.charged = p.log.cache.chargeTails(bytes-t.charged), bytes
	}
	return fullness
}

// forgetTail has the tail start no earlier than an offset.
func (p *Partition) forgetTail(first int64) {
	t := &p.keys.tail
	if first <= t.first {
		return
	}
	dropped := t.search(first)
	if t.postings = t.postings[dropped:]; len(t.postings) <= dropped {
		t.postings = append([]posting(nil), t.postings...) // Few must not keep the memory of many.
	}
	t.first, t.since = first, p.log.commits.Now
	p.chargeTail()
}

// search counts the postings before an offset.
func (t *tail) search(offset int64) int {
	return sort.Search(len(t.postings), func(i int) bool { return t.postings[i].offset >= offset })
}

// noteRemoved takes the offsets, in order, of events that a rewrite is removing. Their postings stay
// until they are most of a stretch's.
func (p *Partition) noteRemoved(offsets []int64) {
	if len(offsets) == 0 {
		return
	}
	p.keys.removed += int64(len(offsets))
	p.forgetTail(offsets[len(offsets)-1] + 1)
	if len(p.keys.Stretches) == 0 {
		return
	}
	stretches := slices.Clone(p.keys.Stretches)
	for i := range stretches {
		first, _ := slices.BinarySearch(offsets, stretches[i].First)
		end, _ := slices.BinarySearch(offsets, stretches[i].End)
		stretches[i].Lost += int64(end - first)
	}
	p.keys.Stretches = stretches
	p.saveIndex()
}

// indexView is a partition's index at one moment, for use without the lock.
type indexView struct {
	keyIndex
	// kept is the offsets that are retained or pinned. Some may have gone since.
	kept       topic.Spans
	durableEnd int64
	// eventBytes is the average of all that the partition has had.
	eventBytes int64
	now        int64
}

func (p *Partition) viewIndex() (v indexView, err error) {
	const slicePins = 4096
	commits := p.log.commits
	for next, done := int64(0), false; !done && err == nil; {
		err = commits.Locked(func() error {
			v.kept, next = p.books.AddKept(v.kept, next, slicePins)
			end := p.books.End
			v.keyIndex, v.durableEnd, v.eventBytes, v.now = p.keys, p.durableEnd.Offset, max(end.Bytes/max(end.Offset, 1), 1), commits.Now
			done = next == end.Offset
			return nil
		})
	}
	return v, err
}

// maxPlaces bounds the spans that one search holds. Past it, those that lie close are read as one.
const maxPlaces = 1 << 18

// PlacesOf returns the kept offsets of a span that may have events with a key. The caller compares the keys.
func (p *Partition) PlacesOf(ctx context.Context, key []byte, within topic.Span) (topic.Spans, error) {
	return p.placesOf(ctx, event.HashKey(key), within, maxPlaces/64)
}

// errBadBlock is for a block that is missing or damaged, unless its stretch has come or gone meanwhile.
var errBadBlock = errors.New("a block of the key index cannot be read")

func (p *Partition) placesOf(ctx context.Context, hash uint64, within topic.Span, limit int) (topic.Spans, error) {
	for suspect := uint64(0); ; {
		v, err := p.viewIndex()
		if err != nil {
			return nil, err
		}
		kept := v.kept.Within(within)
		places, bad, err := p.postingsOf(ctx, &v, hash, kept, max(limit, 16), suspect)
		if bad == 0 {
			return places.And(kept), err
		}
		// The view may be ahead of the store, or behind it.
		if err := p.log.commits.Barrier(ctx); err != nil {
			return nil, err
		}
		suspect = max(suspect, bad)
	}
}

// postingsOf gives up at a stretch that it cannot read, and returns its id. Those up to suspect were
// durable before the view was taken, so it takes them for holes instead.
func (p *Partition) postingsOf(ctx context.Context, v *indexView, hash uint64, kept topic.Spans, limit int, suspect uint64) (_ topic.Spans, bad uint64, _ error) {
	places := []topic.Span(v.Holes(v.tail.first))
	add := func(s topic.Span) {
		if places = append(places, s); len(places) > 2*limit {
			places = topic.Union(places).Coarsened(limit)
		}
	}
	prefix := keyindex.PrefixOf(hash)
	wanted := slices.DeleteFunc(slices.Clone(v.Stretches), func(s keyindex.Stretch) bool { return s.Blocks == 0 || !kept.Overlaps(s.Span) })
	for stretches := range slices.Chunk(wanted, 64) {
		keys := make([][]byte, len(stretches))
		for i, s := range stretches {
			keys[i] = p.blockKey(s.ID, keyindex.BlockOf(prefix.Bucket(), s.Blocks))
		}
		stored, err := p.log.commits.Store.Get(ctx, keys...)
		if err != nil {
			return nil, 0, err
		}
		for i, s := range stretches {
			block, err := keyindex.DecodeBlock(stored[i])
			if err == nil {
				err = block.Each(prefix.Bucket(), []keyindex.Prefix{prefix}, func(_ keyindex.Prefix, r keyindex.Run) { add(spanOf(r)) })
			}
			if err != nil && s.ID > suspect {
				return nil, s.ID, nil
			} else if err != nil {
				add(s.Span)
				p.distrust(s)
			}
		}
	}
	for _, t := range v.tail.postings {
		if t.hash == hash {
			add(topic.Span{First: t.offset, End: t.offset + 1})
		}
	}
	return topic.Union(places).Coarsened(limit), 0, nil
}

func spanOf(r keyindex.Run) topic.Span { return topic.Span{First: int64(r.From), End: int64(r.To) + 1} }

// distrust has a stretch indexed again, if it is still in use.
func (p *Partition) distrust(s keyindex.Stretch) {
	p.log.commits.Lock()
	defer p.log.commits.Unlock()
	inUse := slices.ContainsFunc(p.keys.Stretches, func(other keyindex.Stretch) bool { return other.ID == s.ID })
	if inUse && !slices.Contains(p.keys.damaged, s.ID) {
		p.keys.damaged = append(p.keys.damaged, s.ID)
		p.queueIndexing()
	}
}

// checkKeyIndex holds the blocks to the directory.
func (c *Check) checkKeyIndex(ctx context.Context, p *Partition) error {
	stored := p.log.commits.Store
	err := stored.Each(ctx, p.rowsOf(rows.Stretches), func(_ rows.Key, row []byte) error {
		if _, err := keyindex.DecodeDirectory(row); err != nil {
			return errs.Damaged("the directory of its key index fails its checksum; a server builds the index again")
		}
		return nil
	})
	blocks := 0
	for _, s := range p.keys.Stretches {
		if err != nil {
			return err
		}
		reader, runs, sound := blockReader{partition: p, stretch: s}, int64(0), s.End <= p.NextOffset()
		for bucket := uint16(0); bucket < keyindex.Buckets && err == nil; bucket++ {
			err = reader.each(ctx, bucket, func(_ keyindex.Prefix, r keyindex.Run) {
				runs, sound = runs+1, sound && spanOf(r).First >= s.First && spanOf(r).End <= s.End
			})
		}
		if blocks += s.Blocks; errors.Is(err, errBadBlock) || err == nil && (!sound || runs != s.Runs) {
			return errs.Damaged("its key index is damaged from offset %d to %d", s.First, s.End)
		}
	}
	if err != nil {
		return err
	}
	return stored.Each(ctx, p.rowsOf(rows.IndexBlock), func(k rows.Key, value []byte) error {
		c.KeyIndexBytes += int64(len(k) + len(value))
		if blocks--; blocks < 0 && !p.keys.Strays {
			return errs.Damaged("its key index has a block that belongs to no stretch")
		}
		return nil
	})
}

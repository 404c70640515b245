package log

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/damage"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/store"
)

// A chunk that cannot be read, and of which there is no other copy, is written off: an empty chunk takes its
// place. That is the gap that compaction leaves, which every reader already passes.

const (
	// blindRest follows each search for the end of a bad block of keys, which takes many failed reads.
	blindRest = 10 * time.Second
	// maxMendBytes bounds the sound chunks that are written again because a bad block hides them.
	maxMendBytes = 64 << 20
)

// Damage is the register of what the namespace has lost.
func (l *Log) Damage() *damage.Register { return &l.damage }

// Losses lists the damage that is in the way, and what has been lost recently.
func (ls Logs) Losses() ([]damage.Loss, error) {
	l := ls.Current()
	return commit.View(l.commits, func() ([]damage.Loss, error) {
		return l.damage.Since(commit.TimeOf(l.commits.Now).Add(-damage.Recent)), nil
	})
}

// scanChunks returns the chunks of a range up to the first that is damaged, which is an error only if it comes first.
func (p *Partition) scanChunks(ctx context.Context, keys store.Range) (chunks []*event.Chunk, _ error) {
	found, err := p.log.commits.Store.Scan(ctx, keys)
	for errors.Is(err, errs.ErrDamaged) && keys.MaxRows > 1 {
		keys.MaxRows = max(keys.MaxRows/8, 1)
		found, err = p.log.commits.Store.Scan(ctx, keys)
	}
	for _, row := range found {
		chunk, err := decodeChunk(row.Key, row.Value)
		if err != nil && len(chunks) == 0 {
			return nil, err
		} else if err != nil {
			break
		}
		chunks = append(chunks, chunk)
	}
	return chunks, err
}

// firstChunk returns the first stored chunk that ends after an offset, or nil.
func (p *Partition) firstChunk(ctx context.Context, offset int64) (*event.Chunk, error) {
	chunks, err := p.scanChunks(ctx, store.Range{From: p.key(rows.Chunk, offset), To: p.rowsOf(rows.Chunk).End(), MaxRows: 1})
	if len(chunks) == 0 {
		return nil, err
	}
	return chunks[0], nil
}

// chunkAsItIs is firstChunk for a caller that holds trimming, and so cannot mend. Another copy will do.
func (p *Partition) chunkAsItIs(ctx context.Context, offset int64) (*event.Chunk, error) {
	chunk, err := p.firstChunk(ctx, offset)
	if errors.Is(err, errs.ErrDamaged) {
		if other, _, _ := p.otherCopy(ctx, offset); other != nil {
			return other, nil
		}
	}
	return chunk, err
}

// mendAfter takes the error of work that reads chunks' rows by itself, and mends the one that it names, if any.
func (p *Partition) mendAfter(ctx context.Context, err error) {
	if value, ok := errors.AsType[*store.CorruptValue](err); ok && bytes.HasPrefix(value.Key, p.rowsOf(rows.Chunk)) {
		_, _ = p.orMended(ctx, int64(rows.Key(value.Key).Last64()), nil, nil) // The work is tried again, and reports what is left.
	}
}

// orMended passes on the result of a read from an offset, unless the chunk there was damaged or missing.
// Then it returns what stands in for it. The caller must not hold trimming.
func (p *Partition) orMended(ctx context.Context, offset int64, chunks []*event.Chunk, err error) ([]*event.Chunk, error) {
	l := p.log
	if !l.serving.Load() || len(chunks) > 0 && chunks[0].First() <= offset || err != nil && !errors.Is(err, errs.ErrDamaged) {
		return chunks, err
	}
	if kept, err := commit.View(l.commits, func() (bool, error) { return offset < p.durableEnd.Offset && p.Keeps(offset), nil }); !kept {
		return chunks, err
	}
	// The tier mends a row from its copy, which then stays one. But no write of a row hides a bad block of keys.
	_, oneRow := errors.AsType[*store.CorruptValue](err)
	blind := errors.Is(err, store.ErrCorrupt) && !oneRow
	_, rewrites := l.cache.get(p, offset)
	chunk, err := p.spareChunk(ctx, offset)
	if chunk != nil {
		if l.cache.addRead(p, chunk, rewrites); blind {
			_, _ = p.mend(ctx, offset, nil) // It reports a block that it cannot pass.
		}
	} else if err == nil {
		chunk, err = p.mend(ctx, offset, nil)
	}
	if chunk == nil {
		return nil, err
	}
	return []*event.Chunk{chunk}, nil
}

// otherCopy returns the chunk that holds an offset from the archive or the cache, or nil. An error means that the archive may have it.
func (p *Partition) otherCopy(ctx context.Context, offset int64) (_ *event.Chunk, archived bool, _ error) {
	if spare, err := p.spareChunk(ctx, offset); spare != nil || err != nil {
		return spare, true, err
	}
	cached, _ := p.log.cache.get(p, offset)
	return cached, false, nil
}

// mend replaces the chunks that cannot be read around an offset, and then is firstChunk. why is set if the caller knows why they are lost.
func (p *Partition) mend(ctx context.Context, offset int64, why error) (*event.Chunk, error) {
	l := p.log
	l.trimming.Lock()
	defer l.trimming.Unlock()
	if err := l.commits.Barrier(ctx); err != nil {
		return nil, err
	}
	chunk, cause := p.firstChunk(ctx, offset)
	if chunk != nil && chunk.First() <= offset || cause != nil && (!errors.Is(cause, errs.ErrDamaged) || time.Since(p.blindAt) < blindRest) {
		return chunk, cause
	}
	from, err := p.soundBefore(ctx, offset)
	if err == nil {
		err = p.eachBreak(ctx, from, offset, func(b chunkBreak) error {
			if b.cause = cmp.Or(why, b.cause); b.blind {
				p.blindAt = time.Now()
			}
			pieces, err := p.replacementsFor(ctx, b)
			if err != nil {
				return err
			}
			return l.commits.Apply(context.WithoutCancel(ctx), func() error { p.replace(b, pieces); return nil })
		})
	}
	if err == nil {
		chunk, err = p.firstChunk(ctx, offset)
	}
	if errors.Is(err, errs.ErrDamaged) {
		l.commits.Lock()
		defer l.commits.Unlock()
		loss, place := p.newLoss()
		loss.Detail = fmt.Sprintf("Offset %d of %s cannot be read, and cannot be passed: %v. %s", offset, place, err, damage.Salvage)
		p.blindAt, p.stuckAt = time.Now(), &offset
		l.damage.Stuck(l.commits, place, loss, func() bool { return p.stuckAt != nil && l.topics[p.Topic.ID] == p.Topic && p.Keeps(offset) })
	}
	return chunk, err
}

// soundBefore finds where a sound chunk starts that ends before an offset, or else gives zero.
func (p *Partition) soundBefore(ctx context.Context, offset int64) (int64, error) {
	for back := int64(1); back <= offset; back *= 2 {
		chunk, err := p.firstChunk(ctx, offset-back)
		if err != nil && !errors.Is(err, errs.ErrDamaged) {
			return 0, err
		} else if chunk != nil && chunk.End() <= offset {
			return chunk.First(), nil
		}
	}
	return 0, nil
}

// chunkBreak is the offsets between two sound chunks. Retention may have taken any of them.
type chunkBreak struct {
	topic.Span
	// damaged holds the last offset of each row in it. If blind is set, a bad block of keys may hide more.
	damaged []int64
	blind   bool
	cause   error
	// before and after have no key at an end of the log.
	before, after store.Row
}

var errWalkedEnough = errors.New("the walk has passed its offset")

// eachBreak visits the breaks from an offset on, up to the first sound chunk that ends after until.
func (p *Partition) eachBreak(ctx context.Context, from, until int64, visit func(chunkBreak) error) error {
	b, end := chunkBreak{Span: topic.Span{First: from}}, p.boundsNow().End
	closeAt := func(offset int64) error {
		if b.End = offset; b.First >= b.End {
			return nil
		}
		return visit(b)
	}
	keys := store.Range{From: p.key(rows.Chunk, from), To: p.key(rows.Chunk, end), MaxRows: 16, MaxBytes: chunkBytes}
	err := store.WalkPast(ctx, p.log.commits.Store, keys, func(row store.Row) error {
		chunk, err := decodeChunk(row.Key, row.Value)
		if err != nil {
			b.damaged, b.cause = append(b.damaged, int64(rows.Key(row.Key).Last64())), err
			return nil
		}
		b.after = row
		err = closeAt(chunk.First())
		if b = (chunkBreak{Span: topic.Span{First: chunk.End()}, before: row}); err == nil && chunk.End() > until {
			return errWalkedEnough
		}
		return err
	}, func(hole store.Hole) error {
		if b.cause = hole.Cause; hole.OneRow {
			b.damaged = append(b.damaged, int64(rows.Key(hole.From).Last64()))
		} else {
			b.blind = true
		}
		return nil
	})
	if err == nil {
		return closeAt(end)
	} else if errors.Is(err, errWalkedEnough) {
		return nil
	}
	return err
}

// piece is a chunk that belongs in a break.
type piece struct {
	topic.Span
	// entry is nil once it has been swept.
	entry *topic.Entry
	// row is nil if the chunk is to be left as it is.
	row  []byte
	lost bool
}

func (p *Partition) replacementsFor(ctx context.Context, b chunkBreak) ([]piece, error) {
	// A bad block is hidden by deleting from a row before it to one after it.
	if b.blind && (b.before.Key == nil || b.after.Key == nil) {
		return nil, b.cause
	}
	pieces, err := p.piecesOf(ctx, b)
	for i, total := 0, 0; i < len(pieces) && err == nil; i++ {
		err = p.fill(ctx, b, &pieces[i])
		if total += len(pieces[i].row); total > maxMendBytes && b.blind {
			return nil, b.cause
		}
	}
	return pieces, err
}

// piecesOf goes by the chunks' entries. Where those have been swept, it goes by the pins and the damaged rows' keys.
func (p *Partition) piecesOf(ctx context.Context, b chunkBreak) (pieces []piece, _ error) {
	add := func(first, end int64) {
		for _, last := range b.damaged {
			if first <= last && last < end {
				pieces, first = append(pieces, piece{Span: topic.Span{First: first, End: last + 1}}), last+1
			}
		}
		if first < end {
			pieces = append(pieces, piece{Span: topic.Span{First: first, End: end}})
		}
	}
	at := b.First
	addKeptUpTo := func(end int64) {
		p.log.commits.Lock()
		defer p.log.commits.Unlock()
		pins, start := p.books.Pins(), p.books.Start.Offset
		for i := sort.Search(len(pins), func(i int) bool { return pins[i].End > at }); i < len(pins) && pins[i].First < min(end, start); i++ {
			if pins[i].Records > 0 {
				add(max(at, pins[i].First), min(end, start, pins[i].End))
			}
		}
		add(max(at, start), end)
	}
	for at < b.End {
		entries, err := p.entries(ctx, at, 1)
		if err != nil {
			return nil, err
		} else if len(entries) == 0 || entries[0].End.Offset > b.End {
			break
		}
		addKeptUpTo(entries[0].Start.Offset)
		pieces, at = append(pieces, piece{Span: entries[0].Span(), entry: &entries[0]}), entries[0].End.Offset
	}
	addKeptUpTo(b.End)
	return pieces, nil
}

// fill gives a chunk up only after reading it once more, and by its key, which does not need every block that a scan does.
// That read comes last, because the tier may meanwhile mend the row or put a stub there, and then has no spare.
func (p *Partition) fill(ctx context.Context, b chunkBreak, c *piece) error {
	other, archived, otherErr := p.otherCopy(ctx, c.End-1)
	key := p.key(rows.Chunk, c.End-1)
	values, err := p.log.commits.Store.Get(ctx, key)
	if err != nil && !errors.Is(err, errs.ErrDamaged) {
		return err
	} else if err == nil {
		if chunk, _ := decodeChunk(key, values[0]); chunk != nil && chunk.First() == c.First {
			c.row = values[0]
			return nil
		}
	}
	switch {
	case otherErr != nil:
		return otherErr
	case other == nil || other.First() != c.First || other.End() != c.End:
		// A bad block may hide the stub of a chunk whose object is whole, and would be collected once the chunk was written off.
		if b.blind && p.log.tier != nil {
			if may, err := p.log.tier.MayHold(ctx, key); may || err != nil {
				return cmp.Or(rows.StoreError(err), b.cause)
			}
		}
		c.row, c.lost = event.EmptyChunk(c.First, c.End).Encode(nil), true
	case !archived || b.blind:
		c.row = other.Encode(nil)
	}
	return nil
}

// replace needs the lock, and trimming to have been held since the break was read.
func (p *Partition) replace(b chunkBreak, pieces []piece) {
	l := p.log
	if l.topics[p.Topic.ID] != p.Topic {
		return
	}
	if at := p.stuckAt; at != nil && b.First <= *at && *at < b.End {
		p.stuckAt = nil
	}
	if b.blind {
		l.commits.DeleteRange(b.before.Key, rows.Key(b.after.Key).Next())
		l.commits.Set(b.before.Key, b.before.Value)
		l.commits.Set(b.after.Key, b.after.Value)
	}
	for _, last := range b.damaged {
		i, found := slices.BinarySearchFunc(pieces, last+1, func(c piece, end int64) int { return cmp.Compare(c.End, end) })
		if !found || pieces[i].row != nil {
			l.commits.Set(p.key(rows.Chunk, last), nil)
		}
	}
	var lost []topic.Span
	for _, c := range pieces {
		if c.row != nil {
			l.commits.Set(p.key(rows.Chunk, c.End-1), c.row)
		}
		if !c.lost || !p.writeOff(c) {
			continue
		}
		if n := len(lost); n > 0 && lost[n-1].End == c.First {
			lost[n-1].End = c.End
		} else {
			lost = append(lost, c.Span)
		}
	}
	for _, span := range lost {
		loss, place := p.newLoss()
		loss.Offsets = &damage.Offsets{Partition: p.Index, First: span.First, Last: span.End - 1}
		loss.Detail = fmt.Sprintf("The events at offsets %d to %d of %s are lost (%v).", span.First, span.End-1, place, cmp.Or(b.cause, errRowsGone))
		l.damage.Add(l.commits, loss)
	}
	l.commits.Open().OnDurable(func() { l.cache.invalidate(p, b.Span) })
}

var errRowsGone = errors.New("their rows cannot be read or are missing")

// writeOff counts a lost chunk's events as gaps, and reports whether anything still wanted any of them.
func (p *Partition) writeOff(c piece) (wanted bool) {
	p.writeOffs.Add(1)
	start := p.books.Start.Offset
	wanted = c.End > start || p.books.Pinned(c.Span)
	if c.entry == nil {
		return wanted
	}
	entry, before := *c.entry, c.entry.Removed
	left := int64(event.EmptyChunk(c.First, c.End).Size())
	entry.Removed, entry.Marks = topic.Removed{Events: c.End - c.First, Bytes: entry.End.Bytes - entry.Start.Bytes - left}, nil
	p.log.commits.Set(p.key(rows.ChunkEntry, c.End-1), entry.Encode(nil))
	if c.End > start {
		p.addGaps(entry.Removed.Minus(before), max(p.books.Gaps.BeforeStart, start-c.First))
	}
	return wanted && entry.Removed.Events > before.Events
}

func (p *Partition) newLoss() (_ damage.Loss, place string) {
	if s := p.Topic.InboxOf; s != nil {
		return damage.Loss{Subscription: s.Name}, "what was sent straight to subscription " + s.Name
	}
	return damage.Loss{Topic: p.Topic.Name}, fmt.Sprintf("topic %s, partition %d", p.Topic.Name, p.Index)
}

// mayHaveLostAbort reports whether a chunk is empty where an abort's marker may have been.
func (p *Partition) mayHaveLostAbort(chunk *event.Chunk) bool {
	if len(chunk.Batches) > 1 || chunk.Held() > 0 {
		return false
	}
	p.log.commits.Lock()
	defer p.log.commits.Unlock()
	return p.transactions.aborts.End > chunk.First()
}

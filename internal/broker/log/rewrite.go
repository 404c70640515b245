package log

import (
	"context"
	"errors"
	"slices"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/store"
)

// A rewrite reads and commits a slice at a time, which these bound.
const (
	rewriteBytes  = 1 << 20
	rewriteChunks = 1024
)

// errInterrupted means that retention, a replay or a change of the topic has come between a
// rewrite's read and its commit. What it had committed before stands.
var errInterrupted = errors.New("the log changed under a rewrite")

// storedChunk is a chunk as the store has it. No reader shares it.
type storedChunk struct {
	*event.Chunk
	entry topic.Entry
}

// readStored returns a slice of chunks, from the one that holds span.First. The span ends where
// a chunk does. It goes past the cache, which would lose what subscribers need to a walk of the whole log.
func (p *Partition) readStored(ctx context.Context, span topic.Span) ([]storedChunk, error) {
	found, err := p.scanChunks(ctx, store.Range{
		From: p.key(rows.Chunk, span.First), To: p.key(rows.Chunk, span.End), MaxRows: rewriteChunks, MaxBytes: rewriteBytes,
	})
	if found, err = p.orMended(ctx, span.First, found, err); err != nil {
		return nil, err
	}
	entries, err := p.entries(ctx, span.First, max(len(found), 1))
	if err != nil {
		return nil, err
	}
	var chunks []storedChunk
	next := span.First
	for i := range min(len(found), len(entries)) {
		chunk := found[i]
		if chunk.First() > next || entries[i].Span() != (topic.Span{First: chunk.First(), End: chunk.End()}) {
			break
		}
		chunks, next = append(chunks, storedChunk{chunk, entries[i]}), chunk.End()
	}
	switch {
	case len(chunks) > 0:
		return chunks, nil
	case p.boundsNow().Start > span.First:
		return nil, errInterrupted
	}
	return nil, p.Missing(span.First)
}

// rewrite takes events out of a partition's retained chunks, which it is given in order, and joins
// those that have become small. Offsets and ids stay. Each commit swaps whole chunks along with the
// partition's counts, so a crash between two leaves a log that is merely less rewritten.
// One rewrite at a time may run in a partition.
type rewrite struct {
	partition *Partition
	// start is where the log began when the rewrite did. The caller drops every event before it.
	start int64
	// joinWithin bounds the time between the events of joined chunks, because they expire together.
	joinWithin int64
	// wanted is asked under the lock before each commit.
	wanted func() bool
	// writeOffs is the partition's count of them when the rewrite began.
	writeOffs uint64

	// run is the replacement that may still grow, and ready those that wait for a commit.
	run                     *replacement
	ready                   []*replacement
	readyBytes, readyChunks int
}

// replacement is one chunk that takes the place of one or more.
type replacement struct {
	// chunk is nil if only the entry changes.
	chunk *event.Chunk
	entry topic.Entry
	// ends holds where each of the old chunks ends, and before what they had lost already.
	ends   []int64
	before topic.Removed
	// aborts holds the offsets of the abort markers that it loses.
	aborts []int64
	// removed holds, in order, the offsets of the events that it loses.
	removed []int64
	// held counts the chunk's events, and firstAt is the time of the first.
	held    int
	firstAt int64
	changed bool
	row     []byte
}

// drop has a chunk that no record needs lose the events that the verdict removes, if any.
func (w *rewrite) drop(old storedChunk, verdict topic.Verdict, marksChanged bool) (err error) {
	offsets := verdict.Remove
	next := &replacement{
		chunk: old.Chunk, entry: old.entry, ends: []int64{old.End()}, before: old.entry.Removed, changed: marksChanged || len(offsets) > 0,
		aborts: verdict.Aborts, removed: slices.Clone(offsets),
	}
	if len(offsets) > 0 {
		if next.chunk, err = old.Without(offsets); err != nil {
			return errs.Damaged("%v", err)
		}
	}
	next.held, next.entry.Marks = next.chunk.Held(), verdict.Marks
	next.entry.Removed = next.before.Plus(topic.Removed{Events: int64(old.Held() - next.held), Bytes: int64(old.Size() - next.chunk.Size())})
	for _, batch := range next.chunk.Batches {
		if batch.Held() > 0 {
			next.firstAt = batch.Time
			break
		}
	}
	if w.run == nil || !w.joins(next) {
		w.closeRun()
		w.run = next
		return nil
	}
	run := w.run
	if run.held == 0 {
		run.firstAt = next.firstAt
	}
	run.chunk.Join(next.chunk)
	run.entry.Join(next.entry)
	run.aborts, run.removed = append(run.aborts, next.aborts...), append(run.removed, next.removed...)
	run.ends, run.before, run.held, run.changed = append(run.ends, old.End()), run.before.Plus(next.before), run.held+next.held, true
	return nil
}

func (w *rewrite) joins(next *replacement) bool {
	run := w.run
	if len(run.ends) == rewriteChunks || run.held > 0 && next.entry.Time-run.firstAt > w.joinWithin {
		return false
	}
	return run.held == 0 || next.held == 0 || run.held+next.held <= chunkEvents && run.chunk.Size()+next.chunk.Size() <= chunkBytes
}

// keep leaves a chunk as it is, but for its marks.
func (w *rewrite) keep(old storedChunk, marks []topic.Mark, marksChanged bool) {
	w.closeRun()
	old.entry.Marks = marks
	w.run = &replacement{entry: old.entry, before: old.entry.Removed, changed: marksChanged}
	w.closeRun()
}

func (w *rewrite) closeRun() {
	if r := w.run; r != nil && r.changed {
		if r.chunk != nil {
			r.row, r.chunk = r.chunk.Encode(nil), nil
		}
		const markBytes = 16
		w.ready = append(w.ready, r)
		w.readyBytes += len(r.row) + markBytes*len(r.entry.Marks)
		w.readyChunks += max(len(r.ends), 1)
	}
	w.run = nil
}

// commitIfFull is called between chunks, and finish after the last.
func (w *rewrite) commitIfFull(ctx context.Context) error {
	if w.readyBytes < rewriteBytes && w.readyChunks < rewriteChunks {
		return nil
	}
	return w.commit(ctx)
}

func (w *rewrite) finish(ctx context.Context) error {
	w.closeRun()
	return w.commit(ctx)
}

func (w *rewrite) commit(ctx context.Context) error {
	ready, p := w.ready, w.partition
	if w.ready, w.readyBytes, w.readyChunks = nil, 0, 0; len(ready) == 0 {
		return nil
	}
	entryRows := make([][]byte, len(ready))
	for i, r := range ready {
		entryRows[i] = r.entry.Encode(nil)
	}
	// Retention reads entries from the store, so it must wait until these are there.
	p.log.trimming.Lock()
	defer p.log.trimming.Unlock()
	return p.log.commits.Apply(context.WithoutCancel(ctx), func() error {
		if !w.canSwap(ready) {
			return errInterrupted
		}
		for i, r := range ready {
			p.swap(r, entryRows[i])
		}
		changed := topic.Span{First: ready[0].entry.Start.Offset, End: ready[len(ready)-1].entry.End.Offset}
		p.log.commits.Open().OnDurable(func() { p.log.cache.invalidate(p, changed) })
		return nil
	})
}

// canSwap keeps clear of holds because a replay pins the events that it has read ahead. One that
// begins later waits for this commit before it reads.
func (w *rewrite) canSwap(ready []*replacement) bool {
	p := w.partition
	start, held := p.books.Start.Offset, p.heldFrom()
	if p.Topic.Deleted || !w.wanted() || p.writeOffs.Load() != w.writeOffs || start != w.start && start > ready[0].entry.Start.Offset {
		return false
	}
	for _, r := range ready {
		if r.row != nil && (r.entry.End.Offset > held || p.books.Pinned(r.entry.Span())) {
			return false
		}
	}
	return true
}

func (p *Partition) swap(r *replacement, entryRow []byte) {
	commits, last := p.log.commits, r.entry.End.Offset-1
	// Even the row that is written again is deleted first: a delete is what has a store reclaim its disk.
	for _, end := range r.ends {
		commits.Set(p.key(rows.Chunk, end-1), nil)
		if end-1 != last {
			commits.Set(p.key(rows.ChunkEntry, end-1), nil)
		}
	}
	commits.Set(p.key(rows.ChunkEntry, last), entryRow)
	if r.row == nil {
		return
	}
	commits.Set(p.key(rows.Chunk, last), r.row)
	// A consumer that was told of an abort and never met its marker would drop the producer's later batches too.
	for _, marker := range r.aborts {
		commits.Set(p.key(rows.Abort, marker), nil)
	}
	p.noteRemoved(r.removed)
	// The rewrite has dropped every event before the start.
	p.addGaps(r.entry.Removed.Minus(r.before), max(p.books.Gaps.BeforeStart, p.books.Start.Offset-r.entry.Start.Offset))
}

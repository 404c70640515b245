package log

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"waybill/internal/broker/rows"
	"waybill/internal/core/keyindex"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/store"
)

// runBytes is about how much of the log may lie between two events of a key that share a posting.
const runBytes = 32 << 10

// indexTail closes the durable part of the tail, or as much as one stretch should take.
func (p *Partition) indexTail(ctx context.Context, v *indexView) error {
	span, postings := topic.Span{First: v.tail.first, End: v.durableEnd}, v.tail.postings
	if most := int(3 * p.log.stretchEvents); len(postings) > most {
		span.End = min(span.End, postings[most].offset)
	}
	return p.writeStretch(ctx, v, span, postings[:v.tail.search(span.End)], v.kept.Within(span).Len())
}

// indexHole reads the start of a hole from the log.
func (p *Partition) indexHole(ctx context.Context, v *indexView, hole topic.Span) error {
	var postings []posting
	var events, bytes int64
	var last *event.Batch
	full := false
	for _, span := range v.kept.Within(hole) {
		err := p.walkKeys(ctx, span, func(b *event.Batch, k keyed) bool {
			if full = events >= p.log.stretchEvents || b != last && bytes >= stretchBytes; full {
				hole.End = k.ID.Offset
				return false
			}
			if b != last {
				last, bytes = b, bytes+int64(b.Size())
			}
			postings, events = appendPostings(postings, k.ID.Offset, k.key, k.dedupKey), events+1
			return true
		})
		if err != nil {
			return err
		} else if full {
			break
		}
	}
	return p.writeStretch(ctx, v, hole, postings, events)
}

func (p *Partition) writeStretch(ctx context.Context, v *indexView, span topic.Span, postings []posting, events int64) error {
	segment := keyindex.NewSegment(len(postings))
	segment.MaxGap = uint64(max(runBytes/v.eventBytes, 1))
	for _, posting := range postings {
		if v.kept.Overlaps(topic.Span{First: posting.offset, End: posting.offset + 1}) {
			segment.Add(posting.hash, uint64(posting.offset))
		}
	}
	encoded := segment.Encode()
	runs := int64(encoded.Runs)
	s := keyindex.Stretch{Span: span, Blocks: keyindex.BlocksFor(runs), Runs: runs, Kept: v.kept.Within(span).Len(), Events: events}
	return p.install(ctx, v, &s, nil, func(bucket uint16) ([]byte, error) { return encoded.ByBucket[bucket], nil })
}

// merge makes one stretch of some neighbours, a bucket at a time, without the postings of events that are no longer kept.
func (p *Partition) merge(ctx context.Context, v *indexView, inputs []keyindex.Stretch) error {
	s := keyindex.Stretch{Span: topic.Span{First: inputs[0].First, End: inputs[len(inputs)-1].End}}
	readers := make([]blockReader, len(inputs))
	var expected float64
	for i, in := range inputs {
		kept := v.kept.Within(in.Span).Len()
		s.Kept, s.Events, s.Lost = s.Kept+kept, s.Events+min(in.Events, kept), s.Lost+in.Lost
		expected += float64(in.Runs) * float64(kept) / float64(max(in.Kept, 1))
		readers[i] = blockReader{partition: p, stretch: in}
	}
	s.Blocks = keyindex.BlocksFor(int64(math.Ceil(expected)))
	merger := keyindex.NewMerger(uint64(s.First))
	take := func(prefix keyindex.Prefix, r keyindex.Run) {
		if v.kept.Overlaps(spanOf(r)) {
			merger.Add(prefix, r)
		}
	}
	return p.install(ctx, v, &s, inputs, func(bucket uint16) ([]byte, error) {
		for i := range readers {
			if err := readers[i].each(ctx, bucket, take); errors.Is(err, errBadBlock) {
				p.distrust(inputs[i])
				return nil, errInterrupted
			} else if err != nil {
				return nil, err
			}
		}
		row, runs := merger.Finish()
		s.Runs += int64(runs)
		return row, nil
	})
}

// installBytes is how much of a stretch one commit takes.
const installBytes = 512 << 10

// install stores a stretch in place of others. rowOf is asked for each bucket in turn. The stretch
// counts from its last commit, and until then the directory says that there are strays.
func (p *Partition) install(ctx context.Context, v *indexView, s *keyindex.Stretch, replaced []keyindex.Stretch, rowOf func(bucket uint16) ([]byte, error)) error {
	s.ID = v.nextID + 1
	var blocks [][]byte
	var block keyindex.Block
	stored, bytes := 0, 0
	// write does not queue behind publishers, who would outrun the indexer when it matters most. It
	// waits once a commit has installBytes of indexes, so that many small stretches share a sync.
	write := func(changeDirectory func()) error {
		l, full := p.log, false
		c, err := l.commits.BeginAtOnce(func() error {
			if !p.indexable() {
				return errInterrupted
			}
			for _, value := range blocks {
				l.commits.Set(p.blockKey(s.ID, stored), value)
				stored++
			}
			changeDirectory()
			p.saveIndex()
			l.indexBytes += bytes
			p.keys.nextID, blocks, bytes, full = s.ID, nil, 0, l.indexBytes >= installBytes
			return nil
		})
		if err == nil && full {
			err = c.Wait(ctx)
		}
		return err
	}
	for bucket := uint16(0); bucket < keyindex.Buckets && s.Blocks > 0; bucket++ {
		row, err := rowOf(bucket)
		if err != nil {
			return err
		}
		if block.Add(bucket, row); keyindex.BlockOf(bucket+1, s.Blocks) == keyindex.BlockOf(bucket, s.Blocks) {
			continue
		}
		blocks, block = append(blocks, block.Encode()), keyindex.Block{}
		if bytes += len(blocks[len(blocks)-1]); bytes >= installBytes {
			if err := write(func() { p.keys.Strays = true }); err != nil {
				return err
			}
		}
	}
	return write(func() {
		// What was rewritten away meanwhile may have been in this stretch.
		s.Lost += p.keys.removed - v.removed
		p.deleteBlocks(replaced)
		p.keys.Directory = keyindex.Directory{Stretches: p.keys.Replaced(replaced, *s)}
		p.forgetTail(s.End)
	})
}

func (p *Partition) deleteBlocks(stretches []keyindex.Stretch) {
	for _, s := range stretches {
		if s.Blocks > 0 {
			p.log.commits.DeleteRange(p.blockKey(s.ID, 0), p.blockKey(s.ID+1, 0))
		}
	}
}

// dropStretches also clears away any strays.
func (p *Partition) dropStretches(useless []keyindex.Stretch) error {
	commits := p.log.commits
	return commits.Locked(func() error {
		if !p.indexable() {
			return errInterrupted
		}
		if slices.ContainsFunc(useless, func(s keyindex.Stretch) bool { return slices.Contains(p.keys.damaged, s.ID) }) {
			p.keys.damaged = nil // A reader will name any other again.
			commits.Logger.Warn("a part of a key index is damaged, and will be built again", "topic", p.Topic.Name, "partition", p.Index)
		}
		p.deleteBlocks(useless)
		left := p.keys.Replaced(useless)
		if p.keys.Strays {
			from := p.blockKey(0, 0)
			for _, s := range slices.SortedFunc(slices.Values(left), func(a, b keyindex.Stretch) int { return cmp.Compare(a.ID, b.ID) }) {
				if to := p.blockKey(s.ID, 0); !slices.Equal(from, to) {
					commits.DeleteRange(from, to)
				}
				from = p.blockKey(s.ID+1, 0)
			}
			commits.DeleteRange(from, p.rowsOf(rows.IndexBlock).End())
		}
		p.keys.Directory = keyindex.Directory{Stretches: left}
		p.saveIndex()
		return nil
	})
}

// blockReader goes through a stretch's buckets in order.
type blockReader struct {
	partition *Partition
	stretch   keyindex.Stretch
	// block is the one before next, and ahead holds some rows from next on.
	block keyindex.Block
	next  int
	ahead []store.Row
}

// each must be called for every bucket in turn.
func (r *blockReader) each(ctx context.Context, bucket uint16, visit func(keyindex.Prefix, keyindex.Run)) (err error) {
	const readBytes = 32 << 10
	p, s := r.partition, r.stretch
	if s.Blocks > 0 && keyindex.BlockOf(bucket, s.Blocks) == r.next {
		key := p.blockKey(s.ID, r.next)
		if len(r.ahead) == 0 {
			keys := store.Range{From: key, To: p.blockKey(s.ID+1, 0), MaxRows: keyindex.Buckets, MaxBytes: readBytes}
			if r.ahead, err = p.log.commits.Store.Scan(ctx, keys); err != nil {
				return err
			}
		}
		if len(r.ahead) == 0 || string(r.ahead[0].Key) != string(key) {
			return errBadBlock
		}
		r.block, err = keyindex.DecodeBlock(r.ahead[0].Value)
		r.next, r.ahead = r.next+1, r.ahead[1:]
	}
	if err != nil || r.block.Each(bucket, nil, visit) != nil {
		return errBadBlock
	}
	return nil
}

package log

import (
	"context"
	"errors"
	"sync"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/event"
	"waybill/internal/store"
	"waybill/internal/store/tier"
)

// Workers that drain one backlog miss the cache at the same moment, in the same chunk. So reads within
// a stretch of this many offsets take turns, and all but the first find their chunk cached.
const turnOffsets = 4096

// readTurns has an entry for each stretch of a partition that is being read from the store.
type readTurns struct {
	mu sync.Mutex
	// last is closed when the latest reader to ask for that stretch is done.
	last map[int64]chan struct{}
}

func (t *readTurns) awaitTurn(ctx context.Context, offset int64) (done func(), _ error) {
	stretch, mine := offset/turnOffsets, make(chan struct{})
	t.mu.Lock()
	if t.last == nil {
		t.last = map[int64]chan struct{}{}
	}
	before := t.last[stretch]
	t.last[stretch] = mine
	t.mu.Unlock()

	done = func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if close(mine); t.last[stretch] == mine {
			delete(t.last, stretch)
		}
	}
	if before != nil {
		select {
		case <-before:
		case <-ctx.Done():
			done() // The next reader may then go early, which only costs a read.
			return nil, ctx.Err()
		}
	}
	return done, nil
}

// ChunkAt returns the chunk that holds a durable offset, or nil if it is no longer stored. If it
// must read, it reads on into small chunks, up to readAhead of them.
func (p *Partition) ChunkAt(ctx context.Context, offset int64, readAhead int) (*event.Chunk, error) {
	l := p.log
	if cached, _ := l.cache.get(p, offset); cached != nil {
		return cached, nil
	}
	done, err := p.readers.awaitTurn(ctx, offset)
	if err != nil {
		return nil, err
	}
	chunks, err := p.readChunks(tier.LocalOnly(ctx), offset, readAhead)
	// Its neighbours may be local, so a read of the archive holds no turn.
	if done(); errors.Is(err, tier.ErrNotLocal) {
		chunks, err = p.readChunks(ctx, offset, readAhead)
	}
	if chunks, err = p.orMended(ctx, offset, chunks, err); len(chunks) == 0 || chunks[0].First() > offset {
		return nil, err
	}
	return chunks[0], nil
}

func (p *Partition) readChunks(ctx context.Context, offset int64, readAhead int) ([]*event.Chunk, error) {
	l := p.log
	cached, rewrites := l.cache.get(p, offset)
	if cached != nil {
		return []*event.Chunk{cached}, nil
	}
	chunks, err := p.scanChunks(ctx, store.Range{
		From: p.key(rows.Chunk, offset), To: p.rowsOf(rows.Chunk).End(), MaxRows: max(1, min(readAhead, 256)), MaxBytes: chunkBytes / 2,
	})
	for i := 0; i < len(chunks) && chunks[0].First() <= offset; i++ {
		l.cache.addRead(p, chunks[i], rewrites)
	}
	return chunks, err
}

func decodeChunk(k rows.Key, row []byte) (*event.Chunk, error) {
	chunk, err := event.DecodeChunk(row)
	if err != nil || uint64(chunk.End()-1) != k.Last64() {
		return nil, errs.Damaged("the chunk ending at offset %d of topic %d, partition %d fails its checksum", k.Last64(), k.Owner(), k.Partition())
	}
	return chunk, nil
}

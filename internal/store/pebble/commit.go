package pebble

import (
	"bytes"
	"context"
	"encoding/binary"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"

	"waybill/internal/store"
)

const (
	// Each range tombstone makes the next read of the memtable sort them all again, so a range
	// with up to maxPointDeletes keys is deleted key by key.
	maxPointDeletes = 256
	// Finding those keys steps over earlier point deletes. Past maxSteppedOver, one range
	// tombstone is cheaper, as it lets later searches leap them.
	maxSteppedOver = 2048
	// recordOverheadBytes is a record's kind and two lengths; a sized delete's length is longer.
	recordOverheadBytes = 1 + 2*binary.MaxVarintLen32 + binary.MaxVarintLen64
)

// batchBuffers is a pool so that an idle server gives the memory back.
var batchBuffers = sync.Pool{New: func() any { return new([]byte) }}

// removal is a key, or with an end a range, in the engine's key space.
type removal struct {
	key, end   []byte
	valueBytes uint32
}

// Commit ignores ctx once it has begun: a write to the log cannot be called back.
func (s *namespaceStore) Commit(ctx context.Context, batch *store.Batch) error {
	if s.snapshot != nil {
		return store.ErrReadOnly
	}
	if err := s.enter(ctx); err != nil {
		return err
	}
	defer s.leave()
	removals, err := s.planRemovals(batch.RangeDeletes)
	if err != nil || len(removals)+len(batch.Writes) == 0 {
		return err
	}
	buffer := batchBuffers.Get().(*[]byte)
	encoded, err := s.encode(buffer, removals, batch.Writes)
	if err != nil {
		return err
	}
	s.db.writtenBytes.Add(int64(encoded.Len()))
	if err := s.db.apply(encoded); err != nil {
		return err
	}
	if deletes(batch) {
		s.db.hasDeleted.Store(true)
	}
	// The engine empties a batch that is too large for the memtable, and keeps its buffer.
	if !encoded.Empty() {
		batchBuffers.Put(buffer)
	}
	return nil
}

// apply waits for the sync itself, because Apply reports a failed one only to Fatalf.
func (db *DB) apply(batch *pebble.Batch) error {
	return db.health.guard(func() error {
		err := db.engine.ApplyNoSyncWait(batch, pebble.Sync)
		if err == nil {
			err = batch.SyncWait()
		}
		if err != nil {
			return db.health.fail(err)
		}
		return db.health.err()
	})
}

func deletes(batch *store.Batch) bool {
	for i := range batch.Writes {
		if batch.Writes[i].Delete {
			return true
		}
	}
	return len(batch.RangeDeletes) > 0
}

// planRemovals may read and then write without a lock, since commits come one at a time.
func (s *namespaceStore) planRemovals(ranges []store.RangeDelete) ([]removal, error) {
	var removals []removal
	for _, r := range ranges {
		lower, upper := s.bounds(r.From, r.To)
		if bytes.Compare(lower, upper) >= 0 {
			continue
		}
		iter, err := s.reader.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
		if err != nil {
			return nil, nameCorruption(err)
		}
		start := len(removals)
		for ok := iter.First(); ok && len(removals)-start <= maxPointDeletes; ok = iter.Next() {
			value := iter.LazyValue()
			removals = append(removals, removal{key: bytes.Clone(iter.Key()), valueBytes: uint32(value.Len())})
		}
		tooMany := len(removals)-start > maxPointDeletes || iter.Stats().InternalStats.PointCount > maxSteppedOver
		// A range that cannot be read can still be deleted.
		if unreadable := iter.Close() != nil; tooMany || unreadable {
			removals = append(removals[:start], removal{key: lower, end: upper})
		}
	}
	return removals, nil
}

// encode builds the engine's batch in buffer, which it first grows to hold all of it.
func (s *namespaceStore) encode(buffer *[]byte, removals []removal, writes []store.Write) (*pebble.Batch, error) {
	size := batchrepr.HeaderLen
	for _, r := range removals {
		size += recordOverheadBytes + len(r.key) + len(r.end)
	}
	for i := range writes {
		size += recordOverheadBytes + len(s.prefix) + len(writes[i].Key) + len(writes[i].Value)
	}
	if cap(*buffer) < size {
		*buffer = make([]byte, size)
	}
	header := (*buffer)[:batchrepr.HeaderLen]
	clear(header)
	// Not from the engine's pool, which would keep the buffer for itself.
	batch := new(pebble.Batch)
	err := batch.SetRepr(header)
	for i := 0; i < len(removals) && err == nil; i++ {
		if r := removals[i]; r.end != nil {
			err = batch.DeleteRange(r.key, r.end, nil)
		} else {
			err = batch.DeleteSized(r.key, r.valueBytes, nil)
		}
	}
	for i := 0; i < len(writes) && err == nil; i++ {
		err = s.encodeWrite(batch, &writes[i])
	}
	return batch, err
}

func (s *namespaceStore) encodeWrite(batch *pebble.Batch, w *store.Write) error {
	var op *pebble.DeferredBatchOp
	if w.Delete {
		op = batch.DeleteDeferred(len(s.prefix) + len(w.Key))
	} else {
		op = batch.SetDeferred(len(s.prefix)+len(w.Key), len(w.Value))
		copy(op.Value, w.Value)
	}
	copy(op.Key[copy(op.Key, s.prefix):], w.Key)
	return op.Finish()
}

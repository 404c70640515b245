package pebble

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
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
	s.db.bulk.commits.RLock()
	defer s.db.bulk.commits.RUnlock()
	removals, err := s.planRemovals(batch.RangeDeletes)
	if err != nil || len(removals)+len(batch.Writes) == 0 {
		return err
	}
	writes, backrefs, err := s.divert(batch.Writes)
	if err != nil {
		return err
	}
	if len(backrefs) > 0 {
		defer s.db.bulk.committed(backrefFile(backrefs[0].Key))
	}
	buffer := batchBuffers.Get().(*[]byte)
	encoded, err := s.encode(buffer, removals, writes, backrefs)
	if err != nil {
		return err
	}
	s.db.writtenBytes.Add(int64(encoded.Len()))
	if err := s.db.apply(encoded); err != nil {
		return err
	}
	s.db.isCollectionDue.Store(true)
	if len(batch.RangeDeletes) > 0 || slices.ContainsFunc(batch.Writes, func(w store.Write) bool { return w.Delete }) {
		s.db.hasDeleted.Store(true)
	}
	// The engine empties a batch that is too large for the memtable, and keeps its buffer.
	if !encoded.Empty() {
		batchBuffers.Put(buffer)
	}
	return nil
}

// divert puts a large commit's large values in a bulk file. It returns the writes in the form that
// the engine stores, and the back-references to them.
func (s *namespaceStore) divert(writes []store.Write) (stored, backrefs []store.Write, _ error) {
	bulk := s.db.bulk
	var references []reference
	if taken := bulk.takes(writes); taken > 0 {
		s.db.writtenBytes.Add(int64(taken))
		err := s.db.health.guard(func() (err error) {
			references, err = bulk.append(writes)
			return err
		})
		if err != nil {
			return nil, nil, err
		}
	} else if !slices.ContainsFunc(writes, func(w store.Write) bool { return isMarked(w.Value) }) {
		return writes, nil, nil
	}
	stored = slices.Clone(writes)
	for i := range stored {
		w := &stored[i]
		if len(references) == 0 || !bulk.isLarge(w) {
			w.Value = storedWhole(w.Value)
			continue
		}
		r := references[0]
		w.Value, references = r.stored(), references[1:]
		backrefs = append(backrefs, store.Write{Key: backrefKey(r.file, r.offset), Value: slices.Concat(s.prefix, w.Key)})
	}
	return stored, backrefs, nil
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
func (s *namespaceStore) encode(buffer *[]byte, removals []removal, writes, backrefs []store.Write) (*pebble.Batch, error) {
	size := batchrepr.HeaderLen
	for _, r := range removals {
		size += recordOverheadBytes + len(r.key) + len(r.end)
	}
	for i := range writes {
		size += recordOverheadBytes + len(s.prefix) + len(writes[i].Key) + len(writes[i].Value)
	}
	for _, backref := range backrefs {
		size += recordOverheadBytes + len(backref.Key) + len(backref.Value)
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
	for i := 0; i < len(backrefs) && err == nil; i++ {
		err = batch.Set(backrefs[i].Key, backrefs[i].Value, nil)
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

package pebble

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"waybill/internal/store"
)

// namespaceEnd follows the namespace's name at the start of every key.
const namespaceEnd = 0

// namespaceStore is the keys under one prefix, live or as of a snapshot.
// Lock order: gate, then db.gate.
type namespaceStore struct {
	db       *DB
	prefix   []byte
	reader   pebble.Reader
	snapshot *pebble.Snapshot

	// Close waits on gate for a commit in flight, so the next store shows only what is durable.
	gate   sync.RWMutex
	closed bool
}

// enter admits a call. After a nil result the caller must call leave.
func (s *namespaceStore) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.gate.RLock()
	err := store.ErrClosed
	if !s.closed {
		err = s.db.enter()
	}
	if err != nil {
		s.gate.RUnlock()
	}
	return err
}

func (s *namespaceStore) leave() {
	s.db.gate.RUnlock()
	s.gate.RUnlock()
}

// bounds returns the engine's keys for a range, where a nil to is the end of the namespace.
func (s *namespaceStore) bounds(from, to []byte) (lower, upper []byte) {
	lower, upper = slices.Concat(s.prefix, from), slices.Concat(s.prefix, to)
	if to == nil {
		upper[len(upper)-1]++
	}
	return lower, upper
}

func (s *namespaceStore) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	if err := s.enter(ctx); err != nil {
		return nil, err
	}
	defer s.leave()
	s.db.bulk.reads.RLock()
	defer s.db.bulk.reads.RUnlock()
	// The engine's own Get skips the bloom filters of the last level, where most keys are.
	iter, err := s.reader.NewIter(&pebble.IterOptions{UseL6Filters: true})
	if err != nil {
		return nil, nameCorruption(err)
	}
	values := make([][]byte, len(keys))
	full := append(make([]byte, 0, len(s.prefix)+64), s.prefix...)
	for i := 0; i < len(keys) && err == nil; i++ {
		full = append(full[:len(s.prefix)], keys[i]...)
		if seek(iter, full, i > 0 && values[i-1] != nil && bytes.Compare(keys[i-1], keys[i]) < 0) {
			values[i], err = s.valueAt(iter)
		} else {
			err = iter.Error()
		}
	}
	if err := closeIter(iter, err); err != nil {
		return nil, err
	}
	return values, nil
}

// seek finds a key. One that follows a key that was found is likely to be in the blocks that the iterator
// holds already, while a search by prefix would fetch the filter of each table again, and those are large.
func seek(iter *pebble.Iterator, key []byte, followsFound bool) bool {
	if followsFound {
		// The limit keeps it from stepping over all the deleted keys that follow a missing one.
		return iter.SeekGEWithLimit(key, append(key, 0)) == pebble.IterValid && bytes.Equal(iter.Key(), key)
	}
	return iter.SeekPrefixGE(key)
}

func (s *namespaceStore) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	if r.MaxRows <= 0 {
		return nil, errors.New("a scan needs a positive MaxRows")
	}
	if err := s.enter(ctx); err != nil {
		return nil, err
	}
	defer s.leave()
	lower, upper := s.bounds(r.From, r.To)
	if bytes.Compare(lower, upper) >= 0 {
		return nil, nil
	}
	s.db.bulk.reads.RLock()
	defer s.db.bulk.reads.RUnlock()
	iter, err := s.reader.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return nil, nameCorruption(err)
	}
	first, next := iter.First, iter.Next
	if r.Reverse {
		first, next = iter.Last, iter.Prev
	}
	var rows []store.Row
	valueBytes := 0
	for ok := first(); ok; ok = next() {
		row := store.Row{Key: bytes.Clone(iter.Key()[len(s.prefix):])}
		if row.Value, err = s.valueAt(iter); errors.Is(nameCorruption(err), store.ErrCorrupt) {
			err = &store.CorruptValue{Key: row.Key, Err: nameCorruption(err)}
		}
		rows = append(rows, row)
		valueBytes += len(row.Value)
		if err != nil || len(rows) == r.MaxRows || (r.MaxBytes > 0 && valueBytes >= r.MaxBytes) {
			break
		}
	}
	if err := closeIter(iter, err); err != nil {
		return nil, err
	}
	return rows, nil
}

func (s *namespaceStore) Close() error {
	s.gate.Lock()
	defer s.gate.Unlock()
	s.closed = true
	if s.snapshot != nil && s.db.enter() == nil {
		defer s.db.gate.RUnlock()
		s.db.releaseSnapshot(s.snapshot)
	}
	return nil
}

func (s *namespaceStore) valueAt(iter *pebble.Iterator) ([]byte, error) {
	stored, err := iter.ValueAndErr()
	if err != nil {
		return nil, err
	}
	return s.db.bulk.resolve(stored)
}

// closeIter returns err or, failing that, whatever ended the iteration early.
func closeIter(iter *pebble.Iterator, err error) error {
	return nameCorruption(cmp.Or(err, iter.Close()))
}

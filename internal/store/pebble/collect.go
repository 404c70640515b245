package pebble

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"waybill/internal/base/wait"
	"waybill/internal/store"
)

const (
	collectInterval = time.Second
	// settleTime spares the rows of a bulk file that is still being drained from a needless move.
	settleTime = 5 * time.Second
	// rowsPerMove is how many rows are moved each time that commits are held back.
	rowsPerMove = 8
	// backrefPrefix starts the keys that list what each bulk file was written for. No namespace's keys
	// start with it. A back-reference's key is its file and offset, and its value is the row's key.
	backrefPrefix = namespaceEnd
)

func backrefKey(file uint64, offset int64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{backrefPrefix}, file), uint64(offset))
}

func backrefFile(key []byte) uint64 { return binary.BigEndian.Uint64(key[1:]) }

// skipUsedFileNumbers keeps a new bulk file from taking the number of one that has gone missing.
func (db *DB) skipUsedFileNumbers() error {
	iter, err := db.engine.NewIter(&pebble.IterOptions{UpperBound: []byte{backrefPrefix + 1}})
	if err != nil {
		return err
	}
	if iter.Last() {
		db.bulk.newest.Store(max(db.bulk.newest.Load(), backrefFile(iter.Key())))
	}
	_ = iter.Close() // A bad block fails only the reads that need it, and each value has its checksum.
	return nil
}

// collector removes the bulk files that no row refers to, and empties into the engine those that
// few do, so that a straggler does not keep a whole file.
type collector struct {
	*DB
	// sparse holds the files that will be emptied if no more of their rows die.
	sparse map[uint64]sighting
	// surveyTime is how long the last collection spent looking. It grows with the store.
	surveyTime time.Duration
}

type sighting struct {
	liveBytes int64
	since     time.Time
}

func (db *DB) keepCollecting(ctx context.Context) {
	s := collector{DB: db, sparse: map[uint64]sighting{}}
	for ticks, collectedAt := time.Tick(collectInterval), time.Now(); wait.For(ctx, ticks); {
		rest := reclaimRestFactor * s.surveyTime
		if db.isHurried.Load() {
			rest = s.surveyTime
		}
		if time.Since(collectedAt) < rest || !db.isCollectionDue.Swap(false) && len(s.sparse) == 0 {
			continue
		}
		if err := s.collect(ctx); err != nil && ctx.Err() == nil {
			db.health.Errorf("reclaim disk space: %v", err)
			if !errors.Is(err, store.ErrCorrupt) {
				db.isCollectionDue.Store(true)
			}
		}
		collectedAt = time.Now()
	}
}

// collect removes dead files first, as that needs no space, and then empties sparse ones for a while.
func (s *collector) collect(ctx context.Context) (failures error) {
	if s.bulk.newest.Load() == 0 || s.enter() != nil {
		return nil
	}
	defer s.gate.RUnlock()
	s.collecting.Lock()
	defer s.collecting.Unlock()
	files, failures := s.bulk.list()
	s.surveyTime = 0
	before := s.sparse
	s.sparse = map[uint64]sighting{}
	for i := 0; i < len(files) && ctx.Err() == nil; i++ {
		isDead, err := s.judge(files[i], before[files[i]])
		if isDead {
			err = s.remove(files[i])
		}
		failures = errors.Join(failures, err)
	}
	began := time.Now()
	for file, seen := range s.sparse {
		if time.Since(seen.since) >= settleTime && time.Since(began) < collectInterval && ctx.Err() == nil {
			delete(s.sparse, file)
			failures = errors.Join(failures, s.remove(file))
		}
	}
	return nameCorruption(failures)
}

// judge reports whether a file can go at once, or else notes whether it is sparse. It may overlook
// a commit under way; remove does not.
func (s *collector) judge(file uint64, last sighting) (isDead bool, _ error) {
	defer func(began time.Time) { s.surveyTime += time.Since(began) }(time.Now())
	if s.bulk.isGrowing(file) {
		return false, nil
	}
	info, err := s.fs.Stat(s.bulk.path(file))
	if err != nil {
		return false, err
	}
	_, live, err := s.survey(file)
	var liveBytes int64
	for _, row := range live {
		liveBytes += row.length
	}
	switch {
	case err != nil, float64(liveBytes) > (1-s.garbageRatio())*float64(info.Size()):
		return false, err
	case liveBytes == 0 && file < s.bulk.newest.Load():
		return true, nil
	case last.since.IsZero() || last.liveBytes != liveBytes:
		last = sighting{liveBytes, time.Now()}
	}
	s.sparse[file] = last
	return false, nil
}

// survey returns the keys of a file's back-references, and the rows that still refer to it.
func (db *DB) survey(file uint64) (backrefs [][]byte, live []bulkRow, _ error) {
	iter, err := db.engine.NewIter(&pebble.IterOptions{LowerBound: backrefKey(file, 0), UpperBound: backrefKey(file+1, 0)})
	if err != nil {
		return nil, nil, err
	}
	rows, err := db.engine.NewIter(&pebble.IterOptions{UseL6Filters: true})
	if err != nil {
		return nil, nil, closeIter(iter, err)
	}
	for ok := iter.First(); ok && err == nil; ok = iter.Next() {
		backrefs = append(backrefs, bytes.Clone(iter.Key()))
		var r reference
		if r, err = referenceAt(rows, iter.Value()); r.file == file && bytes.Equal(backrefKey(file, r.offset), iter.Key()) {
			live = append(live, bulkRow{bytes.Clone(iter.Value()), r})
		}
	}
	return backrefs, live, closeIter(iter, closeIter(rows, err))
}

// referenceAt is zero if the key is absent, or its value is in the engine.
func referenceAt(rows *pebble.Iterator, key []byte) (reference, error) {
	if !rows.SeekPrefixGE(key) {
		return reference{}, rows.Error()
	}
	if lazy := rows.LazyValue(); lazy.Len() >= minBlobBytes {
		return reference{}, nil // It is too long to be one, and not worth fetching.
	}
	stored, err := rows.ValueAndErr()
	r, _ := parseStored(stored)
	return r, err
}

// remove moves what is live in a file into the engine, and deletes the file once nobody can read it.
func (db *DB) remove(file uint64) error {
	// Moving rows out of a file that must stay would only hold them twice.
	if db.isSnapshotOn(file) || !db.bulk.retire(file) {
		db.isCollectionDue.Store(true)
		return nil
	}
	backrefs, live, err := db.survey(file)
	for rows := range slices.Chunk(live, rowsPerMove) {
		err = errors.Join(err, db.moveIn(rows))
	}
	if err != nil {
		return err
	}
	// This sync also covers the moves, and the deletes that the survey saw.
	release := new(pebble.Batch)
	for _, backref := range backrefs {
		err = errors.Join(err, release.Delete(backref, nil))
	}
	if err == nil && len(backrefs) > 0 {
		err = db.apply(release)
		db.hasDeleted.Store(true)
	}
	if err != nil {
		return err
	}
	// The reads under way, and a snapshot taken during the moves, may hold references to the file.
	db.bulk.reads.Lock()
	isHeld := db.isSnapshotOn(file)
	db.bulk.reads.Unlock()
	if isHeld {
		db.isCollectionDue.Store(true)
		return nil
	}
	return db.fs.Remove(db.bulk.path(file))
}

// moveIn has the engine hold rows' values itself, but for those that have changed since the survey.
// A damaged value keeps its file, and the others leave it.
func (db *DB) moveIn(rows []bulkRow) (unreadable error) {
	values := make([][]byte, len(rows))
	for i, row := range rows {
		var err error
		values[i], err = db.bulk.read(row.reference)
		unreadable = errors.Join(unreadable, err)
	}
	db.bulk.commits.Lock()
	defer db.bulk.commits.Unlock()
	iter, err := db.engine.NewIter(nil)
	if err != nil {
		return err
	}
	moves := new(pebble.Batch)
	for i := 0; i < len(rows) && err == nil; i++ {
		var current reference
		if current, err = referenceAt(iter, rows[i].key); values[i] != nil && current == rows[i].reference {
			err = moves.Set(rows[i].key, storedWhole(values[i]), nil)
		}
	}
	if err = closeIter(iter, err); err == nil {
		err = db.health.guard(func() error { return db.engine.Apply(moves, pebble.NoSync) })
	}
	return errors.Join(unreadable, err)
}

func (db *DB) isSnapshotOn(file uint64) bool {
	for _, newest := range db.snapshots.Range {
		if file <= newest.(uint64) {
			return true
		}
	}
	return false
}

package pebble

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	sweepInterval = time.Second
	// settleTime spares the rows of a bulk file that is still being drained from a needless move.
	settleTime = 5 * time.Second
	// claimPrefix starts the keys that list what each bulk file was written for. No namespace's keys
	// start with it. A claim's key is its file and offset, and its value is the row's key.
	claimPrefix = namespaceEnd
)

func claimKey(file uint64, offset int64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{claimPrefix}, file), uint64(offset))
}

// sweeper removes the bulk files that no row refers to, and empties into the engine those that
// few do, so that a straggler does not keep a whole file.
type sweeper struct {
	*DB
	// sparse holds the files that will be emptied if they stay as they are.
	sparse map[uint64]sighting
	// surveyTime is how long the last sweep spent looking. It grows with the store.
	surveyTime time.Duration
}

type sighting struct {
	liveBytes int64
	since     time.Time
}

func (db *DB) keepSweeping(ctx context.Context) {
	s := sweeper{DB: db, sparse: map[uint64]sighting{}}
	for ticks, sweptAt := time.Tick(sweepInterval), time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		isRested := db.isHurried.Load() || time.Since(sweptAt) >= reclaimRestFactor*s.surveyTime
		if !isRested || !db.isSweepDue.Swap(false) && len(s.sparse) == 0 {
			continue
		}
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			db.health.Errorf("reclaim disk space: %v", err)
		}
		sweptAt = time.Now()
	}
}

func (s *sweeper) sweep(ctx context.Context) (failures error) {
	if s.bulk.newest.Load() == 0 || s.enter() != nil {
		return nil
	}
	defer s.gate.RUnlock()
	files, failures := s.bulk.list()
	s.surveyTime = 0
	for _, file := range files {
		if ctx.Err() != nil {
			break
		}
		isDue, err := s.isDue(file)
		if isDue {
			err = s.remove(file)
		}
		failures = errors.Join(failures, err)
	}
	return nameCorruption(failures)
}

// isDue reports whether a file should go now. It may overlook a commit under way; remove does not.
func (s *sweeper) isDue(file uint64) (bool, error) {
	defer func(began time.Time) { s.surveyTime += time.Since(began) }(time.Now())
	last, wasSparse := s.sparse[file]
	delete(s.sparse, file)
	if s.bulk.isGrowing(file) {
		return false, nil
	}
	info, err := s.fs.Stat(s.bulk.path(file))
	if err != nil {
		return false, err
	}
	claims, live, err := s.survey(file)
	var liveBytes int64
	for _, row := range live {
		liveBytes += row.length
	}
	switch {
	case err != nil, float64(liveBytes) > (1-s.garbageRatio())*float64(info.Size()):
		return false, err
	case liveBytes == 0 && len(claims) > 0 && file < s.bulk.newest.Load():
		return true, nil
	case !wasSparse || last.liveBytes != liveBytes:
		last = sighting{liveBytes, time.Now()}
	case time.Since(last.since) >= settleTime:
		return true, nil
	}
	s.sparse[file] = last
	return false, nil
}

// survey returns the keys of a file's claims, and the rows that still refer to it.
func (db *DB) survey(file uint64) (claims [][]byte, live []bulkRow, _ error) {
	iter, err := db.engine.NewIter(&pebble.IterOptions{LowerBound: claimKey(file, 0), UpperBound: claimKey(file+1, 0)})
	if err != nil {
		return nil, nil, err
	}
	rows, err := db.engine.NewIter(&pebble.IterOptions{UseL6Filters: true})
	if err != nil {
		return nil, nil, closeIter(iter, err)
	}
	for ok := iter.First(); ok && err == nil; ok = iter.Next() {
		claims = append(claims, bytes.Clone(iter.Key()))
		var r reference
		if r, err = referenceAt(rows, iter.Value()); r.file == file && bytes.Equal(claimKey(file, r.offset), iter.Key()) {
			live = append(live, bulkRow{bytes.Clone(iter.Value()), r})
		}
	}
	return claims, live, closeIter(iter, closeIter(rows, err))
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
	// After this, every value in the file has its claim, and no more will come.
	db.bulk.commits.Lock()
	if file == db.bulk.newest.Load() {
		db.bulk.seal()
	}
	db.bulk.commits.Unlock()

	claims, live, err := db.survey(file)
	for _, row := range live {
		// A damaged value keeps its file, and the others leave it.
		err = errors.Join(err, db.moveIn(row))
	}
	if err != nil {
		return err
	}
	// This sync also covers the moves, and the deletes that the survey saw.
	release := new(pebble.Batch)
	for _, claim := range claims {
		err = errors.Join(err, release.Delete(claim, nil))
	}
	if err == nil && len(claims) > 0 {
		err = db.apply(release)
		db.hasDeleted.Store(true)
	}
	if err != nil {
		return err
	}
	if db.isSnapshotOn(file) {
		db.isSweepDue.Store(true)
		return nil
	}
	return db.fs.Remove(db.bulk.path(file))
}

// moveIn has the engine hold a row's value itself, unless the row has changed since the survey.
func (db *DB) moveIn(row bulkRow) error {
	value, err := db.bulk.read(row.reference)
	if err != nil {
		return err
	}
	db.bulk.commits.Lock()
	defer db.bulk.commits.Unlock()
	rows, err := db.engine.NewIter(nil)
	if err != nil {
		return err
	}
	current, err := referenceAt(rows, row.key)
	if err := closeIter(rows, err); err != nil || current != row.reference {
		return err
	}
	return db.health.guard(func() error { return db.engine.Set(row.key, storedWhole(value), pebble.NoSync) })
}

// isSnapshotOn waits for the reads under way, which may hold references to the file, and reports
// whether a snapshot still may.
func (db *DB) isSnapshotOn(file uint64) bool {
	db.bulk.reads.Lock()
	defer db.bulk.reads.Unlock()
	for _, newest := range db.snapshots.Range {
		if file <= newest.(uint64) {
			return true
		}
	}
	return false
}

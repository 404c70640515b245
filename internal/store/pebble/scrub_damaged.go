package pebble

import (
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
)

// emptyDamaged moves the sound values out of a retired bulk file, and cuts it to nothing. The rows of the damaged
// values still refer to it, so they stay damaged until a read or a snapshot makes up for them.
func (db *DB) emptyDamaged(file uint64) (isClean bool, _ error) {
	_, live, err := db.survey(file)
	sound := slices.DeleteFunc(live, func(row bulkRow) bool {
		_, err := db.bulk.read(row.reference)
		return errors.Is(err, store.ErrCorrupt)
	})
	for rows := range slices.Chunk(sound, rowsPerMove) {
		err = errors.Join(err, db.moveIn(rows))
	}
	// This sync covers the moves, and the deletes that the survey saw.
	if barrier := new(pebble.Batch); err == nil {
		err = errors.Join(barrier.LogData(nil, nil), db.apply(barrier))
	}
	db.bulk.reads.Lock()
	isHeld := db.isSnapshotOn(file)
	db.bulk.reads.Unlock()
	if err != nil || isHeld {
		return false, err
	}
	emptied, err := db.fs.Create(db.bulk.path(file), vfs.WriteCategoryUnspecified)
	if err != nil {
		return false, err
	}
	return true, errors.Join(emptied.Sync(), emptied.Close())
}

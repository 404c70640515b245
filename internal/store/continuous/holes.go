package continuous

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sort"

	"waybill/internal/store"
)

// Hole is the keys with From <= key < To, which a snapshot could not read from the disk.
type Hole struct {
	Namespace string `json:"namespace"`
	From      []byte `json:"from"`
	To        []byte `json:"to"`
	// IsLost is false if the snapshot has their rows all the same, from the restore point before it.
	IsLost bool `json:"lost"`
}

func (h Hole) meets(other Hole) bool {
	return h.Namespace == other.Namespace && bytes.Compare(h.From, other.To) < 0 && bytes.Compare(other.From, h.To) < 0
}

func (m manifest) lost() []Hole {
	return slices.DeleteFunc(slices.Clone(m.Holes), func(h Hole) bool { return !h.IsLost })
}

// recallAttempts tells a fault of the archive, which passes, from a restore point that is itself damaged.
const recallAttempts = 3

// fillHoles takes the rows that the disk has lost from the chain's previous snapshot and the commits since. Another
// chain would not do: a row may have changed in the gap, by an erasure too.
func (w *snapshotWriter) fillHoles(ctx context.Context, previous manifest) (ok bool) {
	var found *recalled
	err := errors.New("no earlier snapshot leads up to this one")
	for attempt := 0; previous.ID != "" && err != nil && attempt < recallAttempts; attempt++ {
		// The flush waits out an outage.
		if !w.flush(ctx) || !w.shipper.awaitShipped(ctx, w.chain, w.First) {
			return false
		}
		found, err = w.recall(ctx, previous)
	}
	if err == nil {
		for namespace, rows := range found.rows {
			for key, value := range rows {
				if w.add(ctx, namespace, []byte(key), value) != nil {
					return false
				}
			}
		}
	}
	lostBefore := previous.lost()
	for i, hole := range w.Holes {
		w.Holes[i].IsLost = err != nil || found.isPartial || slices.ContainsFunc(lostBefore, hole.meets)
	}
	if logger, lost := w.shipper.config.Logger, len(w.lost()); lost > 0 {
		logger.Error("the new snapshot lacks damaged rows, which only older restore points may have until they expire", "ranges", lost, "error", err)
	} else {
		logger.Warn("the new snapshot has the damaged rows from the restore point before it", "ranges", len(w.Holes))
	}
	return true
}

// recall gives the holes' rows as they were when this snapshot began.
func (w *snapshotWriter) recall(ctx context.Context, previous manifest) (*recalled, error) {
	p := &Point{bucket: w.shipper.config.Bucket}
	if err := p.plan(ctx, listedSnapshot{w.chain.dir, previous.name(w.chain.dir), previous.Ready}); err != nil {
		return nil, err
	}
	count := len(previous.PartBytes) + int(w.First-previous.First)
	if len(p.objects) < count {
		return nil, errors.New("the archive lacks some of the commits since the previous snapshot")
	}
	p.objects = p.objects[:count]
	found := &recalled{holes: map[string][]Hole{}, rows: map[string]map[string][]byte{}, roomBytes: 2 * w.chain.maxBytes}
	for _, hole := range w.Holes {
		found.holes[hole.Namespace], found.rows[hole.Namespace] = append(found.holes[hole.Namespace], hole), map[string][]byte{}
	}
	_, err := p.read(ctx, func(int64) {}, found.apply)
	return found, err
}

// recalled keeps only each row's last value, since an earlier one may have been erased.
type recalled struct {
	// holes are in the order of their keys.
	holes     map[string][]Hole
	rows      map[string]map[string][]byte
	roomBytes int
	isPartial bool
}

func (r *recalled) apply(namespace string, batch *store.Batch) error {
	holes, rows := r.holes[namespace], r.rows[namespace]
	for _, deleted := range batch.RangeDeletes {
		maps.DeleteFunc(rows, func(key string, value []byte) bool {
			goes := key >= string(deleted.From) && (deleted.To == nil || key < string(deleted.To))
			if goes {
				r.roomBytes += len(value)
			}
			return goes
		})
	}
	for _, w := range batch.Writes {
		i := sort.Search(len(holes), func(i int) bool { return bytes.Compare(w.Key, holes[i].To) < 0 })
		if i == len(holes) || bytes.Compare(w.Key, holes[i].From) < 0 {
			continue
		}
		r.roomBytes += len(rows[string(w.Key)])
		if delete(rows, string(w.Key)); len(w.Value) > r.roomBytes {
			r.isPartial = true
		} else if !w.Delete {
			rows[string(w.Key)], r.roomBytes = bytes.Clone(w.Value), r.roomBytes-len(w.Value)
		}
	}
	return nil
}

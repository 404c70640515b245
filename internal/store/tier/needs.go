package tier

import (
	"bytes"
	"context"
	"errors"
	"maps"

	"waybill/internal/store"
)

// Need is an object that holds the only copy of some rows.
type Need struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Bytes     int64  `json:"bytes"`
}

func appendNeed(needs []Need, namespace string, o *object) []Need {
	if o.state != moved {
		return needs
	}
	return append(needs, Need{namespace, o.name, o.bytes})
}

// NeedsIn lists the objects under a directory of the bucket that a database needs.
func NeedsIn(ctx context.Context, db store.Database, dir string) (needs []Need, _ error) {
	names, err := db.Namespaces()
	for i := 0; i < len(names) && err == nil; i++ {
		needs, err = appendNeedsOf(ctx, needs, db, names[i], dir)
	}
	return needs, err
}

func appendNeedsOf(ctx context.Context, needs []Need, db store.Database, namespace, dir string) ([]Need, error) {
	if tiered, is := db.(snapshots); is {
		db = tiered.Database // Its snapshots hide the rows of the objects.
	}
	view, err := db.Snapshot(ctx, namespace)
	if err != nil {
		return nil, err
	}
	err = eachObject(ctx, view, under(objectPrefix), func(o *object) (bool, error) {
		if o.in(dir) {
			needs = appendNeed(needs, namespace, o)
		}
		return true, nil
	})
	return needs, errors.Join(err, view.Close())
}

// NeedTracker tells from a store's commits alone which objects it needs. It holds the objects' rows, by namespace and key.
type NeedTracker map[string]map[string][]byte

// Apply takes the commits in their order.
func (t NeedTracker) Apply(namespace string, batch *store.Batch) {
	if t[namespace] == nil {
		t[namespace] = map[string][]byte{}
	}
	rows, objects := t[namespace], under(objectPrefix)
	for _, r := range batch.RangeDeletes {
		deleted := keys{string(r.From), string(r.To)}
		if r.To == nil {
			deleted.to = objects.to
		}
		if deleted.meets(objects) {
			maps.DeleteFunc(rows, func(key string, _ []byte) bool { return deleted.has([]byte(key)) })
		}
	}
	for i := range batch.Writes {
		if w := &batch.Writes[i]; !objects.has(w.Key) {
			continue
		} else if w.Delete {
			delete(rows, string(w.Key))
		} else {
			rows[string(w.Key)] = bytes.Clone(w.Value)
		}
	}
}

// Needs passes over a row that is damaged, since that names no object.
func (t NeedTracker) Needs() (needs []Need) {
	for namespace, rows := range t {
		for key, row := range rows {
			if o, err := decodeObject([]byte(key), row); err == nil {
				needs = appendNeed(needs, namespace, o)
			}
		}
	}
	return needs
}

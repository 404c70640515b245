package global

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/store"
	"waybill/internal/store/backup"
)

// View is all the documents as of one moment. The zero value has none. Its values must not be changed.
type View struct {
	byKind map[string]map[string][]byte
	// revision is random, so that a database that has gone back in time is not taken for unchanged.
	revision string
}

// Get returns nil if there is none.
func (v View) Get(kind, name string) []byte { return v.byKind[kind][name] }

// Names lists the documents of a kind, in order.
func (v View) Names(kind string) []string { return slices.Sorted(maps.Keys(v.byKind[kind])) }

// Count is how many documents of a kind there are.
func (v View) Count(kind string) int { return len(v.byKind[kind]) }

// Decode reads every document of a kind as JSON, by name. One that does not decode is ErrDamaged.
func Decode[T any](v View, kind string) (map[string]T, error) {
	all := make(map[string]T, len(v.byKind[kind]))
	for name, value := range v.byKind[kind] {
		var item T
		if err := json.Unmarshal(value, &item); err != nil {
			return nil, errs.Damaged("%s %q: %v", kind, name, err)
		}
		all[name] = item
	}
	return all, nil
}

// Read loads the documents from a store of store.GlobalNamespace.
func Read(ctx context.Context, s store.Store) (View, error) {
	if err := backup.RequireWhole(ctx, s); err != nil {
		return View{}, err
	}
	v := View{byKind: map[string]map[string][]byte{}}
	err := rows.NewReader(s).Each(ctx, rows.Document.All(), func(k rows.Key, value []byte) error {
		kind, name, _ := strings.Cut(string(k[1:]), "\x00")
		v.set(kind, name, value)
		return nil
	})
	v.revision = string(v.Get(revisionKind, ""))
	return v, err
}

func (v View) set(kind, name string, value []byte) {
	if value == nil {
		delete(v.byKind[kind], name)
		return
	}
	if v.byKind[kind] == nil {
		v.byKind[kind] = map[string][]byte{}
	}
	v.byKind[kind][name] = value
}

// Change is the latest documents, with what has been put so far.
type Change struct {
	View
	written []documents.Document
}

// Put writes a document. A nil value deletes it.
func (c *Change) Put(kind, name string, value []byte) {
	c.set(kind, name, value)
	c.written = append(c.written, documents.Document{Kind: kind, Name: name, Value: value})
}

// PutJSON is Put for a value that Decode will read.
func (c *Change) PutJSON(kind, name string, item any) error {
	value, err := json.Marshal(item)
	if err == nil {
		c.Put(kind, name, value)
	}
	return err
}

func (c *Change) batch() *store.Batch {
	var batch store.Batch
	for _, doc := range c.written {
		if key := documents.Key(doc.Kind, doc.Name); doc.Value == nil {
			batch.Delete(key)
		} else {
			batch.Set(key, doc.Value)
		}
	}
	return &batch
}

func (v View) clone() View {
	v.byKind = maps.Clone(v.byKind)
	for kind, named := range v.byKind {
		v.byKind[kind] = maps.Clone(named)
	}
	return v
}

// Package documents keeps small durable values for the layers above the broker, such as groups,
// sources, alerts and operators' actions.
package documents

import (
	"context"
	"strings"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/event"
	"waybill/internal/store"
)

// Limits on a document.
const (
	MaxNameBytes = 1536
	MaxBytes     = 16 << 20
)

// Document is a value under a kind and a name. A nil Value deletes it.
type Document struct {
	Kind, Name string
	Value      []byte
}

// Key is the key of a document's row. With an empty name it is the start of every key of the kind.
func Key(kind, name string) rows.Key {
	return append(append(append(rows.Document.All(), kind...), 0), name...)
}

// Validate holds documents to the limits.
func Validate(docs []Document) error {
	for _, doc := range docs {
		switch {
		case doc.Kind == "" || strings.Contains(doc.Kind, "\x00"):
			return errs.Invalid("%q is no kind of document", doc.Kind)
		case len(doc.Name) > MaxNameBytes:
			return event.TooLarge("bytes in a name", len(doc.Name), MaxNameBytes)
		case len(doc.Value) > MaxBytes:
			return event.TooLarge("bytes in a document", len(doc.Value), MaxBytes)
		}
	}
	return nil
}

// Set adds valid documents to the open commit. The lock must be held.
func Set(commits *commit.Pipeline, docs []Document) {
	for _, doc := range docs {
		commits.Set(Key(doc.Kind, doc.Name), doc.Value)
	}
}

// SizeOf is the work of a Set.
func SizeOf(docs []Document) commit.Size {
	size := commit.Size{Records: len(docs)}
	for _, doc := range docs {
		size.Bytes += len(doc.Value)
	}
	return size
}

// Begin takes the lock, and adds valid documents to a commit that has room for them.
func Begin(commits *commit.Pipeline, docs []Document) (*commit.Commit, error) {
	return commits.BeginSized(SizeOf(docs), func(int) error { Set(commits, docs); return nil })
}

// Documents is the documents of a namespace.
type Documents struct{ Current func() *commit.Pipeline }

// Put writes them atomically. The values become the broker's.
func (d Documents) Put(ctx context.Context, docs ...Document) error {
	if err := Validate(docs); err != nil {
		return err
	}
	stored, err := Begin(d.Current(), docs)
	if err != nil {
		return err
	}
	return stored.Wait(ctx)
}

// Get returns nil if there is none.
func (d Documents) Get(ctx context.Context, kind, name string) ([]byte, error) {
	k := Key(kind, name)
	docs, err := d.scan(ctx, kind, store.Range{From: k, To: k.Next()}, 1)
	if len(docs) == 0 {
		return nil, err
	}
	return docs[0].Value, err
}

// Query selects the names that start with Prefix, in order or in Reverse, after the name After.
// A Limit of zero is all.
type Query struct {
	Kind, Prefix, After string
	Reverse             bool
	Limit               int
}

// List lists documents of one kind.
func (d Documents) List(ctx context.Context, q Query) ([]Document, error) {
	prefix, after := Key(q.Kind, q.Prefix), Key(q.Kind, q.After)
	r := store.Range{From: prefix, To: prefix.End(), Reverse: q.Reverse}
	switch {
	case q.After == "":
	case q.Reverse:
		r.To = []byte(min(string(r.To), string(after)))
	default:
		r.From = []byte(max(string(r.From), string(after.Next())))
	}
	return d.scan(ctx, q.Kind, r, q.Limit)
}

// scan sees every put that has begun, and shows only what is durable.
func (d Documents) scan(ctx context.Context, kind string, r store.Range, limit int) (docs []Document, _ error) {
	commits := d.Current()
	err := commits.Barrier(ctx)
	for more := string(r.From) < string(r.To); more && err == nil; {
		if r.MaxRows = 1000; limit > 0 {
			r.MaxRows = min(r.MaxRows, limit-len(docs))
		}
		var found []store.Row
		found, err = commits.Store.Scan(ctx, r)
		for _, row := range found {
			docs = append(docs, Document{Kind: kind, Name: string(row.Key[len(kind)+2:]), Value: append([]byte{}, row.Value...)})
			if r.Reverse {
				r.To = row.Key
			} else {
				r.From = rows.Key(row.Key).Next()
			}
		}
		more = len(found) == r.MaxRows && len(docs) != limit
	}
	if err != nil {
		return nil, err
	}
	return docs, commits.Barrier(ctx)
}

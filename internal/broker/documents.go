package broker

import (
	"context"
	"strings"

	"waybill/internal/event"
	"waybill/internal/store"
)

// Limits on a document.
const (
	MaxDocumentNameBytes = 1536
	MaxDocumentBytes     = 16 << 20
)

// Document is a small durable value that a layer above keeps in the namespace, under a kind and
// a name. A nil Value deletes it.
type Document struct {
	Kind, Name string
	Value      []byte
}

func documentKey(kind, name string) key {
	return append(append(append(rowsOf(documentRow), kind...), 0), name...)
}

// PutDocuments writes them atomically.
func (n *Namespace) PutDocuments(ctx context.Context, docs ...Document) error {
	commit, err := n.BeginPutDocuments(docs...)
	if err != nil {
		return err
	}
	return commit.Wait(ctx)
}

// BeginPutDocuments is PutDocuments without the wait; calls are ordered as they are made.
// The values become the broker's.
func (n *Namespace) BeginPutDocuments(docs ...Document) (*Commit, error) {
	if err := checkDocuments(docs); err != nil {
		return nil, err
	}
	e, err := n.current()
	if err != nil {
		return nil, err
	}
	return e.beginPutDocuments(docs)
}

func (e *engine) beginPutDocuments(docs []Document) (*Commit, error) {
	return e.begin(func() error {
		e.setDocuments(docs)
		return nil
	})
}

func checkDocuments(docs []Document) error {
	for _, doc := range docs {
		switch {
		case doc.Kind == "" || strings.Contains(doc.Kind, "\x00"):
			return invalid("%q is no kind of document", doc.Kind)
		case len(doc.Name) > MaxDocumentNameBytes:
			return event.TooLarge("bytes in a name", len(doc.Name), MaxDocumentNameBytes)
		case len(doc.Value) > MaxDocumentBytes:
			return event.TooLarge("bytes in a document", len(doc.Value), MaxDocumentBytes)
		}
	}
	return nil
}

func (e *engine) setDocuments(docs []Document) {
	for _, doc := range docs {
		e.set(documentKey(doc.Kind, doc.Name), doc.Value)
	}
}

// Document returns nil if there is none.
func (n *Namespace) Document(ctx context.Context, kind, name string) ([]byte, error) {
	k := documentKey(kind, name)
	docs, err := n.scanDocuments(ctx, kind, store.Range{From: k, To: k.next()}, 1)
	if len(docs) == 0 {
		return nil, err
	}
	return docs[0].Value, err
}

// DocumentQuery selects the names that start with Prefix, in order or in Reverse, after the name
// After. A Limit of zero is all.
type DocumentQuery struct {
	Kind, Prefix, After string
	Reverse             bool
	Limit               int
}

// Documents lists documents of one kind.
func (n *Namespace) Documents(ctx context.Context, q DocumentQuery) ([]Document, error) {
	prefix, after := documentKey(q.Kind, q.Prefix), documentKey(q.Kind, q.After)
	r := store.Range{From: prefix, To: prefix.end(), Reverse: q.Reverse}
	switch {
	case q.After == "":
	case q.Reverse:
		r.To = []byte(min(string(r.To), string(after)))
	default:
		r.From = []byte(max(string(r.From), string(after.next())))
	}
	return n.scanDocuments(ctx, q.Kind, r, q.Limit)
}

// scanDocuments sees every put that has begun, and shows only what is durable.
func (n *Namespace) scanDocuments(ctx context.Context, kind string, r store.Range, limit int) (docs []Document, _ error) {
	e, err := n.current()
	if err == nil {
		err = e.barrier(ctx)
	}
	for more := string(r.From) < string(r.To); more && err == nil; {
		if r.MaxRows = MaxPage; limit > 0 {
			r.MaxRows = min(MaxPage, limit-len(docs))
		}
		var found []store.Row
		found, err = e.scan(ctx, r)
		for _, row := range found {
			docs = append(docs, Document{Kind: kind, Name: string(row.Key[len(kind)+2:]), Value: append([]byte{}, row.Value...)})
			if r.Reverse {
				r.To = row.Key
			} else {
				r.From = key(row.Key).next()
			}
		}
		more = len(found) == r.MaxRows && len(docs) != limit
	}
	if err != nil {
		return nil, err
	}
	return docs, e.barrier(ctx)
}

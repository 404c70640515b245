package documents

import (
	"context"

	"waybill/internal/broker/rows"
)

// Stored is the documents in a store that nothing is writing to.
type Stored struct{ Rows rows.Reader }

// List lists the documents of the query's kind and prefix.
func (s Stored) List(ctx context.Context, q Query) (docs []Document, _ error) {
	err := s.Rows.Each(ctx, Key(q.Kind, q.Prefix), func(k rows.Key, value []byte) error {
		docs = append(docs, Document{Kind: q.Kind, Name: string(k[len(Key(q.Kind, "")):]), Value: append([]byte{}, value...)})
		return nil
	})
	return docs, err
}

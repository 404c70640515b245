package rows

import (
	"context"
	"errors"
	"fmt"

	"waybill/internal/broker/errs"
	"waybill/internal/event/pack"
	"waybill/internal/store"
)

// ErrOrphan is for a row whose topic or subscription is not stored.
var ErrOrphan = errors.New("it belongs to nothing")

// StoreError puts a store's error in the broker's words.
func StoreError(err error) error {
	switch {
	case err == nil, errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, store.ErrCorrupt):
		return fmt.Errorf("%w: %w", errs.ErrDamaged, err)
	}
	return fmt.Errorf("%w: %w", errs.ErrUnavailable, err)
}

// Reader reads a store. It is never called under the namespace's lock.
type Reader struct{ store store.Store }

// NewReader reads from s.
func NewReader(s store.Store) Reader { return Reader{s} }

// Get returns the value of each key, or nil where there is none.
func (r Reader) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	values, err := r.store.Get(ctx, keys...)
	return values, StoreError(err)
}

// Scan returns the rows of a range as of one moment.
func (r Reader) Scan(ctx context.Context, keys store.Range) ([]store.Row, error) {
	found, err := r.store.Scan(ctx, keys)
	return found, StoreError(err)
}

// Each visits the rows whose keys start with prefix, reading a bounded number at a time. Each key has its kind's length.
func (r Reader) Each(ctx context.Context, prefix Key, visit func(k Key, value []byte) error) error {
	kind := kinds[Kind(prefix[0])]
	for from := prefix; ; {
		found, err := r.Scan(ctx, store.Range{From: from, To: prefix.End(), MaxRows: 4096, MaxBytes: 4 << 20})
		if err != nil || len(found) == 0 {
			return err
		}
		for _, row := range found {
			if kind.keyBytes != 0 && len(row.Key) != kind.keyBytes {
				return errs.Damaged("%s in row %x: %v", kind.name, row.Key, pack.ErrDamaged)
			}
			if err := visit(row.Key, row.Value); err != nil {
				return err
			}
		}
		from = Key(found[len(found)-1].Key).Next()
	}
}

// Decode is Each for all rows of a kind, where any error of decode means that the row is damaged.
func (r Reader) Decode(ctx context.Context, kind Kind, decode func(k Key, value []byte) error) error {
	return r.Each(ctx, kind.All(), func(k Key, value []byte) error {
		if err := decode(k, value); err != nil {
			return errs.Damaged("%s in row %x: %v", kinds[kind].name, []byte(k), err)
		}
		return nil
	})
}

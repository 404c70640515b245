package broker

import (
	"context"
	"fmt"
	"sync/atomic"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/store"
)

// ErrStandIn is in the error of a change that a stand-in would have had to store.
var ErrStandIn = fmt.Errorf("the namespace was %w, and was opened only to be read", errs.ErrNotFound)

// StandIn answers reads for a namespace that does not exist, as a new one would. It stores nothing,
// fails every change, and closes when ctx ends. prepare, if set, adds what every namespace starts with.
func StandIn(ctx context.Context, name string, opts Options, prepare func(context.Context, *Namespace)) (*Namespace, error) {
	if err := catalog.ValidateName("namespace", name); err != nil {
		return nil, err
	}
	empty := &emptyStore{}
	opts.Logger, opts.TracerOf, opts.Archive = nil, nil, nil
	n, err := Open(ctx, name, func(context.Context) (store.Store, error) { return empty, nil }, opts)
	if err != nil {
		return nil, err
	}
	if prepare != nil {
		prepare(ctx, n)
	}
	empty.readOnly.Store(true)
	n.standIn = true
	context.AfterFunc(ctx, func() { _ = n.Close() }) // It has nothing to store.
	return n, nil
}

// IsStandIn reports whether n came from StandIn. It then never shows what the real namespace gains.
func (n *Namespace) IsStandIn() bool { return n.standIn }

// emptyStore has no rows. Until it is readOnly it takes commits and forgets them, which is enough
// for settings, since the engine keeps those in memory.
type emptyStore struct{ readOnly atomic.Bool }

func (s *emptyStore) Commit(context.Context, *store.Batch) error {
	if s.readOnly.Load() {
		return ErrStandIn
	}
	return nil
}

func (*emptyStore) Get(_ context.Context, keys ...[]byte) ([][]byte, error) {
	return make([][]byte, len(keys)), nil
}

func (*emptyStore) Scan(context.Context, store.Range) ([]store.Row, error) { return nil, nil }

func (*emptyStore) Scrub(context.Context) error { return nil }

func (*emptyStore) Close() error { return nil }

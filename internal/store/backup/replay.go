package backup

import (
	"context"

	"waybill/internal/store"
)

// Replay is Restore for a source that gives commits in order, and not rows. It joins them into larger
// ones, so a batch's keys and values must stay as they are after apply has returned.
func Replay(ctx context.Context, db store.Database, only string, source func(apply func(namespace string, batch *store.Batch) error) error) error {
	r := replayer{loader: loader{stores: map[string]store.Store{}}, pending: map[string]*store.Batch{}}
	defer r.close()
	if err := r.start(ctx, db, only); err != nil {
		return err
	}
	err := source(func(namespace string, batch *store.Batch) error {
		if only != "" && namespace != only {
			return ctx.Err()
		}
		return r.apply(ctx, db, namespace, batch)
	})
	if err != nil {
		return err
	}
	if err := r.commitAll(ctx); err != nil {
		return err
	}
	return r.finish(ctx)
}

// replayer keeps a batch for each namespace, since their commits come mixed.
type replayer struct {
	loader
	pending                    map[string]*store.Batch
	pendingBytes, pendingCount int
}

func (r *replayer) apply(ctx context.Context, db store.Database, namespace string, batch *store.Batch) error {
	if err := r.begin(ctx, db, namespace); err != nil {
		return err
	}
	// A batch's range deletes come before all its writes, so they must start one. They may take the mark with them.
	if len(batch.RangeDeletes) > 0 || r.pending[namespace] == nil {
		if err := r.commit(ctx, namespace); err != nil {
			return err
		}
		r.pending[namespace] = &store.Batch{RangeDeletes: batch.RangeDeletes, Writes: []store.Write{{Key: unfinishedKey}}}
	}
	pending := r.pending[namespace]
	pending.Writes = append(pending.Writes, batch.Writes...)
	r.pendingCount += len(batch.Writes)
	for i := range batch.Writes {
		r.pendingBytes += len(batch.Writes[i].Value)
	}
	if r.pendingBytes < restoreBatchBytes && r.pendingCount < restoreBatchRows {
		return nil
	}
	return r.commitAll(ctx)
}

func (r *replayer) commit(ctx context.Context, namespace string) error {
	batch := r.pending[namespace]
	if delete(r.pending, namespace); batch == nil {
		return nil
	}
	return r.stores[namespace].Commit(ctx, batch)
}

func (r *replayer) commitAll(ctx context.Context) error {
	r.pendingBytes, r.pendingCount = 0, 0
	for namespace := range r.pending {
		if err := r.commit(ctx, namespace); err != nil {
			return err
		}
	}
	return nil
}

package broker

import (
	"context"

	"waybill/internal/broker/documents"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/event"
)

// Erase discards the deliveries of some events, and then deletes every row's share of them. If it is
// cut short, a second call does the rest. The store's files may hold them until Scrub.
//
// tally runs under the namespace's lock. Its document commits with the discards that it is told of, so
// a count kept there is exact after a crash.
func (n *Namespace) Erase(ctx context.Context, erasure *log.Erasure, tally func(discarded int64) documents.Document) error {
	e := n.engine.Load()
	discarded := func(count int64) { documents.Set(e.commits, []documents.Document{tally(count)}) }
	err := e.log.Erase(ctx, erasure, e.compactor, e.indexer, func(ids []event.ID) error { return e.delivery.EraseRecords(ctx, ids, discarded) })
	if err == nil {
		err = e.delivery.EraseRemains(ctx, erasure)
	}
	if err != nil {
		return err
	}
	return e.commits.Barrier(ctx)
}

// Scrub returns once the store has destroyed all that the namespace has deleted or replaced so far.
func (n *Namespace) Scrub(ctx context.Context) error {
	e := n.engine.Load()
	if err := e.commits.Barrier(ctx); err != nil {
		return err
	}
	return rows.StoreError(e.store.Scrub(ctx))
}

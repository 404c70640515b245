package delivery

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
)

// eachSubscription includes the deleted ones that still have records, and passes over one that goes meanwhile.
func (d *Dispatcher) eachSubscription(visit func(*subscription) error) error {
	all, err := commit.View(d.commits, func() ([]*subscription, error) { return slices.Collect(maps.Values(d.subscriptions)), nil })
	for i := 0; i < len(all) && err == nil; i++ {
		if err = visit(all[i]); errors.Is(err, errs.ErrNotFound) {
			err = nil
		}
	}
	return err
}

// EraseRecords settles every record of some events, which are in order, and deletes their attempts and
// corrections. discarded is called under the lock, in the commit that gives up that many deliveries.
func (d *Dispatcher) EraseRecords(ctx context.Context, ids []event.ID, discarded func(count int64)) error {
	seqs := make([]uint64, len(ids))
	for i, id := range ids {
		seqs[i] = id.Seq
	}
	return d.eachSubscription(func(s *subscription) error {
		pages, err := d.recordedByPage(ctx, s, seqs)
		for len(pages) > 0 && err == nil {
			var limit int
			if limit, err = d.giveWay(ctx, s); err == nil {
				limit = min(limit, len(pages))
				pages, err = pages[limit:], d.eraseAt(ctx, s, slices.Concat(pages[:limit]...), discarded)
			}
		}
		return err
	})
}

// erasurePages bounds the pages that an erasure reads at once.
const erasurePages = 128

// recordedByPage returns those of some sequence numbers that have a record, page by page. The store
// may be behind about what a record has become, but an event that is being erased gets no new one.
func (d *Dispatcher) recordedByPage(ctx context.Context, s *subscription, seqs []uint64) (byPage [][]uint64, _ error) {
	for slice := range slices.Chunk(seqs, erasurePages) {
		pages, err := d.pagesHolding(ctx, s, slice)
		if err != nil {
			return nil, err
		}
		for _, page := range pages {
			byPage = append(byPage, slices.DeleteFunc(slices.Clone(slice), func(seq uint64) bool { return page.Find(seq) == nil }))
		}
	}
	return byPage, nil
}

func (d *Dispatcher) eraseAt(ctx context.Context, s *subscription, seqs []uint64, discarded func(count int64)) error {
	stored, err := d.withPages(ctx, s, func() ([]ledger.Page, error) { return d.pagesHolding(ctx, s, seqs) }, func() error {
		var count int64
		for _, seq := range seqs {
			if r := s.ledger.Window.Find(seq); r != nil && d.erase(s, r) {
				count++
			}
		}
		if d.commits.Open().Records += len(seqs); count > 0 {
			discarded(count)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return stored.Wait(ctx)
}

func (d *Dispatcher) erase(s *subscription, r *ledger.Record) (discarded bool) {
	if d.resolve(s, r); r.State == ledger.Uncommitted {
		if u := s.uncommitted[r.Transaction()]; u != nil {
			u.left--
		}
	}
	if r.Corrected() { // The open commit may have the row, where a range would not reach it.
		d.commits.Set(s.key(rows.CorrectedBody, r.Event.Seq), nil)
	}
	return s.ledger.Erase(d.commits.Now, r)
}

// EraseRemains removes what can outlive a key's events: the histories of their records, and a replay that names the key.
func (d *Dispatcher) EraseRemains(ctx context.Context, e *log.Erasure) error {
	defer d.keyListing.Store(nil)
	return d.eachSubscription(func(s *subscription) error {
		for _, kind := range []rows.Kind{rows.Attempt, rows.Correction} {
			if err := d.eraseHistories(ctx, s, kind, e); err != nil {
				return err
			}
		}
		return d.outlastReplay(ctx, s, e.Key)
	})
}

// eraseHistories goes by the rows of one kind, since most records have none. With the event gone, a
// record's hash is all that tells its key. A collision would cost a settled record its history, and no more.
func (d *Dispatcher) eraseHistories(ctx context.Context, s *subscription, kind rows.Kind, e *log.Erasure) error {
	const recordKeyBytes = 13
	hash := event.HashKey(e.Key)
	for from := uint64(0); from < e.Before; {
		found, err := d.commits.Store.Scan(ctx, store.Range{From: s.key(kind, from), To: s.key(kind, e.Before), MaxRows: erasurePages})
		if len(found) == 0 {
			return err
		}
		seqs := make([]uint64, len(found))
		for i, row := range found {
			seqs[i] = rows.Key(row.Key[:recordKeyBytes]).Last64()
		}
		seqs = slices.Compact(seqs)
		from = seqs[len(seqs)-1] + 1
		pages, err := d.pagesHolding(ctx, s, seqs)
		var orphans []uint64
		for _, page := range pages {
			for _, r := range page.Records {
				if _, listed := slices.BinarySearch(seqs, r.Event.Seq); !listed || r.KeyHash != hash || !r.Settled() {
					continue
				}
				ev, topic, err := d.log.Kept(ctx, &log.Reader{}, r.Event)
				if err != nil {
					return err
				} else if ev == nil && e.Covers(topic) {
					orphans = append(orphans, r.Event.Seq)
				}
			}
		}
		for slice := range slices.Chunk(orphans, ledger.SlicePages) {
			if err == nil {
				err = d.eraseAt(ctx, s, slice, func(int64) {})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// outlastReplay waits for a cursor whose row holds the key. It may have other events to deliver.
func (d *Dispatcher) outlastReplay(ctx context.Context, s *subscription, key []byte) error {
	const poll = 20 * time.Millisecond
	for {
		named, err := commit.View(d.commits, func() (bool, error) { return s.cursor != nil && bytes.Equal(s.cursor.choice.key, key), nil })
		if !named {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(poll):
		}
	}
}

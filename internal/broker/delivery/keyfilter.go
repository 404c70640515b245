package delivery

import (
	"context"
	"math"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/rows"
	"waybill/internal/core/keyindex"
	"waybill/internal/core/ledger"
	"waybill/internal/store"
)

// beginFilter gives a new filter the keys that the index has not reached, or else brings the index nearer.
func (d *Dispatcher) beginFilter(ctx context.Context, s *subscription) error {
	x := &s.keys
	var recent segment
	var filter *keyindex.Filter
	_, err := d.withPagesAtOnce(ctx, s, func() ([]ledger.Page, error) {
		room, err := commit.View(d.commits, func() (int, error) { return s.ledger.Window.FilterRoom(), nil })
		if recent.last = true; err != nil || !keyindex.FilterFits(int(x.inUse().runs), room) {
			return nil, err
		}
		if recent, err = d.readSegment(ctx, s, x.inUse().upTo); err != nil || !recent.last {
			return nil, err
		}
		if filter = keyindex.NewFilter(int(x.inUse().runs)+recent.Runs, room); filter != nil {
			for bucket, row := range recent.ByBucket {
				_ = filter.AddRow(bucket, row) // just encoded
			}
		}
		return nil, nil
	}, func() error {
		d.keepSegment(s, recent)
		if recent.last {
			s.ledger.Window.BeginFilter(filter)
			x.filling, x.fillFrom, x.unfiltered, x.refilter = filter, s.bucketKey(x.inUse(), 0), filter == nil, false
		}
		return nil
	})
	return err
}

// fillFilter gives a slice of the postings to the filter. Nothing is parked meanwhile, so nothing else
// writes to it. A slice is short, because look-ups wait for it.
func (d *Dispatcher) fillFilter(ctx context.Context, s *subscription) error {
	x := &s.keys
	var found []store.Row
	_, err := d.withPagesAtOnce(ctx, s, func() (_ []ledger.Page, err error) {
		const sliceBytes = 256 << 10
		found, err = d.commits.Store.Scan(ctx, store.Range{From: x.fillFrom, To: s.bucketKey(x.inUse(), keyindex.Buckets), MaxRows: math.MaxInt32, MaxBytes: sliceBytes})
		for _, row := range found {
			if x.filling.AddRow(bucketOf(row.Key), row.Value) != nil {
				return nil, errKeyIndexDamaged
			}
		}
		return nil, err
	}, func() error {
		if len(found) > 0 {
			x.fillFrom = rows.Key(found[len(found)-1].Key).Next()
		} else {
			s.ledger.Window.EndFilter()
			x.filling = nil
		}
		return nil
	})
	return err
}

package delivery

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
)

// Checked counts the records that Check read.
type Checked struct{ Records, Pending, DeadLetters int64 }

// Check verifies, where nothing is writing, that every row decodes and that counters and markers
// agree with the records. It tells pins of each unsettled one.
func (d *Dispatcher) Check(ctx context.Context, pins *log.Check) (checked Checked, _ error) {
	for _, id := range slices.Sorted(maps.Keys(d.subscriptions)) {
		if err := d.checkRecords(ctx, d.subscriptions[id], pins, &checked); err != nil {
			return checked, fmt.Errorf("subscription %q: %w", d.subscriptions[id].Name, err)
		}
	}
	return checked, d.commits.Store.Decode(ctx, rows.Attempt, func(_ rows.Key, value []byte) error {
		_, err := ledger.DecodeAttempt(value)
		return err
	})
}

func (d *Dispatcher) checkRecords(ctx context.Context, s *subscription, pins *log.Check, checked *Checked) error {
	var counted ledger.Counters
	markers := map[string][]byte{}
	var lastSeq uint64
	err := d.commits.Store.Each(ctx, rows.Page.Of(s.id), func(k rows.Key, value []byte) error {
		page, err := decodePage(s, k.Last64(), value)
		if err != nil {
			return err
		}
		if len(page.Records) == 0 || page.First <= lastSeq {
			return errs.Damaged("page %d is empty or overlaps the one before", page.First)
		}
		lastSeq = page.Records[len(page.Records)-1].Event.Seq
		summary := ledger.Summarize(page.Records)
		if summary.Active {
			markers[string(s.key(rows.ActiveMarker, page.First))] = encodeActiveMarker(summary)
		}
		if summary.OldestDeath != 0 {
			markers[string(s.key(rows.DeadMarker, page.First))] = []byte{}
		}
		for _, r := range page.Records {
			checked.Records++
			counted.Count(r, 1)
			if !r.Settled() && !pins.Need(r.Event) {
				return errs.Damaged("event %s has an unsettled record and no pin", r.Event)
			}
		}
		return nil
	})
	for _, kind := range unsettledMarkers {
		err = cmp.Or(err, d.commits.Store.Each(ctx, kind.Of(s.id), func(k rows.Key, value []byte) error {
			if want, ok := markers[string(k)]; !ok || !bytes.Equal(want, value) {
				return errs.Damaged("the marker of page %d does not describe it", k.Last64())
			}
			delete(markers, string(k))
			return nil
		}))
	}
	switch {
	case err != nil:
		return err
	case len(markers) > 0:
		return errs.Damaged("%d pages of unsettled records have no marker", len(markers))
	case lastSeq >= d.commits.NextSeq:
		return errs.Damaged("a record has a sequence number that was never given")
	}
	checked.Pending += ledger.Sum(&counted.Pending)
	checked.DeadLetters += ledger.Sum(&counted.Dead)
	return d.checkCounters(ctx, s, &counted)
}

// checkCounters reads the row again, because loading has already ended the volatile leases in memory.
func (d *Dispatcher) checkCounters(ctx context.Context, s *subscription, counted *ledger.Counters) error {
	fresh := ledger.New(ledger.Policy{}, 0, nil)
	err := d.commits.Store.Each(ctx, rows.Header.Of(s.id), func(_ rows.Key, value []byte) error { return fresh.RestoreHeader(value) })
	stored := fresh.Counters()
	if err == nil && (stored.Pending != counted.Pending || stored.Dead != counted.Dead ||
		stored.InFlight != counted.InFlight || stored.WaitingBytes != counted.WaitingBytes) {
		return errs.Damaged("its counters say %d pending and %d dead, and its records %d and %d",
			ledger.Sum(&stored.Pending), ledger.Sum(&stored.Dead), ledger.Sum(&counted.Pending), ledger.Sum(&counted.Dead))
	}
	return err
}

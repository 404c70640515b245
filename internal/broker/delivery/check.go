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
	"waybill/internal/core/keyindex"
	"waybill/internal/core/ledger"
	"waybill/internal/store"
)

// Checked counts the records that Check read.
type Checked struct{ Records, Pending, DeadLetters int64 }

// Check verifies, where nothing is writing, that every row decodes and that counters and markers
// agree with the records. It tells pins of each unsettled one.
func (d *Dispatcher) Check(ctx context.Context, pins *log.Check) (checked Checked, _ error) {
	corrected := correctedRecords{}
	for _, id := range slices.Sorted(maps.Keys(d.subscriptions)) {
		if err := d.checkRecords(ctx, d.subscriptions[id], pins, corrected, &checked); err != nil {
			return checked, fmt.Errorf("subscription %q: %w", d.subscriptions[id].Name, err)
		}
	}
	if err := d.checkCorrections(ctx, corrected); err != nil {
		return checked, err
	}
	return checked, d.commits.Store.Decode(ctx, rows.Attempt, func(_ rows.Key, value []byte) error {
		_, err := ledger.DecodeAttempt(value)
		return err
	})
}

// expectedRows is the rows that follow from a subscription's pages, and are not among them.
type expectedRows map[string][]byte

var derivedKinds = []rows.Kind{rows.OpenMarker, rows.DeadMarker, rows.LaneEntry, rows.LaneHead}

func (d *Dispatcher) checkRecords(ctx context.Context, s *subscription, pins *log.Check, corrected correctedRecords, checked *Checked) error {
	// The header is read again, because loading has already ended the volatile leases in memory.
	audit := ledger.NewAudit(s.policy())
	err := d.commits.Store.Each(ctx, rows.Header.Of(s.id), func(_ rows.Key, value []byte) error { return audit.RestoreHeader(value) })
	expected, heads := expectedRows{}, map[ledger.Lane]ledger.Entry{}
	err = cmp.Or(err, d.commits.Store.Each(ctx, rows.Page.Of(s.id), func(k rows.Key, value []byte) error {
		page, err := decodePage(s, k.Last64(), value)
		if err != nil {
			return err
		}
		if err := audit.Add(page); err != nil {
			return errs.Damaged("%v", err)
		}
		if page.Last() >= d.commits.NextSeq {
			return errs.Damaged("a record has a sequence number that was never given")
		}
		expected.addPage(s, page, heads)
		for _, r := range page.Records {
			if checked.Records++; !r.Settled() && !pins.Need(r.Event) {
				return errs.Damaged("event %s has an unsettled record and no pin", r.Event)
			}
			if r.Corrected() {
				corrected[recordID{s.id, r.Event.Seq}] = r
			}
			if err := s.checkUncommitted(page, r); err != nil {
				return err
			}
		}
		return nil
	}))
	for lane, head := range heads {
		expected[string(s.laneKey(rows.LaneHead, lane))] = encodeHead(ledger.Head{Entry: head})
	}
	for _, kind := range derivedKinds {
		err = cmp.Or(err, d.commits.Store.Each(ctx, kind.Of(s.id), func(k rows.Key, value []byte) error {
			if want, ok := expected[string(k)]; !ok || !bytes.Equal(want, value) {
				return errs.Damaged("the marker in row %x does not describe its page", []byte(k))
			}
			delete(expected, string(k))
			return nil
		}))
	}
	err = cmp.Or(err, d.commits.Store.Each(ctx, rows.Postings.Of(s.id), func(k rows.Key, value []byte) error {
		return eachPosting(s, store.Row{Key: k, Value: value}, nil, func(keyindex.Prefix, keyindex.Run) {})
	}))
	if err != nil {
		return err
	}
	if len(expected) > 0 {
		return errs.Damaged("%d markers of pages of unsettled records are missing", len(expected))
	}
	counted, err := audit.Finish()
	if err != nil {
		return errs.Damaged("%v", err)
	}
	if s.Deleted { // Its records are only waiting to be cleared away.
		return nil
	}
	checked.Pending += ledger.Sum(&counted.Pending)
	checked.DeadLetters += ledger.Sum(&counted.Dead)
	return nil
}

func (expected expectedRows) addPage(s *subscription, page ledger.Page, heads map[ledger.Lane]ledger.Entry) {
	summary := page.Summary()
	if summary.Open() {
		expected[string(s.key(rows.OpenMarker, page.First))] = encodeOpenMarker(summary)
	}
	if summary.OldestDeath != 0 {
		expected[string(s.key(rows.DeadMarker, page.First))] = nil
	}
	for _, e := range page.Entries() {
		expected[string(s.entryKey(e))] = nil
		if head, ok := heads[e.Lane]; !ok || e.Compare(head) < 0 {
			heads[e.Lane] = e
		}
	}
}

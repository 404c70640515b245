package delivery

import (
	"cmp"
	"context"
	"math"
	"slices"

	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/store"
)

// These kinds of row list the pages that have pending records, dead letters, and either. They are scanned
// in this order, so a page that goes from one list to another meanwhile, either way, is still found.
var (
	pendingMarkers   = []rows.Kind{rows.LaneEntry, rows.OpenMarker, rows.LaneEntry}
	deadMarkers      = []rows.Kind{rows.DeadMarker}
	unsettledMarkers = slices.Concat(deadMarkers, pendingMarkers, deadMarkers)
)

// markedFirsts returns where up to limit pages start, at or after from, that a kind of row lists.
func (d *Dispatcher) markedFirsts(ctx context.Context, s *subscription, kind rows.Kind, from uint64, limit int) ([]uint64, error) {
	keys := store.Range{From: s.key(kind, from), To: kind.Of(s.id).End(), MaxRows: limit}
	if kind == rows.LaneEntry {
		// That lane goes by where a page ends, so its first page may start too early.
		keys = store.Range{From: s.entryKey(ledger.Entry{Lane: ledger.ParkedPages, Key: from}), To: s.laneKey(kind, ledger.ParkedPages).End(), MaxRows: limit + 1}
	}
	found, err := d.commits.Store.Scan(ctx, keys)
	var firsts []uint64
	for _, row := range found {
		if first := rows.Key(row.Key).Last64(); first >= from && len(firsts) < limit {
			firsts = append(firsts, first)
		}
	}
	return firsts, err
}

// firstsAmong is markedFirsts for several kinds. next is past the pages: MaxUint64 at the end.
func (d *Dispatcher) firstsAmong(ctx context.Context, s *subscription, kinds []rows.Kind, from uint64, limit int) (firsts []uint64, next uint64, _ error) {
	for _, kind := range kinds {
		found, err := d.markedFirsts(ctx, s, kind, from, limit)
		if err != nil {
			return nil, from, err
		}
		firsts = append(firsts, found...)
	}
	slices.Sort(firsts)
	if firsts = slices.Compact(firsts); len(firsts) >= limit {
		return firsts[:limit], firsts[limit-1] + 1, nil
	}
	return firsts, math.MaxUint64, nil
}

// markedPages is firstsAmong with the pages read. With no kinds it takes all pages.
func (d *Dispatcher) markedPages(ctx context.Context, s *subscription, kinds []rows.Kind, from uint64, limit int) (_ []ledger.Page, next uint64, _ error) {
	if len(kinds) == 0 {
		pages, err := d.scanPages(ctx, s, from, math.MaxUint64, limit, false)
		if len(pages) == limit {
			return pages, pages[limit-1].First + 1, err
		}
		return pages, math.MaxUint64, err
	}
	firsts, next, err := d.firstsAmong(ctx, s, kinds, from, limit)
	if err != nil {
		return nil, from, err
	}
	pages, err := d.lookUpPages(ctx, s, firsts)
	if err != nil {
		return nil, from, err
	}
	// A page that was split between the listing and the read has left records in pages that were not listed.
	firsts, _, err = d.firstsAmong(ctx, s, kinds, from, limit)
	pieces, piecesErr := d.lookUpPages(ctx, s, slices.DeleteFunc(firsts, func(first uint64) bool {
		i, _ := slices.BinarySearchFunc(pages, first, func(p ledger.Page, seq uint64) int { return cmp.Compare(p.Last(), seq) })
		return first >= next || i < len(pages) && pages[i].First <= first
	}))
	pages = append(pages, pieces...)
	slices.SortFunc(pages, func(a, b ledger.Page) int { return cmp.Compare(a.First, b.First) })
	if len(pages) > 0 {
		next = max(next, pages[len(pages)-1].Last()+1)
	}
	return pages, next, cmp.Or(err, piecesErr)
}

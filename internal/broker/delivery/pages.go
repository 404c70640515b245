package delivery

import (
	"context"
	"log/slog"

	"waybill/internal/broker/cleanup"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event/pack"
	"waybill/internal/store"
)

func (s *subscription) key(kind rows.Kind, seq uint64) rows.Key { return kind.Of(s.id).Add64(seq) }

// laneKey is the start of a lane's entries, or the key of its head.
func (s *subscription) laneKey(kind rows.Kind, lane ledger.Lane) rows.Key {
	return kind.Of(s.id).Add32(uint32(lane))
}

func (s *subscription) entryKey(e ledger.Entry) rows.Key {
	return s.laneKey(rows.LaneEntry, e.Lane).Add64(e.Key).Add64(e.First)
}

func decodeEntryKey(k rows.Key) ledger.Entry {
	return ledger.Entry{Lane: ledger.Lane(k.Partition()), Key: k[:len(k)-8].Last64(), First: k.Last64()}
}

func encodeHead(head ledger.Head) []byte {
	if head.Empty {
		return nil
	}
	return pack.AppendChecksum(pack.Uint(pack.Uint(nil, head.Key), head.First), 0)
}

func decodeHead(k rows.Key, value []byte) (ledger.Entry, error) {
	r := pack.NewCheckedReader(value)
	return ledger.Entry{Lane: ledger.Lane(k.Partition()), Key: r.Uint(), First: r.Uint()}, r.Err()
}

// flush turns a ledger's effects into rows of the open commit.
func (d *Dispatcher) flush(s *subscription, arena []byte) []byte {
	s.flushedIn = d.commits.Open()
	s.readEnds()
	fx, arena := s.ledger.Flush(s.flushedIn.Number, arena)
	d.sealTraces(s, fx.Attempts)
	for i := range fx.Pages {
		d.writePage(s, &fx.Pages[i])
	}
	clear(fx.Pages) // The ledger uses the slice again, and would keep this commit's arena alive.
	for _, e := range fx.Entries {
		d.commits.Set(s.entryKey(e.Entry), presence(!e.Delete))
	}
	for _, head := range fx.Heads {
		d.commits.Set(s.laneKey(rows.LaneHead, head.Lane), encodeHead(head))
	}
	if fx.Header != nil {
		d.commits.Set(rows.Header.Of(s.id), fx.Header)
	}
	logged := len(fx.Attempts) > 0 && d.commits.Logger.Enabled(context.Background(), slog.LevelWarn)
	for _, a := range fx.Attempts {
		d.commits.Set(s.key(rows.Attempt, a.Event.Seq).Add32(a.Number), a.Encode(nil))
		if a.Number > ledger.KeptAttempts+1 {
			d.commits.Set(s.key(rows.Attempt, a.Event.Seq).Add32(a.Number-ledger.KeptAttempts), nil)
		}
		if a.Class == ledger.Gone {
			d.commits.Open().Announce = true
		}
		if logged && a.Class != ledger.NoClass {
			d.sealed.failures = append(d.sealed.failures, failedAttempt{s.Name, a})
		}
	}
	for _, seqs := range fx.Forgotten {
		d.commits.DeleteRange(s.key(rows.Attempt, seqs[0]), s.key(rows.Attempt, seqs[1]))
		d.forgetCorrections(s, seqs[0], seqs[1])
	}
	d.log.Unpin(fx.Settled)
	d.setAlarm(s, min(s.ledger.NextDeadline(), s.idleDeadline(d.commits.Now)))
	return arena
}

// presence is the value that sets or deletes a row whose key says everything.
func presence(present bool) []byte {
	if present {
		return []byte{}
	}
	return nil
}

// writePage stores a page, and keeps true the markers by which it is found without a scan of history.
func (d *Dispatcher) writePage(s *subscription, w *ledger.PageWrite) {
	before, after := w.Before, w.After
	d.commits.Set(s.key(rows.Page, w.First), w.Value)

	switch {
	case after.Open() && (!before.Open() || before.Leased != after.Leased || before.OldestSince != after.OldestSince):
		d.commits.Set(s.key(rows.OpenMarker, w.First), encodeOpenMarker(after))
	case before.Open() && !after.Open():
		d.commits.Set(s.key(rows.OpenMarker, w.First), nil)
	}
	if dead := after.OldestDeath != 0; dead != (before.OldestDeath != 0) {
		d.commits.Set(s.key(rows.DeadMarker, w.First), presence(dead))
	}
	if after.Parked && w.First >= s.keys.inUse().upTo {
		s.keys.unposted, s.keys.parkedAt = s.keys.unposted+1, d.commits.Now
	}

	if w.ReviewAt != 0 && !s.Deleted {
		d.cleanup.Add(cleanup.Task{Due: w.ReviewAt, Kind: rows.Page, Owner: s.id, Number: w.First})
	}
}

func encodeOpenMarker(s ledger.Summary) []byte {
	row := pack.Int(nil, s.OldestSince)
	if s.Leased {
		return append(row, 1)
	}
	return append(row, 0)
}

func decodeOpenMarker(row []byte) (oldestSince int64, leased bool, err error) {
	r := pack.NewReader(row)
	oldestSince, leased = r.Int(), r.Uint() == 1
	return oldestSince, leased, r.Err()
}

func decodePage(s *subscription, first uint64, row []byte) (ledger.Page, error) {
	page, err := ledger.DecodePage(first, row)
	if err != nil {
		return page, damagedPage(s, first)
	}
	return page, nil
}

func damagedPage(s *subscription, first uint64) error {
	return errs.Damaged("page %d of subscription %d fails its checksum", first, s.id)
}

// pageRows returns nil for a page that is not stored.
func (d *Dispatcher) pageRows(ctx context.Context, sub *subscription, firsts []uint64) ([][]byte, error) {
	keys := make([][]byte, len(firsts))
	for i, first := range firsts {
		keys[i] = sub.key(rows.Page, first)
	}
	values, err := d.commits.Store.Get(ctx, keys...)
	return values, d.pageError(sub, err)
}

// lookUpPages returns those of the pages that are stored.
func (d *Dispatcher) lookUpPages(ctx context.Context, sub *subscription, firsts []uint64) ([]ledger.Page, error) {
	values, err := d.pageRows(ctx, sub, firsts)
	pages := make([]ledger.Page, 0, len(values))
	for i, value := range values {
		if value == nil {
			continue
		}
		page, err := decodePage(sub, firsts[i], value)
		if err != nil {
			return nil, d.pageError(sub, err)
		}
		pages = append(pages, page)
	}
	return pages, err
}

// readPages returns pages that must be stored.
func (d *Dispatcher) readPages(ctx context.Context, sub *subscription, firsts []uint64) ([]ledger.Page, error) {
	pages, err := d.lookUpPages(ctx, sub, firsts)
	if err == nil && len(pages) < len(firsts) {
		err = d.pageError(sub, errs.Damaged("subscription %d is missing a page of pending records from %d on", sub.id, firsts[0]))
	}
	return pages, err
}

// scanPages returns the first pages that start in [from, to), or the last ones in reverse.
func (d *Dispatcher) scanPages(ctx context.Context, sub *subscription, from, to uint64, limit int, reverse bool) ([]ledger.Page, error) {
	found, err := d.commits.Store.Scan(ctx, store.Range{From: sub.key(rows.Page, from), To: sub.key(rows.Page, to), MaxRows: limit, Reverse: reverse})
	pages := make([]ledger.Page, len(found))
	for i, row := range found {
		if pages[i], err = decodePage(sub, rows.Key(row.Key).Last64(), row.Value); err != nil {
			return nil, d.pageError(sub, err)
		}
	}
	return pages, d.pageError(sub, err)
}

// pageAt returns the one page that could hold seq, if there is one.
func (d *Dispatcher) pageAt(ctx context.Context, sub *subscription, seq uint64) ([]ledger.Page, error) {
	return d.scanPages(ctx, sub, 0, seq+1, 1, true)
}

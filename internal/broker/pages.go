package broker

import (
	"context"
	"log/slog"

	"waybill/internal/ledger"
	"waybill/internal/pack"
	"waybill/internal/store"
)

func (s *subscription) key(kind byte, seq uint64) key { return ownedBy(kind, s.id).add64(seq) }

// touch has the open commit run the subscription's timers, hand out its records and store its changes.
func (e *engine) touch(s *subscription) {
	if !s.touched {
		s.touched = true
		e.touched = append(e.touched, s)
		e.pending()
	}
}

// flushSubscription turns a ledger's effects into rows of the open commit.
func (e *engine) flushSubscription(s *subscription, arena []byte) []byte {
	fx, arena := s.ledger.Flush(e.open.number, arena)
	for i := range fx.Pages {
		e.writePage(s, &fx.Pages[i])
	}
	if fx.Header != nil {
		e.set(ownedBy(headerRow, s.id), fx.Header)
	}
	logged := len(fx.Attempts) > 0 && e.ns.log.Enabled(context.Background(), slog.LevelWarn)
	for _, a := range fx.Attempts {
		e.set(s.key(attemptRow, a.Event.Seq).add32(a.Number), a.Encode(nil))
		if a.Number > ledger.KeptAttempts+1 {
			e.set(s.key(attemptRow, a.Event.Seq).add32(a.Number-ledger.KeptAttempts), nil)
		}
		e.open.changed = e.open.changed || a.Class == Gone
		if logged && a.Class != NoClass {
			e.open.failures = append(e.open.failures, failedAttempt{s.Name, a})
		}
	}
	var p *partition
	for _, id := range fx.Settled {
		if p == nil || p.topic.id != id.Topic || p.index != id.Partition {
			p = e.partitionOf(id)
			e.touchPartition(p)
		}
		p.Unpin(id.Offset)
	}
	e.setAlarm(s, min(s.ledger.NextDeadline(), s.idleDeadline()))
	return arena
}

// writePage stores a page, and keeps true the markers by which it is found without a scan of history.
func (e *engine) writePage(s *subscription, w *ledger.PageWrite) {
	before, after := w.Before, w.After
	e.set(s.key(pageRow, w.First), w.Value)

	switch {
	case after.Active && (!before.Active || before.Leased != after.Leased || before.OldestSince != after.OldestSince):
		e.set(s.key(activeRow, w.First), encodeActiveMarker(after))
	case before.Active && !after.Active:
		e.set(s.key(activeRow, w.First), nil)
	}
	switch {
	case before.OldestDeath == 0 && after.OldestDeath != 0:
		e.set(s.key(deadRow, w.First), []byte{})
	case before.OldestDeath != 0 && after.OldestDeath == 0:
		e.set(s.key(deadRow, w.First), nil)
	}

	retention := s.RecordRetention.Milliseconds()
	switch {
	case s.Deleted:
	case after.SettledAt != 0 && before.SettledAt == 0:
		e.schedule(after.SettledAt+retention, pageRow, s.id, w.First, []byte{})
	case s.BriefDeadLetters && after.OldestDeath != 0 && after.OldestDeath != before.OldestDeath:
		e.schedule(after.OldestDeath+retention, pageRow, s.id, w.First, []byte{})
	}
}

func encodeActiveMarker(s ledger.Summary) []byte {
	row := pack.Int(nil, s.OldestSince)
	if s.Leased {
		return append(row, 1)
	}
	return append(row, 0)
}

func decodeActiveMarker(row []byte) (oldestSince int64, leased bool, err error) {
	r := pack.NewReader(row)
	oldestSince, leased = r.Int(), r.Uint() == 1
	return oldestSince, leased, r.Err()
}

// trim shrinks a subscription's memory to its window, and queues what it then needs done.
func (e *engine) trim(s *subscription) {
	if e.subscriptionsByID[s.id] != nil && s.ledger.Trim(e.durable) {
		e.touch(s)
	}
	e.queueChores(s)
}

// withPages is how stored records are changed. read fetches pages without the lock; they are
// admitted to the ledger, and use runs under the lock with them in memory.
func (e *engine) withPages(s *subscription, read func() ([]ledger.Page, error), use func() error) (*Commit, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	e.mu.Lock()
	// Back-to-back reads would otherwise never let a page leave memory.
	e.trim(s)
	s.ledger.SetReading(true)
	e.mu.Unlock()

	pages, readErr := read()
	return e.begin(func() error {
		defer s.ledger.SetReading(false)
		if e.subscriptionsByID[s.id] == nil {
			return notFound("subscription", s.Name)
		}
		e.touch(s)
		if readErr != nil {
			return readErr
		}
		s.ledger.Admit(e.now, pages)
		return use()
	})
}

func decodePage(s *subscription, first uint64, row []byte) (ledger.Page, error) {
	page, err := ledger.DecodePage(first, row)
	if err != nil {
		return page, damaged("page %d of subscription %d fails its checksum", first, s.id)
	}
	return page, nil
}

// lookUpPages returns those of the pages that are stored.
func (s rows) lookUpPages(ctx context.Context, sub *subscription, firsts []uint64) ([]ledger.Page, error) {
	keys := make([][]byte, len(firsts))
	for i, first := range firsts {
		keys[i] = sub.key(pageRow, first)
	}
	values, err := s.get(ctx, keys...)
	pages := make([]ledger.Page, 0, len(values))
	for i, value := range values {
		if value == nil {
			continue
		}
		page, err := decodePage(sub, firsts[i], value)
		if err != nil {
			return nil, err
		}
		pages = append(pages, page)
	}
	return pages, err
}

// readPages returns pages that must be stored.
func (s rows) readPages(ctx context.Context, sub *subscription, firsts []uint64) ([]ledger.Page, error) {
	pages, err := s.lookUpPages(ctx, sub, firsts)
	if err == nil && len(pages) < len(firsts) {
		err = damaged("subscription %d is missing a page of pending records from %d on", sub.id, firsts[0])
	}
	return pages, err
}

// scanPages returns the first pages that start in [from, to), or the last ones in reverse.
func (s rows) scanPages(ctx context.Context, sub *subscription, from, to uint64, limit int, reverse bool) ([]ledger.Page, error) {
	found, err := s.scan(ctx, store.Range{From: sub.key(pageRow, from), To: sub.key(pageRow, to), MaxRows: limit, Reverse: reverse})
	pages := make([]ledger.Page, len(found))
	for i, row := range found {
		if pages[i], err = decodePage(sub, key(row.Key).last64(), row.Value); err != nil {
			return nil, err
		}
	}
	return pages, err
}

// pageAt returns the one page that could hold seq, if there is one.
func (s rows) pageAt(ctx context.Context, sub *subscription, seq uint64) ([]ledger.Page, error) {
	return s.scanPages(ctx, sub, 0, seq+1, 1, true)
}

// slicePages is how many pages one slice of work reads.
const slicePages = 32

// pageIn moves a slice of the shelf into the window, if it has room.
func (e *engine) pageIn(ctx context.Context, s *subscription) error {
	_, err := e.withPages(s, func() ([]ledger.Page, error) {
		e.mu.Lock()
		firsts := s.ledger.Wanted(slicePages)
		e.mu.Unlock()
		return e.readPages(ctx, s, firsts)
	}, func() error { return nil })
	return err
}

package delivery

import (
	"cmp"
	"context"
	"slices"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/store"
)

// trim lets go of a subscription's settled pages, and queues what it then needs done.
func (d *Dispatcher) trim(s *subscription) {
	if d.subscriptions[s.id] != nil && s.ledger.Window.Trim(d.commits.Durable()) {
		d.touch(s)
	}
	d.queueChores(s)
}

// GiveBackMemory has the subscriptions that hold more than their share park pages, if the pool is short.
func (d *Dispatcher) GiveBackMemory() {
	const restMillis = 100
	if !d.opts.Pool.Over() || d.commits.Now < d.gaveBackAt+restMillis {
		return
	}
	d.gaveBackAt = d.commits.Now
	for _, s := range d.subscriptions {
		if s.ledger.Window.Surplus() > 0 {
			d.touch(s)
		}
	}
}

// withPages is how stored records are changed. read fetches pages without the lock, while none leaves
// memory and the lanes and the key index on disk are exact. The pages are admitted to the ledger, and use
// runs under the lock with them in memory.
func (d *Dispatcher) withPages(ctx context.Context, s *subscription, read func() ([]ledger.Page, error), use func() error) (*commit.Commit, error) {
	return d.withPagesIn(ctx, s, d.commits.Begin, read, use)
}

// withPagesAtOnce is withPages for work that paces itself, and must not queue behind publishers.
func (d *Dispatcher) withPagesAtOnce(ctx context.Context, s *subscription, read func() ([]ledger.Page, error), use func() error) (*commit.Commit, error) {
	return d.withPagesIn(ctx, s, d.commits.BeginAtOnce, read, use)
}

func (d *Dispatcher) withPagesIn(
	ctx context.Context, s *subscription, begin func(func() error) (*commit.Commit, error), read func() ([]ledger.Page, error), use func() error,
) (*commit.Commit, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	var pages []ledger.Page
	var heads []ledger.Head
	readErr := d.beginRead(ctx, s)
	if readErr == nil {
		pages, readErr = read()
	}
	if readErr == nil {
		heads, readErr = d.headsAfter(ctx, s, pages)
	}
	var indexed bool
	stored, err := begin(func() error {
		defer s.ledger.Window.EndRead()
		if d.subscriptions[s.id] == nil {
			return errs.NotFound("subscription", s.Name)
		}
		d.touch(s)
		if readErr != nil {
			return readErr
		}
		s.ledger.Window.Admit(d.commits.Now, pages, heads)
		segments := s.keys.segments
		defer func() { indexed = s.keys.segments > segments }()
		return use()
	})
	// A segment is large. While the store is slow, those of all subscriptions would pile up in one commit.
	if err == nil && indexed {
		err = stored.Wait(ctx)
	}
	return stored, err
}

func (d *Dispatcher) beginRead(ctx context.Context, s *subscription) error {
	behind, err := commit.View(d.commits, func() (*commit.Commit, error) {
		if d.subscriptions[s.id] == nil {
			return nil, errs.NotFound("subscription", s.Name)
		}
		movedIn, flushFirst := s.ledger.Window.BeginRead(d.commits.Durable())
		switch needed := max(movedIn, s.keys.changedIn); {
		case flushFirst:
		case needed <= d.commits.Durable():
			return nil, nil
		case s.flushedIn != nil && s.flushedIn.Number == needed:
			return s.flushedIn, nil
		}
		d.touch(s)
		return d.commits.Open(), nil
	})
	if behind != nil {
		return behind.Wait(ctx)
	}
	return err
}

// headsAfter finds what will be first in each lane that one of the pages is first in, once they are all open.
func (d *Dispatcher) headsAfter(ctx context.Context, s *subscription, pages []ledger.Page) (heads []ledger.Head, _ error) {
	var entries []ledger.Entry
	for _, page := range pages {
		entries = append(entries, page.Entries()...)
	}
	if len(entries) == 0 {
		return nil, nil
	}
	leaving, perLane := map[ledger.Entry]bool{}, map[ledger.Lane]int{}
	for _, e := range entries {
		leaving[e] = true
		perLane[e.Lane]++
	}
	old, err := commit.View(d.commits, func() ([]ledger.Entry, error) { return s.ledger.Window.HeadsAmong(entries), nil })
	for _, from := range old {
		found, err := d.scanLane(ctx, s, from, perLane[from.Lane]+1)
		if err != nil {
			return nil, err
		}
		head := ledger.Head{Entry: ledger.Entry{Lane: from.Lane}, Empty: true}
		if i := slices.IndexFunc(found, func(e ledger.Entry) bool { return !leaving[e] }); i >= 0 {
			head = ledger.Head{Entry: found[i]}
		}
		heads = append(heads, head)
	}
	return heads, err
}

// scanLane returns a lane's entries from one on.
func (d *Dispatcher) scanLane(ctx context.Context, s *subscription, from ledger.Entry, limit int) ([]ledger.Entry, error) {
	found, err := d.commits.Store.Scan(ctx, store.Range{From: s.entryKey(from), To: s.laneKey(rows.LaneEntry, from.Lane).End(), MaxRows: limit})
	entries := make([]ledger.Entry, len(found))
	for i, row := range found {
		entries[i] = decodeEntryKey(row.Key)
	}
	return entries, err
}

// pageIn reads a slice of what the ledger wants.
func (d *Dispatcher) pageIn(ctx context.Context, s *subscription) error {
	var want ledger.Want
	search := &keySearch{d: d, s: s}
	_, err := d.withPagesAtOnce(ctx, s, func() (pages []ledger.Page, err error) {
		err = d.commits.Locked(func() error {
			want = s.ledger.Window.Wanted()
			return nil
		})
		if err == nil {
			pages, err = d.wantedPages(ctx, s, &want)
		}
		if err == nil {
			err = search.run(ctx, want.Keys, true)
			pages = append(pages, search.needed...)
		}
		slices.SortFunc(pages, func(a, b ledger.Page) int { return cmp.Compare(a.First, b.First) })
		return slices.CompactFunc(pages, func(a, b ledger.Page) bool { return a.First == b.First }), err
	}, func() error {
		s.ledger.Window.Supplied(want, slices.DeleteFunc(search.answers, func(a ledger.KeyAnswer) bool { return a.Hash == 0 }))
		search.finish()
		return nil
	})
	return err
}

func (d *Dispatcher) wantedPages(ctx context.Context, s *subscription, want *ledger.Want) ([]ledger.Page, error) {
	firsts := want.Pages
	for i := range want.Stretches {
		stretch := &want.Stretches[i]
		entries, err := d.scanLane(ctx, s, stretch.From, stretch.Pages)
		if err != nil {
			return nil, err
		}
		// A head that the store does not have would be asked for again and again.
		if stretch.From.First != 0 && (len(entries) == 0 || entries[0] != stretch.From) {
			return nil, d.pageError(s, errs.Damaged("subscription %d has lost the entry of parked page %d", s.id, stretch.From.First))
		}
		for _, e := range entries {
			if e.Key <= stretch.ToKey {
				firsts, stretch.Found = append(firsts, e.First), append(stretch.Found, e)
			}
		}
	}
	slices.Sort(firsts)
	return d.readPages(ctx, s, slices.Compact(firsts))
}

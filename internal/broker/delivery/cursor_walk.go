package delivery

import (
	"cmp"
	"context"
	"math"
	"slices"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// A slice of a cursor's walk takes at most walkEvents, from about walkBytes of chunks.
const (
	walkEvents = 4096
	walkBytes  = 8 << 20
)

type walkedEvent struct {
	*event.Event
	source     *cursorSource
	chunk      topic.Span
	chunkBytes int64
	// producerID is set if the outcome is Undecided.
	outcome    log.Outcome
	producerID int64
	// erasures is the log's count of them before the event was read.
	erasures uint64
}

// cursorSlice writes the records of the next events, in order of sequence across partitions.
// The caller holds the subscription's working lock.
func (d *Dispatcher) cursorSlice(ctx context.Context, s *subscription) error {
	var c *cursor
	if err := d.commits.Locked(func() error { c = s.cursor; return nil }); err != nil || c == nil {
		return err
	}
	if !c.placed {
		if err := d.placeCursor(ctx, c); err != nil {
			return err
		}
	}
	events, err := d.readAhead(ctx, c)
	if err != nil {
		// A cursor that has been replaced no longer holds retention back, so its reads may fail.
		return d.commits.Locked(func() error {
			if s.cursor != c {
				return nil
			}
			return err
		})
	}
	screening, err := d.screenWalked(s, c, events)
	if err != nil {
		return err
	}
	stored, err := d.withPages(ctx, s, func() (pages []ledger.Page, err error) {
		pages, events, err = d.pagesAround(ctx, s, events, c.choice)
		return pages, err
	}, func() error {
		if s.cursor == c {
			d.postRevived(s, d.writeWalked(s, events, screening))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return stored.Wait(ctx)
}

func (d *Dispatcher) placeCursor(ctx context.Context, c *cursor) error {
	// The ends that the cursor noted may not have been durable.
	if err := d.commits.Barrier(ctx); err != nil {
		return err
	}
	stretches := make([]topic.Span, len(c.sources))
	for i, source := range c.sources {
		bounds, err := commit.View(d.commits, func() (log.Bounds, error) { return source.partition.Bounds(), nil })
		if err == nil {
			stretches[i].First, stretches[i].End, err = offsetsBetween(ctx, source.partition, bounds, c.from, c.to)
		}
		if err != nil {
			return err
		}
	}
	return d.commits.Locked(func() error {
		for i, source := range c.sources {
			source.next, source.end = min(source.next, stretches[i].First), min(source.end, stretches[i].End)
			source.hold.From = source.next
		}
		c.placed = true
		return nil
	})
}

// readAhead returns the next events that are certain to come before all unread ones.
func (d *Dispatcher) readAhead(ctx context.Context, c *cursor) (events []walkedEvent, _ error) {
	certain := uint64(math.MaxUint64)
	for _, source := range c.sources {
		if err := source.locate(ctx, c.choice); err != nil {
			return nil, err
		}
		unread, err := d.topUp(ctx, source, max(walkEvents/len(c.sources), 16), walkBytes/len(c.sources))
		if err != nil {
			return nil, err
		}
		if unread {
			certain = min(certain, source.read[len(source.read)-1].ID.Seq)
		}
	}
	for _, source := range c.sources {
		for _, ev := range source.read[:min(len(source.read), walkEvents)] {
			if ev.ID.Seq <= certain {
				events = append(events, ev)
			}
		}
	}
	slices.SortFunc(events, func(a, b walkedEvent) int { return cmp.Compare(a.ID.Seq, b.ID.Seq) })
	return events[:min(len(events), walkEvents)], nil
}

// locate asks the key index once, if the cursor takes only the events with one key of their own.
func (source *cursorSource) locate(ctx context.Context, choice keyChoice) (err error) {
	if !source.indexed && choice.indexed() {
		source.places, err = source.partition.PlacesOf(ctx, choice.key, topic.Span{First: source.next, End: source.end})
		source.indexed = err == nil
	}
	return err
}

// topUp reads chunks until the source has enough in hand, and reports whether it has more.
func (d *Dispatcher) topUp(ctx context.Context, source *cursorSource, wantEvents, wantBytes int) (unread bool, _ error) {
	bytes := 0
	for _, ev := range source.read[:min(len(source.read), wantEvents)] {
		bytes += ev.Size()
	}
	for {
		offset := max(source.next, source.readTo)
		if source.indexed && offset < source.end {
			offset = source.places.Next(offset, source.end)
			source.readTo = offset
		}
		if offset >= source.end || (len(source.read) > 0 && (len(source.read) >= wantEvents || bytes >= wantBytes)) {
			return offset < source.end, nil
		}
		erasures := source.partition.Erasures()
		chunk, err := source.partition.ChunkAt(ctx, offset, wantEvents)
		if chunk == nil {
			return false, cmp.Or(err, source.partition.Missing(offset))
		}
		outcomes, err := source.partition.Outcomes(ctx, chunk.Batches)
		if err != nil {
			return false, err
		}
		for {
			ev, err := chunk.Next(offset)
			if err != nil {
				return false, errs.Damaged("%v", err)
			}
			if ev == nil || ev.ID.Offset >= source.end {
				break
			}
			walked := walkedEvent{Event: ev, source: source, chunk: topic.Span{First: chunk.First(), End: chunk.End()}, chunkBytes: int64(chunk.Size())}
			walked.erasures = erasures
			walked.judge(chunk, &outcomes)
			source.read = append(source.read, walked)
			bytes += ev.Size()
			offset = ev.ID.Offset + 1
			source.readTo = offset
		}
		source.readTo = min(chunk.End(), source.end)
	}
}

// pagesAround reads the pages that could hold the chosen events' records. If they are too many, it
// returns fewer events.
func (d *Dispatcher) pagesAround(ctx context.Context, s *subscription, events []walkedEvent, choice keyChoice) ([]ledger.Page, []walkedEvent, error) {
	var first, last uint64
	for _, ev := range events {
		if choice.takes(ev.Event) {
			first, last = cmp.Or(first, ev.ID.Seq), ev.ID.Seq
		}
	}
	if first == 0 {
		return nil, events, nil
	}
	const limit = 8 * ledger.SlicePages
	before, err := d.pageAt(ctx, s, first)
	if err != nil {
		return nil, nil, err
	}
	pages, err := d.scanPages(ctx, s, first+1, last+1, limit, false)
	if len(pages) == limit {
		events = slices.DeleteFunc(events, func(ev walkedEvent) bool { return ev.ID.Seq > pages[limit-1].First })
	}
	return append(before, pages...), events, err
}

// writeWalked returns the records that were settled or missing, and are now pending.
func (d *Dispatcher) writeWalked(s *subscription, events []walkedEvent, screening *catalog.Screening) (revived []*ledger.Record) {
	c := s.cursor
	var reached []catalog.Target
	for _, ev := range events {
		if ev.outdated() || ev.erasures != ev.source.partition.Erasures() {
			ev.source.read, ev.source.readTo = nil, ev.ID.Offset // The next slice reads it again.
			break
		}
		p := ev.source.partition
		if reached = reached[:0]; c.choice.takes(ev.Event) && !p.Erasing(ev.Event) {
			reached = d.catalog.Route(reached, p.Topic.TopicEntry, ev.Event, screening)
		}
		if screening.Undecided() {
			break // A filter has been set since. The next slice runs it.
		}
		if slices.Contains(reached, catalog.Target{Subscription: s.SubscriptionEntry}) && d.replay(s, &ev) {
			p.Pin(ev.chunk, ev.chunkBytes)
			revived = append(revived, s.ledger.Window.Find(ev.ID.Seq))
		}
		ev.source.next = ev.ID.Offset + 1
		ev.source.hold.From = ev.source.next
		ev.source.read[0], ev.source.read = walkedEvent{}, ev.source.read[1:]
		c.nextSeq = ev.ID.Seq + 1
	}
	d.commits.Open().Records += len(events)
	c.sources = slices.DeleteFunc(c.sources, func(source *cursorSource) bool {
		if len(source.read) == 0 { // What is left up to readTo is a gap.
			source.next = max(source.next, source.readTo)
		}
		if source.next >= source.end {
			source.hold.Release()
		}
		return source.next >= source.end
	})
	if len(c.sources) == 0 {
		d.endCursor(s)
		return revived
	}
	s.ledger.HoldFrom(c.nextSeq, c.requestedAt)
	d.saveCursor(s)
	return revived
}

// screenWalked runs, outside the lock, the filters that stand between a slice of a walk and its subscription.
func (d *Dispatcher) screenWalked(s *subscription, c *cursor, events []walkedEvent) (*catalog.Screening, error) {
	screening := &catalog.Screening{For: s.SubscriptionEntry}
	err := d.commits.Locked(func() error {
		var reached []catalog.Target
		for i := 0; i < len(events) && d.catalog.HasFilters(); i++ {
			if ev := &events[i]; c.choice.takes(ev.Event) {
				reached = d.catalog.Route(reached[:0], ev.source.partition.Topic.TopicEntry, ev.Event, screening)
			}
		}
		return nil
	})
	screening.Run()
	return screening, err
}

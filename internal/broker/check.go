package broker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"waybill/internal/ledger"
	"waybill/internal/store"
)

// CheckReport counts what Check read.
type CheckReport struct {
	Topics        int   `json:"topics"`
	Subscriptions int   `json:"subscriptions"`
	Events        int64 `json:"events"`
	Records       int64 `json:"records"`
	Pending       int64 `json:"pending"`
	DeadLetters   int64 `json:"dead_letters"`
}

// Check reads every row of a namespace that nothing is writing to, and verifies that each decodes
// and that they agree: counters with records, markers with pages, pins with unsettled records,
// and the log with its offsets. The first fault is returned as an ErrDamaged. It writes nothing.
func Check(ctx context.Context, s store.Store) (CheckReport, error) {
	e := newEngine(&Namespace{opts: Options{Window: DefaultWindow}, clock: clock{wall: time.Now}}, s)
	if err := e.restore(ctx); err != nil {
		return CheckReport{}, err
	}
	c := checker{engine: e, needed: map[*partition]map[int64]int64{}}
	c.report.Topics, c.report.Subscriptions = len(e.topics), len(e.subscriptions)
	for _, id := range slices.Sorted(maps.Keys(e.subscriptionsByID)) {
		if err := c.checkRecords(ctx, e.subscriptionsByID[id]); err != nil {
			return c.report, fmt.Errorf("subscription %q: %w", e.subscriptionsByID[id].Name, err)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(e.topicsByID)) {
		for _, p := range e.topicsByID[id].partitions {
			if err := c.checkLog(ctx, p); err != nil {
				return c.report, fmt.Errorf("topic %q, partition %d: %w", p.topic.Name, p.index, err)
			}
		}
	}
	return c.report, c.checkSmallRows(ctx)
}

type checker struct {
	*engine
	report CheckReport
	// needed counts the unsettled records under each pin, by the pin's first offset.
	needed map[*partition]map[int64]int64
}

func (c *checker) checkRecords(ctx context.Context, s *subscription) error {
	var counted ledger.Counters
	markers := map[string][]byte{}
	var lastSeq uint64
	err := c.eachUnder(ctx, ownedBy(pageRow, s.id), func(k key, value []byte) error {
		page, err := decodePage(s, k.last64(), value)
		if err != nil {
			return err
		}
		if len(page.Records) == 0 || page.First <= lastSeq {
			return damaged("page %d is empty or overlaps the one before", page.First)
		}
		lastSeq = page.Records[len(page.Records)-1].Event.Seq
		summary := ledger.Summarize(page.Records)
		if summary.Active {
			markers[string(s.key(activeRow, page.First))] = encodeActiveMarker(summary)
		}
		if summary.OldestDeath != 0 {
			markers[string(s.key(deadRow, page.First))] = []byte{}
		}
		for _, r := range page.Records {
			c.report.Records++
			counted.Count(r, 1)
			if !r.Settled() && !c.need(r) {
				return damaged("event %s has an unsettled record and no pin", r.Event)
			}
		}
		return nil
	})
	for _, kind := range unsettledMarkers {
		err = cmp.Or(err, c.eachUnder(ctx, ownedBy(kind, s.id), func(k key, value []byte) error {
			if want, ok := markers[string(k)]; !ok || !bytes.Equal(want, value) {
				return damaged("the marker of page %d does not describe it", k.last64())
			}
			delete(markers, string(k))
			return nil
		}))
	}
	switch {
	case err != nil:
		return err
	case len(markers) > 0:
		return damaged("%d pages of unsettled records have no marker", len(markers))
	case lastSeq >= c.nextSeq:
		return damaged("a record has a sequence number that was never given")
	}
	c.report.Pending += ledger.Sum(&counted.Pending)
	c.report.DeadLetters += ledger.Sum(&counted.Dead)
	return c.checkCounters(ctx, s, &counted)
}

// checkCounters reads the row again, because loading has already ended the volatile leases in memory.
func (c *checker) checkCounters(ctx context.Context, s *subscription, counted *ledger.Counters) error {
	fresh := ledger.New(ledger.Policy{}, nil)
	err := c.eachUnder(ctx, ownedBy(headerRow, s.id), func(_ key, value []byte) error { return fresh.RestoreHeader(value) })
	stored := fresh.Counters()
	if err == nil && (stored.Pending != counted.Pending || stored.Dead != counted.Dead ||
		stored.InFlight != counted.InFlight || stored.WaitingBytes != counted.WaitingBytes) {
		return damaged("its counters say %d pending and %d dead, and its records %d and %d",
			ledger.Sum(&stored.Pending), ledger.Sum(&stored.Dead), ledger.Sum(&counted.Pending), ledger.Sum(&counted.Dead))
	}
	return err
}

func (c *checker) need(r *ledger.Record) bool {
	p := c.partitionOf(r.Event)
	if p == nil {
		return false
	}
	pin := p.PinAt(r.Event.Offset)
	if pin == nil {
		return false
	}
	if c.needed[p] == nil {
		c.needed[p] = map[int64]int64{}
	}
	c.needed[p][pin.First]++
	return true
}

func (c *checker) checkLog(ctx context.Context, p *partition) error {
	// next is the end of the last chunk seen. Nothing between it and the next chunk may be wanted.
	var next int64
	pins := p.Pins()
	gapUpTo := func(end int64) error {
		for len(pins) > 0 && (pins[0].End <= next || pins[0].Records == 0) {
			pins = pins[1:]
		}
		if next < end && (p.Start.Offset < end || (len(pins) > 0 && pins[0].First < end)) {
			return damaged("events between offsets %d and %d are missing", next, end)
		}
		return nil
	}
	err := c.eachUnder(ctx, p.rowsOf(chunkRow), func(k key, value []byte) error {
		chunk, err := decodeChunk(k, value)
		if err != nil {
			return err
		}
		if chunk.First() < next || chunk.End() > p.End.Offset {
			return damaged("the chunk at offset %d overlaps another or lies past the end", chunk.First())
		}
		for _, batch := range chunk.Batches {
			if _, err := batch.Events(); err != nil {
				return damaged("%v", err)
			}
			c.report.Events += int64(batch.Count)
		}
		err = gapUpTo(chunk.First())
		next = chunk.End()
		return err
	})
	if err := cmp.Or(err, gapUpTo(p.End.Offset)); err != nil {
		return err
	}
	for _, pin := range p.Pins() {
		if needed := c.needed[p][pin.First]; needed != pin.Records {
			return damaged("offset %d is pinned for %d records, and %d need it", pin.First, pin.Records, needed)
		}
	}
	for offset := p.Start.Offset; offset < p.End.Offset; {
		entries, err := c.entries(ctx, p, offset, 4096)
		for _, entry := range entries {
			if entry.Start.Offset <= offset {
				offset = entry.End.Offset
			}
		}
		if err != nil || len(entries) == 0 || offset < entries[len(entries)-1].End.Offset {
			return cmp.Or(err, damaged("the index has no entry for offset %d", offset))
		}
	}
	return nil
}

func (c *checker) checkSmallRows(ctx context.Context) error {
	return errors.Join(
		c.eachUnder(ctx, rowsOf(attemptRow), func(k key, value []byte) error {
			if _, err := ledger.DecodeAttempt(value); err != nil {
				return damaged("attempt row %x is malformed", []byte(k))
			}
			return nil
		}),
		c.eachUnder(ctx, rowsOf(dedupRow), func(_ key, value []byte) error {
			_, err := decodeDedupEntry(value)
			return err
		}),
		c.eachUnder(ctx, rowsOf(agendaRow), func(k key, value []byte) error {
			_, err := decodeAgendaItem(k, value)
			return err
		}),
	)
}

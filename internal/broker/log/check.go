package log

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Check verifies a log that nothing is writing to.
type Check struct {
	// Events counts what Run has read.
	Events int64
	// KeyIndexBytes adds up the keys and values of the key index's blocks.
	KeyIndexBytes int64
	log           *Log
	// needed counts the unsettled records under each pin.
	needed map[*topic.Pin]int64
}

// NewCheck starts a check. Each unsettled record is told to Need before it is Run.
func (l *Log) NewCheck() *Check { return &Check{log: l, needed: map[*topic.Pin]int64{}} }

// Need counts an unsettled record of an event, and reports whether a pin covers it.
func (c *Check) Need(id event.ID) bool {
	var pin *topic.Pin
	if p := c.log.PartitionOf(id); p != nil {
		pin = p.books.PinAt(id.Offset)
	}
	c.needed[pin]++
	return pin != nil
}

// Run holds the pins to the records, and the chunks to the offsets.
func (c *Check) Run(ctx context.Context) error {
	for _, id := range slices.Sorted(maps.Keys(c.log.topics)) {
		for _, p := range c.log.topics[id].partitions {
			if err := c.checkPartition(ctx, p); err != nil {
				return fmt.Errorf("topic %q, partition %d: %w", p.Topic.Name, p.Index, err)
			}
		}
	}
	return c.log.commits.Store.Decode(ctx, rows.Dedup, func(_ rows.Key, value []byte) error {
		_, err := decodeDedupEntry(value)
		return err
	})
}

func (c *Check) checkPartition(ctx context.Context, p *Partition) error {
	// next is the end of the last chunk seen. Nothing between it and the next chunk may be wanted.
	var next int64
	pins := p.books.Pins()
	gapUpTo := func(end int64) error {
		for len(pins) > 0 && (pins[0].End <= next || pins[0].Records == 0) {
			pins = pins[1:]
		}
		if next < end && (p.books.Start.Offset < end || (len(pins) > 0 && pins[0].First < end)) {
			return errs.Damaged("events between offsets %d and %d are missing", next, end)
		}
		return nil
	}
	err := c.log.commits.Store.Each(ctx, p.rowsOf(rows.Chunk), func(k rows.Key, value []byte) error {
		chunk, err := decodeChunk(k, value)
		if err != nil {
			return err
		}
		if chunk.First() < next || chunk.End() > p.books.End.Offset {
			return errs.Damaged("the chunk at offset %d overlaps another or lies past the end", chunk.First())
		}
		for _, batch := range chunk.Batches {
			if _, err := batch.Events(); err != nil {
				return errs.Damaged("%v", err)
			}
			c.Events += int64(batch.Held())
		}
		err = gapUpTo(chunk.First())
		next = chunk.End()
		return err
	})
	if err := cmp.Or(err, gapUpTo(p.books.End.Offset)); err != nil {
		return err
	}
	for _, pin := range p.books.Pins() {
		if needed := c.needed[pin]; needed != pin.Records {
			return errs.Damaged("offset %d is pinned for %d records, and %d need it", pin.First, pin.Records, needed)
		}
	}
	for offset := p.books.Start.Offset; offset < p.books.End.Offset; {
		entries, err := p.entries(ctx, offset, 4096)
		for _, entry := range entries {
			if entry.Start.Offset <= offset {
				offset = entry.End.Offset
			}
		}
		if err != nil || len(entries) == 0 || offset < entries[len(entries)-1].End.Offset {
			return cmp.Or(err, errs.Damaged("the index has no entry for offset %d", offset))
		}
	}
	return cmp.Or(p.checkGaps(ctx), c.checkKeyIndex(ctx, p))
}

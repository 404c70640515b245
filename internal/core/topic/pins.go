package topic

import (
	"fmt"
	"slices"
	"sort"

	"waybill/internal/event/pack"
)

// A pin covers one chunk. Past exactPins of them, small neighbours share one, so that a deep
// backlog of single publishes does not cost memory for each.
const (
	exactPins      = 1024
	sharedPinBytes = 256 << 10
)

// Span is the offsets from First up to, not including, End.
type Span struct{ First, End int64 }

// Pin keeps whole chunks stored for the unsettled records that need their events.
type Pin struct {
	Span
	Records int64

	bytes                    int64
	changed, stored, removed bool
}

// Append moves End past count events of the chunk that starts at chunkFirst, and pins the chunk
// for their records.
func (p *Partition) Append(chunkFirst int64, count int, bytes, records int64) {
	p.End.Offset += int64(count)
	p.End.Bytes += bytes
	n := len(p.pins)
	sameChunk := n > 0 && p.pins[n-1].End > chunkFirst
	shareable := n > exactPins && p.pins[n-1].End == chunkFirst && p.pins[n-1].bytes < sharedPinBytes
	if !sameChunk && !shareable {
		if records == 0 {
			return
		}
		p.pins = append(p.pins, &Pin{Span: Span{First: chunkFirst}})
	}
	pin := p.pins[len(p.pins)-1]
	pin.End = p.End.Offset
	pin.bytes += bytes
	p.add(pin, records)
}

// Pin holds a retained chunk, of that many bytes, for one more record.
func (p *Partition) Pin(chunk Span, bytes int64) {
	i, found := p.find(chunk.First)
	switch {
	case found:
	case len(p.pins) > exactPins && i > 0 && p.stretch(p.pins[i-1], chunk, bytes):
		i--
	default:
		p.pins = slices.Insert(p.pins, i, &Pin{Span: chunk, bytes: bytes})
	}
	p.add(p.pins[i], 1)
}

// stretch makes a pin reach over a later chunk, if all between them is retained and small.
func (p *Partition) stretch(pin *Pin, chunk Span, bytes int64) bool {
	// The chunks between are taken to be as dense as this one.
	between := (chunk.First - pin.End) * bytes / (chunk.End - chunk.First)
	if pin.End < p.Start.Offset || pin.bytes+between >= sharedPinBytes {
		return false
	}
	pin.End, pin.bytes = chunk.End, pin.bytes+between+bytes
	return true
}

// Unpin is called when a record of the event at offset settles.
func (p *Partition) Unpin(offset int64) {
	pin := p.PinAt(offset)
	if pin == nil {
		panic(fmt.Sprintf("offset %d is not pinned", offset))
	}
	p.add(pin, -1)
}

// PinAt returns the pin that holds offset for at least one record, or nil.
func (p *Partition) PinAt(offset int64) *Pin {
	if i, found := p.find(offset); found && p.pins[i].Records > 0 {
		return p.pins[i]
	}
	return nil
}

// Keeps reports whether the event at offset is retained or pinned.
func (p *Partition) Keeps(offset int64) bool {
	if offset >= p.Start.Offset {
		return offset < p.End.Offset
	}
	return p.PinAt(offset) != nil
}

// Empty reports whether no chunk is stored any more.
func (p *Partition) Empty() bool { return p.swept == p.End.Offset && len(p.pins) == 0 }

func (p *Partition) find(offset int64) (int, bool) {
	i := sort.Search(len(p.pins), func(i int) bool { return p.pins[i].End > offset })
	return i, i < len(p.pins) && p.pins[i].First <= offset
}

func (p *Partition) add(pin *Pin, records int64) {
	pin.Records += records
	if !pin.changed {
		pin.changed = true
		p.changedPins = append(p.changedPins, pin)
	}
}

// FlushPins reports each pin row that must be written, or deleted if value is nil.
func (p *Partition) FlushPins(write func(first int64, value []byte)) {
	for _, pin := range p.changedPins {
		pin.changed = false
		// An idle pin below swept stays, stored, until Sweep deletes its chunks: it is the only
		// trace of them. The sweep will pass any other anyway.
		if pin.Records == 0 && pin.First >= p.swept && !pin.removed {
			i, _ := p.find(pin.First)
			p.removePin(i)
		}
		p.pinsSeen = p.pinsSeen && (!pin.removed || pin.First >= p.Compaction.Goal)
		switch {
		case !pin.removed:
			pin.stored = true
			p.idlePins = p.idlePins || pin.Records == 0
			write(pin.First, pack.Int(pack.Int(nil, pin.End), pin.Records))
		case pin.stored:
			write(pin.First, nil)
		}
	}
	clear(p.changedPins)
	p.changedPins = p.changedPins[:0]
}

// removePin closes the gap from the nearer end. A backlog drains from its front, and must not move all its pins each time.
func (p *Partition) removePin(i int) {
	if p.pins[i].removed = true; i >= len(p.pins)/2 {
		p.pins = slices.Delete(p.pins, i, i+1)
		return
	}
	copy(p.pins[1:], p.pins[:i])
	p.pins[0], p.pins = nil, p.pins[1:]
}

// RestorePin adds a stored pin. Pins must be restored in order.
func (p *Partition) RestorePin(first int64, stored []byte) error {
	r := pack.NewReader(stored)
	pin := &Pin{Span: Span{first, r.Int()}, Records: r.Int(), bytes: sharedPinBytes, stored: true}
	p.pins = append(p.pins, pin)
	p.idlePins = p.idlePins || pin.Records == 0
	return r.Err()
}

// Pins returns the partition's pins, in order.
func (p *Partition) Pins() []*Pin { return p.pins }

// NeedsSweep reports whether Sweep has something to do.
func (p *Partition) NeedsSweep() bool { return p.idlePins || p.swept < p.Start.Offset }

// Sweep returns what has left the log since the last sweep, and the spans whose chunks can go.
// A chunk belongs to the span that holds its last offset.
func (p *Partition) Sweep() (passed Span, free []Span) {
	passed = Span{p.swept, p.Start.Offset}
	release := func(first, end int64) {
		end = min(end, passed.End)
		if first >= end {
			return
		}
		if n := len(free); n > 0 && free[n-1].End >= first {
			free[n-1].End = max(free[n-1].End, end)
		} else {
			free = append(free, Span{first, end})
		}
	}
	next := passed.First
	p.pins = slices.DeleteFunc(p.pins, func(pin *Pin) bool {
		if pin.First >= passed.End {
			return false
		}
		release(next, pin.First)
		next = max(next, pin.End)
		if pin.Records > 0 {
			return false
		}
		release(pin.First, pin.End)
		pin.removed = true
		p.add(pin, 0)
		return true
	})
	release(next, passed.End)
	p.swept, p.idlePins = passed.End, false
	return passed, free
}

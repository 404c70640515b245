package log

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"slices"
	"time"

	"waybill/internal/broker/errs"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// Bounds on one page of a list.
const (
	MaxPage     = 1000
	defaultPage = 100
	pageBytes   = 8 << 20
	// searchEvents and searchBytes bound what one page of a search by key looks at.
	searchEvents = 1 << 20
	searchBytes  = 512 << 20
)

// Query selects events across a topic's partitions.
type Query struct {
	// Partition counts only if HasPartition is set.
	Partition    int32
	HasPartition bool
	// The read starts at Cursor if set; else at End if Latest, that many events before it if Last is
	// set, at From if set, or at Offset (raised to Start).
	Cursor string
	Latest bool
	Last   int
	From   time.Time
	Offset int64

	Key      []byte
	DedupKey string
	// Limit is at most MaxPage. Wait is how long to wait at the end of the log for a first event.
	Limit int
	Wait  time.Duration
	// Deadline, if set, ends the page early. At least one event is looked at, so paging goes on.
	Deadline time.Time
	// BeforeRead, if set, is told about how many events and bytes are about to be read, and may wait.
	// Both are zero before the read waits for new events.
	BeforeRead func(ctx context.Context, count, bytes int) error
}

// Page is events in order of publishing. Next always continues after them; More says that
// the log already holds more. A search by key looks at a bounded amount, so a page may be empty.
type Page struct {
	Events []*event.Event
	Next   string
	More   bool
}

// PageLimit is how many items a page has, given the number asked for.
func PageLimit(limit int) int {
	if limit <= 0 {
		return defaultPage
	}
	return min(limit, MaxPage)
}

// HasPassed goes by the machine's clock, not the engine's: a deadline is someone's patience.
func HasPassed(deadline time.Time) bool { return !deadline.IsZero() && time.Now().After(deadline) }

// Events reads a topic's log, as far as it is stable, and passes over what was aborted.
func (ls Logs) Events(ctx context.Context, topicName string, q Query) (Page, error) {
	if q.DedupKey != "" {
		return ls.eventByDedupKey(ctx, topicName, q.DedupKey)
	}
	appended := make(chan struct{}, 1)
	stop, err := ls.Watch(topicName, appended)
	if err != nil {
		return Page{}, err
	}
	defer stop()
	patience := time.NewTimer(q.Wait)
	defer patience.Stop()
	for {
		page, err := ls.readEvents(ctx, topicName, q)
		if err != nil || len(page.Events) > 0 || page.More || q.Wait <= 0 {
			return page, err
		}
		if q.BeforeRead != nil {
			_ = q.BeforeRead(ctx, 0, 0) // Asking for nothing cannot fail.
		}
		select {
		case <-appended:
			q.Cursor = page.Next
		case <-patience.C:
			return page, nil
		case <-ctx.Done():
			return Page{}, ctx.Err()
		}
	}
}

// logHead is a read's place in one partition.
type logHead struct {
	partition   *Partition
	offset, end int64
	// eventBytes is the average in the partition.
	eventBytes int
	reader     Reader
	// places, if byKey is set, is the offsets that may have the key.
	places topic.Spans
	byKey  bool
	// event is the one at offset, once read.
	event *event.Event
}

func (ls Logs) readEvents(ctx context.Context, topicName string, q Query) (page Page, _ error) {
	heads, err := ls.placeHeads(ctx, topicName, q)
	if err != nil {
		return page, err
	}
	limit, size := PageLimit(q.Limit), 0
	if q.BeforeRead != nil {
		count, bytes := estimatePage(heads, limit)
		if err := q.BeforeRead(ctx, count, bytes); err != nil {
			return page, err
		}
	}
	for looked, lookedBytes := 0, 0; ; looked++ {
		var earliest *logHead
		for _, h := range heads {
			if err := h.loadCommitted(ctx); err != nil {
				return page, err
			}
			if h.event != nil && (earliest == nil || h.event.ID.Seq < earliest.event.ID.Seq) {
				earliest = h
			}
		}
		page.More = earliest != nil
		lookedEnough := looked == searchEvents || lookedBytes >= searchBytes || looked > 0 && HasPassed(q.Deadline)
		if !page.More || len(page.Events) == limit || size >= pageBytes || lookedEnough {
			break
		}
		ev := earliest.event
		earliest.event, earliest.offset = nil, earliest.offset+1
		if lookedBytes += len(ev.Body); len(q.Key) == 0 || bytes.Equal(ev.Key, q.Key) {
			page.Events, size = append(page.Events, ev), size+ev.Size()
		}
	}
	var cursor []byte
	for _, h := range heads {
		cursor = pack.Int(cursor, h.offset)
	}
	page.Next = base64.RawURLEncoding.EncodeToString(cursor)
	return page, nil
}

// estimatePage includes the next event of each partition, which is read to find the earliest.
func estimatePage(heads []*logHead, limit int) (count, bytes int) {
	largest := 0
	for _, h := range heads {
		if h.offset < h.end {
			count, bytes, largest = count+int(h.end-h.offset), bytes+h.eventBytes, max(largest, h.eventBytes)
		}
	}
	count = min(count, limit)
	return count, bytes + min(count*largest, pageBytes)
}

func (h *logHead) load(ctx context.Context) error {
	for h.event == nil && h.offset < h.end {
		ahead := 255
		if h.byKey {
			if h.offset = h.places.Next(h.offset, h.end); h.offset == h.end {
				break
			}
			ahead = min(ahead, int(h.places.RunFrom(h.offset))-1)
		}
		ev, next, err := h.reader.next(ctx, h.partition, h.offset, ahead)
		switch {
		case err != nil:
			return err
		case next >= h.end:
			h.offset = h.end
		case ev != nil || next > h.offset:
			h.event, h.offset = ev, next
		default:
			start := h.partition.boundsNow().Start
			if start <= h.offset {
				return h.partition.Missing(h.offset)
			}
			h.offset = start
		}
	}
	return nil
}

// loadCommitted is load that passes over markers and aborted events.
func (h *logHead) loadCommitted(ctx context.Context) error {
	for h.event == nil {
		if err := h.load(ctx); h.event == nil {
			return err
		}
		if hidden, end, err := h.reader.hidden(ctx, h.event); err != nil {
			return err
		} else if hidden {
			h.event, h.offset = nil, end
		}
	}
	return nil
}

func (ls Logs) placeHeads(ctx context.Context, topicName string, q Query) ([]*logHead, error) {
	// All ends are taken at one moment, or a later event could be shown before an earlier one.
	var partitions []*Partition
	var all []Bounds
	if err := ls.withTopic(topicName, func(t *Topic) { partitions, all = t.partitions, t.bounds() }); err != nil {
		return nil, err
	}
	if int(q.Partition) >= len(partitions) {
		return nil, errs.NoPartition(topicName, q.Partition)
	}
	raw, err := base64.RawURLEncoding.DecodeString(q.Cursor)
	cursor := pack.NewReader(raw)
	var heads []*logHead
	for i := 0; i < len(partitions) && err == nil; i++ {
		if q.HasPartition && int32(i) != q.Partition {
			continue
		}
		h := &logHead{partition: partitions[i], offset: q.Offset, end: all[i].Stable, eventBytes: all[i].EventBytes()}
		switch {
		case q.Cursor != "":
			// A partition that is newer than the cursor is read from its start.
			if h.offset = 0; cursor.More() {
				h.offset = cursor.Int()
			}
		case q.Latest:
			h.offset = h.end
		case q.Last > 0:
			if h.offset, err = h.partition.offsetOfLast(ctx, all[i], q.Last); err != nil {
				return nil, err
			}
		case !q.From.IsZero():
			if h.offset, err = h.partition.OffsetAt(ctx, all[i], q.From.UnixMilli()); err != nil {
				return nil, err
			}
		}
		h.offset = max(h.offset, all[i].Start)
		if h.byKey = len(q.Key) > 0; h.byKey {
			wanted := topic.Span{First: h.offset, End: h.end}
			if h.places, err = h.partition.placesOf(ctx, event.HashKey(q.Key), wanted, maxPlaces/len(partitions)); err != nil {
				return nil, err
			}
		}
		heads = append(heads, h)
	}
	if err != nil || cursor.Err() != nil {
		return nil, errs.Invalid("the cursor is not one that this list gave")
	}
	return heads, nil
}

func (ls Logs) eventByDedupKey(ctx context.Context, topicName, dedupKey string) (page Page, _ error) {
	p, _, err := ls.find(topicName, 0)
	if err != nil {
		return page, err
	}
	ids := []dedupID{newDedupID(p.Topic.ID, OneEvent, dedupKey), newDedupID(p.Topic.ID, WholePublication, dedupKey)}
	entries, err := p.log.readDedup(ctx, ids)
	reader := &Reader{}
	for _, id := range slices.Concat(entries[ids[0]].events, entries[ids[1]].events) {
		ev, _, readErr := p.log.Kept(ctx, reader, id)
		if err = cmp.Or(err, readErr); ev != nil {
			page.Events = append(page.Events, ev)
		}
		if err != nil || len(page.Events) == MaxPage {
			break
		}
	}
	return page, err
}

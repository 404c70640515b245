package broker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"slices"
	"time"

	"waybill/internal/event"
	"waybill/internal/pack"
)

// Bounds on one page of a list.
const (
	MaxPage     = 1000
	defaultPage = 100
	// searchEvents and searchBytes bound what one page of a search by key looks at.
	searchEvents = 1 << 20
	searchBytes  = 512 << 20
)

// LogQuery selects events across a topic's partitions.
type LogQuery struct {
	// Partition counts only if HasPartition is set.
	Partition    int32
	HasPartition bool
	// The read starts at Cursor if set; else at End if Latest, at From if set, or at Offset (raised to Start).
	Cursor string
	Latest bool
	From   time.Time
	Offset int64

	Key      []byte
	DedupKey string
	// Limit is at most MaxPage. Wait is how long to wait at the end of the log for a first event.
	Limit int
	Wait  time.Duration
	// Deadline, if set, ends the page early. At least one event is looked at, so paging goes on.
	Deadline time.Time
}

// EventPage is events in order of publishing. Next always continues after them; More says that
// the log already holds more. A search by key looks at a bounded amount, so a page may be empty.
type EventPage struct {
	Events []*event.Event
	Next   string
	More   bool
}

func pageLimit(limit int) int {
	if limit <= 0 {
		return defaultPage
	}
	return min(limit, MaxPage)
}

// hasPassed goes by the machine's clock, not the engine's: a deadline is someone's patience.
func hasPassed(deadline time.Time) bool { return !deadline.IsZero() && time.Now().After(deadline) }

// Events reads a topic's log.
func (n *Namespace) Events(ctx context.Context, topicName string, q LogQuery) (EventPage, error) {
	if q.DedupKey != "" {
		return n.eventByDedupKey(ctx, topicName, q.DedupKey)
	}
	appended := make(chan struct{}, 1)
	stop, err := n.WatchLog(topicName, appended)
	if err != nil {
		return EventPage{}, err
	}
	defer stop()
	patience := time.NewTimer(q.Wait)
	defer patience.Stop()
	for {
		page, err := n.readEvents(ctx, topicName, q)
		if err != nil || len(page.Events) > 0 || page.More || q.Wait <= 0 {
			return page, err
		}
		select {
		case <-appended:
			q.Cursor = page.Next
		case <-patience.C:
			return page, nil
		case <-ctx.Done():
			return EventPage{}, ctx.Err()
		}
	}
}

// logHead is a read's place in one partition.
type logHead struct {
	partition   *partition
	offset, end int64
	reader      eventReader
	// event is the one at offset, once read.
	event *event.Event
}

func (n *Namespace) readEvents(ctx context.Context, topicName string, q LogQuery) (page EventPage, _ error) {
	heads, err := n.placeHeads(ctx, topicName, q)
	if err != nil {
		return page, err
	}
	limit, pageBytes := pageLimit(q.Limit), 0
	for looked, lookedBytes := 0, 0; ; looked++ {
		var earliest *logHead
		for _, h := range heads {
			if err := h.load(ctx); err != nil {
				return page, err
			}
			if h.event != nil && (earliest == nil || h.event.ID.Seq < earliest.event.ID.Seq) {
				earliest = h
			}
		}
		page.More = earliest != nil
		lookedEnough := looked == searchEvents || lookedBytes >= searchBytes || looked > 0 && hasPassed(q.Deadline)
		if !page.More || len(page.Events) == limit || pageBytes >= MaxReceiveBytes || lookedEnough {
			break
		}
		ev := earliest.event
		earliest.event, earliest.offset = nil, earliest.offset+1
		if lookedBytes += len(ev.Body); len(q.Key) == 0 || bytes.Equal(ev.Key, q.Key) {
			page.Events, pageBytes = append(page.Events, ev), pageBytes+ev.Size()
		}
	}
	var cursor []byte
	for _, h := range heads {
		cursor = pack.Int(cursor, h.offset)
	}
	page.Next = base64.RawURLEncoding.EncodeToString(cursor)
	return page, nil
}

func (h *logHead) load(ctx context.Context) (err error) {
	for h.event == nil && h.offset < h.end && err == nil {
		if h.event, err = h.reader.read(ctx, h.partition, h.offset, 255); h.event == nil && err == nil {
			start := h.reader.engine.bounds(h.partition).Start
			if start <= h.offset {
				return missingEvent(h.partition, h.offset)
			}
			h.offset = start
		}
	}
	return err
}

func (n *Namespace) placeHeads(ctx context.Context, topicName string, q LogQuery) ([]*logHead, error) {
	e, first, _, err := n.findPartition(topicName, max(q.Partition, 0))
	if err != nil {
		return nil, err
	}
	// All ends are taken at one moment, or a later event could be shown before an earlier one.
	e.mu.Lock()
	partitions := slices.Clone(first.topic.partitions)
	all := make([]Bounds, len(partitions))
	for i, p := range partitions {
		all[i] = p.bounds()
	}
	e.mu.Unlock()

	raw, err := base64.RawURLEncoding.DecodeString(q.Cursor)
	cursor := pack.NewReader(raw)
	var heads []*logHead
	for i := 0; i < len(partitions) && err == nil; i++ {
		if q.HasPartition && int32(i) != q.Partition {
			continue
		}
		h := &logHead{partition: partitions[i], offset: q.Offset, end: all[i].End, reader: eventReader{engine: e}}
		switch {
		case q.Cursor != "":
			// A partition that is newer than the cursor is read from its start.
			if h.offset = 0; cursor.More() {
				h.offset = cursor.Int()
			}
		case q.Latest:
			h.offset = h.end
		case !q.From.IsZero():
			if h.offset, err = e.offsetAt(ctx, h.partition, all[i], q.From.UnixMilli()); err != nil {
				return nil, err
			}
		}
		h.offset = max(h.offset, all[i].Start)
		heads = append(heads, h)
	}
	if err != nil || cursor.Err() != nil {
		return nil, invalid("the cursor is not one that this list gave")
	}
	return heads, nil
}

func (n *Namespace) eventByDedupKey(ctx context.Context, topicName, dedupKey string) (page EventPage, _ error) {
	e, p, _, err := n.findPartition(topicName, 0)
	if err != nil {
		return page, err
	}
	ids := []dedupID{newDedupID(p.topic, oneEvent, dedupKey), newDedupID(p.topic, wholePublication, dedupKey)}
	entries, err := e.readDedup(ctx, ids)
	reader := &eventReader{engine: e}
	for _, id := range slices.Concat(entries[ids[0]].events, entries[ids[1]].events) {
		ev, _, readErr := e.keptEvent(ctx, reader, id)
		if err = cmp.Or(err, readErr); ev != nil {
			page.Events = append(page.Events, ev)
		}
		if err != nil || len(page.Events) == MaxPage {
			break
		}
	}
	return page, err
}

package admin

import (
	"context"
	"slices"
	"strconv"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/event"
)

// Search asks for everything about one key, or one dedup key.
type Search struct {
	Key      []byte
	DedupKey string
	// Topic is empty for all, which includes what was sent straight to subscriptions.
	Topic string
	// From is included and To is not. Either may be zero.
	From, To time.Time
	Cursor   string
	Limit    int
	// Patience is how long to go on where the key index is not built yet.
	Patience time.Duration
	// BeforeRead, if set, is told how many events and bytes are about to be read, and may wait.
	BeforeRead func(ctx context.Context, count, bytes int) error
}

// FoundEvent is an event with every subscriber's record of it, by name.
type FoundEvent struct {
	*event.Event
	// Topic is empty if it was sent straight to a subscription.
	Topic   string
	Records []delivery.Record
}

// A page ends early once it has this much. Its events are traced a few at a time, so it passes that by little.
const (
	foundBytes   = 8 << 20
	foundRecords = 4096
	tracedAtOnce = 16
)

// FindEvents returns a page of events, newest first. It may be short or empty, and next is empty after the last.
func FindEvents(ctx context.Context, ns *broker.Namespace, s Search) (page []FoundEvent, next string, _ error) {
	search, err := s.inLog(ns)
	if err != nil {
		return nil, "", err
	}
	found, err := ns.Logs.Find(ctx, search)
	if err != nil {
		return nil, "", err
	}
	bytes := 0
	for i, m := range found.Matches {
		if bytes >= foundBytes {
			found.Matches, found.Next = found.Matches[:i], m.ID.Seq+1
			break
		}
		bytes += m.Bytes
	}
	if s.BeforeRead != nil {
		if err := s.BeforeRead(ctx, len(found.Matches), bytes); err != nil {
			return nil, "", err
		}
	}
	records := 0
	for matches := range slices.Chunk(found.Matches, tracedAtOnce) {
		if records >= foundRecords {
			found.Next = matches[0].ID.Seq + 1
			break
		}
		traced, err := trace(ctx, ns, matches)
		if err != nil {
			return nil, "", err
		}
		for _, e := range traced {
			page, records = append(page, e), records+len(e.Records)
		}
	}
	if found.Next != 0 {
		next = strconv.FormatUint(found.Next, 10)
	}
	return page, next, nil
}

func (s Search) inLog(ns *broker.Namespace) (search log.Search, err error) {
	search = log.Search{Key: s.Key, DedupKey: s.DedupKey, From: s.From, To: s.To, Limit: log.PageLimit(s.Limit), Deadline: time.Now().Add(s.Patience)}
	if !s.To.IsZero() && !s.From.IsZero() && !s.To.After(s.From) {
		return search, errs.Invalid("to must be later than from")
	}
	if s.Cursor != "" {
		if search.Before, err = strconv.ParseUint(s.Cursor, 10, 64); err != nil || search.Before == 0 {
			return search, errs.Invalid("the cursor is not one that this search gave")
		}
	}
	if s.Topic != "" {
		search.In = func(source log.Source) bool { return source.Topic == s.Topic }
		_, err = ns.Topics.Settings(s.Topic)
	}
	return search, err
}

// trace leaves out the events that have gone since they were found.
func trace(ctx context.Context, ns *broker.Namespace, matches []log.Match) (found []FoundEvent, _ error) {
	var events []*event.Event
	reader := &log.Reader{}
	for _, m := range matches {
		ev, err := ns.Logs.Load(ctx, reader, m)
		if err != nil {
			return nil, err
		} else if ev != nil {
			events, found = append(events, ev), append(found, FoundEvent{Event: ev, Topic: m.Source.Topic})
		}
	}
	traces, err := ns.Records.TraceAll(ctx, events, nil)
	for i := range found {
		found[i].Records = traces[found[i].ID]
	}
	return found, err
}

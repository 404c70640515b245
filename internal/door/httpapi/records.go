package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

type recordQuery struct {
	PageQuery
	KeyQuery
	State     string `query:"state" enum:"pending,delivered,dead_lettered,discarded"`
	Class     string `query:"class" doc:"The class of the last failure."`
	EventID   string `query:"event_id"`
	OlderThan string `query:"older_than" doc:"A duration, measured from when the record first became due."`
	NewerThan string `query:"newer_than"`
	From      string `query:"from" doc:"Published at or after this: earliest or an RFC 3339 time."`
	To        string `query:"to" doc:"Published before this RFC 3339 time."`
	Type      string `query:"type" doc:"The event's type, exactly."`
	Version   string `query:"version" doc:"The event's version, exactly."`
}

func recordRoutes(s *Server) {
	handle(s, Route{Method: http.MethodGet, Path: subscriptionPath + "/deliveries", ID: "list-deliveries",
		Summary: "List a subscription's delivery records", Role: auth.View}, listRecords)
	handle(s, Route{Method: http.MethodGet, Path: "/v1/events/{id}/deliveries", ID: "trace-event",
		Summary: "Get an event's record in each subscription", Role: auth.View},
		func(ctx context.Context, c *Caller, _ *struct{}) (client.RecordPage, error) {
			id, err := c.eventID()
			if err != nil {
				return client.RecordPage{}, err
			}
			records, err := c.Namespace.Records.Trace(ctx, id)
			return client.RecordPage{Deliveries: lists.Map(records, c.showRecord)}, err
		})
}

// maxLooksForAPage bounds how often a request goes back to the broker, each look being bounded,
// to fill a page from sparse matches.
const maxLooksForAPage = 16

func listRecords(ctx context.Context, c *Caller, in *recordQuery) (client.RecordPage, error) {
	filter, err := in.filter()
	if err != nil {
		return client.RecordPage{}, err
	}
	cursor, err := strconv.ParseUint(cmp.Or(in.Cursor, "0"), 10, 64)
	if err != nil {
		return client.RecordPage{}, errBadCursor
	}
	var records []delivery.Record
	for range maxLooksForAPage {
		var more []delivery.Record
		if more, cursor, err = c.Namespace.Records.List(ctx, c.name, filter, cursor, in.Limit-len(records)); err != nil {
			return client.RecordPage{}, err
		}
		if records = append(records, more...); cursor == 0 || len(records) == in.Limit {
			break
		}
	}
	page := client.RecordPage{Deliveries: lists.Map(records, c.showRecord)}
	if cursor != 0 {
		page.Next = strconv.FormatUint(cursor, 10)
	}
	return page, nil
}

func (q *recordQuery) filter() (delivery.Filter, error) {
	key, keyErr := q.key()
	older, olderErr := queryDuration("older_than", q.OlderThan)
	newer, newerErr := queryDuration("newer_than", q.NewerThan)
	if err := cmp.Or(keyErr, olderErr, newerErr); err != nil {
		return delivery.Filter{}, err
	}
	return filterOf(client.Filter{
		State: client.State(q.State), Class: client.Class(q.Class), KeyBase64: key, EventID: q.EventID, OlderThan: older, NewerThan: newer,
		From: q.From, To: q.To, Type: q.Type, Version: q.Version,
	})
}

func filterOf(shape client.Filter) (f delivery.Filter, err error) {
	if shape.State != "" {
		state, err := ledger.ParseState(string(shape.State))
		if err != nil {
			return f, err
		}
		f.States = []ledger.State{state}
	}
	if shape.EventID != "" {
		id, err := event.ParseID(shape.EventID)
		if err != nil {
			return f, invalid("event_id %q is %v", shape.EventID, err)
		}
		f.Event = &id
	}
	var classErr, keyErr, olderErr, newerErr, rangeErr error
	f.Class, classErr = ledger.ParseClass(string(shape.Class))
	f.Key, keyErr = keyOf(shape.Key, shape.KeyBase64)
	f.OlderThan, olderErr = finite("older_than", shape.OlderThan)
	f.NewerThan, newerErr = finite("newer_than", shape.NewerThan)
	f.Type, f.Version = shape.Type, shape.Version
	f.From, f.To, rangeErr = parseRange(shape.From, shape.To)
	return f, cmp.Or(classErr, keyErr, olderErr, newerErr, rangeErr)
}

// parseRange gives the zero time for an open end. It refuses to start at latest, which would then take everything.
func parseRange(fromText, toText string) (from, to time.Time, _ error) {
	from, fromErr := parsePoint("from", fromText)
	to, toErr := parsePoint("to", toText)
	if fromErr == nil && fromText != "" && from.IsZero() {
		fromErr = invalid("from must be earliest or a time such as 2026-01-31T09:00:00Z")
	}
	return from, to, cmp.Or(fromErr, toErr)
}

// showRecord shows less to a caller who is no admin.
func (c *Caller) showRecord(r delivery.Record) client.Record {
	r = admin.RecordFor(c.Namespace.whole, c.User, r)
	shape := client.Record{
		EventID: r.EventID.String(), Subscription: r.Subscription, IdempotencyKey: event.IdempotencyKey(r.EventID, r.Subscription),
		Topic: r.Topic, State: client.State(r.State.String()), WaitingOn: r.WaitingOn.String(), Forwarded: r.Forwarded,
		Attempt: r.Attempt, Generation: r.Generation, ErrorClass: classShape(r.ErrorClass), Type: r.Type, Version: r.Version,
		DueAt: r.DueAt.UTC(), FirstAttemptAt: r.FirstAttemptAt.UTC(), LastAttemptAt: r.LastAttemptAt.UTC(),
		NextAttemptAt: r.NextAttemptAt.UTC(), LeaseEndsAt: r.LeaseEndsAt.UTC(), EndedAt: r.EndedAt.UTC(),
		Attempts: lists.Map(r.Attempts, func(a ledger.Attempt) client.Attempt {
			return client.Attempt{
				Number: a.Number, Generation: a.Generation, Time: timeOf(a.StartedAt), EndedAt: timeOf(a.EndedAt),
				Outcome: a.Result(), Class: classShape(a.Class), Status: a.Status, Excerpt: a.Excerpt, Uncharged: a.Uncharged,
			}
		}),
	}
	shape.Corrections = lists.Map(r.Corrections, correctionShape)
	shape.Key, shape.KeyBase64 = wire.Split(string(r.Key))
	return shape
}

func classShape(class ledger.Class) client.Class { return client.Class(class.String()) }

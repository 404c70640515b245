package broker_test

import (
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
	"waybill/internal/event"
)

var longAgo = time.Unix(1, 0)

func TestSearchOfTheLogStopsAtItsDeadlineAndGoesOn(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	events := numbered(0, 30, 10)
	f.send(events...)
	query := log.Query{Key: events[9].Key, Deadline: longAgo}
	found, pages := 0, 0
	for more := true; more && pages <= len(events); pages++ {
		page, err := f.ns.Logs.Events(f.Context(), "t", query)
		f.ok(err)
		found, more, query.Cursor = found+len(page.Events), page.More, page.Next
	}
	equal(f, "pages, of one event each", pages, 3)
	equal(f, "events of the key", found, 3)
}

func TestSearchOfRecordsStopsAtItsDeadlineAndGoesOn(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.OrderBy = event.FieldType }) // That has no index.
	events := numbered(0, 10_000, 1000)
	for i := range events {
		events[i].Type = string(events[i].Key)
	}
	f.send(events...)
	filter := delivery.Filter{Key: events[999].Key, Deadline: longAgo}
	found, cursor, err := f.ns.Records.List(f.Context(), "s", filter, 0, 0)
	f.ok(err)
	if cursor == 0 {
		t.Fatal("the first page looked at every record")
	}
	for cursor != 0 {
		var page []delivery.Record
		page, cursor, err = f.ns.Records.List(f.Context(), "s", filter, cursor, 0)
		f.ok(err)
		found = append(found, page...)
	}
	equal(f, "records of the key", len(found), 10)
}

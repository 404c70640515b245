package httpapi_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/broker/catalog"
)

const warehouse = "POST /v1/subscriptions/warehouse/"

func (d *door) report(action, receipt, more string) client.Result {
	d.t.Helper()
	return decode[client.Results](d.ok(warehouse+action, `{"receipts": ["`+receipt+`"]`+more+`}`)).Results[0]
}

func (d *door) stats() client.Stats {
	return *must(d.client.Subscription(d.t.Context(), "warehouse")).Stats
}

func TestALongPollIsAnsweredByAPublish(t *testing.T) {
	d := openShipments(t)
	equal(t, "with no wait", d.ok(warehouse+"receive", "").text, `{"deliveries":[]}`+"\n")
	got := make(chan []client.Delivery)
	go func() {
		got <- must(d.client.Receive(t.Context(), "warehouse", client.ReceiveOptions{Wait: client.Duration(time.Minute)}))
	}()
	for d.stats().Receivers == 0 {
		runtime.Gosched()
	}
	d.ok(postEvent, "late")
	equal(t, "body", string((<-got)[0].Body), "late")
}

func TestLeasesAreExtendedAndFenced(t *testing.T) {
	d := openShipments(t)
	d.ok(postEvent, "x")
	equal(t, "release", d.report("release", d.receiveOne("warehouse").Receipt, ""), client.OK)
	first := d.receiveOne("warehouse")
	equal(t, "attempt and lease", fmt.Sprint(first.Attempt, first.Lease), "1 30s")
	equal(t, "extend", d.report("extend", first.Receipt, `, "lease": "1h"`), client.OK)
	d.advance(59 * time.Minute)
	equal(t, "in flight", d.stats().InFlight, 1)
	d.advance(2 * time.Minute)
	d.advance(time.Minute)

	second := d.receiveOne("warehouse")
	equal(t, "idempotency key", second.IdempotencyKey, first.IdempotencyKey)
	equal(t, "stale ack", d.report("ack", first.Receipt, ""), client.Stale)
	equal(t, "binary acks", fmt.Sprint(must(d.client.AckDuplicate(t.Context(), "warehouse", first.Receipt, second.Receipt))), "[stale ok]")
	equal(t, "ack again", d.report("ack", second.Receipt, `, "duplicate": true`), client.OK)
	stats := d.stats()
	equal(t, "pending, delivered, duplicates", fmt.Sprint(stats.Pending, stats.Delivered, stats.Duplicates), "0 1 1")

	attempts := must(d.client.Trace(t.Context(), first.EventID))[0].Attempts
	equal(t, "history", fmt.Sprint(attempts[0].Class, " ", attempts[1].Outcome), "worker_lost duplicate")
}

func TestTheStatusListsTheOldestBacklogFirstWhateverTheDiagnosis(t *testing.T) {
	d := openShipments(t)
	d.ok(postEvent, "x")
	d.advance(10 * time.Second)
	d.ok("PUT /v1/subscriptions/audit", `{"bindings": [{"topic": "shipments"}]}`)
	d.ok(postEvent, "x")
	d.ok("POST /v1/subscriptions/audit/pause", "")
	lines := must(d.client.Status(t.Context())).Subscriptions
	equal(t, "order", fmt.Sprintln(lines[0].Name, lines[1].Name, lines[1].State), "warehouse audit paused\n")
}

func TestFromTheBacklogToTheRepair(t *testing.T) {
	d := openShipments(t)
	ctx := t.Context()
	d.ok("PUT /v1/subscriptions/a-quiet-one", "")
	for range 3 {
		d.ok(postEvent, "x", "Waybill-Key: k\xff")
	}
	bad := d.receiveOne("warehouse")
	d.report("nack", bad.Receipt, `, "class": "invalid_payload", "excerpt": "no address"`)
	d.advance(90 * time.Second)

	worst := must(d.client.Status(ctx)).Subscriptions[0]
	equal(t, "status", fmt.Sprintln(worst.Name, worst.Pending, worst.DeadLettered, worst.OldestPendingAgeSeconds, worst.LeadingClass),
		"warehouse 2 1 90 invalid_payload\n")
	backlog := must(d.client.Backlog(ctx, "warehouse"))
	equal(t, "backlog", fmt.Sprint(backlog.ByWait, backlog.ByAge[2], backlog.BlockedKeys[0].Waiting), "map[key:2] {10m 2} 2")
	dead := must(d.client.Records(ctx, "warehouse", client.Filter{State: client.DeadLettered, KeyBase64: []byte("k\xff")}, "", 0)).Deliveries
	equal(t, "dead letter", dead[0].EventID+dead[0].Attempts[0].Excerpt+string(dead[0].KeyBase64), bad.EventID+"no addressk\xff")
	page := must(d.client.Records(ctx, "warehouse", client.Filter{OlderThan: client.Duration(time.Minute)}, "", 2))
	rest := must(d.client.Records(ctx, "warehouse", client.Filter{}, page.Next, 2))
	equal(t, "pages", fmt.Sprint(len(page.Deliveries), len(rest.Deliveries), rest.Next), "2 1")

	equal(t, "dry run", must(d.client.Discard(ctx, "warehouse", client.Selection{All: true, DryRun: true})), 3)
	d.ok(warehouse+"pause", "")
	equal(t, "redriven", must(d.client.Redrive(ctx, "warehouse", client.Selection{Filter: client.Filter{Class: client.InvalidPayload}})), 1)
	equal(t, "while paused", len(d.receive("warehouse")), 0)
	d.ok(warehouse+"resume", "{}")
	again := d.receiveOne("warehouse")
	equal(t, "redelivered", fmt.Sprint(again.EventID, again.Attempt), fmt.Sprint(bad.EventID, 2))
	d.report("ack", again.Receipt, "")
	equal(t, "discarded", must(d.client.Discard(ctx, "warehouse", client.Selection{All: true})), 2)
	equal(t, "replayed", must(d.client.Replay(ctx, "warehouse", client.Earliest, false)), 3)
	equal(t, "generation", d.receiveOne("warehouse").Generation, 1)
}

func TestBadRequestsOnDeliveries(t *testing.T) {
	d := openShipments(t)
	for _, body := range []string{"", `{"dry_run": true}`, `{"key": "", "all": false}`} {
		d.refused(422, `"all": true`, warehouse+"discard", body)
		d.refused(422, `"all": true`, warehouse+"redrive", body)
	}
	d.refused(422, "from", warehouse+"replay", "")
	d.refused(422, "earliest", warehouse+"replay", `{"from": "latest"}`)
	d.refused(422, "receipts[0]", warehouse+"ack", `{"receipts": ["?"]}`)
	d.refused(422, "receipts", warehouse+"ack", "")
	d.refused(422, "one of timeout", warehouse+"nack", `{"receipts": [], "class": "oops"}`)
	d.refused(422, "the limit is 10m", warehouse+"receive", `{"wait": "1h"}`)
	d.refused(422, "10000", warehouse+"receive", `{"max": 10001}`)
	d.refused(422, "older_than", "GET /v1/subscriptions/warehouse/deliveries?older_than=5", "")
	d.refused(400, "query", "GET /v1/subscriptions/warehouse/deliveries?key=100%", "")
	d.refused(404, "nope", "GET /v1/events/nope/deliveries", "")
	d.refused(413, "2097152", warehouse+"ack", strings.Repeat(" ", 2<<20+1), "Expect: 100-continue")
	d.ok("PUT /v1/subscriptions/hook", `{"push": {"url": "https://hooks.example"}}`)
	d.refused(409, "", "POST /v1/subscriptions/hook/receive", "")
}

func TestReadingTheLog(t *testing.T) {
	d := openShipments(t)
	read := func(q client.EventQuery) (bodies string, page client.EventPage) {
		page = must(d.client.Events(t.Context(), "shipments", q))
		for _, e := range page.Events {
			bodies += string(e.Body)
		}
		return bodies, page
	}
	d.ok(postBatch, `{"events": [{"key": "a&", "body": "0"}, {"key": "b", "body": "1"}]}`)
	d.advance(time.Hour)
	_, end := read(client.EventQuery{From: client.Latest})
	d.ok(postEvent, "2", "Waybill-Key: a&")
	_, first := read(client.EventQuery{Limit: 1})
	equal(t, "more", first.More, true)
	for _, c := range []struct {
		query client.EventQuery
		want  string
	}{
		{client.EventQuery{}, "012"},
		{client.EventQuery{Cursor: first.Next}, "12"},
		{client.EventQuery{Cursor: end.Next}, "2"},
		{client.EventQuery{Offset: 1, Partition: new(int32(0))}, "12"},
		{client.EventQuery{Key: "a&"}, "02"},
		{client.EventQuery{From: d.clock.Now().Add(-time.Minute).Format(time.RFC3339)}, "2"},
	} {
		got, _ := read(c.query)
		equal(t, fmt.Sprintf("%+v", c.query), got, c.want)
	}
}

func TestAnExclusiveQueueIsNotConsumedOverHTTP(t *testing.T) {
	d := openDoor(t)
	must(d.ns.Subscriptions.Put(t.Context(), "private", func(s *catalog.Subscription, _ bool) error {
		s.Owner = "a connection"
		return nil
	}))
	d.refused(409, "exclusive", "POST /v1/subscriptions/private/receive", "")
}

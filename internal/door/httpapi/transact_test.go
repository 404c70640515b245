package httpapi_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
)

const transactLine = "POST /v1/transact"

// openWorkshop has one delivery of "warehouse" in flight, and the topic "labels" with its subscription "printer".
func openWorkshop(t *testing.T) (_ *door, acks string) {
	d := openShipments(t)
	d.ok("PUT /v1/topics/labels", "")
	d.ok("PUT /v1/subscriptions/printer", `{"bindings": [{"topic": "labels"}]}`)
	d.ok("POST /v1/topics/shipments/events", "parcel")
	return d, fmt.Sprintf(`"acks": [{"subscription": "warehouse", "receipts": [%q]}]`, d.receiveOne("warehouse").Receipt)
}

const oneLabel = `"publishes": [{"topic": "labels", "events": [{"body": "label"}]}]`

func (d *door) tally() string {
	in, out := must(d.ns.Subscriptions.Stats("warehouse")), must(d.ns.Subscriptions.Stats("printer"))
	return fmt.Sprintf("%d acked, %d published", in.Delivered, out.Pending)
}

func TestTransactAcksAndPublishesOnce(t *testing.T) {
	d, acks := openWorkshop(t)
	const publishes = `"publishes": [
		{"topic": "labels", "events": [{"key": "a", "headers": {"x": "1", "y": "2"}, "body": "one"}, {"body_base64": "/w=="}]},
		{"subscription": "printer", "events": [{"body": "direct"}]}]`
	first := decode[client.Transacted](d.ok(transactLine, "{"+acks+","+publishes+"}", "traceparent: first"))
	equal(t, "a duplicate", first.Duplicate, false)
	equal(t, "placements", fmt.Sprint(len(first.Publishes[0].Events), len(first.Publishes[1].Events)), "2 1")

	// Neither the layout of the JSON nor the request's headers make it another call.
	respelt := strings.Replace(publishes, `"x": "1", "y": "2"`, `"y":"2","x":"\u0031"`, 1)
	again := decode[client.Transacted](d.ok(transactLine, "{"+respelt+","+acks+"}", "traceparent: second", "Idempotency-Key: k"))
	equal(t, "a duplicate", again.Duplicate && again.Publishes[1].Events[0].Duplicate, true)
	equal(t, "the repeat's id", again.Publishes[1].Events[0].ID, first.Publishes[1].Events[0].ID)

	d.refused(409, "settled already", transactLine, "{"+acks+","+oneLabel+"}")
	d.refused(409, "settled already", transactLine, "{"+acks+"}")
	equal(t, "the outcome", d.tally(), "1 acked, 3 published")
	got := d.receive("printer")
	equal(t, "the events", fmt.Sprintf("%s %q %s", got[0].Body, got[1].Body, got[2].Body), `one "\xff" direct`)
	equal(t, "the first id", got[0].EventID, first.Publishes[0].Events[0].ID)
	equal(t, "the trace", got[2].Headers["traceparent"], "first")
}

func TestTransactTakesAReceiptForAsLongAsAnAckWould(t *testing.T) {
	for _, receivedAgain := range []bool{false, true} {
		d, acks := openWorkshop(t)
		for range 2 { // The lease runs out, and then the backoff.
			d.clock.Advance(time.Minute)
			must(0, d.ns.Tick(t.Context()))
		}
		if receivedAgain {
			d.receiveOne("warehouse")
			d.refused(409, "no longer the current one", transactLine, "{"+acks+","+oneLabel+"}")
			equal(t, "the outcome", d.tally(), "0 acked, 0 published")
		} else {
			d.ok(transactLine, "{"+acks+","+oneLabel+"}")
			equal(t, "the outcome", d.tally(), "1 acked, 1 published")
		}
	}
}

func TestRefusedTransactDoesNothing(t *testing.T) {
	d, acks := openWorkshop(t)
	d.ok("PUT /v1/topics/reserved", "")
	also := func(entry string) string {
		return "{" + acks + "," + strings.TrimSuffix(oneLabel, "]") + "," + entry + "]}"
	}
	whole := "{" + acks + "," + oneLabel + "}"
	for _, c := range []struct {
		status      int
		words, body string
	}{
		{404, `"missing"`, also(`{"topic": "missing", "events": [{}]}`)},
		{404, `"missing"`, also(`{"subscription": "missing", "events": []}`)},
		{403, "server's own", also(`{"topic": "reserved", "events": [{}]}`)},
		{422, "publishes[1] needs", also(`{"topic": "labels"}`)},
		{422, "publishes[1] needs", also(`{"topic": "labels", "subscription": "printer", "events": []}`)},
		{422, "publishes[1]: events[0]", also(`{"topic": "labels", "events": [{"bdy": "x"}]}`)},
		{413, "publishes[1]: events[0]", also(`{"topic": "labels", "events": [{"type": "` + strings.Repeat("x", 2000) + `"}]}`)},
		{413, "events", also(`{"topic": "labels", "events": [` + strings.Repeat("{},", 1<<18-1) + `{}]}`)},
		{413, "entries", also(strings.Repeat("{},", 9_999) + "{}")},
		{413, "receipts", strings.Replace(whole, `"receipts": [`, `"receipts": [`+strings.Repeat(`"r",`, 10_000), 1)},
		{422, "acks[0]: receipts[0]", strings.Replace(whole, `"receipts": [`, `"receipts": ["junk",`, 1)},
		{422, "acks[0] needs", `{"acks": [{"subscription": "warehouse"}],` + oneLabel + "}"},
		{404, `"missing"`, strings.Replace(whole, "warehouse", "missing", 1)},
		{409, "another subscription", strings.Replace(whole, "warehouse", "printer", 1)},
		{422, `"ack"`, strings.Replace(whole, "acks", "ack", 1)},
		{422, "a transaction is", ""},
		{400, "not JSON", whole[:len(whole)-1]},
	} {
		d.refused(c.status, c.words, transactLine, c.body)
	}
	d.refused(422, "no query", transactLine+"?dry_run=true", whole)
	d.refused(422, "single event", transactLine, whole, "Waybill-Key: k")
	d.refused(422, "picks its partition", transactLine, whole, "Waybill-Partition: 0")
	equal(t, "the outcome", d.tally(), "0 acked, 0 published")
	d.ok(transactLine, whole)
	equal(t, "the outcome of a sound call", d.tally(), "1 acked, 1 published")
}

func TestTransactWithoutReceiptsIsRepeatedUnderItsKey(t *testing.T) {
	d, _ := openWorkshop(t)
	duplicate := func(headers ...string) bool {
		return decode[client.Transacted](d.ok(transactLine, "{"+oneLabel+"}", headers...)).Duplicate
	}
	equal(t, "duplicates", fmt.Sprint(duplicate(), duplicate(), duplicate("Idempotency-Key: k"), duplicate("Idempotency-Key: k")), "false false false true")
	d.refused(409, "first used for 1 events", transactLine, `{"publishes": [{"topic": "labels", "events": [{}, {}]}]}`, "Idempotency-Key: k")
	equal(t, "the outcome", d.tally(), "0 acked, 3 published")
}

func TestFullSubscriptionRefusesOnlyItsOwnDeliveryOfATransact(t *testing.T) {
	d, acks := openWorkshop(t)
	d.ok("PUT /v1/subscriptions/full", `{"bindings": [{"topic": "labels"}], "limit": {"count": 0, "overflow": "reject_new"}}`)
	done := decode[client.Transacted](d.ok(transactLine, "{"+acks+","+oneLabel+"}"))
	equal(t, "overflowed", done.Publishes[0].Events[0].Overflowed, true)
	equal(t, "the outcome", d.tally(), "1 acked, 1 published")
	equal(t, "dead letters", must(d.ns.Subscriptions.Stats("full")).DeadLettered, 1)
}

func TestTransactNeedsTheRoleOfEachHalf(t *testing.T) {
	d := openDoor(t, auth.User{Name: "admin", Secret: "admin", Roles: auth.Admin}, auth.User{Name: "both", Secret: "both", Roles: auth.Publish | auth.Consume},
		auth.User{Name: "publish", Secret: "publish", Roles: auth.Publish | auth.View}, auth.User{Name: "consume", Secret: "consume", Roles: auth.Consume | auth.View})
	d.ok("PUT /v1/topics/labels", "", as("admin"))
	d.ok("PUT /v1/subscriptions/printer", `{"bindings": [{"topic": "labels"}]}`, as("admin"))
	nextAcks := func() string {
		got := decode[struct{ Deliveries []client.Delivery }](d.ok("POST /v1/subscriptions/printer/receive", "", as("consume")))
		return fmt.Sprintf(`"acks": [{"subscription": "printer", "receipts": [%q]}]`, got.Deliveries[0].Receipt)
	}
	d.ok(transactLine, "{"+oneLabel+"}", as("publish"))
	whole := "{" + nextAcks() + "," + oneLabel + "}"
	for range 2 { // A repeat needs the roles too.
		d.refused(403, "needs the role consume", transactLine, whole, as("publish"))
		d.refused(403, "needs the role publish", transactLine, whole, as("consume"))
		d.ok(transactLine, whole, as("both"))
	}
	d.ok(transactLine, "{"+nextAcks()+"}", as("consume"))
	equal(t, "pending", must(d.ns.Subscriptions.Stats("printer")).Pending, 0)
}

package httpapi_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/event"
)

// kill publishes an event that becomes a dead letter of the warehouse.
func (d *door) kill(e client.Event) string {
	d.t.Helper()
	id := must(d.client.Publish(d.t.Context(), "shipments", e)).ID
	d.ok("POST /v1/subscriptions/warehouse/nack", fmt.Sprintf(`{"receipts": [%q], "class": "invalid_payload"}`, d.receiveOne("warehouse").Receipt))
	return id
}

func TestRecordsAreFilteredByTimeTypeAndVersion(t *testing.T) {
	d, ctx := openShipments(t), t.Context()
	d.kill(client.Event{Type: "paid", Version: "1"})
	d.clock.Advance(time.Minute)
	between := d.clock.Now().UTC().Format(time.RFC3339Nano)
	d.kill(client.Event{Type: "paid", Version: "2"})
	d.kill(client.Event{Type: "sent", Version: "2"})
	for _, test := range []struct {
		client.Filter
		want int
	}{
		{client.Filter{Type: "paid"}, 2}, {client.Filter{Version: "1"}, 1}, {client.Filter{From: between}, 2},
		{client.Filter{To: between}, 1}, {client.Filter{From: between, Type: "paid", Version: "2"}, 1}, {client.Filter{Type: "pai"}, 0},
	} {
		equal(t, fmt.Sprintf("listed by %+v", test.Filter), len(must(d.client.Records(ctx, "warehouse", test.Filter, "", 0)).Deliveries), test.want)
		equal(t, "counted", must(d.client.CountRedrive(ctx, "warehouse", client.Selection{Filter: test.Filter})).Count, int64(test.want))
	}
	equal(t, "redriven", must(d.client.Redrive(ctx, "warehouse", client.Selection{Filter: client.Filter{Type: "sent", From: between}})), 1)
	if log := d.ok("GET /v1/actions", "").text; !strings.Contains(log, "published from") || !strings.Contains(log, `type \"sent\"`) {
		t.Errorf("the action log lacks the filter: %s", log)
	}

	const warehouse = " /v1/subscriptions/warehouse/"
	d.refused(422, "from must be", "GET"+warehouse+"deliveries?from=yesterday", "")
	d.refused(422, "from must be", "POST"+warehouse+"discard", `{"from": "latest", "type": "paid"}`)
	d.refused(422, "later than from", "POST"+warehouse+"discard", fmt.Sprintf(`{"from": %q, "to": "earliest"}`, between))
	d.refused(422, "say what to discard", "POST"+warehouse+"discard", `{"to": "latest"}`)
	// An unset variable in a script must not widen a replay to every key.
	d.refused(422, "key", "POST"+warehouse+"replay", `{"from": "earliest", "key": ""}`)
	d.refused(422, "key", "POST"+warehouse+"replay", `{"from": "earliest", "key_base64": ""}`)
	d.refused(422, "from must be", "POST"+warehouse+"replay", fmt.Sprintf(`{"to": %q}`, between))
}

func TestARedriveTakesAnyBodyThatAPublishWould(t *testing.T) {
	d, ctx := openShipments(t), t.Context()
	for _, body := range [][]byte{[]byte("é\r\n"), {0xff, 0}, {}, bytes.Repeat([]byte{0xfe}, event.MaxBodyBytes)} {
		one := client.Selection{Filter: client.Filter{EventID: d.kill(client.Event{Body: []byte("broken")})}}
		equal(t, "redriven", must(d.client.RedriveWithBody(ctx, "warehouse", one, body)).Count, 1)
		got := must(d.client.Receive(ctx, "warehouse", client.ReceiveOptions{}))
		if len(got) != 1 || !bytes.Equal(got[0].Body, body) || got[0].Tombstone || got[0].EventID != one.EventID {
			t.Fatalf("a body of %d bytes did not arrive", len(body))
		}
		equal(t, "read back", bytes.Equal(must(d.client.CorrectedBody(ctx, "warehouse", one.EventID)), body), true)
		equal(t, "the original", string(must(d.client.Event(ctx, one.EventID)).Body), "broken")
	}
}

func TestACorrectionThatCannotBeMadeChangesNothing(t *testing.T) {
	d := openShipments(t)
	id := d.kill(client.Event{Body: []byte("broken")})
	const redrive = "POST /v1/subscriptions/warehouse/redrive"
	with := func(fields string) string { return fmt.Sprintf(`{"event_id": %q, %s}`, id, fields) }
	d.refused(422, "event_id", redrive, `{"all": true, "body": "x"}`)
	d.refused(422, "not both", redrive, with(`"body": "x", "body_base64": "eA=="`))
	d.refused(422, "base64", redrive, with(`"body_base64": "not base64"`))
	d.refused(422, "body", redrive, with(`"body": {"an": "object"}`))
	d.refused(413, "body bytes", redrive, with(`"body": "`+strings.Repeat("x", event.MaxBodyBytes+1)+`"`))
	d.refused(409, "at most 0", redrive, with(`"body": "x", "expect": 0`))
	d.refused(409, "not a matching dead letter", redrive, with(`"body": "x", "class": "timeout"`))
	d.refused(422, "body", "POST /v1/subscriptions/warehouse/discard", with(`"body": "x"`))
	equal(t, "a dry run", decode[client.Affected](d.ok(redrive, with(`"body": "x", "dry_run": true`))).Count, 1)
	d.refused(404, "corrected body", "GET /v1/subscriptions/warehouse/corrected-body?event_id="+id, "")
	equal(t, "deliveries", len(d.receive("warehouse")), 0)
}

func TestTheRecordAndTheActionLogSayWhoCorrectedABody(t *testing.T) {
	d := openDoor(t, auth.User{Name: "ann", Secret: "secret", Roles: auth.Admin})
	ann, jobs := as("secret"), " /v1/subscriptions/jobs"
	d.ok("PUT"+jobs, "", ann)
	id := decode[struct{ ID string }](d.ok("POST"+jobs+"/events", "broken", ann)).ID
	receipt := decode[struct{ Deliveries []client.Delivery }](d.ok("POST"+jobs+"/receive", "", ann)).Deliveries[0].Receipt
	d.ok("POST"+jobs+"/nack", fmt.Sprintf(`{"receipts": [%q], "class": "invalid_payload"}`, receipt), ann)
	d.ok("POST"+jobs+"/redrive", fmt.Sprintf(`{"event_id": %q, "body": "abc"}`, id), ann)

	got := decode[client.RecordPage](d.ok("GET"+jobs+"/deliveries", "", ann)).Deliveries[0].Corrections
	equal(t, "the corrections", fmt.Sprint(got), fmt.Sprint([]client.Correction{{
		At: d.clock.Now().UTC().Truncate(time.Millisecond), User: "ann", Via: "api", AfterAttempt: 1, Bytes: 3, ReplacedBytes: 6,
		SHA256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
	}}))
	type action struct{ User, Action, Detail string }
	logged := decode[struct{ Actions []action }](d.ok("GET /v1/actions", "", ann)).Actions[0]
	equal(t, "the action", logged, action{"ann", "redrive", "event " + id + ", with a corrected body of 3 bytes"})
}

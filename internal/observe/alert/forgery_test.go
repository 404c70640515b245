package alert

import (
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/event"
)

func TestAPublisherCanNeitherRaiseAnAlertNorSuppressItsResolving(t *testing.T) {
	const firing, resolved = "alert.firing.critical.oldest_pending_age", "alert.resolved.critical.oldest_pending_age"
	r := newRig(t, Config{})
	r.publish(1)
	r.pass(2 * time.Minute)
	r.wantEvents(firing)

	// The forger knows all of the alert but its nonce, and takes the dedup key that follows from that.
	var known record
	for _, firing := range r.watcher.records {
		known = record{Alert: firing.Alert, FiredAt: firing.FiredAt}
	}
	_, err := r.ns.Publish(t.Context(), broker.Publication{Topic: Topic, Events: []event.Event{
		{Type: "forged", Body: []byte(`{"status": "firing", "kind": "low_disk"}`), DedupKey: known.dedupKey(StatusResolved)},
		{Type: "forged", Body: []byte(`{"status": "resolved", "kind": "oldest_pending_age", "subscription": "warehouse"}`)},
	}})
	r.must(err)
	r.restart()
	r.wantFiring(OldestPendingAge)
	r.handle(ack)
	r.pass(3 * interval)
	for _, e := range r.wantEvents(firing, "forged", "forged", resolved) {
		if (e.Origin == event.Server) == (e.Type == "forged") {
			t.Errorf("%s has the origin %d", e.Type, e.Origin)
		}
	}
}

func TestARecordStoredWithNoNonceKeepsItsDedupKey(t *testing.T) {
	old := record{Alert: Alert{Kind: LowDisk}, FiredAt: time.UnixMilli(7)}
	if got, want := old.dedupKey(StatusFiring), old.name()+":7:firing"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

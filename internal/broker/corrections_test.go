package broker_test

import (
	"crypto/sha256"
	"fmt"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
)

func (f *fixture) correct(id event.ID, body string) int64 {
	f.Helper()
	count, err := f.ns.Records.Correct(f.Context(), "s", delivery.Filter{Event: &id}, []byte(body), delivery.Author{User: "ann", Via: "api"}, false)
	f.ok(err)
	return count
}

// killFirst makes a1 a dead letter of "s", which holds a2 back.
func (f *fixture) killFirst() delivery.Delivery {
	f.Helper()
	f.subscribe("s", nil)
	f.publish("a1", "a2")
	dead := f.expect("s", "a1")
	f.nack("s", ledger.InvalidPayload, dead...)
	return dead[0]
}

func TestACorrectedBodyIsForOneSubscriptionAndLastsAsItsRecordDoes(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("other", nil)
	dead := f.killFirst()
	id := dead.Event.ID
	equal(f, "corrected", f.correct(id, "still wrong"), 1)
	equal(f, "corrected while pending", f.correct(id, "too soon"), 0)
	f.settle("s", ledger.Outcome{Action: ledger.Ack}, ledger.Stale, dead)
	f.nack("s", ledger.InvalidPayload, f.expect("s", "still wrong")...)
	f.advance(time.Minute)
	f.correct(id, "right")
	f.crash()

	f.nack("s", ledger.InvalidPayload, f.expect("s", "right")...)
	_, err := f.ns.Records.Redrive(f.Context(), "s", delivery.Filter{}, false)
	f.ok(err)
	equal(f, "after a plain redrive", fmt.Sprint(bodies(f.drain("s"))), "[right a2]")
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "s", delivery.Replay{From: catalog.Earliest}))
	equal(f, "after a replay", fmt.Sprint(bodies(f.drain("s"))), "[right a2]")
	equal(f, "the other subscription", fmt.Sprint(bodies(f.drain("other"))), "[a1 a2]")
	original, _, err := f.ns.Logs.Event(f.Context(), id)
	f.ok(err)
	equal(f, "the log", string(original.Body), "a1")

	history := f.record("s", id).Corrections
	equal(f, "corrections", len(history), 2)
	digest := sha256.Sum256([]byte("right"))
	equal(f, "the second", fmt.Sprint(history[1]), fmt.Sprint(delivery.Correction{
		Author: delivery.Author{User: "ann", Via: "api"}, At: history[0].At.Add(time.Minute),
		AfterAttempt: 2, Bytes: 5, ReplacedBytes: 11, SHA256: digest[:],
	}))
	_, err = f.ns.Records.CorrectedBody(f.Context(), "other", id)
	f.fails(err, errs.ErrNotFound)

	equal(f, "rows", f.countRows(rows.Correction, rows.CorrectedBody), 3)
	for range 3 {
		f.advance(30 * 24 * time.Hour)
	}
	equal(f, "rows once the record has gone", f.countRows(rows.Page, rows.Correction, rows.CorrectedBody), 0)
}

func TestACorrectedBodyLeavesWithItsSubscription(t *testing.T) {
	f := start(t, broker.Options{})
	f.correct(f.killFirst().Event.ID, "right")
	f.crash()
	_, err := f.ns.Subscriptions.Delete(f.Context(), "s", delivery.DeleteGuard{})
	f.ok(err)
	equal(f, "rows", f.countRows(rows.Correction, rows.CorrectedBody), 0)
}

func TestAParkedDeadLetterIsCorrected(t *testing.T) {
	f := start(t, broker.Options{Window: 200})
	f.subscribe("s", func(s *catalog.Subscription) { s.Ordered = false })
	placed := f.send(numbered(0, 2000, 0)...)
	for got := f.receive("s", 100); len(got) > 0; got = f.receive("s", 100) {
		f.nack("s", ledger.InvalidPayload, got...)
	}
	f.crash()
	f.correct(placed[1000].ID, "")
	if got := f.expect("s", ""); got[0].Event.Tombstone() {
		t.Error("an empty body made the event a tombstone")
	}
}

func TestADeadLetterIsForwardedWithItsCorrectedBody(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("morgue", func(s *catalog.Subscription) { s.Bindings = nil })
	f.correct(f.killFirst().Event.ID, "better")
	f.subscribe("s", func(s *catalog.Subscription) { s.Forward = &catalog.Forward{Subscription: "morgue"} })
	f.nack("s", ledger.InvalidPayload, f.expect("s", "better")...)
	f.advance(0)
	f.expect("morgue", "better")
}

func TestADamagedCorrectionIsFoundAndTheOriginalIsNotSentInstead(t *testing.T) {
	for name, spoil := range map[string]func(*store.Batch, store.Row){
		"missing": func(b *store.Batch, row store.Row) { b.Delete(row.Key) },
		"changed": func(b *store.Batch, row store.Row) { b.Set(row.Key, append([]byte{7}, row.Value[1:]...)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, broker.Options{})
			f.correct(f.killFirst().Event.ID, "right")
			f.offline(func(s store.Store) {
				var batch store.Batch
				spoil(&batch, f.rowsOf(s, rows.CorrectedBody)[0])
				f.ok(s.Commit(f.Context(), &batch))
				_, err := broker.Check(f.Context(), s)
				f.fails(err, errs.ErrDamaged)
			})
			f.open()
			_, err := f.ns.Workers.Receive(f.Context(), "s", delivery.ReceiveOptions{})
			f.fails(err, errs.ErrDamaged)
		})
	}
}

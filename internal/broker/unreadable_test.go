package broker_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/observe/alert"
	"waybill/internal/store/archive/faulty"
	"waybill/internal/store/tier"
)

// wantDiagnosis has phrases that the summary and the advice of "s" must hold. With none, all of it must be readable.
func (f *fixture) wantDiagnosis(phrases ...string) *admin.Diagnosis {
	f.Helper()
	d, err := admin.Diagnose(f.Context(), f.ns, "s")
	f.ok(err)
	text := fmt.Sprint(d.Summary(), d.Steps)
	equal(f, "being unreadable, in "+text, d.Symptom == admin.Unreadable, len(phrases) > 0)
	for _, phrase := range phrases {
		equal(f, "having "+phrase+" in "+text, strings.Contains(text, phrase), true)
	}
	return d
}

func TestABacklogInALostObjectIsDiagnosedAsUnreadable(t *testing.T) {
	f := startArchived(t)
	f.subscribe("s", nil)
	f.fillAndMove()
	name, content := f.objectOf(0)
	f.ok(f.s3.Direct.Delete(t.Context(), name))
	began := f.clock.Now()
	for range 2 {
		_, err := f.ns.Workers.Receive(t.Context(), "s", delivery.ReceiveOptions{Max: 10})
		f.fails(err, errs.ErrUnavailable)
		f.clock.Advance(40 * time.Second)
	}
	d := f.wantDiagnosis("backlog cannot be read", "missing or wrong", "archive write-off")
	equal(f.fixture, "when it began", d.Since.UnixMilli(), began.UnixMilli())
	conditions, err := alert.Archive(t.Context(), f.ns)
	f.ok(err)
	equal(f.fixture, "a critical archive_failing", len(conditions) == 1 && conditions[0].Severity == alert.Critical, true)

	_, err = f.ns.Logs.WriteOffObject(t.Context(), tier.WriteOff{URL: "test/" + name})
	f.fails(err, errs.ErrInvalid)

	f.ok(f.s3.Direct.Put(t.Context(), name, content))
	equal(f.fixture, "deliveries", len(f.receive("s", archivedEvents)), archivedEvents)
	f.wantDiagnosis()
}

func TestAReplayThatAnOutageHoldsUpIsDiagnosedAsStuck(t *testing.T) {
	f := startArchived(t)
	f.fillAndMove()
	f.subscribe("s", nil)
	f.s3.Set(faulty.Down)
	f.ok(f.ns.Subscriptions.Replay(t.Context(), "s", delivery.Replay{From: catalog.Earliest}))
	for deadline := time.Now().Add(time.Minute); f.stats("s").Unreadable.Fault == delivery.NoReadFault && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	f.wantDiagnosis("replay or late start is stuck", "the archive fails")
	f.s3.Set(faulty.None)
	// Just after an outage, a read has little patience.
	for deadline := time.Now().Add(time.Minute); f.ns.Tick(t.Context()) != nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	f.wantDiagnosis()
}

func TestTheRemedyInTheAlertPassesAllOfALostChunkAtOnce(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("t", nil)
	f.subscribe("s", nil)
	f.sendChunks(3, 20, 2)
	f.spoil(rows.Chunk, 1)
	equal(f, "deliveries before the gap", len(f.drainPastReloads("s")), 20)
	conditions, err := alert.Damage(t.Context(), f.ns)
	if f.ok(err); !strings.Contains(fmt.Sprint(conditions), "--on-dead-letter continue") {
		t.Errorf("the alert is %v", conditions)
	}
	f.subscribe("s", func(s *catalog.Subscription) { s.HoldOnDeadLetter = false })
	equal(f, "deliveries after the gap", len(f.drainPastReloads("s")), 20)
	equal(f, "dead letters", f.stats("s").DeadLettered, 20)
}

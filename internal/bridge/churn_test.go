package bridge

import (
	"errors"
	"fmt"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
)

func TestEditsAndDeletionsLeaveNothingStored(t *testing.T) {
	r := newRig(t, broker.Options{})
	want := func(kind string, count int) {
		t.Helper()
		if got := len(sure(r.ns.Documents.List(t.Context(), documents.Query{Kind: kind}))); got != count {
			t.Errorf("%d of %s are stored, want %d", got, kind, count)
		}
	}
	store := func(s session) {
		sure(s.storeWith(s.ctx, []Message{text("a"), {Unfit: errors.New("unfit")}}, func(int, int) []Checkpoint { return []Checkpoint{{"0", []byte("at")}} }))
	}
	store(r.start("neighbour"))
	store(r.start("in"))
	for i := range 10 {
		r.put("in", func(s *Source) { s.Kafka.Group = fmt.Sprint("group-", i) })
		store(<-r.sessions)
	}
	want(checkpointKind, 2)
	r.put("in", func(s *Source) { s.Kafka.Group, s.Paused = "group-9", true })
	want(checkpointKind, 2)

	r.check(r.Delete(t.Context(), r.ns, "in"))
	r.check(r.Delete(t.Context(), r.ns, "neighbour"))
	for _, kind := range []string{sourceKind, checkpointKind, tallyKind, markKind} {
		want(kind, 0)
	}
}

func TestReadsAndRefusalsInAnUnknownNamespaceLeaveNothing(t *testing.T) {
	var sources Sources
	ns := sure(brokertest.NewRegistry(t, broker.Options{}).Peek(t.Context(), "typo"))
	if _, err := sources.Get(t.Context(), ns, "in"); !errors.Is(err, errs.ErrNotFound) {
		t.Errorf("a source gave %v", err)
	}
	if err := sources.Delete(t.Context(), ns, "in"); !errors.Is(err, errs.ErrNotFound) {
		t.Errorf("a deletion gave %v", err)
	}
	if _, err := sources.Put(t.Context(), ns, "in", func(*Source, bool) error { return nil }); !errors.Is(err, errs.ErrInvalid) {
		t.Errorf("a source with no settings gave %v", err)
	}
	all, alerts, status := sure(sources.List(t.Context(), ns)), sure(sources.Alerts(t.Context(), ns)), sources.Status(ns, "in")
	if len(all) > 0 || len(alerts) > 0 || status.State != Connecting {
		t.Errorf("got the sources %v, the alerts %v and the status %+v", all, alerts, status)
	}
	for name := range sources.supervisors.Range {
		t.Errorf("the namespace %q is remembered", name)
	}
}

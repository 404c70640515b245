package audit_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/core/ledger"
)

func record(t *testing.T, ns *broker.Namespace, a audit.Action) {
	t.Helper()
	if err := audit.Record(t.Context(), ns, a); err != nil {
		t.Fatal(err)
	}
}

// listAll follows the cursor to the end.
func listAll(t *testing.T, ns *broker.Namespace, q audit.Query) (all []audit.Action) {
	t.Helper()
	for {
		actions, next, err := audit.List(t.Context(), ns, q)
		if err != nil {
			t.Fatal(err)
		}
		if q.Limit > 0 && len(actions) > q.Limit {
			t.Fatalf("got %d actions with a limit of %d", len(actions), q.Limit)
		}
		if all, q.Cursor = append(all, actions...), next; next == "" {
			return all
		}
	}
}

func counts(actions []audit.Action) (counts []int64) {
	for _, a := range actions {
		counts = append(counts, a.Count)
	}
	return counts
}

func TestActionsAreListedNewestFirstAndBySubscription(t *testing.T) {
	clock := brokertest.NewClock()
	ns := brokertest.Open(t, broker.Options{Now: clock.Now})
	for i, name := range []string{"email", "warehouse", "email", "email", "warehouse"} {
		record(t, ns, audit.Action{User: "ops", Via: "api", Verb: audit.Redrive, Subscription: name, Count: int64(i)})
		if i == 1 {
			clock.Advance(time.Hour)
		}
	}

	all := listAll(t, ns, audit.Query{Limit: 2})
	if got := counts(all); !slices.Equal(got, []int64{4, 3, 2, 1, 0}) {
		t.Errorf("all actions are in the order %v", got)
	}
	if got := counts(listAll(t, ns, audit.Query{Subscription: "email", Limit: 2})); !slices.Equal(got, []int64{3, 2, 0}) {
		t.Errorf("email's actions are %v", got)
	}
	if newest, oldest := all[0], all[4]; newest.User != "ops" || newest.At.Sub(oldest.At) != time.Hour {
		t.Errorf("the newest is %+v and the oldest %+v", newest, oldest)
	}
}

// flood records an action many times, from enough callers that they share their commits.
func flood(t *testing.T, ns *broker.Namespace, times int, a audit.Action) {
	t.Helper()
	var callers errgroup.Group
	callers.SetLimit(50)
	for range times {
		callers.Go(func() error { return audit.Record(t.Context(), ns, a) })
	}
	if err := callers.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestTheOldestMakeRoom(t *testing.T) {
	ns := brokertest.Open(t, broker.Options{})
	full := make([]documents.Document, audit.Kept)
	for i := range full {
		full[i] = documents.Document{Kind: "audit", Name: fmt.Sprintf("%028x", i), Value: fmt.Appendf(nil, `{"via":"api","count":%d}`, 1000+i)}
	}
	if err := ns.Documents.Put(t.Context(), full...); err != nil {
		t.Fatal(err)
	}
	record(t, ns, audit.Action{Via: "api", Count: 999})
	if err := audit.Trim(t.Context(), ns); err != nil {
		t.Fatal(err)
	}

	got := counts(listAll(t, ns, audit.Query{}))
	if len(got) != audit.Kept || got[0] != 999 || got[len(got)-1] != 1001 {
		t.Errorf("%d actions are kept, from %d back to %d", len(got), got[0], got[len(got)-1])
	}
}

func TestAFloodPushesOutOnlyItsOwnKind(t *testing.T) {
	ns := brokertest.Open(t, broker.Options{})
	for _, a := range []audit.Action{
		{Via: "api", Verb: audit.Pause}, {Via: "dashboard", Verb: audit.Discard, Count: 1},
		{Via: "amqp", Verb: audit.Delete, Count: 5000}, {Via: "sqs", Verb: audit.Discard, Count: 1}, {Via: "kafka", Verb: audit.Delete},
	} {
		a.Subscription = "orders"
		record(t, ns, a)
	}
	const empty, withALateReply = 2500, 2500
	flood(t, ns, empty, audit.Action{Via: "amqp", Verb: audit.Delete, Subscription: "reply"})
	flood(t, ns, withALateReply, audit.Action{Via: "amqp", Verb: audit.Delete, Subscription: "reply", Count: 1})

	if kept := listAll(t, ns, audit.Query{Subscription: "orders"}); len(kept) != 5 {
		t.Errorf("of the five earlier actions, these are left: %+v", kept)
	}
	if kept := len(listAll(t, ns, audit.Query{Subscription: "reply"})); kept >= empty+withALateReply {
		t.Errorf("all %d actions of the flood are kept", kept)
	}
}

func TestEndlessDiscardsDoNotPushOutADeletion(t *testing.T) {
	ns := brokertest.Open(t, broker.Options{})
	record(t, ns, audit.Action{Via: "kafka", Verb: audit.Delete, Subject: "topic orders", Count: 5000})
	flood(t, ns, audit.Kept+1, audit.Action{Via: "kafka", Verb: audit.Discard, Subject: "topic shop-repartition", Count: 5000})
	if err := audit.Trim(t.Context(), ns); err != nil {
		t.Fatal(err)
	}
	kept := listAll(t, ns, audit.Query{})
	if oldest := kept[len(kept)-1]; len(kept) != audit.Kept+1 || oldest.Verb != audit.Delete {
		t.Errorf("%d actions are kept, back to %+v", len(kept), oldest)
	}
}

func TestALongKeyIsCutAndAHungUpCallerIsStillRecorded(t *testing.T) {
	ns := brokertest.Open(t, broker.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	filter := delivery.Filter{Class: ledger.Timeout, Key: []byte(strings.Repeat("é", 30_000))}
	if err := audit.Record(ctx, ns, audit.Action{Detail: audit.FilterDetail(filter)}); err != nil {
		t.Fatal(err)
	}
	detail := listAll(t, ns, audit.Query{})[0].Detail
	if !strings.HasPrefix(detail, `class timeout, key "éé`) || len(detail) > 400 || strings.ContainsRune(detail, utf8.RuneError) {
		t.Errorf("the detail is %q", detail)
	}
}

package admin

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// ward is a namespace on a fake clock, with the subscription "s".
type ward struct {
	*testing.T
	clock   *brokertest.Clock
	ns      *broker.Namespace
	restart func()
}

func newWard(t *testing.T, edits ...func(*catalog.Subscription)) *ward {
	w := &ward{T: t, clock: brokertest.NewClock()}
	db := brokertest.OpenDB(t, vfs.NewMem())
	var registry *broker.Registry
	w.restart = func() {
		if registry != nil {
			w.ok(registry.Close())
		}
		registry = broker.NewRegistry(db.Opener, broker.Options{Now: w.clock.Now}, nil)
		var err error
		w.ns, err = registry.Namespace(t.Context(), broker.DefaultNamespace)
		w.ok(err)
	}
	w.restart()
	t.Cleanup(func() { _ = registry.Close() })
	w.subscribe("s", edits...)
	return w
}

func (w *ward) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *ward) subscribe(name string, edits ...func(*catalog.Subscription)) {
	w.Helper()
	_, err := w.ns.Subscriptions.Put(w.Context(), name, func(s *catalog.Subscription, _ bool) error {
		for _, edit := range edits {
			edit(s)
		}
		return nil
	})
	w.ok(err)
}

func slowRetries(s *catalog.Subscription) { s.Retry.Initial = time.Hour }
func oneAttempt(s *catalog.Subscription)  { s.Retry.MaxAttempts = 1 }

func (w *ward) send(to string, events ...event.Event) event.ID {
	w.Helper()
	placed, err := w.ns.Publish(w.Context(), broker.Publication{Subscription: to, Events: events})
	w.ok(err)
	return placed[0].ID
}

func (w *ward) publish(count int) { w.send("s", make([]event.Event, count)...) }

func keyed(key string) event.Event { return event.Event{Key: []byte(key)} }

func (w *ward) pass(d time.Duration) {
	w.clock.Advance(d)
	w.ok(w.ns.Tick(w.Context()))
}

// answer gives count deliveries a class and a status, or acks them for NoClass.
func (w *ward) answer(count int, class ledger.Class, status int) {
	w.Helper()
	outcome := ledger.Outcome{Action: ledger.Nack, Class: class, Status: status, Excerpt: "the reply"}
	if class == ledger.NoClass {
		outcome = ledger.Outcome{Action: ledger.Ack}
	}
	got, err := w.ns.Workers.Receive(w.Context(), "s", delivery.ReceiveOptions{Max: count})
	if w.ok(err); len(got) != count {
		w.Fatalf("%d deliveries came, want %d", len(got), count)
	}
	var receipts []delivery.Receipt
	for _, d := range got {
		receipts = append(receipts, d.Receipt)
	}
	_, err = w.ns.Workers.Settle(w.Context(), "s", outcome, receipts...)
	w.ok(err)
}

func (w *ward) ack(count int) { w.Helper(); w.answer(count, ledger.NoClass, 0) }

func (w *ward) redrive() {
	_, err := w.ns.Records.Redrive(w.Context(), "s", delivery.Filter{}, false)
	w.ok(err)
}

// verdict is all that a diagnosis says.
type verdict struct {
	*Diagnosis
	w    *ward
	text string
}

func (w *ward) is(state client.Condition, class ledger.Class) verdict {
	w.Helper()
	return w.named("s", state, class)
}

// named asks for the list first, which must come to the same judgement by itself.
func (w *ward) named(name string, state client.Condition, class ledger.Class) verdict {
	w.Helper()
	all, err := WorstFirst(w.Context(), w.ns)
	w.ok(err)
	d, err := Diagnose(w.Context(), w.ns, name)
	w.ok(err)
	v := verdict{d, w, strings.Join(slices.Concat([]string{d.Summary()}, d.Evidence, d.Steps, d.Commands), "\n")}
	if d.State != state || d.Class != class {
		w.Fatalf("%s is %s with the class %q, want %s and %q:\n%s", name, d.State, d.Class, state, class, v.text)
	}
	listed := all[slices.IndexFunc(all, func(s Standing) bool { return s.Settings.Name == name })].Health
	if listed.State != d.State || listed.Class != d.Class || listed.Cause != d.Cause || listed.Level != d.Level {
		w.Fatalf("the list says %+v, and the diagnosis %+v", listed.Finding, d.Finding)
	}
	return v
}

func (v verdict) says(phrases ...string) verdict {
	v.w.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(v.text, phrase) {
			v.w.Errorf("%q is missing from:\n%s", phrase, v.text)
		}
	}
	return v
}

func (v verdict) omits(phrases ...string) verdict {
	v.w.Helper()
	for _, phrase := range phrases {
		if strings.Contains(v.text, phrase) {
			v.w.Errorf("%q is in:\n%s", phrase, v.text)
		}
	}
	return v
}

func TestAnEndpointThatAnswered503AndNowAnswers401(t *testing.T) {
	w := newWard(t, slowRetries)
	began := w.ns.Now()
	w.publish(100)
	w.answer(100, ledger.Unavailable, 503)
	w.is(client.Failing, ledger.Unavailable)
	w.pass(time.Minute)
	w.publish(1)
	w.answer(1, ledger.Auth, 401)
	for range 2 {
		v := w.is(client.Failing, ledger.Auth).says("auth 401: the reply", "refuses the credentials").omits("cannot be reached")
		if !v.Since.Equal(began) || v.Stats.LeadingClass() != ledger.Unavailable {
			t.Errorf("since %v, and the commonest class is %s", v.Since, v.Stats.LeadingClass())
		}
		w.restart()
	}
	w.ns.Subscriptions.SetBreaker("s", true)
	w.is(client.Failing, ledger.Auth).says("only probes")
}

func TestOldDeadLettersDoNotMaskTodaysFailures(t *testing.T) {
	w := newWard(t, slowRetries)
	w.send("s", keyed("a"), keyed("a"))
	w.publish(500)
	w.answer(500, ledger.InvalidPayload, 422)
	w.ack(1)
	w.pass(24 * time.Hour)
	w.publish(1)
	w.answer(1, ledger.Auth, 401)
	w.is(client.Failing, ledger.Auth).says("1 retrying after auth", "Also: 500 dead-lettered by invalid_payload", "holds back 1 later event")

	// Nor do they mask today's dead letters.
	w = newWard(t, oneAttempt)
	w.publish(502)
	w.answer(500, ledger.InvalidPayload, 422)
	w.ack(1)
	w.answer(1, ledger.Timeout, 0)
	w.is(client.Failing, ledger.Timeout).says("1 dead-lettered by timeout, and 500 by other classes")

	// Nor that the workers have gone.
	w.publish(1)
	w.pass(longAbsence)
	w.is(client.Behind, ledger.NoClass).says("nothing is asking", "last seen 2m ago")
}

func TestARedriveThatDrainsWellIsRecovering(t *testing.T) {
	for _, class := range []ledger.Class{ledger.InvalidPayload, ledger.Unavailable} {
		w := newWard(t, oneAttempt)
		w.publish(1000)
		w.answer(1000, class, 0)
		w.pass(time.Second)
		w.redrive()
		w.is(client.Recovering, ledger.NoClass).says("starting on a redrive: 1,000 left")
		for range 4 {
			w.ack(100)
			w.pass(time.Second)
			w.publish(5)
		}
		v := w.is(client.Recovering, ledger.NoClass).says("600 left at 100 a second, about 6s to go").omits("retrying", "failed")
		if *v.Progress != (client.Progress{Left: 600, PerSecond: 100, SecondsLeft: 6}) {
			t.Errorf("got %+v", v.Progress)
		}
		w.restart()
		w.ack(100)
		w.answer(1, class, 0)
		w.is(client.Recovering, ledger.NoClass).says("working off a redrive", "Also: 1 dead-lettered")
		w.redrive()
		w.ack(520)
		w.is(client.Healthy, ledger.NoClass)
	}
}

func TestARedriveThatFailsOrStandsStillIsNotRecovering(t *testing.T) {
	w := newWard(t, oneAttempt)
	w.publish(100)
	w.answer(100, ledger.Unavailable, 503)
	w.redrive()
	w.answer(5, ledger.Auth, 401)
	w.is(client.Failing, ledger.Auth)
	w.redrive()
	w.ack(10)
	w.pass(time.Minute)
	w.is(client.Behind, ledger.NoClass).omits("retrying")
}

func TestTheBacklogOfAnOutageIsRecovering(t *testing.T) {
	w := newWard(t, func(s *catalog.Subscription) { s.Retry.Initial = 2 * time.Second })
	w.publish(50)
	w.answer(50, ledger.Unavailable, 503)
	w.pass(2 * time.Second)
	w.ack(10)
	w.is(client.Recovering, ledger.NoClass).says("the backlog of an outage: 40 left at 10 a second")
}

func TestDeadLettersDoNotGoOnByThemselves(t *testing.T) {
	w := newWard(t, oneAttempt)
	w.publish(10)
	w.answer(10, ledger.Unavailable, 503)
	w.is(client.Failing, ledger.Unavailable).says("10 dead-lettered by unavailable", "never retried", "waybill dead list s").omits("by themselves", "is retried")
}

func TestAKeyBehindADelayedEventSaysSo(t *testing.T) {
	w := newWard(t, func(s *catalog.Subscription) { s.Objective = time.Minute })
	later := event.Event{Key: []byte("a"), Delay: time.Hour}
	head := w.send("s", later, later)
	w.is(client.Healthy, ledger.NoClass)
	w.send("s", keyed("a"))
	w.pass(2 * time.Minute)
	v := w.is(client.Blocked, ledger.NoClass).says("1 key waits behind a delayed event", "Delayed event "+head.String()).omits("too slow", "No worker")
	if v.Example.EventID != head || v.Find(KeyBlocked) != nil {
		t.Errorf("got %+v", v.Diagnosis)
	}
	w.pass(time.Hour)
	w.is(client.Behind, ledger.NoClass).says("nothing is asking")
}

func TestEveryDeliveryRefusedWith400PointsAtTheEndpoint(t *testing.T) {
	w := newWard(t)
	w.publish(3)
	w.answer(1, ledger.InvalidPayload, 400)
	w.ack(1)
	w.answer(1, ledger.InvalidPayload, 400)
	w.is(client.Failing, ledger.InvalidPayload).says("cannot read these events").omits("signing secret")

	w.publish(1)
	w.ack(1)
	w.pass(time.Hour)
	began := w.ns.Now()
	for range 3 {
		w.publish(1)
		w.answer(1, ledger.InvalidPayload, 400)
		w.pass(time.Minute)
	}
	for range 2 {
		w.is(client.Failing, ledger.InvalidPayload).says("refused every delivery since "+clockTime(began)+" with 400", "signing secret").omits("cannot read")
		w.restart()
	}
}

func TestABlockedKeyNamesTheEventThatBlocksIt(t *testing.T) {
	w := newWard(t)
	w.publish(1)
	w.answer(1, ledger.InvalidPayload, 422)
	head := w.send("s", keyed("a"), keyed("a"), keyed("a"))
	w.answer(1, ledger.InvalidPayload, 422)
	w.pass(time.Hour)
	for range 2 {
		v := w.is(client.Blocked, ledger.InvalidPayload).says("Dead letter "+head.String()+" holds back 2 later events", "waybill blocked s").omits("No worker")
		if v.Example.EventID != head {
			t.Errorf("the example is %s", v.Example.EventID)
		}
		w.restart()
	}

	w = newWard(t, slowRetries)
	head = w.send("s", keyed("a"), keyed("a"), keyed("b"))
	w.answer(1, ledger.Rejected, 404)
	w.ack(1)
	w.is(client.Failing, ledger.Rejected)
	w.pass(longWait)
	w.is(client.Blocked, ledger.Rejected).says("an event that keeps failing", "waybill trace "+head.String())
}

func TestWhatALimitGaveUpIsNotRetryingOnceRedriven(t *testing.T) {
	w := newWard(t, func(s *catalog.Subscription) { s.TTL, s.HasTTL = time.Minute, true })
	w.publish(9)
	w.pass(time.Minute)
	w.is(client.Failing, ledger.Expired).says("9 dead-lettered by expired")
	w.redrive()
	w.is(client.Behind, ledger.NoClass).omits("retrying")
	w.answer(2, ledger.Timeout, 0)
	w.is(client.Failing, ledger.Timeout).says("2 retrying after timeout")
}

func TestWhoNeedsNoWorker(t *testing.T) {
	w := newWard(t)
	for _, topic := range []catalog.Topic{{Name: "dlx"}, {Name: "beyond", Bindings: []route.Binding{{Topic: "dlx"}}}, {Name: "shared"}, {Name: "work"}} {
		_, err := w.ns.Topics.Put(t.Context(), topic.Name, func(t *catalog.Topic, _ bool) error { t.Bindings = topic.Bindings; return nil })
		w.ok(err)
	}
	ttl := func(s *catalog.Subscription) { s.TTL, s.HasTTL = time.Hour, true }
	forward := func(to catalog.Forward) func(*catalog.Subscription) {
		return func(s *catalog.Subscription) { s.Forward = &to }
	}
	bound := func(topic, pattern string) func(*catalog.Subscription) {
		return func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: topic, Pattern: pattern}} }
	}
	type edits = []func(*catalog.Subscription)
	cases := []struct {
		name  string
		edits edits
		ttl   bool
		want  client.Condition
	}{
		{"to-queue", edits{ttl, forward(catalog.Forward{Subscription: "named", SkipExpired: true})}, false, client.Behind},
		{"named", nil, false, client.Healthy},
		{"to-topic", edits{forward(catalog.Forward{Topic: "dlx"})}, false, client.Behind},
		{"on-dlx", edits{bound("dlx", "")}, false, client.Healthy},
		{"beyond-dlx", edits{bound("beyond", "")}, false, client.Healthy},
		{"retypes", edits{bound("shared", "job"), forward(catalog.Forward{Topic: "shared", Type: new("dead")})}, false, client.Behind},
		{"by-type", edits{bound("shared", "dead")}, false, client.Healthy},
		{"delay", edits{ttl, forward(catalog.Forward{Topic: "work"})}, false, client.Healthy},
		{"delay-by-event", edits{forward(catalog.Forward{Topic: "work"})}, true, client.Healthy},
		{"only-ttl", edits{ttl}, false, client.Behind},
		// This one has had a worker, so neither its TTL nor the delay queue that feeds it excuses it.
		{"s", edits{bound("work", ""), ttl, forward(catalog.Forward{Topic: "dlx"})}, false, client.Behind},
	}
	w.publish(1)
	w.ack(1)
	for _, c := range cases {
		w.subscribe(c.name, c.edits...)
		w.send(c.name, event.Event{TTL: time.Hour, HasTTL: c.ttl})
	}
	w.pass(10 * time.Minute)
	for _, c := range cases {
		w.named(c.name, c.want, ledger.NoClass)
	}
}

func TestAHealthyBurstIsHealthy(t *testing.T) {
	w := newWard(t)
	var events []event.Event
	for i := range 2000 {
		events = append(events, keyed(fmt.Sprint(i%100)))
	}
	w.send("s", events...)
	for range 20 {
		w.ack(100)
		w.pass(time.Second)
		if v := w.is(client.Healthy, ledger.NoClass); v.Stats.Recent != (ledger.Recent{}) {
			t.Fatalf("it stores %+v", v.Stats.Recent)
		}
	}
}

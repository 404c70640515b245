package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/protocol/remote"
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// session is one call of a reader. It lasts until the source stops, or an error is sent to end.
type session struct {
	*Sink
	ctx context.Context
	end chan error
}

// rig runs the sources of a namespace that has the topic "orders", with the test as their reader.
type rig struct {
	*testing.T
	*Sources
	ns       *broker.Namespace
	sessions chan session
}

func newRig(t *testing.T, opts broker.Options) *rig { return newRigOn(t, brokertest.Open(t, opts)) }

func newRigOn(t *testing.T, ns *broker.Namespace) *rig {
	r := &rig{T: t, ns: ns, sessions: make(chan session, 8)}
	r.Sources = &Sources{Readers: map[string]Reader{"kafka": func(ctx context.Context, _ Source, sink *Sink, _ Dial) error {
		s := session{sink, ctx, make(chan error)}
		r.sessions <- s
		select {
		case err := <-s.end:
			return err
		case <-ctx.Done():
			return nil
		}
	}}}
	sure(r.ns.Topics.Put(t.Context(), "orders", func(*catalog.Topic, bool) error { return nil }))
	sure(r.ns.Subscriptions.Put(t.Context(), "all", func(s *catalog.Subscription, _ bool) error {
		s.Bindings = []route.Binding{{Topic: "orders"}}
		return nil
	}))
	var running sync.WaitGroup
	running.Go(func() { r.Sources.Run(t.Context(), r.ns) })
	t.Cleanup(running.Wait)
	return r
}

func (r *rig) put(name string, edit func(*Source)) {
	sure(r.Put(r.Context(), r.ns, name, func(s *Source, _ bool) error {
		s.Topic, s.Kafka = "orders", &KafkaSource{Group: "shared", Kafka: remote.Kafka{
			Brokers: []string{"kafka.example:9092"}, Topic: "t", SASL: &remote.SASL{User: "app", Password: "hunter2"},
		}}
		edit(s)
		return nil
	}))
}

func (r *rig) start(name string) session {
	r.put(name, func(*Source) {})
	s := <-r.sessions
	r.put(name, func(*Source) {}) // This waits until the reader is on record, and changes nothing.
	return s
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) received(subscription string) (bodies [][]byte) {
	for _, d := range sure(r.ns.Workers.Receive(r.Context(), subscription, delivery.ReceiveOptions{Max: 100})) {
		bodies = append(bodies, d.Event.Body)
	}
	return bodies
}

func (r *rig) wantAlerts(want ...string) {
	r.Helper()
	var got []string
	for _, c := range sure(r.Alerts(r.Context(), r.ns)) {
		got = append(got, c.Kind)
	}
	if !slices.Equal(got, want) {
		r.Errorf("the alerts are %v, want %v", got, want)
	}
}

func text(body string) Message {
	return Message{Event: event.Event{Body: []byte(body), DedupKey: body}}
}

func TestAFailureShowsWithoutItsSecretAndIsRetried(t *testing.T) {
	r := newRig(t, broker.Options{})
	r.start("in").end <- errors.New("the password hunter2 is wrong")
	again := <-r.sessions
	if got := r.Status(r.ns, "in"); got.State != Failing || got.LastError != "the password [hidden] is wrong" {
		t.Errorf("got %+v", got)
	}
	r.wantAlerts(SourceFailing)
	r.check(again.Store(again.ctx, []Message{text("a"), text("a")}))
	if got := r.Status(r.ns, "in"); got.State != Running || got.Published != 1 || got.Duplicates != 1 || got.LastError == "" {
		t.Errorf("got %+v", got)
	}
	r.wantAlerts()
}

func TestAnEditStopsTheOldReaderBeforeItReturns(t *testing.T) {
	r := newRig(t, broker.Options{})
	first := r.start("in")
	r.put("in", func(s *Source) { s.MaxLag = 10 })
	if first.ctx.Err() == nil {
		t.Fatal("the first reader is still running")
	}
	second := <-r.sessions
	second.SetLag(11)
	r.wantAlerts(SourceLag)
	r.put("in", func(s *Source) { s.Paused = true })
	if state := r.Status(r.ns, "in").State; second.ctx.Err() == nil || state != Paused {
		t.Errorf("the source is %s, and its reader's context gives %v", state, second.ctx.Err())
	}
}

func TestAReaderIsHeldBackWhileTheDiskIsShort(t *testing.T) {
	var short atomic.Bool
	r := newRig(t, broker.Options{DiskShort: short.Load})
	s, stored := r.start("in"), make(chan error, 1)
	short.Store(true)
	go func() { stored <- s.Store(s.ctx, []Message{text("a")}) }()
	for !strings.Contains(s.Status().LastError, "disk is nearly full") {
		time.Sleep(time.Millisecond)
	}
	if s.Healthy(); s.Status().State != Failing || len(stored) > 0 {
		t.Errorf("got %+v while the disk is short", s.Status())
	}
	short.Store(false)
	r.check(<-stored)
	if got := r.received("all"); len(got) != 1 || s.Status().State != Running {
		t.Errorf("got %q and %+v", got, s.Status())
	}
}

func TestAMessageThatIsSetAsideEndsAFailure(t *testing.T) {
	r := newRig(t, broker.Options{})
	s := r.start("in")
	s.Failing(errors.New("the disk was short"))
	if r.check(s.Store(s.ctx, []Message{{Unfit: errors.New("unfit")}})); s.Status().State != Running {
		t.Errorf("got %+v", s.Status())
	}
}

func TestAStoreThatIsStoppedHalfwayCountsWhatIsDurable(t *testing.T) {
	var short atomic.Bool
	r := newRig(t, broker.Options{DiskShort: short.Load})
	s := r.start("in")
	ctx, pause := context.WithCancel(s.ctx)
	stored, err := s.storeWith(ctx, []Message{text("a"), text("b"), {Unfit: errors.New("unfit")}}, func(from, _ int) []Checkpoint {
		if from > 0 {
			short.Store(true)
			pause()
		}
		return nil
	})
	if stored != 2 || err == nil {
		t.Errorf("got %d, %v", stored, err)
	}
}

func TestAnOversizedMessageIsKeptWholeAndOnce(t *testing.T) {
	clock := brokertest.NewClock()
	r := newRig(t, broker.Options{Now: clock.Now})
	s := r.start("in")
	huge := Message{Position: "log", Offset: new(int64(1)), Event: event.Event{Key: []byte("k"), Body: bytes.Repeat([]byte("abc"), event.MaxBodyBytes/3+1)}}
	for range 2 {
		r.check(s.Store(s.ctx, []Message{text("before"), huge, text("after")}))
	}
	if got := bytes.Join(r.received("all"), []byte(" ")); string(got) != "before after" {
		t.Errorf("the topic has %q", got)
	}

	sure(r.ns.Subscriptions.Put(t.Context(), "aside", func(s *catalog.Subscription, _ bool) error {
		s.Bindings, s.Start, s.Ordered = []route.Binding{{Topic: SetAsideTopic}}, catalog.Earliest, false
		return nil
	}))
	var joined []byte
	for parts := 0; parts < 3; parts++ {
		joined = append(joined, sure(r.ns.Workers.Receive(t.Context(), "aside", delivery.ReceiveOptions{Max: 1, Wait: time.Minute}))[0].Event.Body...)
	}
	var kept setAsideMessage
	r.check(json.Unmarshal(joined, &kept))
	if !bytes.Equal(kept.Body, huge.Event.Body) || string(kept.Key) != "k" || kept.Position != "log offset 1" || !strings.Contains(kept.Reason, "body bytes") {
		t.Errorf("kept %d bytes from %q for %q", len(kept.Body), kept.Position, kept.Reason)
	}
	if end := sure(r.ns.Logs.Partitions(SetAsideTopic))[0].End; end != 3 {
		t.Errorf("there are %d parts, want 3", end)
	}

	r.put("in", func(s *Source) { s.MaxLag = 1 })
	if tally := (<-r.sessions).Status().SetAside; tally.Count != 1 {
		t.Errorf("a new reader has the tally %+v", tally)
	}
	r.wantAlerts(SourceSetAside)
	clock.Advance(setAsideLinger)
	r.wantAlerts()
}

func TestACheckpointCommitsWithItsEventsAndGoesWithItsGroup(t *testing.T) {
	r := newRig(t, broker.Options{})
	first, second := r.start("first"), r.start("second")
	store := func(ctx context.Context, messages ...Message) error {
		_, err := first.storeWith(ctx, messages, func(_, to int) []Checkpoint { return []Checkpoint{{"0", messages[to-1].Event.Body}} })
		return err
	}
	want := func(value string) {
		t.Helper()
		if got := sure(second.Checkpoint(t.Context(), "0")); string(got) != value {
			t.Errorf("the checkpoint is %q, want %q", got, value)
		}
	}
	r.check(store(t.Context(), text("a"), Message{Event: event.Event{Body: []byte("b")}, Unfit: errors.New("unfit")}))
	want("b")
	r.check(store(t.Context(), text("c")))
	want("c")

	r.check(r.ns.Logs.DeleteTopic(t.Context(), "orders", false, nil))
	briefly, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := store(briefly, text("d")); err == nil {
		t.Error("a message was stored in no topic")
	}
	r.check(r.Delete(t.Context(), r.ns, "first"))
	want("c")
	r.check(r.Delete(t.Context(), r.ns, "second"))
	want("")
}

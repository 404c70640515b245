package client_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
)

// newWorkshop is a rig that also has the topic "labels" and its subscription "printer".
func newWorkshop(t *testing.T) *rig {
	r := newRig(t)
	must(r.PutTopic(t.Context(), client.Topic{Name: "labels"}))
	must(r.PutSubscription(t.Context(), client.Subscription{Name: "printer", Bindings: []client.Binding{{Topic: "labels"}}}))
	return r
}

// labels returns the log of "labels".
func (r *rig) labels() []client.StoredEvent {
	return must(r.Events(r.t.Context(), "labels", client.EventQuery{Limit: 1000})).Events
}

// loseAnswers has the server act on every transaction, and loses every other answer.
func (r *rig) loseAnswers() {
	var calls atomic.Int64
	r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if path.Base(req.URL.Path) == "transact" && calls.Add(1)%2 == 1 {
			server.ServeHTTP(httptest.NewRecorder(), req)
			panic(http.ErrAbortHandler)
		}
		server.ServeHTTP(w, req)
	})
}

func TestTransactIsRetriedWithoutDoubling(t *testing.T) {
	r := newWorkshop(t)
	r.publish("parcel")
	receipt := must(r.Receive(t.Context(), "warehouse", client.ReceiveOptions{}))[0].Receipt
	acks := []client.Acks{{Subscription: "warehouse", Receipts: []string{receipt}}}
	label := []client.Publishes{{Topic: "labels", Events: []client.Event{{Key: "\xff", Body: []byte{0, 0xfe}}}}, {Topic: "labels"}}
	r.loseAnswers()
	for i, transaction := range []client.Transaction{{Acks: acks, Publishes: label}, {Publishes: label}} {
		done := must(r.Transact(t.Context(), transaction))
		equal(t, "the retry is a duplicate", done.Duplicate, true)
		equal(t, "events", len(r.labels()), i+1)
		stored := r.labels()[i]
		equal(t, "the event", stored.ID+stored.Key+string(stored.Body), done.Publishes[0].Events[0].ID+"\xff\x00\xfe")
	}
	for range 2 {
		must(r.Transact(t.Context(), client.Transaction{Publishes: label, IdempotencyKey: "own"}))
	}
	equal(t, "events after two calls under one key", len(r.labels()), 3)
	_, err := r.Transact(t.Context(), client.Transaction{Acks: acks})
	equal(t, "the status of another call", client.StatusOf(err), http.StatusConflict)
	equal(t, "publishes of an empty call", len(must(r.Transact(t.Context(), client.Transaction{})).Publishes), 0)
}

func TestProcessPublishesEachResultOnceAndInKeyOrder(t *testing.T) {
	r := newWorkshop(t)
	const keys, each = 20, 8
	var events []client.Event
	for i := range keys * each {
		events = append(events, client.Event{Key: strconv.Itoa(i % keys), Body: []byte(strconv.Itoa(i / keys))})
	}
	must(r.PublishBatch(t.Context(), "shipments", events))
	r.loseAnswers()
	check(r.Process(t.Context(), "warehouse", func(_ context.Context, d *client.Delivery, out *client.Output) error {
		body := append([]byte{}, d.Body...)
		out.Publish("labels", client.Event{Key: d.Key, Body: body})
		clear(body)
		return nil
	}, client.Concurrency(8), client.MaxDeliveries(keys*each), client.OnError(func(err error) { t.Error(err) })))

	got := map[string]string{}
	for _, e := range r.labels() {
		got[e.Key] += string(e.Body)
	}
	for key := range keys {
		equal(t, fmt.Sprint("results of key ", key), got[strconv.Itoa(key)], "01234567")
	}
	equal(t, "delivered", r.stats().Delivered, keys*each)
}

func TestOneDeliverysTroubleLeavesTheOthersResults(t *testing.T) {
	r := newWorkshop(t)
	types := []string{"first", "fine", "failed", "panic", "repeat", "misrouted", "unfit", "overtaken", "silent", "direct", "last"}
	r.publish(types...)
	// The first transaction waits for the other handlers, so that their results share the second.
	var handled atomic.Int64
	r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		for path.Base(req.URL.Path) == "transact" && handled.Load() < int64(len(types)) {
			runtime.Gosched()
		}
		server.ServeHTTP(w, req)
	})
	check(r.Process(t.Context(), "warehouse", func(ctx context.Context, d *client.Delivery, out *client.Output) error {
		defer handled.Add(1)
		if d.Type != "silent" {
			out.Publish("labels", client.Event{Type: d.Type})
		}
		switch d.Type {
		case "failed":
			return errors.New("no ink")
		case "panic":
			panic("oh no")
		case "repeat":
			return client.ErrDuplicate
		case "misrouted":
			out.Publish("missing", client.Event{})
		case "unfit":
			out.Publish("labels", client.Event{Delay: client.Duration(-time.Second)}, client.Event{})
		case "overtaken":
			must(r.Ack(ctx, "warehouse", d.Receipt))
		case "direct":
			out.Enqueue("printer", client.Event{})
		}
		return nil
	}, client.MaxDeliveries(len(types)), client.Prefetch(100), quietly))

	var published, failures []string
	for _, e := range r.labels() {
		published = append(published, e.Type)
	}
	equal(t, "published", fmt.Sprint(published), "[first fine direct last]")
	equal(t, "sent to the printer", must(r.ns.Subscriptions.Stats("printer")).Pending, 5)
	for _, record := range must(r.Records(t.Context(), "warehouse", client.Filter{State: client.Pending}, "", 0)).Deliveries {
		failures = append(failures, record.Type+": "+record.Attempts[0].Excerpt)
	}
	equal(t, "failures", strings.Join(failures, "\n"), `failed: no ink
panic: panic: oh no
misrouted: its results were refused: topic "missing" not found
unfit: its results cannot be published: a delay or a TTL cannot be negative or forever`)
}

func ExampleClient_Process() {
	ctx := context.Background()
	c, stop := connect(ctx)
	defer stop()

	must(c.PutSubscription(ctx, client.Subscription{Name: "labelling", Bindings: []client.Binding{{Topic: "shipments"}}}))
	must(c.PutTopic(ctx, client.Topic{Name: "labels"}))
	for _, city := range []string{"Oslo", "Bergen"} {
		must(c.Publish(ctx, "shipments", client.Event{Key: "parcel-7", Body: []byte(city)}))
	}
	check(c.Process(ctx, "labelling", func(_ context.Context, d *client.Delivery, out *client.Output) error {
		out.Publish("labels", client.Event{Key: d.Key, Body: fmt.Appendf(nil, "%s goes to %s", d.Key, d.Body)})
		return nil
	}, client.Concurrency(8), client.MaxDeliveries(2)))

	for _, label := range must(c.Events(ctx, "labels", client.EventQuery{})).Events {
		fmt.Println(string(label.Body))
	}
	// Output:
	// parcel-7 goes to Oslo
	// parcel-7 goes to Bergen
}

package client_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/event"
)

func TestPublisherStoresEachEventOnceAndInOrderThroughFaults(t *testing.T) {
	r := newRig(t)
	var requests atomic.Int64
	r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		switch requests.Add(1) % 5 {
		case 1: // The batch is stored and the answer lost.
			server.ServeHTTP(httptest.NewRecorder(), req)
			panic(http.ErrAbortHandler)
		case 3:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			server.ServeHTTP(w, req)
		}
	})
	const keys, each = 4, 200
	p := r.NewPublisher("shipments", client.PublisherOptions{BatchBytes: 1000, BufferBytes: 3000})
	var producers sync.WaitGroup
	for key := range keys {
		producers.Go(func() {
			for i := range each {
				must(p.Send(t.Context(), client.Event{Key: strconv.Itoa(key), Body: []byte(strconv.Itoa(i))}))
			}
		})
	}
	producers.Wait()
	check(p.Close(t.Context()))
	r.meddle.Store(nil)

	stored := must(r.Events(t.Context(), "shipments", client.EventQuery{Limit: 1000})).Events
	equal(t, "events", len(stored), keys*each)
	next := map[string]int{}
	for _, e := range stored {
		equal(t, "next of key "+e.Key, string(e.Body), strconv.Itoa(next[e.Key]))
		next[e.Key]++
	}
	if n := requests.Load(); n < 5 || n > keys*each/4 {
		t.Errorf("%d requests: want some of each fault, and batches", n)
	}
	_, err := p.Send(t.Context(), client.Event{})
	equal(t, "after Close", err, client.ErrClosed)
}

func TestConcurrentPublishesGetTheirOwnPlacements(t *testing.T) {
	r := newRig(t)
	p := r.NewPublisher("shipments", client.PublisherOptions{})
	var callers sync.WaitGroup
	for i := range 50 {
		callers.Go(func() {
			e := client.Event{Key: strconv.Itoa(i), Headers: map[string]string{"empty": "", "raw": "\xff"}, TTL: new(client.Duration(time.Hour))}
			stored := must(r.Event(t.Context(), must(p.Publish(t.Context(), e)).ID))
			equal(t, "event", fmt.Sprint(stored.Key, stored.Headers, stored.TTL), fmt.Sprint(e.Key, e.Headers, e.TTL))
		})
	}
	callers.Wait()
}

func TestAFailedBatchLeavesNoGap(t *testing.T) {
	r := newRig(t)
	refuse := make(chan struct{})
	r.between(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		<-refuse
		r.meddle.Store(nil)
		w.WriteHeader(http.StatusForbidden)
	})
	p := r.NewPublisher("shipments", client.PublisherOptions{BufferBytes: 100})
	must(p.Send(t.Context(), client.Event{}))
	behind := must(p.Send(t.Context(), client.Event{Body: make([]byte, 100)}))

	impatient, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := p.Send(impatient, client.Event{})
	equal(t, "with the buffer full", err, context.DeadlineExceeded)

	close(refuse)
	_, err = behind.Wait(t.Context())
	equal(t, "the event behind", client.StatusOf(err), 403)
	_, err = p.Send(t.Context(), client.Event{})
	equal(t, "a later event", client.StatusOf(err), 403)
	equal(t, "Flush", client.StatusOf(p.Flush(t.Context())), 403)
	equal(t, "stored", r.stats().Pending, 0)

	_, err = p.Send(t.Context(), client.Event{Key: string(make([]byte, event.MaxKeyBytes+1))})
	equal(t, "an event past a limit fails alone", errors.Is(err, event.ErrTooLarge), true)
	must(p.Send(t.Context(), client.Event{}))
	check(p.Close(t.Context()))
	equal(t, "stored after Flush", r.stats().Pending, 1)
}

func TestOnlyAnEventAloneMakesARequestOfMoreThanAMebibyte(t *testing.T) {
	const mebibyte = 1 << 20
	r := newRig(t)
	queued := make(chan struct{})
	var requests, oversized atomic.Int64
	r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		<-queued
		requests.Add(1)
		if req.ContentLength > mebibyte {
			oversized.Add(1)
		}
		server.ServeHTTP(w, req)
	})
	p := r.NewPublisher("shipments", client.PublisherOptions{})
	const third = 300 << 10
	sizes := []int{1, third, third, third, third + 1, third, third, 2 * mebibyte, 2, third}
	var promises []client.Promise
	for _, size := range sizes {
		promises = append(promises, must(p.Send(t.Context(), client.Event{Key: "parcel-7", Body: make([]byte, size)})))
	}
	close(queued)
	check(p.Close(t.Context()))
	r.meddle.Store(nil)

	equal(t, "requests", requests.Load(), 5)
	equal(t, "oversized requests", oversized.Load(), 1)
	for i, promise := range promises {
		placed := must(promise.Wait(t.Context()))
		equal(t, "offset", placed.Offset, int64(i))
		equal(t, "body", len(must(r.Event(t.Context(), placed.ID)).Body), sizes[i])
	}
}

// sendSingly sends events that each fill a batch, and returns their promises.
func sendSingly(t *testing.T, p *client.Publisher, count int) (promises []client.Promise) {
	for i := range count {
		promises = append(promises, must(p.Send(t.Context(), client.Event{Key: "parcel-7", Body: []byte(strconv.Itoa(i))})))
	}
	return promises
}

func wantInOrder(t *testing.T, r *rig, promises []client.Promise) {
	t.Helper()
	for i, promise := range promises {
		equal(t, "offset", must(promise.Wait(t.Context())).Offset, int64(i))
	}
	equal(t, "stored", r.stats().Pending, int64(len(promises)))
}

func TestABatchThatOvertakesAnotherIsStoredAfterIt(t *testing.T) {
	r := newRig(t)
	overtaken := make(chan struct{})
	overtake := sync.OnceFunc(func() { close(overtaken) })
	r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if req.URL.Query().Has("after") {
			overtake()
		}
		<-overtaken
		server.ServeHTTP(w, req)
	})
	wantInOrder(t, r, sendSingly(t, r.NewPublisher("shipments", client.PublisherOptions{BatchBytes: 1}), 50))
}

func TestABatchIsNotStoredIfTheOneThatItFollowsIsRefused(t *testing.T) {
	r := newRig(t)
	followerAnswered := make(chan struct{})
	r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if req.URL.Query().Has("after") {
			server.ServeHTTP(w, req)
			close(followerAnswered)
			return
		}
		<-followerAnswered
		w.WriteHeader(http.StatusForbidden)
	})
	p := r.NewPublisher("shipments", client.PublisherOptions{BatchBytes: 1})
	for _, promise := range sendSingly(t, p, 4) {
		_, err := promise.Wait(t.Context())
		equal(t, "status", client.StatusOf(err), 403)
	}
	equal(t, "stored", r.stats().Pending, 0)
}

func TestBatchesGoAloneToAServerThatCannotOrderThem(t *testing.T) {
	r := newRig(t)
	queued := make(chan struct{})
	var refused atomic.Int64
	r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if <-queued; req.URL.RawQuery == "" {
			server.ServeHTTP(w, req)
			return
		}
		refused.Add(1)
		w.WriteHeader(http.StatusUnprocessableEntity)
	})
	promises := sendSingly(t, r.NewPublisher("shipments", client.PublisherOptions{BatchBytes: 1}), 50)
	close(queued)
	wantInOrder(t, r, promises)
	// The third batch may set out before the second has been refused.
	if n := refused.Load(); n < 1 || n > 2 {
		t.Errorf("%d batches were refused", n)
	}
}

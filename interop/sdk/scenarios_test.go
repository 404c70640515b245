package sdk

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/client"
)

// scenarios holds every client to the same behaviour.
var scenarios = map[string]func(*scene){
	"every field and bytes that are not UTF-8 are published": func(s *scene) {
		placed := s.start(job{Op: "publish", Name: "parcels", Events: awkwardEvents}, nil).succeed().Placements
		s.wantAwkwardEventsIn("parcels", placed)
		again := s.start(job{Op: "publish", Name: "parcels", Events: awkwardEvents[:1]}, nil).succeed().Placements
		s.want("a repeat of a dedup key", again, []client.Placement{{ID: placed[0].ID, Duplicate: true}})
	},
	"every field and bytes that are not UTF-8 are delivered and passed on": func(s *scene) {
		s.publish(awkwardEvents...)
		s.start(job{Op: "process", Name: "work", Max: len(awkwardEvents)}, copyTo("results")).succeed()
		s.wantAwkwardEventsHandled("parcels")
		copies := s.log("results")
		s.want("results", len(copies), len(awkwardEvents))
		for i, e := range s.handled() {
			copies[i].ID, copies[i].TimeMillis = "", 0
			s.wantSame("a result", copies[i], event{Key: e.Key, Body: e.Body, Headers: e.Headers, Tombstone: e.Tombstone})
		}
	},
	"every field and bytes that are not UTF-8 are pushed": func(s *scene) {
		s.takePushes(nil)
		s.publish(awkwardEvents...)
		s.awaitDelivered(len(awkwardEvents))
		s.wantAwkwardEventsHandled("")
	},
	"a name may hold any character": func(s *scene) {
		const name = "a/b c?é%2F#"
		s.start(job{Op: "request", Name: name}, nil).succeed()
		topic, err := s.api.Topic(s.Context(), name)
		check(s.T, err)
		s.want("partitions", topic.Partitions, 3)
	},

	"a publish whose answer is lost is stored once": func(s *scene) {
		s.spoilNext("batch", loseTheAnswer)
		events := numbered(3, 1)
		s.start(job{Op: "publish", Name: "parcels", Events: events}, nil).succeed()
		s.want("attempts", s.count("batch"), 2)
		s.want("the log", bodies(s.log("parcels")), bodies(events))
	},
	"a receive and an ack whose answers are lost cost one lease": func(s *scene) {
		s.publish(numbered(1, 1)...)
		s.spoilNext("receive", loseTheAnswer)
		s.spoilNext("ack", loseTheAnswer)
		s.start(job{Op: "consume", Name: "work", LeaseMillis: 5000, Max: 1}, nil).succeed()
		s.want("the attempt that was handled", s.handled()[0].Attempt, uint32(2))
		s.want("acks", s.count("ack"), 2)
		s.want("delivered", s.stats().Delivered, int64(1))
	},
	"results whose answer is lost are published once and in key order": func(s *scene) {
		events := numbered(40, 5)
		s.publish(events...)
		s.spoilNext("transact", loseTheAnswer)
		s.start(job{Op: "process", Name: "work", Concurrency: 4, Max: len(events)}, copyTo("results")).succeed()
		s.want("the results", byKey(s.log("results")), byKey(events))
	},
	"a 429 is retried after its Retry-After": func(s *scene) {
		refusedAt := make(chan time.Time, 1)
		s.spoilNext("batch", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			refusedAt <- time.Now()
			s.spoilNext("batch", func(w http.ResponseWriter, r *http.Request, destination http.Handler) {
				if waited := time.Since(<-refusedAt); waited < 990*time.Millisecond {
					s.Errorf("it was retried after %s", waited)
				}
				destination.ServeHTTP(w, r)
			})
			refuseWith(http.StatusTooManyRequests, "1")(w, r, nil)
		})
		s.start(job{Op: "enqueue", Name: "work", Events: numbered(1, 1)}, nil).succeed()
		s.want("pending", s.stats().Pending, int64(1))
		s.spoilNext("receive", refuseWith(http.StatusTooManyRequests, "0"))
		s.spoilNext("ack", refuseWith(http.StatusTooManyRequests, "0"))
		s.start(job{Op: "consume", Name: "work", Max: 1}, nil).succeed()
		s.want("delivered", s.stats().Delivered, int64(1))
	},
	"a refusal is not retried": func(s *scene) {
		o := s.start(job{Op: "publish", Name: "missing", Events: numbered(1, 1)}, nil).wait()
		s.want("the status, and whether it names the topic", []any{o.Status, strings.Contains(o.Error, "missing")}, []any{404, true})
		s.want("a wrong secret", s.start(job{Op: "consume", Name: "work", Secret: "wrong"}, nil).wait().Status, 401)
		s.want("requests", []int{s.count("batch"), s.count("receive")}, []int{1, 1})
	},

	"a publisher keeps its order through a restart": func(s *scene) {
		events := bulky(300)
		s.spoilNext("batch", func(w http.ResponseWriter, r *http.Request, destination http.Handler) {
			destination.ServeHTTP(w, r)
			s.spoilNext("batch", func(w http.ResponseWriter, r *http.Request, destination http.Handler) {
				defer s.server.Kill()
				loseTheAnswer(w, r, destination)
			})
		})
		killed := s.server.Exited()
		publishing := s.start(job{Op: "stream", Name: "parcels", Events: events}, nil)
		eventually(s.T, "it has found the server away", func() bool { return s.count("batch") >= 4 })
		<-killed
		check(s.T, s.server.Restart(s.Context()))
		publishing.succeed()
		s.want("the log", bodies(s.log("parcels")), bodies(events))
		if requests := s.count("batch"); requests > len(events)/2 {
			s.Errorf("%d events took %d requests", len(events), requests)
		}
	},
	"a publisher leaves no gap after a batch that is refused": func(s *scene) {
		s.spoilNext("batch", refuseWith(http.StatusUnprocessableEntity, ""))
		s.want("the status", s.start(job{Op: "stream", Name: "parcels", Events: bulky(300)}, nil).wait().Status, 422)
		s.want("events stored", len(s.log("parcels")), 0)
	},
	"a consumer rides out a restart": func(s *scene) {
		events := numbered(30, 3)
		s.publish(events...)
		pass, open := s.gate()
		working := s.start(job{Op: "process", Name: "work", Concurrency: 3, LeaseMillis: 3000}, func(e event) order {
			pass(e)
			return order{CopyTo: "results"}
		})
		eventually(s.T, "three handlers run", func() bool { return len(s.handled()) >= 3 })
		s.server.Kill()
		open()
		eventually(s.T, "it has found the server away", func() bool { return s.count("transact") >= 2 })
		check(s.T, s.server.Restart(s.Context()))
		s.awaitDelivered(len(events))
		working.stop()
		working.succeed()
		s.want("the results", byKey(s.log("results")), byKey(events))
	},

	"a slow handler keeps its lease and those that wait behind it": func(s *scene) {
		s.publish(numbered(3, 3)...)
		pass, open := s.gate()
		working := s.start(job{Op: "consume", Name: "work", LeaseMillis: 6000, Max: 3}, pass)
		eventually(s.T, "more than a whole lease has passed", func() bool { return s.count("extend") >= 4 })
		s.want("handlers begun", len(s.handled()), 1)
		open()
		working.succeed()
		stats := s.stats()
		s.want("delivered, attempts and failures", []int64{stats.Delivered, stats.Attempts, int64(len(stats.Failures))}, []int64{3, 3, 0})
	},
	"results that wait to be committed keep their lease": func(s *scene) {
		s.publish(numbered(1, 1)...)
		waited, letThrough := context.WithCancel(s.Context())
		s.spoilNext("transact", func(w http.ResponseWriter, r *http.Request, destination http.Handler) {
			<-waited.Done()
			destination.ServeHTTP(w, r)
		})
		working := s.start(job{Op: "process", Name: "work", LeaseMillis: 6000, Max: 1}, copyTo("results"))
		eventually(s.T, "the lease has been renewed meanwhile", func() bool { return s.count("extend") >= 2 })
		letThrough()
		working.succeed()
		s.want("results", len(s.log("results")), 1)
	},
	"a stop finishes what runs and gives back the rest": func(s *scene) {
		s.publish(numbered(6, 6)...)
		pass, open := s.gate()
		working := s.start(job{Op: "consume", Name: "work", Concurrency: 2}, pass)
		eventually(s.T, "two handlers run", func() bool { return len(s.handled()) == 2 })
		working.stop()
		eventually(s.T, "the others are given back", func() bool { return s.stats().InFlight == 2 })
		open()
		working.succeed()
		stats := s.stats()
		s.want("handled", len(s.handled()), 2)
		s.want("delivered, in flight and failures", []int64{stats.Delivered, stats.InFlight, int64(len(stats.Failures))}, []int64{2, 0, 0})
	},
	"a handler that throws gives its record a class": func(s *scene) {
		s.wantClasses(func(decide func(event) order) { s.start(job{Op: "consume", Name: "work", Concurrency: 2}, decide) })
	},
	"an endpoint's handler that throws gives the same class": func(s *scene) { s.wantClasses(s.takePushes) },

	"results that are refused or fail hold back only their own delivery": func(s *scene) {
		placed := s.publish(numbered(8, 8)...)
		var together sync.WaitGroup
		together.Add(4)
		s.start(job{Op: "process", Name: "work", Concurrency: 4}, func(e event) order {
			if string(e.Body) < "4" && e.Attempt == 1 {
				together.Done()
				together.Wait()
			}
			switch string(e.Body) {
			case "2":
				return order{CopyTo: "missing"}
			case "5":
				return order{CopyTo: "results", Fail: client.InvalidPayload}
			}
			return order{CopyTo: "results"}
		})
		s.awaitDelivered(6)
		eventually(s.T, "the refusal is recorded", func() bool { return s.record(placed[2].ID).ErrorClass == client.Rejected })
		s.want("results", len(s.log("results")), 6)
	},
	"a transaction commits once": func(s *scene) {
		s.publish(numbered(1, 1)...)
		leased, err := s.api.Receive(s.Context(), "work", client.ReceiveOptions{Lease: client.Duration(time.Hour)})
		check(s.T, err)
		step := job{Op: "transact", Name: "work", Receipts: []string{leased[0].Receipt}, Events: awkwardEvents}
		first, repeat := s.start(step, nil).succeed(), s.start(step, nil).succeed()
		s.want("which was a duplicate", []bool{first.Duplicate, repeat.Duplicate}, []bool{false, true})
		step.Events = numbered(1, 1)
		s.want("other results for the same receipt", s.start(step, nil).wait().Status, 409)
		s.wantAwkwardEventsIn("results", first.Placements)
	},
}

func TestEveryClientInEveryScenario(t *testing.T) {
	t.Parallel()
	for language, prepare := range drivers {
		for name, scenario := range scenarios {
			t.Run(language+"/"+name, func(t *testing.T) {
				t.Parallel()
				scenario(newScene(t, prepare(t)))
			})
		}
	}
}

var awkwardEvents = []event{
	{
		Key: []byte("k\xff\x00é"), Body: []byte("\x00\xff\xfe\r\n\xed\xa0\x80"), Type: "parcel.sent", Version: "2", ContentType: "image/png",
		Headers:  map[string][]byte{"raw": []byte("\xc3\x28 50%"), "text": []byte("café \U0001F4E6 \ufffd"), "__proto__": []byte("x")},
		DedupKey: "first", Priority: 200, DelayMillis: 5, TTLMillis: 400 * 24 * 3600 * 1000,
	},
	{Key: []byte("\ufeffblåbær \U0001F4A9"), Body: bytes.Repeat([]byte("\ufeffé"), 10_000)},
	{},
	{Key: []byte("gone"), Tombstone: true},
}

func bulky(count int) []event {
	events := numbered(count, 7)
	for i := range events {
		events[i].Headers = map[string][]byte{"padding": make([]byte, 10_000)}
	}
	return events
}

func copyTo(topic string) func(event) order {
	return func(event) order { return order{CopyTo: topic} }
}

func (s *scene) wantAwkwardEventsIn(topic string, placed []client.Placement) {
	stored := s.log(topic)
	s.want("events stored and placed", []int{len(stored), len(placed)}, []int{len(awkwardEvents), len(awkwardEvents)})
	for i, want := range awkwardEvents {
		want.ID, want.TimeMillis = placed[i].ID, stored[i].TimeMillis
		s.wantSame("a stored event", stored[i], want)
		s.want("its offset", placed[i].Offset, int64(i))
	}
}

// wantAwkwardEventsHandled takes no topic for pushes, which carry neither that nor the time.
func (s *scene) wantAwkwardEventsHandled(topic string) {
	handled := map[string]event{}
	for _, e := range s.handled() {
		handled[e.ID] = e
	}
	for _, want := range s.log("parcels") {
		want.IdempotencyKey, want.Attempt, want.Topic = want.ID+":work", 1, topic
		want.DedupKey, want.Priority, want.DelayMillis, want.TTLMillis = "", 0, 0, 0
		if topic == "" {
			want.TimeMillis = 0
		}
		s.wantSame("a delivery", handled[want.ID], want)
	}
}

func (s *scene) wantClasses(begin func(decide func(event) order)) {
	cases := []struct {
		order order
		class client.Class
		state client.State
	}{
		{order{Throw: "bug", Message: "no such column"}, client.Rejected, "delivered"},
		{order{Throw: "timeout"}, client.Timeout, "delivered"},
		{order{Throw: "refused"}, client.Unavailable, "delivered"},
		{order{Throw: "duplicate"}, "", "delivered"},
		{order{Fail: client.Auth, Message: "x" + strings.Repeat("é", 300)}, client.Auth, "delivered"},
		{order{Fail: client.InvalidPayload, Message: "no address"}, client.InvalidPayload, "dead_lettered"},
		{order{Fail: client.Unavailable, Message: "closed today", WaitMillis: 3_600_000}, client.Unavailable, "pending"},
	}
	begin(func(e event) order {
		if e.Attempt > 1 {
			return order{}
		}
		return cases[e.Body[0]-'0'].order
	})
	for i, placed := range s.publish(numbered(len(cases), len(cases))...) {
		var record client.Record
		want := cases[i]
		eventually(s.T, "the record is "+string(want.state), func() bool {
			record = s.record(placed.ID)
			return record.State == want.state && len(record.Attempts) > 0 && record.Attempts[0].Outcome != "in_flight"
		})
		first, message := record.Attempts[0], want.order.Message
		s.want("the class", first.Class, want.class)
		if !strings.Contains(first.Excerpt, message[:min(len(message), 255)]) {
			s.Errorf("the excerpt is %q, for the message %q", first.Excerpt, message)
		}
		if want.order.WaitMillis > 0 && time.Until(record.NextAttemptAt) < 50*time.Minute {
			s.Errorf("asked to wait an hour, it is due at %s", record.NextAttemptAt)
		}
	}
	s.want("duplicates", s.stats().Duplicates, int64(1))
}

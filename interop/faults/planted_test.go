package faults_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/store"
	"waybill/internal/store/pebble"
	"waybill/interop/history"
	"waybill/interop/workload"
)

// plant is a fault put into a running system, to prove that the checker can fail. The history is never edited.
type plant struct {
	name  string
	finds []history.Kind
	// intercept stands between the HTTP clients and the server.
	intercept func(r *http.Request, next http.RoundTripper) (*http.Response, error)
	// keyOf stands between the server and the push receiver.
	keyOf func(http.Header) string
	// readsUncommitted is for the Kafka consumer of the transactional load.
	readsUncommitted bool
	// run is the clients' life, if it is not the usual one.
	run func(*workload.Load, *machine)
}

// isPublish leaves out the spoiled ones, which have no idempotency key.
func isPublish(r *http.Request) bool {
	return strings.HasSuffix(r.URL.Path, workload.OrdersTopic+"/batch") && r.Header.Get("Idempotency-Key") != ""
}

// isSome picks the publishes with long bodies.
func isSome(r *http.Request) bool { return r.ContentLength > 2000 }

func bodyOf(r *http.Request) []byte {
	original, _ := r.GetBody() // It is in memory.
	body, _ := io.ReadAll(original)
	return body
}

// edited is a request with the last of some byte in its body replaced.
func edited(r *http.Request, from, to byte) *http.Request {
	body := bodyOf(r)
	body[bytes.LastIndexByte(body, from)] = to
	r = r.Clone(r.Context())
	r.Body = io.NopCloser(bytes.NewReader(body))
	return r
}

func runBriefly(l *workload.Load, _ *machine) {
	l.StartConsumers()
	l.StartProducers()
	l.AwaitConfirms(40)
	l.Drain()
}

var plants = []plant{
	{name: "nothing is planted"},
	{
		name:  "the disk ignores syncs, and the power fails",
		finds: []history.Kind{history.Lost, history.OffsetReused, history.AckUndone},
		run: func(l *workload.Load, m *machine) {
			l.StartProducers()
			l.AwaitConfirms(10)
			m.Kill()
			if !m.boot(plan{Ending: powerLost, IgnoresSyncs: true}) {
				m.t.Fatal("the server does not start")
			}
			l.StartConsumers()
			l.AwaitConfirms(20)
			workload.Eventually(m.t, func() error { return hasDelivered(l, workload.HTTPQueue, 40) })
			m.tell(order{StrikeAfter: 1})
			m.awaitEnd(struck)
			m.start()
			l.AwaitConfirms(20)
			l.ExcuseKafkaReader()
			l.Drain()
		},
	},
	{
		name:  "a stored event is answered with a refusal",
		finds: []history.Kind{history.RefusedDelivered},
		intercept: func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil && isPublish(r) && isSome(r) {
				response.StatusCode = http.StatusBadRequest
			}
			return response, err
		},
	},
	{
		name:  "a publish is repeated under another dedup key",
		finds: []history.Kind{history.StoredTwice},
		intercept: func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if isPublish(r) {
				again := edited(r, '/', '+')
				again.Header.Del("Idempotency-Key")
				if response, err := next.RoundTrip(again); err == nil {
					_ = response.Body.Close()
				}
			}
			return next.RoundTrip(r)
		},
	},
	{
		name:  "a byte of a body changes",
		finds: []history.Kind{history.Invented},
		intercept: func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if isPublish(r) && isSome(r) {
				r = edited(r, ' ', '!')
			}
			return next.RoundTrip(r)
		},
	},
	{
		name:  "key order is off",
		finds: []history.Kind{history.OutOfOrder},
		run: func(l *workload.Load, m *machine) {
			_, err := l.Admin.PatchSubscription(l.Context(), workload.HTTPQueue, object{"order": "none"})
			must(m.t, err)
			l.StartProducers()
			l.AwaitConfirms(20)
			l.StartConsumers()
			l.Drain()
		},
	},
	{
		name:  "the idempotency key has the attempt in it",
		finds: []history.Kind{history.KeyChanged},
		keyOf: func(h http.Header) string { return h.Get("Idempotency-Key") + h.Get("Waybill-Attempt") },
		run: func(l *workload.Load, m *machine) {
			l.StartConsumers()
			l.StartProducers()
			workload.Eventually(m.t, func() error {
				s, err := l.Admin.Subscription(l.Context(), workload.PushQueue)
				if err == nil && s.Stats.Retries == 0 {
					err = errors.New("no push was retried")
				}
				return err
			})
			l.Drain()
		},
	},
	{
		name:  "a replay starts late",
		finds: []history.Kind{history.ReplayIncomplete},
		run: func(l *workload.Load, m *machine) {
			runBriefly(l, m)
			replay := l.BeginReplay(workload.ReplayedQueue)
			_, err := l.Admin.Replay(l.Context(), workload.ReplayedQueue, "2200-01-01T00:00:00Z", false)
			l.End(&replay.Span, workload.OutcomeOf(err))
		},
	},
	{
		name:  "the counters' rows are lost",
		finds: []history.Kind{history.CountersWrong},
		run: func(l *workload.Load, m *machine) {
			runBriefly(l, m)
			m.Kill()
			db, err := pebble.Open(m.data(), pebble.Options{})
			must(m.t, err)
			s, err := db.Opener(broker.DefaultNamespace)(l.Context())
			must(m.t, err)
			var batch store.Batch
			batch.DeleteRange([]byte("h"), []byte("i"))
			must(m.t, errors.Join(s.Commit(l.Context(), &batch), db.Close()))
			m.start()
		},
	},
}

func hasDelivered(l *workload.Load, queue string, count int64) error {
	s, err := l.Admin.Subscription(l.Context(), queue)
	if err == nil && s.Stats.Delivered < count {
		return errors.New(queue + " is not being consumed")
	}
	return err
}

func TestCheckerFindsPlantedFaults(t *testing.T) {
	t.Parallel()
	for _, p := range slices.Concat(plants, transactionPlants, partPlants) {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.start()
			l := workload.New(t, workload.Config{
				Seed: 1, Doors: m.addresses,
				Tamper: workload.Tamper{HTTP: p.intercept, PushedKey: p.keyOf, ReadsUncommitted: p.readsUncommitted},
			})
			if p.run == nil {
				p.run = runBriefly
			}
			p.run(l, m)
			violations := l.Audit()
			for _, kind := range p.finds {
				if !slices.ContainsFunc(violations, func(v history.Violation) bool { return v.Kind == kind }) {
					t.Errorf("not found: %s; found %.500v", kind, violations[:min(len(violations), 5)])
				}
			}
			if len(p.finds) == 0 && len(violations) > 0 {
				t.Error(violations)
			}
		})
	}
}

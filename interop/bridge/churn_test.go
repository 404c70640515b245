package bridge_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"waybill/client"
	"waybill/internal/bridge"
	kafkabridge "waybill/internal/bridge/kafka"
	"waybill/internal/bridge/outbox"
	rabbitbridge "waybill/internal/bridge/rabbitmq"
	sqsbridge "waybill/internal/bridge/sqs"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/door/sqs/sqstest"
	"waybill/internal/event"
	"waybill/internal/push"
	"waybill/interop/peers"
)

// TestChurn runs the bridges in this process, where the heap can be measured after a collection,
// and so it must not run beside another test.
func TestChurn(t *testing.T) {
	t.Run("kafka", func(t *testing.T) {
		q := startKafka(t).newQueue(t)
		q.send(numbered(0, 1)...)
		q.source.Kafka.Group = "" // Each source has its own, and reads the record anew.
		churnSources(t, q.source, kafkabridge.Read, func() {})
		churnDestinations(t, q.push, kafkabridge.Open)
	})
	t.Run("rabbitmq", func(t *testing.T) {
		node := sure(peers.StartRabbitMQ(t.Context(), t.TempDir()))(t)
		t.Cleanup(node.Kill)
		q := rabbit{node, &proxy{}}.declare(t, nil)
		q.source.RabbitMQ.URL, q.source.RabbitMQ.TLS, q.source.RabbitMQ.IDFrom = node.URL(), nil, ""
		q.push.RabbitMQ.URL, q.push.RabbitMQ.TLS = node.URL(), nil
		churnSources(t, q.source, rabbitbridge.Read, func() { q.send(numbered(0, 1)...) })
		churnDestinations(t, q.push, rabbitbridge.Open)
	})
	t.Run("sqs", func(t *testing.T) {
		server := sure(peers.StartMoto(t.Context(), t.TempDir()))(t)
		t.Cleanup(server.Kill)
		m := moto{&proxy{}, sqstest.NewClient(server.URL(), "any", "any")}
		name := uniqueName()
		q := m.create(t, name)
		q.push.SQS.QueueURL, q.push.SQS.TLS = server.URL()+"/123456789012/"+name, nil
		// moto goes on with a long poll whose client has gone, so these sources are given nothing to read.
		var identity sqsbridge.Identity
		churnSources(t, sourceOf(q.push.SQS), identity.Read, nil)
		churnDestinations(t, q.push, func(s catalog.Subscription, dial bridge.Dial) (push.Destination, error) {
			return identity.Open("default", s, dial)
		})
	})
	t.Run("outbox", func(t *testing.T) {
		postgres := sure(peers.StartPostgres(t.Context()))(t)
		t.Cleanup(func() { must(t, postgres.Close()) })
		db := sure(pgx.Connect(t.Context(), postgres.URL("postgres")))(t)
		defer db.Close(t.Context())
		sure(db.Exec(t.Context(), outbox.DDL("waybill_outbox")))(t)
		churnSources(t, client.Source{Outbox: &client.OutboxSource{URL: postgres.URL("postgres")}}, outbox.Read, func() {
			sure(db.Exec(t.Context(), "INSERT INTO waybill_outbox DEFAULT VALUES"))(t)
		})
	})
}

// stored turns the client's settings into the server's, which have the same JSON.
func stored[T any](t *testing.T, settings any) (same T) {
	must(t, json.Unmarshal(sure(json.Marshal(settings))(t), &same))
	return same
}

// churnSources deletes each source once it has published what feed sent, or with no feed once it has a lag.
func churnSources(t *testing.T, settings client.Source, read bridge.Reader, feed func()) {
	ctx, ns, source := t.Context(), brokertest.Open(t, broker.Options{}), stored[bridge.Source](t, settings)
	source.Topic = "orders"
	sure(ns.Topics.Put(ctx, source.Topic, func(*catalog.Topic, bool) error { return nil }))(t)
	// A sink is smaller than what the store gains in a round, so the heap's size would not show one.
	var sinks atomic.Int64
	counted := func(ctx context.Context, source bridge.Source, sink *bridge.Sink, dial bridge.Dial) error {
		sinks.Add(1)
		runtime.AddCleanup(sink, func(n *atomic.Int64) { n.Add(-1) }, &sinks)
		return read(ctx, source, sink, dial)
	}
	sources := &bridge.Sources{Readers: map[string]bridge.Reader{source.Upstream().Kind(): counted}, Dial: new(net.Dialer).DialContext}
	var running sync.WaitGroup
	running.Go(func() { sources.Run(ctx, ns) })
	t.Cleanup(running.Wait)

	wantNoLeak(t, "source", func() {
		name := uniqueName()
		if feed != nil {
			feed()
		}
		sure(sources.Put(ctx, ns, name, func(s *bridge.Source, _ bool) error { *s = source; return nil }))(t)
		eventually(t, func() error {
			if status := sources.Status(ns, name); status.Published == 0 && (feed != nil || status.Lag == nil) {
				return fmt.Errorf("the source stays at %+v", status)
			}
			return nil
		})
		must(t, sources.Delete(ctx, ns, name))
	})
	eventually(t, func() error {
		if runtime.GC(); sinks.Load() > 0 {
			return fmt.Errorf("%d sinks of deleted sources are still in memory", sinks.Load())
		}
		return nil
	})
}

func churnDestinations(t *testing.T, settings client.Push, open func(catalog.Subscription, bridge.Dial) (push.Destination, error)) {
	to := stored[catalog.Push](t, settings)
	wantNoLeak(t, "destination", func() {
		destination := sure(open(catalog.Subscription{Name: uniqueName(), Push: &to}, new(net.Dialer).DialContext))(t)
		defer destination.Close()
		if outcome := destination.Send(t.Context(), &delivery.Delivery{Event: &event.Event{Body: []byte("x")}}); outcome.Action != ledger.Ack {
			t.Fatalf("got %+v", outcome)
		}
	})
}

// wantNoLeak allows each round a few kilobytes, since the store keeps its files in memory.
func wantNoLeak(t *testing.T, what string, round func()) {
	const warmUp, rounds, maxBytesEach = 10, 60, 12 << 10
	measure := func() (goroutines int, heapBytes int64) {
		runtime.GC()
		runtime.GC() // The second empties the pools.
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return runtime.NumGoroutine(), int64(stats.HeapAlloc)
	}
	for range warmUp {
		round()
	}
	goroutinesBefore, bytesBefore := measure()
	for range rounds {
		round()
	}
	var left string
	eventually(t, func() error {
		goroutines, bytes := measure()
		left = fmt.Sprintf("%d of a %s left %d goroutines, and %d bytes each", rounds, what, goroutines-goroutinesBefore, (bytes-bytesBefore)/rounds)
		if goroutines > goroutinesBefore+rounds/10 || bytes > bytesBefore+rounds*maxBytesEach {
			return fmt.Errorf("%s", left)
		}
		return nil
	})
	t.Log(left)
}

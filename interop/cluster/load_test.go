package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/client"
)

const (
	loadTopic    = "parcels"
	httpQueue    = "over-http"
	amqpQueue    = "over-amqp"
	sqsQueue     = "parcels.fifo"
	lanesPerDoor = 3
	// tryTimeout is how long a client waits on one node before it tries the next.
	tryTimeout = 2 * time.Second
	pace       = 5 * time.Millisecond
)

// load publishes and consumes through all four doors. As a load balancer would, each of its
// clients goes to the next node after a failure.
type load struct {
	*tally
	nodes fleet
	ctx   context.Context
	// stop ends the clients and waits for them.
	stop     func()
	clients  sync.WaitGroup
	http     []*client.Client
	queueURL *string
	// lastErrors is by lane, to explain a test that fails.
	lastErrors sync.Map
}

// sender returns nil once the event is confirmed.
type sender func(ctx context.Context, lane, body string) error

func startLoad(t *testing.T, nodes fleet) *load {
	t.Helper()
	l := &load{tally: newTally(t), nodes: nodes}
	for _, node := range nodes {
		l.http = append(l.http, clientOf(t, node, client.Options{Secret: appSecret, RetryFor: -1}))
	}
	l.declare(t)
	ctx, cancel := context.WithCancel(t.Context())
	l.ctx, l.stop = ctx, func() { cancel(); l.clients.Wait() }
	t.Cleanup(func() {
		l.stop()
		if t.Failed() {
			t.Logf("confirmed: %v\nread: %v", l.confirmed, l.read)
			l.lastErrors.Range(func(lane, err any) bool { t.Log(lane, err); return true })
		}
	})

	for i := range lanesPerDoor {
		l.produce(fmt.Sprint("http", i), l.httpSender(i))
		l.produce(fmt.Sprint("amqp", i), l.amqpSender(i))
		l.produce(fmt.Sprint("kafka", i), l.kafkaSender(t))
		l.produce(fmt.Sprint("sqs", i), l.sqsSender(i))
		l.clients.Go(func() { l.consumeHTTP(i) })
	}
	l.clients.Go(l.consumeAMQP)
	l.clients.Go(l.consumeSQS)
	kafka := l.kafkaReader(t)
	l.clients.Go(func() { l.consumeKafka(kafka) })
	return l
}

func (l *load) declare(t *testing.T) {
	t.Helper()
	_, err := l.http[0].PutTopic(t.Context(), client.Topic{Name: loadTopic, Partitions: 3})
	must(t, err)
	for _, name := range []string{httpQueue, amqpQueue} {
		_, err = l.http[0].PutSubscription(t.Context(), client.Subscription{
			Name: name, Bindings: []client.Binding{{Topic: loadTopic}},
			Lease: new(client.Duration(time.Second)), Retry: client.Retry{Initial: new(client.Duration(0))},
		})
		must(t, err)
	}
	l.declareSQS(t)
}

// rest reports whether to go on.
func (l *load) rest() bool {
	time.Sleep(pace)
	return l.ctx.Err() == nil
}

func (l *load) produce(lane string, send sender) {
	l.confirm(lane, 0)
	l.clients.Go(func() {
		for n := 1; l.rest(); {
			if err := send(l.ctx, lane, bodyOf(lane, n)); err == nil {
				l.confirm(lane, n)
				n++
			} else {
				if l.ctx.Err() == nil {
					l.lastErrors.Store(lane, err)
				}
				time.Sleep(10 * pace)
			}
		}
	})
}

// rotation is a client's choice of node.
type rotation struct{ at, of int }

func (l *load) rotation(start int) *rotation { return &rotation{start % len(l.nodes), len(l.nodes)} }

func (r *rotation) try(ctx context.Context, call func(ctx context.Context, node int) error) error {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	err := call(ctx, r.at)
	if err != nil {
		r.at = (r.at + 1) % r.of
	}
	return err
}

// expectRetryable holds the nodes to their word that trouble with the database is never a client's fault.
func (l *load) expectRetryable(err error) error {
	if client.StatusOf(err) != 0 && !client.IsRetryable(err) {
		l.t.Errorf("status %d is not retryable: %v", client.StatusOf(err), err)
	}
	return err
}

func (l *load) httpSender(first int) sender {
	nodes := l.rotation(first)
	return func(ctx context.Context, lane, body string) error {
		return nodes.try(ctx, func(ctx context.Context, node int) error {
			placed, err := l.http[node].Publish(ctx, loadTopic, client.Event{Key: lane, DedupKey: body, Body: []byte(body)})
			if err == nil {
				l.sawAt(position{placed.Partition, placed.Offset}, body)
			}
			return l.expectRetryable(err)
		})
	}
}

func (l *load) consumeHTTP(first int) {
	for nodes := l.rotation(first); l.rest(); {
		_ = nodes.try(l.ctx, func(ctx context.Context, node int) error {
			askedAt := time.Now()
			deliveries, err := l.http[node].Receive(ctx, httpQueue, client.ReceiveOptions{Max: 10, Wait: client.Duration(tryTimeout / 4)})
			if err != nil {
				return l.expectRetryable(err)
			}
			var receipts []string
			for _, d := range deliveries {
				l.leased(d.EventID, askedAt)
				l.received("http", string(d.Body))
				receipts = append(receipts, d.Receipt)
			}
			results, err := l.http[node].Ack(ctx, httpQueue, receipts...)
			for i, result := range results {
				if result == client.OK {
					l.acked(deliveries[i].EventID)
				}
			}
			return l.expectRetryable(err)
		})
	}
}

// awaitProgress waits until every lane has had an event confirmed that it began to send after
// the call. It returns how long each door's first such event took.
func (l *load) awaitProgress(t *testing.T) string {
	t.Helper()
	began, before, took := time.Now(), l.confirmedNow(), map[string]time.Duration{}
	eventually(t, "every lane moves", func() bool {
		stuck := false
		for lane, n := range l.confirmedNow() {
			door := strings.TrimRight(lane, "0123456789")
			if n < before[lane]+3 {
				stuck = true
			} else if took[door] == 0 {
				took[door] = time.Since(began).Round(10 * time.Millisecond)
			}
		}
		return !stuck
	})
	return fmt.Sprint(took)
}

func (l *load) awaitRead(t *testing.T) {
	t.Helper()
	marks := l.confirmedNow()
	eventually(t, "every confirmed event has reached every reader", func() bool { return l.hasRead(marks) })
}

// auditLog reads the whole log, and checks it against every offset that a client was ever told.
func (l *load) auditLog(t *testing.T, c *client.Client, confirmed map[string]int) {
	t.Helper()
	found := map[string]int{}
	for query := (client.EventQuery{Limit: 1000}); ; {
		page, err := c.Events(t.Context(), loadTopic, query)
		must(t, err)
		for _, e := range page.Events {
			l.sawAt(position{e.Partition, e.Offset}, string(e.Body))
			found[string(e.Body)]++
		}
		if query.Cursor = page.Next; !page.More {
			break
		}
	}
	for lane, last := range confirmed {
		for n := 1; n <= last && !strings.HasPrefix(lane, "sqs"); n++ {
			// Only the HTTP lanes are sure to be deduplicated.
			if copies := found[bodyOf(lane, n)]; copies == 0 || (copies > 1 && strings.HasPrefix(lane, "http")) {
				t.Fatalf("the log holds %d copies of the confirmed %s", copies, bodyOf(lane, n))
			}
		}
	}
}

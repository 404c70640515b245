package backup_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/history"
)

const (
	queue       = "shipping"
	finalReader = "the log in the end"
	mayMiss     = 2 * time.Second

	producers, mostEach = 4, 5000
)

// load is producers and workers that write one history.
type load struct {
	history.History
	clients sync.WaitGroup
	// confirmedAt holds a time for each *history.Publish that was confirmed.
	confirmedAt sync.Map
}

func (l *load) produce(ctx context.Context, c *client.Client, producer int) {
	for n := 0; n < mostEach && ctx.Err() == nil; n++ {
		key := fmt.Sprint(producer, "-", n%16)
		name := fmt.Sprint(key, "/", n)
		publish := l.BeginPublish(history.Publish{Door: "http", Key: key, Body: name, Readers: []string{queue, finalReader}})
		placed, err := c.Publish(ctx, topic, client.Event{Key: key, Body: bodyOf(name)})
		if err != nil {
			return
		}
		l.See(history.Sighting{Position: history.Position{Topic: topic, Partition: placed.Partition, Offset: placed.Offset}, Body: name})
		l.End(&publish.Span, history.Done)
		l.confirmedAt.Store(publish, time.Now())
		time.Sleep(10 * time.Millisecond)
	}
}

func (l *load) work(ctx context.Context, c *client.Client) {
	for ctx.Err() == nil {
		asked := l.Now()
		deliveries, err := c.Receive(ctx, queue, client.ReceiveOptions{Max: 50, Wait: client.Duration(time.Second)})
		if err != nil {
			return
		}
		var acks []*history.Ack
		var receipts []string
		for _, d := range deliveries {
			acks, receipts = append(acks, l.BeginAck(l.Receive(history.Delivery{
				Subscription: queue, Body: nameOf(d.Body), IdempotencyKey: d.IdempotencyKey, Attempt: d.Attempt, Generation: d.Generation, Asked: asked,
			}))), append(receipts, d.Receipt)
		}
		// After an error there are no results, and the outcomes stay unknown.
		results, _ := c.Ack(ctx, queue, receipts...)
		for i, result := range results {
			l.End(&acks[i].Span, map[client.Result]history.Outcome{client.OK: history.Done, client.Stale: history.Failed}[result])
		}
	}
}

// rollBack keeps every promise that was made before a moment. Of what came later, it keeps only the
// deliveries that the restored server knows to have been acked.
func (l *load) rollBack(to history.Moment, restored history.Books) {
	delivered := map[string]uint32{}
	for _, r := range restored.Records {
		if r.State == "delivered" {
			delivered[r.IdempotencyKey] = r.Attempt
		}
	}
	isUndone := func(d history.Delivery) bool { return d.Received > to && delivered[d.IdempotencyKey] < d.Attempt }
	l.Deliveries = slices.DeleteFunc(l.Deliveries, isUndone)
	l.Acks = slices.DeleteFunc(l.Acks, func(a *history.Ack) bool { return isUndone(a.Of) })
	l.Sightings = slices.DeleteFunc(l.Sightings, func(s history.Sighting) bool { return s.Received > to })
	for _, p := range l.Publishes {
		if p.Ended > to {
			p.Outcome = history.Unknown
		}
	}
	for _, a := range l.Acks {
		if a.Ended > to {
			a.Outcome = history.Unknown
		}
	}
}

func (s *site) books() history.Books {
	sub, err := s.client.Subscription(s.Context(), queue)
	s.must(err)
	books := history.Books{Subscription: queue, Pending: sub.Stats.Pending, Delivered: sub.Stats.Delivered, Attempts: sub.Stats.Attempts}
	for cursor := ""; ; {
		page, err := s.client.Records(s.Context(), queue, client.Filter{}, cursor, 1000)
		s.must(err)
		for _, r := range page.Deliveries {
			books.Records = append(books.Records, history.Record{IdempotencyKey: r.IdempotencyKey, State: string(r.State), Attempt: r.Attempt, Generation: r.Generation})
		}
		if cursor = page.Next; cursor == "" {
			return books
		}
	}
}

func TestADirectoryThatIsDeletedUnderLoadIsRestoredButForItsLastMoments(t *testing.T) {
	// Another package's tests may hold the processors for a second. A slow backup misses too much both times.
	for range 2 {
		if loseAndRestore(t) <= mayMiss {
			return
		}
	}
	t.Errorf("a restore may miss only %v", mayMiss)
}

// loseAndRestore checks that the restore is consistent, and returns how much time it misses.
func loseAndRestore(t *testing.T) (missed time.Duration) {
	s, l := start(t), &load{}
	s.must(s.client.Do(t.Context(), http.MethodPut, "/v1/subscriptions/"+queue, map[string]any{
		"bindings": []client.Binding{{Topic: topic}}, "lease": "2s", "retry": map[string]any{"initial": "10ms"},
	}, nil))
	ctx, stop := context.WithTimeout(t.Context(), 2*patience)
	defer stop()
	for producer := range producers {
		l.clients.Go(func() { l.produce(ctx, s.client, producer) })
		l.clients.Go(func() { l.work(ctx, s.client) })
	}
	s.awaitArchived()
	time.Sleep(2 * mayMiss)
	_ = os.RemoveAll(s.server.DataDir) // The server may be adding files.
	lostAt := time.Now()
	s.server.Kill()
	s.must(os.RemoveAll(s.server.DataDir))
	l.clients.Wait()

	restored := s.restored(asReplacement)
	var sightings []history.Sighting
	survived := map[string]bool{}
	restored.eachEvent(func(name string, partition int32, offset int64) {
		at := history.Position{Topic: topic, Partition: partition, Offset: offset}
		sightings, survived[name] = append(sightings, history.Sighting{Position: at, Body: name, Reader: finalReader}), true
	})
	// The restore is of one moment, so all that ended before a survivor began must have survived too.
	var moment history.Moment
	for _, p := range l.Publishes {
		if at, isConfirmed := l.confirmedAt.Load(p); survived[p.Body] {
			moment = max(moment, p.Began)
		} else if isConfirmed {
			missed = max(missed, lostAt.Sub(at.(time.Time)))
		}
	}
	t.Logf("%d of %d events survived, and the restore misses %v", len(survived), len(l.Publishes), missed)

	l.rollBack(moment, restored.books())
	l.clients.Go(func() { l.work(ctx, restored.client) })
	restored.eventually("the restored server drained", func() bool { return restored.books().Pending == 0 })
	stop()
	l.clients.Wait()
	for _, sighting := range sightings {
		l.See(sighting)
	}
	l.Close(restored.books())
	violations := l.Check()
	for _, v := range violations[:min(len(violations), 20)] {
		t.Error(v)
	}
	return missed
}

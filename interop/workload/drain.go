package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/history"
)

// Patience is how long a healthy server on a busy machine may take over anything.
const Patience = 90 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for check to pass, for as long as Patience.
func Eventually(t *testing.T, check func() error) {
	t.Helper()
	// The pauses grow with the wait, so that a long one costs little.
	for began := time.Now(); ; time.Sleep(Pace/2 + time.Since(began)/16) {
		if err := check(); err == nil {
			return
		} else if time.Since(began) > Patience {
			t.Fatal(err)
		}
	}
}

// insist repeats a call that fails, since even a healed cluster can lose a lease on a busy machine.
func insist[T any](t *testing.T, call func() (T, error)) (answer T) {
	t.Helper()
	Eventually(t, func() (err error) { answer, err = call(); return err })
	return answer
}

// AwaitConfirms waits until each of the producers, or else all, has had count more publishes confirmed.
func (l *Load) AwaitConfirms(count int64, producers ...string) {
	l.t.Helper()
	wanted := map[string]int64{}
	for door, confirmed := range l.confirmed {
		if len(producers) == 0 || slices.Contains(producers, door) {
			wanted[door] = confirmed.Load() + count
		}
	}
	Eventually(l.t, func() error {
		for door, want := range wanted {
			if l.confirmed[door].Load() < want {
				return fmt.Errorf("the %s producer is stuck", door)
			}
		}
		return nil
	})
}

// Confirmed is how much each producer has had confirmed so far, by its name.
func (l *Load) Confirmed() map[string]int64 {
	counts := map[string]int64{}
	for producer, confirmed := range l.confirmed {
		counts[producer] = confirmed.Load()
	}
	return counts
}

// Drain stops the producers and waits until the workers have settled everything.
func (l *Load) Drain() {
	l.t.Helper()
	l.Heal()
	l.SetPace(Pace)
	l.StopProducing()
	Eventually(l.t, l.Drained)
}

// Drained says what is still to be settled or read, if anything is.
func (l *Load) Drained() error {
	for _, queue := range l.redriven {
		_, _ = l.Admin.Redrive(l.consuming, queue, client.Selection{All: true}) // If it is lost, the dead letters show below.
	}
	// These come first, because what they wait for may feed a subscription.
	for _, drained := range l.drains {
		if err := drained(); err != nil {
			return err
		}
	}
	status, err := l.Admin.Status(l.consuming)
	for _, s := range status.Subscriptions {
		if s.Pending+s.DeadLettered > 0 || s.CatchingUp {
			return fmt.Errorf("%s does not drain: %+v", s.Name, s.Stats)
		}
	}
	if err != nil {
		return err
	}
	topic, err := l.Admin.Topic(l.consuming, OrdersTopic)
	if err == nil && l.kafkaRead.Load() < topic.Stats.Events {
		return fmt.Errorf("the Kafka consumer has read %d events of %d", l.kafkaRead.Load(), topic.Stats.Events)
	}
	if err != nil {
		return err
	}
	return l.transfersAreRead()
}

// Audit reads the log and the books of a drained server, and returns what the checker finds.
func (l *Load) Audit() []history.Violation {
	l.t.Helper()
	var sightings []history.Sighting
	var books []history.Books
	// A request whose client gave up may still land, so the reading counts only if nothing moved under it.
	Eventually(l.t, func() error {
		before := l.settled.Load()
		sightings, books = l.readLogs(l.logs...), nil
		for _, queue := range l.books {
			books = append(books, l.readBooks(queue))
		}
		if err := l.Drained(); err != nil || l.settled.Load() == before {
			return err
		}
		return errors.New("deliveries keep coming")
	})
	for _, closing := range l.closings {
		closing(l.consuming)
	}
	l.stopConsuming()
	for _, s := range sightings {
		l.See(s)
	}
	for _, b := range books {
		l.Close(b)
	}
	return l.Check()
}

func (l *Load) readLogs(topics ...string) (sightings []history.Sighting) {
	for _, topic := range topics {
		for _, e := range l.readEvents(l.consuming, l.Admin, topic) {
			at := history.Position{Topic: topic, Partition: e.Partition, Offset: e.Offset}
			sightings = append(sightings, history.Sighting{Position: at, Body: nameOfEvent(e.Body, e.Type, e.Tombstone), Reader: finalReader})
		}
	}
	return sightings
}

func (l *Load) readEvents(ctx context.Context, from *client.Client, topic string) (events []client.StoredEvent) {
	for query := (client.EventQuery{Limit: 1000}); ; {
		page := insist(l.t, func() (client.EventPage, error) { return from.Events(ctx, topic, query) })
		if events, query.Cursor = append(events, page.Events...), page.Next; !page.More {
			return events
		}
	}
}

func (l *Load) topic(ctx context.Context, name string) client.Topic {
	return insist(l.t, func() (client.Topic, error) { return l.Admin.Topic(ctx, name) })
}

func (l *Load) readBooks(queue string) history.Books {
	s := insist(l.t, func() (client.Subscription, error) { return l.Admin.Subscription(l.consuming, queue) })
	books := history.Books{
		Subscription: queue, Pending: s.Stats.Pending, DeadLettered: s.Stats.DeadLettered, Delivered: s.Stats.Delivered, Attempts: s.Stats.Attempts,
	}
	for cursor := ""; ; {
		page := insist(l.t, func() (client.RecordPage, error) {
			return l.Admin.Records(l.consuming, queue, client.Filter{}, cursor, 1000)
		})
		for _, r := range page.Deliveries {
			books.Records = append(books.Records, history.Record{
				IdempotencyKey: r.IdempotencyKey, State: string(r.State), Attempt: r.Attempt, Generation: r.Generation,
			})
		}
		if cursor = page.Next; cursor == "" {
			return books
		}
	}
}

// Verify drains a server that is healthy again, and fails the test if the checker finds anything.
func (l *Load) Verify() {
	l.t.Helper()
	l.Drain()
	violations := l.Audit()
	l.countHistory()
	for _, v := range violations[:min(len(violations), 20)] {
		l.t.Error(v)
	}
	if len(violations) > 0 {
		l.t.Fatalf("%d violations in all", len(violations))
	}
}

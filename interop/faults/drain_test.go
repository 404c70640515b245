package faults_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/history"
)

// patience is how long a healthy server on a busy machine may take over anything.
const patience = 90 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(pace) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// awaitConfirms waits until each of the producers, or else all, has had count more publishes confirmed.
func (l *load) awaitConfirms(count int64, producers ...string) {
	l.t.Helper()
	wanted := map[string]int64{}
	for door, confirmed := range l.confirmed {
		if len(producers) == 0 || slices.Contains(producers, door) {
			wanted[door] = confirmed.Load() + count
		}
	}
	eventually(l.t, func() error {
		for door, want := range wanted {
			if l.confirmed[door].Load() < want {
				return fmt.Errorf("the %s producer is stuck", door)
			}
		}
		return nil
	})
}

// drain stops the producers and waits until the workers have settled everything.
func (l *load) drain() {
	l.t.Helper()
	l.healed.Store(true)
	l.stopProducing()
	eventually(l.t, l.drained)
}

func (l *load) drained() error {
	l.redrive(l.consuming)
	status, err := l.admin.Status(l.consuming)
	for _, s := range status.Subscriptions {
		if s.Pending+s.DeadLettered > 0 || s.CatchingUp {
			return fmt.Errorf("%s does not drain: %+v", s.Name, s.Stats)
		}
	}
	if err != nil {
		return err
	}
	topic, err := l.admin.Topic(l.consuming, ordersTopic)
	if err == nil && l.kafkaRead.Load() < topic.Stats.Events {
		return fmt.Errorf("the Kafka consumer has read %d events of %d", l.kafkaRead.Load(), topic.Stats.Events)
	}
	if err != nil {
		return err
	}
	return l.transfersAreRead()
}

// audit reads the log and the books of a drained server, and returns what the checker finds.
func (l *load) audit() []history.Violation {
	l.t.Helper()
	var sightings []history.Sighting
	var books []history.Books
	topics, queues := []string{ordersTopic}, []string{httpQueue, amqpQueue, sqsQueue, pushQueue, pickyQueue, replayedQueue}
	if l.transfers != nil {
		topics, queues = append(topics, transferTopics...), append(queues, clearingQueue, accountsQueue)
	}
	// A request whose client gave up may still land, so the reading counts only if nothing moved under it.
	eventually(l.t, func() error {
		before := l.settled.Load()
		sightings, books = l.readLogs(topics...), nil
		for _, queue := range queues {
			books = append(books, l.readBooks(queue))
		}
		if err := l.drained(); err != nil || l.settled.Load() == before {
			return err
		}
		return errors.New("deliveries keep coming")
	})
	l.stopConsuming()
	for _, s := range sightings {
		l.See(s)
	}
	for _, b := range books {
		l.Close(b)
	}
	return l.Check()
}

func (l *load) readLogs(topics ...string) (sightings []history.Sighting) {
	for _, topic := range topics {
		sightings = append(sightings, l.readLog(topic)...)
	}
	return sightings
}

func (l *load) readLog(topic string) (sightings []history.Sighting) {
	for query := (client.EventQuery{Limit: 1000}); ; {
		page, err := l.admin.Events(l.consuming, topic, query)
		must(l.t, err)
		for _, e := range page.Events {
			at := history.Position{Topic: topic, Partition: e.Partition, Offset: e.Offset}
			sightings = append(sightings, history.Sighting{Position: at, Body: nameOf(e.Body), Reader: finalReader})
		}
		if query.Cursor = page.Next; !page.More {
			return sightings
		}
	}
}

func (l *load) readBooks(queue string) history.Books {
	s, err := l.admin.Subscription(l.consuming, queue)
	must(l.t, err)
	books := history.Books{
		Subscription: queue, Pending: s.Stats.Pending, DeadLettered: s.Stats.DeadLettered, Delivered: s.Stats.Delivered, Attempts: s.Stats.Attempts,
	}
	for cursor := ""; ; {
		page, err := l.admin.Records(l.consuming, queue, client.Filter{}, cursor, 1000)
		must(l.t, err)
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

func (l *load) wantNoViolations() {
	l.t.Helper()
	l.drain()
	violations := l.audit()
	for _, v := range violations[:min(len(violations), 20)] {
		l.t.Error(v)
	}
	if len(violations) > 0 {
		l.t.Fatalf("%d violations in all", len(violations))
	}
}

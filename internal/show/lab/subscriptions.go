package lab

import (
	"context"
	"errors"
	"slices"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

const (
	waybillTopic = "waybill"
	// waybillAttempts is low, so that a dead letter comes within a few rounds.
	waybillAttempts = 3
)

// subscriptions is what the queue's lane and Waybill's share: each service has delivery records.
type subscriptions struct {
	ns *broker.Namespace
	// prefix keeps the two lanes' names apart.
	prefix string
	names  []string
	// labels names the records whose event is gone.
	labels map[event.ID]Label
}

func (s *subscriptions) add(ctx context.Context, service string, settings func(name string) catalog.Subscription) error {
	name := s.prefix + service
	s.names = append(s.names, name)
	_, err := s.ns.Subscriptions.Put(ctx, name, func(sub *catalog.Subscription, _ bool) error {
		*sub = settings(name)
		return nil
	})
	return err
}

func (s *subscriptions) take(ctx context.Context, c *pool, _ *worker) (*parcel, error) {
	got, err := s.ns.Workers.Receive(ctx, s.prefix+c.service, delivery.ReceiveOptions{Max: 1, Volatile: true})
	if err != nil || len(got) == 0 {
		return nil, err
	}
	return &parcel{label: Label(got[0].Event.Body), receipt: got[0].Receipt}, nil
}

func (s *subscriptions) finish(ctx context.Context, service string, p *parcel, failure ledger.Class) error {
	outcome := ledger.Outcome{Action: ledger.Ack}
	if failure != ledger.NoClass {
		outcome = ledger.Outcome{Action: ledger.Nack, Class: failure}
	}
	_, err := s.ns.Workers.Settle(ctx, s.prefix+service, outcome, p.receipt)
	return err
}

func (s *subscriptions) replay(ctx context.Context, service string) (int64, error) {
	count, err := s.ns.Subscriptions.CountReplay(ctx, s.prefix+service, delivery.Replay{From: catalog.Earliest})
	if err != nil {
		return 0, err
	}
	return count, s.ns.Subscriptions.Replay(ctx, s.prefix+service, delivery.Replay{From: catalog.Earliest})
}

func (s *subscriptions) redrive(ctx context.Context, label Label) error {
	for id, named := range s.labels {
		if named != label {
			continue
		}
		for _, name := range s.names {
			if _, err := s.ns.Records.Redrive(ctx, name, delivery.Filter{Event: &id}, false); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *subscriptions) messages(ctx context.Context, service string) ([]Message, error) {
	var messages []Message
	for cursor := uint64(0); ; {
		records, next, err := s.ns.Records.List(ctx, s.prefix+service, delivery.Filter{}, cursor, MaxEvents)
		for _, r := range records {
			messages = append(messages, Message{Label: s.labels[r.EventID], State: stateOf(r), Attempts: int(r.Attempt)})
		}
		if cursor = next; err != nil || next == 0 {
			return messages, err
		}
	}
}

func stateOf(r delivery.Record) State {
	switch {
	case r.State == ledger.DeadLettered:
		return Dead
	case r.State != ledger.Pending:
		return Delivered
	case r.WaitingOn == ledger.OnInFlight:
		return Unacked
	case r.WaitingOn == ledger.OnKey:
		return Held
	}
	return Ready
}

func (s *subscriptions) owed(ctx context.Context, service string) ([]Label, error) {
	messages, err := s.messages(ctx, service)
	undelivered := lists.Filter(messages, func(m Message) bool { return m.State != Delivered })
	return lists.Map(undelivered, func(m Message) Label { return m.Label }), err
}

func (s *subscriptions) describeRecords(ctx context.Context, view *LaneView, published int) (err error) {
	for i := range view.Services {
		service := &view.Services[i]
		if service.Messages, err = s.messages(ctx, service.Name); err != nil {
			return err
		}
		stats, err := s.ns.Subscriptions.Stats(s.prefix + service.Name)
		if err != nil {
			return err
		}
		service.Backlog, service.Missed = int(stats.Pending+stats.DeadLettered), published-len(service.Messages)
	}
	return nil
}

// queueTransport gives each service a queue with a copy of its own, as a classic fanout exchange does.
type queueTransport struct{ subscriptions }

func (q *queueTransport) join(ctx context.Context, service string) error {
	return q.add(ctx, service, catalog.NewQueue)
}

func (q *queueTransport) publish(ctx context.Context, label Label) error {
	copies := lists.Map(q.names, func(name string) broker.Publication {
		return broker.Publication{Subscription: name, Events: newEvent(label)}
	})
	placements, err := q.ns.Publish(ctx, copies...)
	for _, p := range placements {
		q.labels[p.ID] = label
	}
	return err
}

// expire has nothing to do, since a queue has no log.
func (q *queueTransport) expire(context.Context, int) ([]Label, error) { return nil, nil }

func (q *queueTransport) describe(ctx context.Context, view *LaneView, published int) error {
	if err := q.describeRecords(ctx, view, published); err != nil {
		return err
	}
	for _, service := range view.Services {
		view.Copies += len(service.Messages)
		view.Stored += service.Backlog
		for i, m := range service.Messages {
			if m.State == Delivered {
				service.Messages[i].State = Deleted
			}
		}
	}
	return nil
}

// waybillTransport is one log, and a subscription with key order for each service.
type waybillTransport struct {
	subscriptions
	log *retainedLog
}

func newWaybillTransport(ctx context.Context, ns *broker.Namespace) (*waybillTransport, error) {
	log, err := newRetainedLog(ctx, ns, waybillTopic, 1)
	return &waybillTransport{subscriptions{ns: ns, prefix: "waybill.", labels: map[event.ID]Label{}}, log}, err
}

func (w *waybillTransport) join(ctx context.Context, service string) error {
	return w.add(ctx, service, func(name string) catalog.Subscription {
		s := catalog.NewSubscription(name)
		s.Bindings, s.Start = []route.Binding{{Topic: waybillTopic}}, catalog.Earliest
		// Whatever its jitter, the backoff ends within the round, so that a run always goes the same way.
		s.Retry = catalog.Retry{Initial: time.Second, Max: time.Second, MaxAttempts: waybillAttempts, MaxAge: catalog.Forever}
		return s
	})
}

func (w *waybillTransport) publish(ctx context.Context, label Label) error {
	id, err := w.log.append(ctx, 0, label)
	w.labels[id] = label
	return err
}

func (w *waybillTransport) expire(ctx context.Context, count int) ([]Label, error) {
	return w.log.expire(ctx, count)
}

// idempotencyKey leaves out the random part of the event's id. Each look at a run draws that anew,
// and the key would seem to change from one move to the next.
func (w *waybillTransport) idempotencyKey(label Label, service string) string {
	for id, named := range w.labels {
		if named == label {
			id.Nonce = 0
			return event.IdempotencyKey(id, w.prefix+service)
		}
	}
	return ""
}

func (w *waybillTransport) describe(ctx context.Context, view *LaneView, published int) error {
	if err := errors.Join(w.log.describe(view), w.describeRecords(ctx, view, published)); err != nil {
		return err
	}
	for i := range view.Services {
		service := &view.Services[i]
		for _, m := range service.Messages {
			if m.Attempts > 1 || m.Attempts == 1 && m.State != Delivered {
				service.Keys = append(service.Keys, SentKey{m, w.idempotencyKey(m.Label, service.Name)})
			}
		}
	}
	// What retention has passed is still stored while a record needs it.
	for i := range view.Partitions[0].Cells {
		cell := &view.Partitions[0].Cells[i]
		needs := func(m Message) bool { return m.Label == cell.Label && m.State != Delivered }
		if cell.State == Expired && slices.ContainsFunc(view.Services, func(s ServiceView) bool { return slices.ContainsFunc(s.Messages, needs) }) {
			cell.State = Pinned
			view.Stored++
		}
	}
	return nil
}

package demo

import (
	"context"
	"fmt"
	"time"

	"waybill/client"
)

const (
	shipments = 12
	// patience bounds each wait. Running out of it is no error: the verdict says what is missing.
	patience     = 30 * time.Second
	pollInterval = 20 * time.Millisecond
)

// story is one run through the script.
type story struct {
	*Demo
	say func(string)

	published    []update
	duringOutage int
	outageEnd    time.Time
	// troubled is the event that the warehouse refuses and the email service stalls on.
	troubled string
}

// Play runs the script, telling say each step, and returns the verdict. An error means that the
// script could not be run, not that a promise broke.
func (d *Demo) Play(ctx context.Context, say func(string)) (*Report, error) {
	s := &story{Demo: d, say: say}
	for _, act := range []func(context.Context) error{s.allIsWell, s.thingsGoWrong, s.restart, s.recovery} {
		if err := act(ctx); err != nil {
			return nil, err
		}
	}
	return s.report(ctx)
}

func (s *story) allIsWell(ctx context.Context) error {
	s.say(fmt.Sprintf("%d shipments are created. Each update is pushed to a learner, a school, a warehouse and an email service.", shipments))
	if err := s.publishRound(ctx, "created"); err != nil {
		return err
	}
	return s.awaitDrained(ctx, subscribers...)
}

func (s *story) thingsGoWrong(ctx context.Context) error {
	s.say("The warehouse goes down. The shipments are packed.")
	s.receivers[warehouse].setDown(true)
	s.receivers[email].stallAfterApplying(bodyOf(shipmentName(0), "packed"))
	first := len(s.published)
	if err := s.publishRound(ctx, "packed"); err != nil {
		return err
	}
	s.troubled = s.published[first].id
	s.say("The email service applies one update, and then times out.")

	s.say("One update is malformed. The shipments leave.")
	malformed := update{shipment: shipmentName(1), body: `{"shipment": "` + shipmentName(1) + `", "status": `, malformed: true}
	if err := s.publish(ctx, "weighed", malformed); err != nil {
		return err
	}
	if err := s.publishRound(ctx, "shipped"); err != nil {
		return err
	}
	return s.awaitDrained(ctx, learner, school, email)
}

func (s *story) restart(ctx context.Context) error {
	stats, err := s.stats(ctx, warehouse)
	if err != nil {
		return err
	}
	s.say(fmt.Sprintf("The broker restarts, with %d deliveries pending for the warehouse.", stats.Pending))
	if err := s.stopServer(); err != nil {
		return err
	}
	return s.startServer(ctx)
}

func (s *story) recovery(ctx context.Context) error {
	s.say("The warehouse comes back. The shipments arrive.")
	s.duringOutage, s.outageEnd = len(s.published), time.Now()
	s.receivers[warehouse].setDown(false)
	if err := s.publishRound(ctx, "delivered"); err != nil {
		return err
	}
	return s.awaitDrained(ctx, subscribers...)
}

func shipmentName(i int) string { return fmt.Sprintf("shipment-%02d", i+1) }

func bodyOf(shipment, status string) string {
	return fmt.Sprintf(`{"shipment": %q, "status": %q}`, shipment, status)
}

func (s *story) publishRound(ctx context.Context, status string) error {
	updates := make([]update, shipments)
	for i := range updates {
		updates[i] = update{shipment: shipmentName(i), body: bodyOf(shipmentName(i), status)}
	}
	return s.publish(ctx, status, updates...)
}

func (s *story) publish(ctx context.Context, status string, updates ...update) error {
	events := make([]client.Event, len(updates))
	for i, u := range updates {
		events[i] = client.Event{Key: u.shipment, Type: "shipment." + status, Version: "1", ContentType: "application/json", Body: []byte(u.body)}
	}
	placements, err := s.client.PublishBatch(ctx, topic, events)
	if err != nil {
		return err
	}
	for i, u := range updates {
		u.id = placements[i].ID
		s.published = append(s.published, u)
	}
	return nil
}

func (s *story) stats(ctx context.Context, name string) (client.Stats, error) {
	subscription, err := s.client.Subscription(ctx, name)
	if err != nil {
		return client.Stats{}, err
	}
	return *subscription.Stats, nil
}

func (s *story) awaitDrained(ctx context.Context, names ...string) error {
	for deadline := time.Now().Add(patience); len(names) > 0 && time.Now().Before(deadline); {
		stats, err := s.stats(ctx, names[0])
		if err != nil {
			return err
		}
		if stats.Pending == 0 {
			names = names[1:]
		} else {
			time.Sleep(pollInterval)
		}
	}
	return nil
}

func (s *story) report(ctx context.Context) (*Report, error) {
	var all []evidence
	for _, name := range subscribers {
		stats, err := s.stats(ctx, name)
		if err != nil {
			return nil, err
		}
		all = append(all, evidence{
			name: name, published: s.published, calls: s.receivers[name].seen(),
			duringOutage: s.duringOutage, outageEnd: s.outageEnd, stats: stats,
		})
	}
	report := judge(all)
	var err error
	report.Trace, err = s.client.Trace(ctx, s.troubled)
	return report, err
}

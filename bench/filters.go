package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

func compareFilters() comparison {
	const none, header, body = "no filter", "header filter", "body filter"
	return comparison{
		name: "filters", work: "publish, receive and ack orders in JSON through a binding whose filter passes them all", messages: 300_000, growth: true,
		contenders: []contender{filteredBy(none, ""), filteredBy(header, `headers["region"] == "eu"`), filteredBy(body, `body.total > 100`)},
		targets:    []target{{unit: perSecond, of: header, over: none, atLeast: 0.9}, {unit: perSecond, of: body, over: none, atLeast: 0.5}},
	}
}

// orderBody has payloadBytes, mostly in small fields, and the one that the filter reads comes last.
func orderBody() []byte {
	text := `{"lines":[`
	for i := 0; len(text) < payloadBytes-200; i++ {
		text += fmt.Sprintf(`{"sku":%q,"count":%d,"price":19.5},`, rand.Text(), i)
	}
	text = strings.TrimSuffix(text, ",") + `],"note":"`
	const end = `","total":120.5}`
	return []byte(text + strings.Repeat("x", payloadBytes-len(text)-len(end)) + end)
}

func filteredBy(name, filter string) contender {
	return onServer(name, "", func(_ context.Context, s *server) (runner, error) {
		return func(ctx context.Context, events int) (figures, error) {
			ctx, cancel := context.WithTimeout(ctx, runTimeout)
			defer cancel()
			topic := rand.Text()
			if _, err := s.client.PutTopic(ctx, client.Topic{Name: topic}); err != nil {
				return nil, err
			}
			sub := client.Subscription{Name: topic, Order: "none", Bindings: []client.Binding{{Topic: topic, Filter: filter}}}
			if _, err := s.client.PutSubscription(ctx, sub); err != nil {
				return nil, err
			}
			cpuBefore, err := cpuTime(s.PID())
			if err != nil {
				return nil, err
			}
			began := time.Now()
			if err := passOrders(ctx, s.client, topic, events); err != nil {
				return nil, err
			}
			measured := figures{perSecond: float64(events) / time.Since(began).Seconds()}
			cpuAfter, err := cpuTime(s.PID())
			measured[cpuPerMillion] = (cpuAfter - cpuBefore).Seconds() * 1e6 / float64(events)
			return measured, cmp.Or(err, wantBacklog(ctx, s.client, topic, 0), s.client.DeleteSubscription(ctx, topic), s.client.DeleteTopic(ctx, topic))
		}, nil
	})
}

// passOrders returns once every event has been handled.
func passOrders(ctx context.Context, c *client.Client, name string, events int) error {
	group, working := errgroup.WithContext(ctx)
	consuming, stop := context.WithCancel(working)
	defer stop()
	var handled atomic.Int64
	group.Go(func() error {
		return c.Consume(consuming, name, func(context.Context, *client.Delivery) error {
			if handled.Add(1) == int64(events) {
				stop()
			}
			return nil
		}, client.Prefetch(4096))
	})
	group.Go(func() (err error) {
		publisher := c.NewPublisher(name, client.PublisherOptions{})
		order := client.Event{Headers: map[string]string{"region": "eu"}, Body: orderBody()}
		for n := 0; n < events && err == nil; n++ {
			_, err = publisher.Send(working, order)
		}
		return cmp.Or(publisher.Close(working), err)
	})
	if err := group.Wait(); err != nil || handled.Load() == int64(events) {
		return err
	}
	return fmt.Errorf("%d of %d events were handled", handled.Load(), events)
}

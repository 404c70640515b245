// This program was written against the first release. Its one argument is the server's URL.
// It must never be changed to suit a later client.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"waybill/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	c := must(client.New(os.Args[1], client.Options{}))
	defer c.Close()

	must(c.PutTopic(ctx, client.Topic{Name: "orders"}))
	must(c.PutTopic(ctx, must(c.Topic(ctx, "orders"))))
	must(c.PutSubscription(ctx, client.Subscription{Name: "billing", Bindings: []client.Binding{{Topic: "orders"}}}))
	must(c.PutSubscription(ctx, must(c.Subscription(ctx, "billing"))))

	first := client.Event{Key: "a", Body: []byte("a"), DedupKey: "once", Headers: map[string]string{"lang": "en"}}
	placed := must(c.Publish(ctx, "orders", first))
	fmt.Println("repeat is a duplicate:", must(c.Publish(ctx, "orders", first)).Duplicate)
	must(c.PublishBatch(ctx, "orders", []client.Event{{Key: "b", Body: []byte("b")}, {Key: "c", Body: []byte("c")}}))
	publisher := c.NewPublisher("orders", client.PublisherOptions{})
	must(must(publisher.Send(ctx, client.Event{Key: "d", Body: []byte("d")})).Wait(ctx))
	must(0, publisher.Close(ctx))
	var log []string
	for _, e := range must(c.Events(ctx, "orders", client.EventQuery{From: client.Earliest})).Events {
		log = append(log, string(e.Body))
	}
	fmt.Println("log:", log)

	d := must(c.Receive(ctx, "billing", client.ReceiveOptions{Max: 1}))[0]
	fmt.Printf("first: %s attempt %d lang %s, idempotency key as documented: %t\n", d.Body, d.Attempt, d.Headers["lang"], d.IdempotencyKey == placed.ID+":billing")
	fmt.Println("extend and release:", must(c.Extend(ctx, "billing", time.Minute, d.Receipt)), must(c.Release(ctx, "billing", d.Receipt)))

	var handled []string
	must(0, c.Consume(ctx, "billing", func(_ context.Context, d *client.Delivery) error {
		if d.Key == "c" {
			return client.Fail(client.InvalidPayload, errors.New("no total"))
		}
		handled = append(handled, string(d.Body))
		return nil
	}, client.Concurrency(1), client.MaxDeliveries(4)))
	slices.Sort(handled)
	fmt.Println("handled:", handled)

	dead := must(c.Records(ctx, "billing", client.Filter{State: client.DeadLettered}, "", 10)).Deliveries[0]
	fmt.Println("dead letter:", dead.Key, must(c.Trace(ctx, dead.EventID))[0].Attempts[0].Class)
	fmt.Println("redriven:", must(c.Redrive(ctx, "billing", client.Selection{All: true})))
	d = must(c.Receive(ctx, "billing", client.ReceiveOptions{Max: 1}))[0]
	fmt.Println("again:", string(d.Body))
	fmt.Println("ack:", must(c.Ack(ctx, "billing", d.Receipt)))
	must(c.Status(ctx))
	must(c.Backlog(ctx, "billing"))
	must(c.Alerts(ctx))
	_, err := c.Topic(ctx, "absent")
	fmt.Println("missing topic:", client.IsNotFound(err))
}

package client_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"

	"waybill/client"
	"waybill/internal/server"
)

// connect starts a server for one example. A program would only call
// client.New(client.DefaultServer, client.Options{}).
func connect(ctx context.Context) (c *client.Client, stop func()) {
	dir := must(os.MkdirTemp("", "waybill-example"))
	settings := server.LocalSettings(dir)
	settings.Logger = slog.New(slog.DiscardHandler)
	s := must(server.Start(ctx, settings))
	c = must(client.New(s.URL(), client.Options{}))
	must(c.PutTopic(ctx, client.Topic{Name: "shipments"}))
	return c, func() {
		check(s.Close())
		check(os.RemoveAll(dir))
	}
}

func Example() {
	ctx := context.Background()
	c, stop := connect(ctx)
	defer stop()

	must(c.PutSubscription(ctx, client.Subscription{
		Name: "warehouse", Bindings: []client.Binding{{Topic: "shipments", Pattern: "shipment.*"}},
	}))
	for _, step := range []string{"packed", "sent"} {
		must(c.Publish(ctx, "shipments", client.Event{Key: "parcel-7", Type: "shipment." + step}))
	}
	check(c.Consume(ctx, "warehouse", func(_ context.Context, d *client.Delivery) error {
		fmt.Println(d.Key, d.Type)
		return nil
	}, client.Concurrency(8), client.MaxDeliveries(2)))
	// Output:
	// parcel-7 shipment.packed
	// parcel-7 shipment.sent
}

func ExamplePublisher() {
	ctx := context.Background()
	c, stop := connect(ctx)
	defer stop()

	p := c.NewPublisher("shipments", client.PublisherOptions{})
	for i := range 10_000 {
		must(p.Send(ctx, client.Event{Key: fmt.Sprint("parcel-", i%100), Body: []byte("scanned")}))
	}
	check(p.Close(ctx))
	fmt.Println(must(c.Topic(ctx, "shipments")).Stats.Events)
	// Output: 10000
}

func ExampleFail() {
	ctx := context.Background()
	c, stop := connect(ctx)
	defer stop()

	must(c.PutSubscription(ctx, client.Subscription{Name: "email", Bindings: []client.Binding{{Topic: "shipments"}}}))
	placed := must(c.Publish(ctx, "shipments", client.Event{Body: []byte("{not JSON")}))
	check(c.Consume(ctx, "email", func(_ context.Context, d *client.Delivery) error {
		var update struct{ To string }
		if err := json.Unmarshal(d.Body, &update); err != nil {
			return client.Fail(client.InvalidPayload, err)
		}
		return nil
	}, client.MaxDeliveries(1)))

	record := must(c.Trace(ctx, placed.ID))[0]
	fmt.Println(record.Subscription, record.State, record.ErrorClass)
	// Output: email dead_lettered invalid_payload
}

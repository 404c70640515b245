// Shipments shows an event taking effect once from end to end, with faults on the way:
//
//	orders --outbox--> Waybill --push--> warehouse
//	                           --pull--> billing
//
// The three services run in this one process and share one database, to be easy to start. None
// touches another's tables.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/receiver"
)

const (
	topic     = "example.shipments"
	source    = "example.orders"
	warehouse = "example.warehouse"
	billing   = "example.billing"
)

func main() {
	server := flag.String("server", client.DefaultServer, "a Waybill server on this machine")
	database := flag.String("database", os.Getenv("DATABASE_URL"), "a PostgreSQL URL, whose database has the outbox table")
	orders := flag.Int("orders", 20, "how many orders to place")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *server, *database, *orders); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, server, database string, orders int) error {
	if database == "" {
		return errors.New("give --database, or set DATABASE_URL")
	}
	c, err := client.New(server, client.Options{Secret: os.Getenv("WAYBILL_SECRET")})
	if err != nil {
		return err
	}
	db, err := sql.Open("pgx", database)
	if err != nil {
		return err
	}
	defer db.Close()
	keys, err := createTables(ctx, db)
	if err != nil {
		return err
	}
	secret := rand.Text()
	verifier, err := receiver.NewVerifier(secret)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := define(ctx, c, database, &client.Push{URL: "http://" + listener.Addr().String(), Secret: secret}); err != nil {
		return err
	}

	go http.Serve(listener, loseSomeAnswers(keys.Middleware(verifier, http.HandlerFunc(recordStep)))) //nolint:errcheck // It ends when the listener closes.
	running, finish := context.WithCancel(ctx)
	defer finish()
	services, running := errgroup.WithContext(running)
	services.Go(func() error { return c.Consume(running, billing, keys.Once(charge), client.Concurrency(4)) })
	services.Go(func() error {
		defer finish()
		if err := takeOrders(running, db, orders); err != nil {
			return err
		}
		return awaitDeliveries(running, c, db)
	})
	if err := services.Wait(); err != nil {
		return err
	}
	return report(ctx, c, db)
}

func createTables(ctx context.Context, db *sql.DB) (*receiver.Keys, error) {
	if _, err := db.ExecContext(ctx, ordersSchema+warehouseSchema+billingSchema); err != nil {
		return nil, err
	}
	keys, err := receiver.New(db, receiver.Options{})
	if err != nil {
		return nil, err
	}
	return keys, keys.CreateTable(ctx)
}

// define makes the source last, since a subscription gets only what is published after it exists.
func define(ctx context.Context, c *client.Client, database string, push *client.Push) error {
	if _, err := c.PutTopic(ctx, client.Topic{Name: topic}); err != nil {
		return err
	}
	retry := client.Retry{Initial: new(client.Duration(50 * time.Millisecond)), Max: new(client.Duration(time.Second))}
	for _, s := range []client.Subscription{
		{Name: warehouse, Bindings: []client.Binding{{Topic: topic}}, Retry: retry, Push: push},
		{Name: billing, Bindings: []client.Binding{{Topic: topic, Pattern: "order.shipped"}}, Retry: retry, Lease: new(client.Duration(5 * time.Second))},
	} {
		if _, err := c.PutSubscription(ctx, s); err != nil {
			return err
		}
	}
	_, err := c.PutSource(ctx, client.Source{Name: source, Topic: topic, Outbox: &client.OutboxSource{URL: database}})
	return err
}

// Shop is the Go part of a small shop, in which each event takes effect once in spite of faults:
//
//	orders --outbox--> Waybill --push--> warehouse
//	                           --pull--> billing
//	                           --pull--> loyalty (Python)
//	                           --pull--> receipts (TypeScript)
//
// run.sh starts it all. The three Go services run in this one process, and all share one database, to
// be easy to start. None touches another's tables.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"

	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/receiver"
)

// These names are in topology.yaml.
const (
	source  = "shop.outbox"
	mail    = "shop.mail"
	billing = "shop.billing"
)

var subscriptions = []string{"shop.warehouse", billing, "shop.loyalty", "shop.receipts"}

func main() {
	listen := flag.String("listen", "127.0.0.1:7481", "the address of the warehouse's webhook")
	orders := flag.Int("orders", 20, "how many orders to place")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *listen, *orders); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listen string, orders int) error {
	database := os.Getenv("DATABASE_URL")
	if database == "" {
		return errors.New("start the shop with examples/shop/run.sh")
	}
	c, err := client.New(os.Getenv("WAYBILL_SERVER"), client.Options{})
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
	verifier, err := receiver.NewVerifier(os.Getenv("WAREHOUSE_SECRET"))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	defer listener.Close()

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

package receiver_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"waybill/client"
	"waybill/internal/server"
	"waybill/receiver"
)

const secret = "whsec_c2hhcmVkIHdpdGggdGhlIHdhcmVob3VzZQ=="

// pushTo starts a server whose subscription "warehouse" pushes the topic "shipments" to endpoint.
func pushTo(ctx context.Context, endpoint http.Handler) (c *client.Client, stop func()) {
	dir := must(os.MkdirTemp("", "waybill-example"))
	settings := server.LocalSettings(dir)
	settings.Logger = slog.New(slog.DiscardHandler)
	s, hook := must(server.Start(ctx, settings)), httptest.NewServer(endpoint)
	c = must(client.New(s.URL(), client.Options{}))
	must(c.PutTopic(ctx, client.Topic{Name: "shipments"}))
	must(c.PutSubscription(ctx, client.Subscription{
		Name: "warehouse", Bindings: []client.Binding{{Topic: "shipments"}},
		Push: &client.Push{URL: hook.URL, Secret: secret, BreakerFailures: -1},
	}))
	return c, func() {
		check(s.Close())
		hook.Close()
		check(os.RemoveAll(dir))
	}
}

func ExampleVerifier_Endpoint() {
	ctx := context.Background()
	handled := make(chan *client.Delivery, 1)
	verifier := must(receiver.NewVerifier(secret))
	c, stop := pushTo(ctx, verifier.Endpoint(func(_ context.Context, d *client.Delivery) error {
		handled <- d
		return nil
	}))
	defer stop()

	must(c.Publish(ctx, "shipments", client.Event{Key: "parcel-7", Type: "shipment.sent", Body: []byte("by van")}))
	d := <-handled
	fmt.Println(d.Key, d.Type, string(d.Body))
	// Output: parcel-7 shipment.sent by van
}

func ExampleVerifier_Verify() {
	verifier := must(receiver.NewVerifier(secret))
	_, err := verifier.Verify(httptest.NewRequest(http.MethodPost, "/hook", strings.NewReader("unsigned")))
	fmt.Println(errors.Is(err, receiver.ErrUnverified))
	// Output: true
}

// This and the examples below need PostgreSQL. The program in examples/shop runs the same code.
func ExampleKeys_Middleware() {
	db := must(sql.Open("pgx", os.Getenv("DATABASE_URL")))
	keys := must(receiver.New(db, receiver.Options{}))
	check(keys.CreateTable(context.Background()))

	verifier := must(receiver.NewVerifier(os.Getenv("PUSH_SECRET")))
	http.Handle("POST /hook", keys.Middleware(verifier, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		_, err := receiver.Tx(ctx).ExecContext(ctx, "INSERT INTO picks (parcel) VALUES ($1)", receiver.Delivery(ctx).Key)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})))
	log.Fatal(http.ListenAndServe("127.0.0.1:8080", nil))
}

func ExampleKeys_Once() {
	db := must(sql.Open("pgx", os.Getenv("DATABASE_URL")))
	keys := must(receiver.New(db, receiver.Options{}))
	c := must(client.New(client.DefaultServer, client.Options{}))

	check(c.Consume(context.Background(), "billing", keys.Once(func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
		_, err := tx.ExecContext(ctx, "UPDATE accounts SET parcels = parcels + 1 WHERE id = $1", d.Key)
		return err
	}), client.Concurrency(8)))
}

func ExampleKeys_Prune() {
	db := must(sql.Open("pgx", os.Getenv("DATABASE_URL")))
	keys := must(receiver.New(db, receiver.Options{}))

	for range time.Tick(time.Hour) {
		if _, err := keys.Prune(context.Background(), 30*24*time.Hour); err != nil {
			log.Print(err)
		}
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

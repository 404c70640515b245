// Package outbox tests the two edges between Waybill and an application's PostgreSQL database:
// the outbox source and the package receiver.
package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

const patience = 90 * time.Second

// postgres is shared, so the tests that stop it do not run in parallel.
var postgres *peers.Postgres

func TestMain(m *testing.M) {
	var err error
	if postgres, err = peers.StartPostgres(context.Background(), "max_connections=300"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	check(postgres.Close())
	os.Exit(status)
}

// database is an empty one, of a test's own.
type database struct {
	*sql.DB
	t   *testing.T
	url string
}

func newDatabase(t *testing.T) *database {
	url := must(postgres.NewDatabase(t.Context()))
	db := must(sql.Open("pgx", url))
	t.Cleanup(func() { db.Close() })
	return &database{db, t, url}
}

func (db *database) run(query string, args ...any) {
	db.t.Helper()
	if _, err := db.ExecContext(db.t.Context(), query, args...); err != nil {
		db.t.Fatalf("%s: %v", query, err)
	}
}

// count is that of "SELECT count(*) FROM" and the rest.
func (db *database) count(from string) (n int) {
	db.t.Helper()
	if err := db.QueryRowContext(db.t.Context(), "SELECT count(*) FROM "+from).Scan(&n); err != nil {
		db.t.Fatalf("count %s: %v", from, err)
	}
	return n
}

func (db *database) awaitCount(from string, want int) {
	db.t.Helper()
	await(db.t, fmt.Sprintf("%d of %s", want, from), func() bool { return db.count(from) == want })
}

const waitingForALock = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"

func startWaybill(t *testing.T, env ...string) (*harness.Waybill, *client.Client) {
	w := harness.StartForTest(t, harness.Options{Env: env})
	c := must(client.New(w.URL(), client.Options{}))
	t.Cleanup(c.Close)
	return w, c
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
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

// Package cluster_test tests the PostgreSQL store, and clusters of the real program, against real PostgreSQL servers.
package cluster_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"waybill/interop/peers"
)

// patience bounds every wait. It is never what a test asserts.
const patience = 90 * time.Second

// shared serves the tests that do not stop their database.
var shared *peers.Postgres

func TestMain(m *testing.M) {
	var err error
	if shared, err = peers.StartPostgres(context.Background(), "autovacuum_naptime=1s", "max_connections=200"); err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	if err := shared.Close(); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

var schemas atomic.Int32

// newStoreURL is an empty schema of the shared server, which is quicker to make than a database.
func newStoreURL(t *testing.T) string {
	t.Helper()
	name := fmt.Sprintf("schema%d", schemas.Add(1))
	must(t, shared.Exec(t.Context(), "CREATE SCHEMA "+name))
	return shared.URL("postgres") + "&search_path=" + name
}

func ownPostgres(t *testing.T) *peers.Postgres {
	t.Helper()
	server, err := peers.StartPostgres(t.Context(), "wal_retrieve_retry_interval=100ms")
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	return server
}

func standbyOf(t *testing.T, primary *peers.Postgres) *peers.Postgres {
	t.Helper()
	standby, err := primary.StartStandby(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, standby.Close()) })
	return standby
}

func connect(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func queryNumber(t *testing.T, conn *pgx.Conn, sql string) (n int64) {
	t.Helper()
	must(t, conn.QueryRow(t.Context(), sql).Scan(&n))
	return n
}

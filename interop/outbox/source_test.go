package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"waybill/client"
	"waybill/interop/harness"
)

// scene is an outbox table, and a server whose subscription "audit" gets the topic "shipments".
type scene struct {
	*database
	waybill *harness.Waybill
	client  *client.Client
}

func newScene(t *testing.T, env ...string) *scene {
	s := &scene{database: newDatabase(t)}
	s.waybill, s.client = startWaybill(t, env...)
	s.run(s.ddl())
	subscribe(t, s.client, "audit", nil)
	return s
}

func (s *scene) ddl(flags ...string) string {
	return string(must(must(s.waybill.Command(s.t.Context(), append([]string{"outbox", "ddl"}, flags...)...)).Output()))
}

// read creates or replaces the source "orders".
func (s *scene) read(outbox client.OutboxSource) {
	must(s.client.PutSource(s.t.Context(), client.Source{Name: "orders", Topic: "shipments", Outbox: &outbox}))
}

func (s *scene) start() { s.read(client.OutboxSource{URL: s.url}) }

func (s *scene) stats() *client.SourceStats {
	return must(s.client.Source(s.t.Context(), "orders")).Stats
}

func (s *scene) awaitRunning() {
	s.t.Helper()
	await(s.t, "the source to run", func() bool { return s.stats().State == "running" })
}

func (s *scene) awaitFailing(cause string) *client.SourceStats {
	s.t.Helper()
	var stats *client.SourceStats
	await(s.t, "the source to fail", func() bool { stats = s.stats(); return stats.State == "failing" })
	if !strings.Contains(stats.LastError, cause) {
		s.t.Errorf("the error does not say %q: %s", cause, stats.LastError)
	}
	return stats
}

// take consumes the next deliveries.
func (s *scene) take(count int) (taken []client.Delivery) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	check(s.client.Consume(ctx, "audit", func(_ context.Context, d *client.Delivery) error {
		taken = append(taken, *d)
		return nil
	}, client.MaxDeliveries(count), client.Prefetch(1000)))
	if len(taken) != count {
		s.t.Fatalf("got %d deliveries of %d; the source is %+v", len(taken), count, s.stats())
	}
	return taken
}

func (s *scene) wantNext(bodies ...string) {
	s.t.Helper()
	for i, d := range s.take(len(bodies)) {
		equal(s.t, "the next body", string(d.Body), bodies[i])
	}
}

// wantNoMore waits for the table to be empty, after which nothing else can be published.
func (s *scene) wantNoMore() {
	s.t.Helper()
	s.awaitCount("waybill_outbox", 0)
	equal(s.t, "further deliveries", must(s.client.Subscription(s.t.Context(), "audit")).Stats.Pending, 0)
}

const insertBody = "INSERT INTO waybill_outbox (body) VALUES ($1)"

func (s *scene) begin(query string, args ...any) *sql.Tx {
	tx := must(s.BeginTx(s.t.Context(), nil))
	must(tx.Exec(query, args...))
	return tx
}

func TestEveryColumnCarriesOver(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const table, text = `Sales.out"box; --`, `{"note":  "a \"b\" \\ café"}`
	s.run(`CREATE SCHEMA "Sales"`)
	s.run(s.ddl("--table", table))
	insert := `INSERT INTO "Sales"."out""box; --" `
	s.run(insert+`(key, type, version, content_type, headers, body) VALUES ('clé', 'order.placed', '2', 'application/json', $1, $2)`,
		`{"tenant": "a\nb", "empty": "", "big": 12345678901234567890, "list": [1], "absent": null}`, text)
	s.run(insert+`(key, body_bytes, headers, created_at) VALUES ('clé', $1, 'null', 'infinity')`, []byte{0, 0xff})
	s.run(insert + `(key, dedup_key) VALUES ('clé', 'order-7'), ('clé', 'order-7')`)
	s.read(client.OutboxSource{URL: s.url, Table: table})

	got := s.take(3)
	first := got[0]
	equal(t, "the labels", fmt.Sprintln(first.Key, first.Type, first.Version, first.ContentType), "clé order.placed 2 application/json\n")
	if want := map[string]string{"tenant": "a\nb", "empty": "", "big": "12345678901234567890", "list": "[1]"}; !reflect.DeepEqual(first.Headers, want) {
		t.Errorf("the headers are %q", first.Headers)
	}
	equal(t, "text", string(first.Body), text)
	equal(t, "bytes", string(got[1].Body), "\x00\xff")
	equal(t, "no body", string(got[2].Body), "")
	s.awaitCount(`"Sales"."out""box; --"`, 0)
	equal(t, "published", s.stats().Published, 3)
	equal(t, "rows with a dedup key already used", s.stats().Duplicates, 1)
}

func TestALateCommitIsNotSkippedAndARollbackStallsNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.start()
	late, doomed := s.begin(insertBody, "late"), s.begin(insertBody, "rolled back")
	s.run(insertBody, "prompt")
	s.wantNext("prompt")

	check(doomed.Rollback())
	s.run(insertBody, "after the rollback")
	s.wantNext("after the rollback")

	check(late.Commit())
	s.wantNext("late")
	s.wantNoMore()
}

func TestARowThatCannotBeTakenIsSetAsideAndBlocksNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	unfit := []string{
		`(headers, body) VALUES ('["a list"]', 'kept')`,
		`(type) VALUES (repeat('t', 1025))`,
		`(body, body_bytes) VALUES ('a', 'b')`,
		`(dedup_key) VALUES ('')`,
		`(body) VALUES (repeat('x', 40 << 20))`,
	}
	for _, row := range unfit {
		if _, err := s.Exec("INSERT INTO waybill_outbox " + row); err == nil || !strings.Contains(err.Error(), "check constraint") {
			t.Errorf("inserting %s: %v", row, err)
		}
	}
	s.run(`ALTER TABLE waybill_outbox RENAME TO checked;
		CREATE TABLE waybill_outbox (LIKE checked INCLUDING ALL EXCLUDING CONSTRAINTS)`)
	for _, row := range unfit {
		s.run("INSERT INTO waybill_outbox " + row)
	}
	s.run(insertBody, "behind them")
	s.start()

	s.wantNext("behind them")
	s.awaitCount("waybill_outbox", 1)
	stats := s.stats()
	equal(t, "set aside", stats.SetAside, int64(len(unfit)))
	equal(t, "the last: "+stats.LastSetAside, strings.Contains(stats.LastSetAside, "left in the table"), true)
	must(s.client.PutSubscription(t.Context(), client.Subscription{
		Name: "aside", Start: client.Earliest, Bindings: []client.Binding{{Topic: "waybill.set-aside"}},
	}))
	aside := string(must(s.client.Receive(t.Context(), "aside", client.ReceiveOptions{Wait: client.Duration(patience)}))[0].Body)
	for _, part := range []string{"waybill_outbox id 1", "not a JSON object", `"a2VwdA=="`, `"WyJhIGxpc3QiXQ=="`} {
		equal(t, part+" in "+aside, strings.Contains(aside, part), true)
	}

	s.run("UPDATE waybill_outbox SET body = 'repaired'")
	s.wantNext("repaired")
	s.wantNoMore()
}

func TestLargeRowsArriveWhole(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.run("INSERT INTO waybill_outbox (key, body) SELECT 'k', repeat('x', mib << 20) FROM unnest('{3,3,16,0}'::int[]) mib")
	s.start()
	for i, d := range s.take(4) {
		equal(t, "bytes", len(d.Body), []int{3, 3, 16, 0}[i]<<20)
	}
	s.wantNoMore()
}

func TestLagIsMeasuredWhilePublishingIsHeldBack(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.start()
	must(s.client.PatchSource(t.Context(), "orders", client.Source{MaxLag: 2}))
	check(s.client.DeleteTopic(t.Context(), "shipments"))
	s.run(insertBody, "a")
	s.awaitFailing("shipments")
	s.run("INSERT INTO waybill_outbox (body) VALUES ('b'), ('c')")

	awaitLag := func(want int64) {
		await(t, fmt.Sprint("a lag of ", want), func() bool { lag := s.stats().Lag; return lag != nil && *lag == want })
	}
	awaitLag(3)
	await(t, "the alert", func() bool { return strings.Contains(fmt.Sprint(must(s.client.Alerts(t.Context()))), "source_lag") })
	equal(t, "transactions that Waybill holds open", s.count(
		"pg_stat_activity WHERE datname = current_database() AND application_name = 'waybill' AND state = 'idle in transaction'"), 0)

	must(s.client.PutTopic(t.Context(), client.Topic{Name: "shipments"}))
	awaitLag(0)
	equal(t, "the state", s.stats().State, "running")
	equal(t, "published", s.stats().Published, 3)
}

package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"waybill/client"
	"waybill/receiver"
)

// setDefaults gives every later session of the database these settings, each as NAME = value.
func (db *database) setDefaults(settings ...string) {
	for _, setting := range settings {
		db.run(fmt.Sprintf("DO $$ BEGIN EXECUTE format($f$ALTER DATABASE %%I SET %s$f$, current_database()); END $$", setting))
	}
	db.SetMaxIdleConns(0)
}

// newSerializableStock makes the default isolation serializable, and a table of one row.
func (db *database) newSerializableStock() {
	db.setDefaults("default_transaction_isolation = serializable")
	db.run("CREATE TABLE stock AS SELECT 10 AS boxes")
}

// beOvertaken has tx read the stock, and another transaction then change it. That is harmless,
// unless a third serializable transaction now reads a table that tx goes on to write.
func (db *database) beOvertaken(tx *sql.Tx) {
	must(tx.Exec("SELECT * FROM stock"))
	db.run("UPDATE stock SET boxes = boxes - 1")
}

func TestTheReaderAbortsNoSerializableTransaction(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.newSerializableStock()
	s.start()
	tx := s.begin("SELECT")
	s.beOvertaken(tx)
	s.run(insertBody, "meanwhile")
	s.wantNext("meanwhile")

	if _, err := tx.Exec(insertBody, "overtaken"); err != nil {
		t.Fatal(err)
	}
	check(tx.Commit())
	s.wantNext("overtaken")
}

func TestPruneAbortsNoSerializableHandler(t *testing.T) {
	t.Parallel()
	db, keys := newKeys(t, receiver.Options{})
	db.newSerializableStock()
	db.run("INSERT INTO waybill_received VALUES ('old', 0, now() - interval '2 days')")
	db.run("ANALYZE waybill_received") // so that Prune reads the whole of so small a table
	equal(t, "the handler's result", keys.Once(func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
		db.beOvertaken(tx)
		pruned, err := keys.Prune(ctx, 24*time.Hour)
		equal(t, "the error of Prune", err, nil)
		equal(t, "pruned", pruned, 1)
		return takeEffect(ctx, tx, d)
	})(t.Context(), &client.Delivery{IdempotencyKey: "e1:billing"}), nil)
}

func TestKeysAbortNoSerializableHandler(t *testing.T) {
	t.Parallel()
	for _, replays := range []bool{false, true} {
		db, keys := newKeys(t, receiver.Options{HandleReplays: replays})
		db.newSerializableStock()
		handle := keys.Once(takeEffect)
		equal(t, "the outer handler's result", keys.Once(func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
			db.beOvertaken(tx)
			equal(t, "another key", handle(ctx, &client.Delivery{IdempotencyKey: "e2:billing"}), nil)
			equal(t, "its repeat", handle(ctx, &client.Delivery{IdempotencyKey: "e2:billing"}), client.ErrDuplicate)
			return takeEffect(ctx, tx, d)
		})(t.Context(), &client.Delivery{IdempotencyKey: "e1:billing"}), nil)
	}
}

func TestARowIsReadAlikeUnderOtherDefaults(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.run(`INSERT INTO waybill_outbox (key, headers, body_bytes) VALUES ('é\', '{"shop": "nörth"}', '\x00ff5c')`)
	s.setDefaults("client_encoding = LATIN1", "DateStyle = German", "TimeZone = 'Asia/Tokyo'", "bytea_output = escape",
		"standard_conforming_strings = off", "array_nulls = off", "idle_in_transaction_session_timeout = 1000")
	s.start()
	d := s.take(1)[0]
	equal(t, "the key, header and body", fmt.Sprintf("%v %v %v", d.Key, d.Headers["shop"], d.Body), `é\ nörth [0 255 92]`)
	s.wantNoMore()
}

func TestACountThatTimesOutDoesNotStopTheReader(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	// The view stands for a backlog so deep that counting it is cancelled, as by statement_timeout.
	s.run(`CREATE SEQUENCE counts;
		CREATE FUNCTION too_slow_to_count() RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
			IF current_query() LIKE '%waiting' THEN RAISE query_canceled USING MESSAGE = nextval('counts'); END IF;
			RETURN true;
		END $$;
		CREATE VIEW deep AS SELECT * FROM waybill_outbox WHERE too_slow_to_count()`)
	s.read(client.OutboxSource{URL: s.url, Table: "deep"})
	s.awaitCount("counts WHERE last_value > 1", 1)
	s.run(insertBody, "a")
	s.wantNext("a")
	equal(t, "the last error", s.stats().LastError, "")
}

// Before PostgreSQL 17 there is no transaction_timeout, and statement_timeout stands in for it.
func TestACountThatOutlastsTheTransactionTimeoutDoesNotStopTheReader(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.run(`CREATE SEQUENCE counts;
		CREATE FUNCTION too_slow_to_count() RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
			IF current_query() LIKE '%waiting' THEN PERFORM nextval('counts'), pg_sleep(60); END IF;
			RETURN true;
		END $$;
		CREATE VIEW deep AS SELECT * FROM waybill_outbox WHERE too_slow_to_count();
		DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET %I = 1000', current_database(),
			coalesce((SELECT name FROM pg_settings WHERE name = 'transaction_timeout'), 'statement_timeout')); END $$`)
	s.read(client.OutboxSource{URL: s.url, Table: "deep"})
	s.awaitCount("counts WHERE last_value > 1", 1)
	s.run(insertBody, "a")
	s.wantNext("a")
	equal(t, "the last error", s.stats().LastError, "")
}

package cluster_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"waybill/internal/store"
)

func TestStoreDeletesALargeRangeInSlices(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	db, admin := openDB(t, url), connect(t, url)
	s := takeStore(t, db)
	// The trigger stands for a statement_timeout, with no clock: it cancels a statement that removes
	// more rows than are allowed.
	_, err := admin.Exec(t.Context(), `
		INSERT INTO waybill_rows SELECT id, convert_to('m' || i, 'UTF8'), '' FROM waybill_namespaces, generate_series(1, 30000) i;
		CREATE TABLE allowed AS SELECT 0 AS rows;
		CREATE FUNCTION time_out() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF (SELECT count(*) FROM gone) > (TABLE allowed) THEN RAISE query_canceled; END IF;
			RETURN NULL;
		END $$;
		CREATE TRIGGER time_out AFTER DELETE ON waybill_rows REFERENCING OLD TABLE AS gone EXECUTE FUNCTION time_out()`)
	must(t, err)
	var batch store.Batch
	batch.DeleteRange([]byte("m"), []byte("n"))
	batch.Set([]byte("a"), nil)
	batch.Set([]byte("m2"), nil)
	must(t, s.Commit(t.Context(), &batch))
	must(t, setRow(t, s, "m3"))

	// No row has been removed, yet the range is gone, for a backup and for the next owner too.
	snapshot, err := db.Snapshot(t.Context(), "n")
	must(t, err)
	wantKeys(t, snapshot, "a m2 m3")
	must(t, snapshot.Close())
	must(t, s.Close())
	s = takeStore(t, db)
	wantKeys(t, s, "a m2 m3")
	rows, err := s.Scan(t.Context(), store.Range{Reverse: true, MaxRows: 2})
	must(t, err)
	values, err := s.Get(t.Context(), []byte("m1"), []byte("m2"))
	must(t, err)
	if len(rows) != 2 || string(rows[0].Key) != "m3" || string(rows[1].Key) != "m2" || values[0] != nil || values[1] == nil {
		t.Fatalf("scan = %q; get = %#v", rows, values)
	}

	_, err = admin.Exec(t.Context(), `UPDATE allowed SET rows = 2000`)
	must(t, err)
	eventually(t, "the rows are removed", func() bool {
		must(t, setRow(t, s, "m4"))
		return queryNumber(t, admin, `SELECT count(*) FROM waybill_namespaces WHERE isempty(deleted_ranges)`) == 1
	})
	wantKeys(t, s, "a m2 m3 m4")
	if n := queryNumber(t, admin, `SELECT count(*) FROM waybill_rows`); n != 4 {
		t.Fatalf("%d rows are left", n)
	}
}

// As a restore does over one that was interrupted.
func TestStoreKeepsWhatIsWrittenAllOverADeletedRange(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	db, admin := openDB(t, url), connect(t, url)
	s := takeStore(t, db)
	var old, fresh store.Batch
	fresh.DeleteRange(nil, []byte("z"))
	const rows = 40_000
	for i := range rows {
		old.Set(fmt.Appendf(nil, "%06d", 2*i), nil)
		fresh.Set(fmt.Appendf(nil, "%06d", 3*i), []byte("fresh"))
	}
	must(t, s.Commit(t.Context(), &old))
	must(t, s.Commit(t.Context(), &fresh))
	must(t, s.Close())
	must(t, takeStore(t, db).Commit(t.Context(), &store.Batch{}))
	if n := queryNumber(t, admin, `SELECT count(*) FROM waybill_namespaces, unnest(deleted_ranges)`); n > 32<<10 {
		t.Errorf("a commit went ahead with %d ranges to purge", n)
	}
	eventually(t, "the old rows are removed", func() bool {
		return queryNumber(t, admin, `SELECT count(*) FROM waybill_rows WHERE value = ''`) == 0
	})
	if n := queryNumber(t, admin, `SELECT count(*) FROM waybill_rows`); n != rows {
		t.Fatalf("%d rows are left", n)
	}
}

func wantPurged(t *testing.T, admin *pgx.Conn) {
	t.Helper()
	eventually(t, "the purge has ended", func() bool {
		return queryNumber(t, admin, `SELECT count(*) FROM waybill_namespaces WHERE isempty(deleted_ranges)`) == 1
	})
}

// deleteRanges deletes m000000, m000002 and so on, each as a range of its own.
func deleteRanges(t *testing.T, s store.Store, count int) {
	t.Helper()
	var batch store.Batch
	for i := range count {
		batch.DeleteRange(fmt.Appendf(nil, "m%06d", 2*i), fmt.Appendf(nil, "m%06d", 2*i+1))
	}
	must(t, s.Commit(t.Context(), &batch))
}

// limitDeletes gives the namespace rows for deleteRanges, and has a statement that removes more
// of them than the table "allowed" says run the PL/pgSQL of penalty.
func limitDeletes(t *testing.T, admin *pgx.Conn, rows, allowed int, penalty string) {
	t.Helper()
	_, err := admin.Exec(t.Context(), fmt.Sprintf(`
		INSERT INTO waybill_rows SELECT id, convert_to('m' || to_char(2 * i, 'FM000000'), 'UTF8'), ''
			FROM waybill_namespaces, generate_series(0, %d - 1) i;
		CREATE TABLE allowed AS SELECT %d AS rows;
		CREATE FUNCTION limit_deletes() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF (SELECT count(*) FROM gone) > (TABLE allowed) THEN %s; END IF;
			RETURN NULL;
		END $$;
		CREATE TRIGGER limit_deletes AFTER DELETE ON waybill_rows REFERENCING OLD TABLE AS gone EXECUTE FUNCTION limit_deletes()`,
		rows, allowed, penalty))
	must(t, err)
}

func TestStoreNoticesThatAPromotedStandbyLacksAPurge(t *testing.T) {
	t.Parallel()
	primary := ownPostgres(t)
	standby := standbyOf(t, primary)
	s := takeStore(t, openDB(t, fmt.Sprintf("postgres://postgres@%s,%s/postgres?sslmode=disable&synchronous_commit=local", primary.Addr, standby.Addr)))
	admin := connect(t, primary.URL("postgres")+"&synchronous_commit=local")
	limitDeletes(t, admin, 1, 0, "RAISE query_canceled")
	deleteRanges(t, s, 1)
	// This commit waits for the standby, which then has the deletion too.
	must(t, primary.Exec(t.Context(), "CREATE TABLE replicated ()"))
	must(t, standby.Promote(t.Context()))

	_, err := admin.Exec(t.Context(), `UPDATE allowed SET rows = 1`)
	must(t, err)
	wantPurged(t, admin)
	// A slice keeps its turn until the owner knows of it, and a commit would be missed by itself.
	eventually(t, "the owner's session is idle", func() bool {
		return queryNumber(t, admin, `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'waybill' AND state <> 'idle'`) == 0
	})
	primary.Stop()

	eventually(t, "the owner has found the new primary", func() bool {
		_, err := s.Get(t.Context(), []byte("m000000"))
		return err == nil || errors.Is(err, store.ErrFenced)
	})
	if err := setRow(t, s, "m000000"); !errors.Is(err, store.ErrFenced) {
		rows, _ := s.Scan(t.Context(), store.Range{MaxRows: 1})
		t.Fatalf("the commit gave %v, and a scan then finds %d rows", err, len(rows))
	}
}

func TestStoreCommitsAfterAPurgeWhoseAnswerWasLost(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	s, admin := takeStore(t, openDB(t, url)), connect(t, url)
	limitDeletes(t, admin, 1, 0, "RAISE query_canceled")
	deleteRanges(t, s, 1)
	// A sequence is not rolled back, so it counts the slices that failed.
	_, err := admin.Exec(t.Context(), `
		CREATE SEQUENCE slices;
		CREATE OR REPLACE FUNCTION limit_deletes() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM nextval('slices');
			RAISE query_canceled;
		END $$`)
	must(t, err)
	eventually(t, "a slice has failed", func() bool { return queryNumber(t, admin, `SELECT is_called::integer FROM slices`) == 1 })
	// What that slice would have left, had it committed unknown to the owner.
	_, err = admin.Exec(t.Context(), `UPDATE waybill_namespaces SET stamp = stamp + 1`)
	must(t, err)
	must(t, setRow(t, s, "m000000"))
	wantKeys(t, s, "m000000")
}

func TestStoreCommitsWhileVeryManyRangesCannotBePurged(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	db, admin := openDB(t, url), connect(t, url)
	s := takeStore(t, db)
	limitDeletes(t, admin, 40_000, 0, "RAISE query_canceled")
	deleteRanges(t, s, 40_000)
	must(t, setRow(t, s, "a"))
	must(t, s.Close())
	s = takeStore(t, db)
	must(t, setRow(t, s, "b"))
	wantKeys(t, s, "a b")
}

func TestStorePurgesEmptyRangesInSlices(t *testing.T) {
	t.Parallel()
	url := newStoreURL(t)
	s, admin := takeStore(t, openDB(t, url)), connect(t, url)
	_, err := admin.Exec(t.Context(), `
		CREATE FUNCTION time_out() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF (SELECT count(*) FROM unnest(old.deleted_ranges - new.deleted_ranges)) > 2000 THEN RAISE query_canceled; END IF;
			RETURN NULL;
		END $$;
		CREATE TRIGGER time_out AFTER UPDATE OF deleted_ranges ON waybill_namespaces FOR EACH ROW EXECUTE FUNCTION time_out();
		INSERT INTO waybill_rows SELECT id, key, '' FROM waybill_namespaces, unnest('{m000001,m019998}'::bytea[]) key`)
	must(t, err)
	deleteRanges(t, s, 10_000)
	wantPurged(t, admin)
	wantKeys(t, s, "m000001")
}

func TestStorePurgesAndBacksUpUnderEachTimeout(t *testing.T) {
	t.Parallel()
	for _, timeout := range []string{"statement_timeout", "transaction_timeout"} {
		t.Run(timeout, func(t *testing.T) {
			t.Parallel()
			url := newStoreURL(t)
			admin := connect(t, url)
			if queryNumber(t, admin, `SELECT count(*) FROM pg_settings WHERE name = '`+timeout+`'`) == 0 {
				t.Skip("this PostgreSQL has no such setting")
			}
			openDB(t, url)
			db := openDB(t, url+"&"+timeout+"=2s")
			s := takeStore(t, db)
			must(t, setRow(t, s, "a"))
			snapshot, err := db.Snapshot(t.Context(), "n")
			must(t, err)
			defer snapshot.Close()

			limitDeletes(t, admin, 5000, 2000, "PERFORM pg_sleep(60)")
			deleteRanges(t, s, 5000)
			t.Run("purge", func(t *testing.T) { wantPurged(t, admin) })
			// The snapshot is by now older than the timeout.
			t.Run("backup", func(t *testing.T) { wantKeys(t, snapshot, "a") })
		})
	}
}

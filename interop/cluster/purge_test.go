package cluster_test

import (
	"fmt"
	"testing"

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

package continuous_test

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"time"

	"waybill/internal/store"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/continuous"
)

// damaged is a database whose snapshots cannot read the value of "b", nor a block with the keys from "d" to before "f".
type damaged struct{ store.Database }

func (d damaged) Snapshot(ctx context.Context, namespace string) (store.Store, error) {
	view, err := d.Database.Snapshot(ctx, namespace)
	return damagedView{view}, err
}

type damagedView struct{ store.Store }

func (v damagedView) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	rows, err := v.Store.Scan(ctx, r)
	for _, row := range rows {
		if key := string(row.Key); key == "b" {
			return nil, &store.CorruptValue{Key: row.Key, Err: store.ErrCorrupt}
		} else if key >= "d" && key < "f" {
			return nil, fmt.Errorf("%w: a bad block", store.ErrCorrupt)
		}
	}
	return rows, err
}

func TestDamageCostsASnapshotOnlyWhatNoEarlierOneCanGive(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	s := newSite(t, s3).start()
	s.catchUp()
	s.set("b", "a secret")
	for _, key := range []string{"a", "b", "c", "d", "e", "f"} {
		s.set(key, "value of "+key)
	}
	whole := s.rows()
	s.Stop(t.Context())
	s.config.Database = damaged{s.config.Database}
	s.start()
	for range 2 {
		must(t, s.scrub())
		wantRestored(t, s3, time.Time{}, whole)
	}
	if status := s.Status(); status.DamagedAt.IsZero() || status.LacksRows || len(named(s3, "/snapshots/")) != 1 || holds(s3, "a secret") {
		t.Errorf("the status is %+v, and the archive has %q", status, named(s3, ""))
	}

	// After a gap, the older restore points may have a row as it no longer is.
	s.crash()
	must(t, continuous.Interrupt(s.config.Dir))
	before := moment()
	s.start().set("g", "value of g")
	s.catchUp()
	wantRestored(t, s3, before, whole)
	left := maps.Clone(whole)
	left["a/b"], left["a/g"] = "", "value of g"
	delete(left, "a/d")
	delete(left, "a/e")
	for range 2 {
		wantRestored(t, s3, time.Time{}, left)
		point, err := continuous.Find(t.Context(), s3.Direct, "", time.Time{})
		if must(t, err); len(point.Lost) != 2 || string(point.Lost[0].From) != "b" || !s.Status().LacksRows {
			t.Errorf("the point has lost %+v, and the status is %+v", point.Lost, s.Status())
		}
		must(t, s.scrub())
	}
}

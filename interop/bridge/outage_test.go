package bridge_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

// deliveryLimit is how often a limited queue gives a message out before it gives up on it.
const deliveryLimit = 2

// limitedQueue is a queue with a deliveryLimit, and deadLetters is where it puts what is past that.
type limitedQueue struct {
	queue
	deadLetters queue
}

// wantAllRead checks that the source "in" ends up with every message, and upstream gave up on none.
func (q limitedQueue) wantAllRead(r *rig, count int) {
	r.Helper()
	r.awaitSource("in", drained)
	if dead := q.deadLetters.take(); len(dead) > 0 {
		r.Fatalf("upstream gave up on at least %d messages of %d", len(dead), count)
	}
	r.wantLog(count)
}

// refuseEventsSQL fails only the commits that hold a numbered message, so each reload succeeds
// and the store looks well in between. A sequence is not rolled back, and so counts them.
const refuseEventsSQL = `
CREATE SEQUENCE refusals;
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'refusal %', nextval('refusals'); END $$;
CREATE TRIGGER refuse BEFORE INSERT ON waybill_rows FOR EACH ROW WHEN (position('north' IN NEW.value) > 0) EXECUTE FUNCTION refuse()`

func outlastsFailingCommits(t *testing.T, q limitedQueue) {
	const total = 3 * keys
	postgres := sure(peers.StartPostgres(t.Context()))(t)
	t.Cleanup(func() { must(t, postgres.Close()) })
	r := newRigWith(t, harness.Options{Store: postgres.URL("postgres")})
	db := sure(pgx.Connect(r.ctx, postgres.URL("postgres")))(t)
	defer db.Close(r.ctx)

	sure(db.Exec(r.ctx, refuseEventsSQL))(t)
	r.read("in", q.source)
	q.send(numbered(0, total)...)
	eventually(t, func() error {
		var refusals int
		must(t, db.QueryRow(r.ctx, "SELECT last_value FROM refusals").Scan(&refusals))
		if refusals < 3*deliveryLimit && len(q.deadLetters.take()) == 0 {
			return fmt.Errorf("%d commits have failed", refusals)
		} else if refusals < 3*deliveryLimit {
			t.Fatalf("upstream gave up on messages after %d failed commits", refusals)
		}
		return nil
	})
	sure(db.Exec(r.ctx, "DROP TRIGGER refuse ON waybill_rows"))(t)
	eventually(t, func() error {
		source, err := r.Source(r.ctx, "in")
		if err == nil && !running(source.Stats) {
			err = fmt.Errorf("the source stays at %+v", source.Stats)
		}
		return err
	})
	q.wantAllRead(r, total)
}

func outlastsRestartsOnAShortDisk(t *testing.T, q limitedQueue) {
	r := newRigWith(t, harness.Options{Settings: "disk_reserve: 1000000GiB"})
	q.send(numbered(0, keys)...)
	r.read("in", q.source)
	for range deliveryLimit + 1 {
		r.awaitSource("in", func(s *client.SourceStats) bool {
			if dead := q.deadLetters.take(); len(dead) > 0 {
				t.Fatalf("upstream gave up on at least %d messages", len(dead))
			}
			return strings.Contains(s.LastError, "disk is nearly full")
		})
		must(t, r.server.Stop())
		must(t, r.server.Restart(r.ctx))
	}
	r.awaitSource("in", func(s *client.SourceStats) bool { return s.Lag != nil && *s.Lag == keys })
	r.server.Options.Settings = ""
	must(t, r.server.Restart(r.ctx))
	q.wantAllRead(r, keys)
}

package outbox

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"waybill/client"
)

func TestAKillBetweenPublishAndDeleteAddsNoEvent(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.run("INSERT INTO waybill_outbox (key, body) VALUES ('k', 'a'), ('k', 'b')")
	obstacle := s.begin("SELECT FROM waybill_outbox FOR UPDATE")
	s.start()
	s.awaitCount(waitingForALock, 1)

	s.waybill.Kill()
	// The dead process's DELETE would otherwise go through once the rows are free.
	s.run("SELECT pg_terminate_backend(pid) FROM " + waitingForALock)
	s.awaitCount(waitingForALock, 0)
	check(obstacle.Rollback())
	equal(t, "rows left by the crash", s.count("waybill_outbox"), 2)

	check(s.waybill.Restart(t.Context()))
	s.wantNext("a", "b")
	s.wantNoMore()
	equal(t, "rows read again", s.stats().Duplicates, 2)
}

// advance is what an application does: the UPDATE locks the parcel, and so orders its events.
const advance = `WITH parcel AS (UPDATE parcels SET step = step + 1 WHERE id = $1 RETURNING id, step)
	INSERT INTO waybill_outbox (key, body) SELECT id, step FROM parcel`

func TestEveryCommittedRowIsPublishedOnceAndInKeyOrderThroughCrashes(t *testing.T) {
	const parcels, writers, stepsBetweenFaults = 5, 4, 150
	s := newScene(t)
	s.run(fmt.Sprintf("CREATE TABLE parcels AS SELECT id, 0 AS step FROM generate_series(0, %d) id", parcels-1))
	s.start()
	// A second reader stands for the old owner that has not yet noticed a failover.
	must(s.client.PutSource(t.Context(), client.Source{Name: "rival", Topic: "shipments", Outbox: &client.OutboxSource{URL: s.url}}))

	writing, stopWriting := context.WithTimeout(t.Context(), 3*patience)
	var running sync.WaitGroup
	defer running.Wait()
	defer stopWriting()
	for range writers {
		running.Go(func() {
			// Failures are expected. The table of parcels says what committed.
			for i := 0; writing.Err() == nil; i++ {
				time.Sleep(2 * time.Millisecond)
				if tx, err := s.Begin(); err == nil {
					if _, err := tx.Exec(advance, i%parcels); err == nil && i%7 != 0 {
						_ = tx.Commit()
					}
					_ = tx.Rollback()
				}
			}
		})
	}
	events := func() int64 { return must(s.client.Topic(t.Context(), "shipments")).Stats.Events }
	flow := func() {
		from := events()
		await(t, "events to flow", func() bool { return events() >= from+stepsBetweenFaults })
	}
	for _, stopPostgres := range []func(){postgres.Crash, postgres.Stop} {
		flow()
		check(s.waybill.Restart(t.Context()))
		flow()
		stopPostgres()
		func() {
			defer func() { check(postgres.Start(context.Background())) }()
			s.awaitFailing("")
		}()
	}
	flow()
	stopWriting()
	running.Wait()
	s.SetMaxIdleConns(0) // Some may have died unused.

	steps := map[string]int{}
	for _, d := range s.take(s.count("parcels, generate_series(1, step)")) {
		if steps[d.Key]++; string(d.Body) != strconv.Itoa(steps[d.Key]) {
			t.Fatalf("parcel %s got step %s where %d was due", d.Key, d.Body, steps[d.Key])
		}
	}
	for key, step := range steps {
		equal(t, "parcels that match their events", s.count(fmt.Sprintf("parcels WHERE id = %s AND step = %d", key, step)), 1)
	}
	s.wantNoMore()
	s.awaitRunning()
}

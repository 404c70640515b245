package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/broker/salvage"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
	"waybill/internal/store/archive/faulty"
)

// spoil flips a bit in some rows of a kind, by their places among them.
func (f *fixture) spoil(kind rows.Kind, places ...int) {
	f.reopenAfter(func(s store.Store) {
		var batch store.Batch
		all := f.rowsOf(s, kind)
		for _, i := range places {
			all[i].Value[len(all[i].Value)/2] ^= 1
			batch.Set(all[i].Key, all[i].Value)
		}
		f.ok(s.Commit(f.Context(), &batch))
	})
}

// drainPastReloads acks all that a subscription has.
func (f *fixture) drainPastReloads(subscription string) (all []delivery.Delivery) {
	f.Helper()
	for {
		reloaded := f.ns.Changed()
		got, err := f.ns.Workers.Receive(f.Context(), subscription, delivery.ReceiveOptions{Max: 100, AutoAck: true})
		if all = append(all, got...); errors.Is(err, errs.ErrUnavailable) {
			select {
			case <-reloaded:
			case <-time.After(time.Second):
			}
		} else if f.ok(err); len(got) == 0 && f.ns.Tick(f.Context()) == nil {
			return all
		}
	}
}

func (f *fixture) checked() (report broker.CheckReport) {
	f.Helper()
	f.reopenAfter(func(s store.Store) {
		var err error
		report, err = broker.Check(f.Context(), s)
		f.ok(err)
	})
	return report
}

func (f *fixture) wantDeadLetters(subscription string, want int64) {
	f.Helper()
	equal(f, "deliveries", len(f.drainPastReloads(subscription)), 0)
	equal(f, "dead letters", f.checked().DeadLetters, want)
}

func (f *fixture) wantLosses(want ...string) {
	f.Helper()
	losses, err := f.ns.Logs.Losses()
	f.ok(err)
	if len(losses) != len(want) {
		f.Fatalf("the losses are %+v, want %q", losses, want)
	}
	for _, text := range want {
		if !strings.Contains(fmt.Sprint(losses), text) {
			f.Errorf("the losses are %+v, want %q", losses, text)
		}
	}
}

func (f *fixture) sendChunks(chunks, each, keys int) (sent []broker.Placement) {
	for i := range chunks {
		sent = append(sent, f.send(numbered(i*each, each, keys)...)...)
	}
	return sent
}

func TestADamagedChunkCostsOnlyItsEvents(t *testing.T) {
	for name, age := range map[string]time.Duration{"retained": time.Hour, "only pinned": 0} {
		t.Run(name, func(t *testing.T) {
			f := start(t, broker.Options{})
			f.topic("t", func(t *catalog.Topic) { t.Retention.Age = age })
			f.topic("morgue", nil)
			f.subscribe("s", func(s *catalog.Subscription) { s.Forward = &catalog.Forward{Topic: "morgue"} })
			f.sendChunks(8, 10, 0)
			f.advance(0)
			f.spoil(rows.Chunk, 0, 3, 4, 7)
			equal(f, "deliveries", len(f.drainPastReloads("s")), 40)
			f.wantDeadLetters("s", 40)
			f.wantLosses("offsets 0 to 9 of topic t,", "offsets 30 to 49 of", "offsets 70 to 79 of")
		})
	}
}

func TestCompactionAndTheKeyIndexPassADamagedChunk(t *testing.T) {
	f := start(t, broker.Options{StretchEvents: 20})
	sent := f.sendChunks(6, 10, 10)
	f.spoil(rows.Chunk, 2)
	f.advance(indexAge)
	f.wantFound(byKey("k3"), sent[53], sent[43], sent[33], sent[13], sent[3])
	f.spoil(rows.Chunk, 4)
	f.topic("t", func(t *catalog.Topic) { t.Compact = true })
	f.advance(time.Minute)
	f.advance(time.Minute)
	equal(f, "events", f.checked().Events, 10)
	f.wantLosses("offsets 20 to 29", "offsets 40 to 49")
}

func TestADamagedPageCostsOnlyItsRecords(t *testing.T) {
	for _, page := range []int{0, 5, 9} {
		t.Run(fmt.Sprint("page ", page), func(t *testing.T) {
			f := start(t, broker.Options{Window: 300})
			f.subscribe("s", func(s *catalog.Subscription) { s.HoldOnDeadLetter = false })
			f.subscribe("other", nil)
			f.sendChunks(10, 128, 20)
			f.advance(0)
			f.spoil(rows.Page, page)
			delivered, last := f.drainPastReloads("s"), map[string]uint64{}
			for _, d := range delivered {
				if key := string(d.Event.Key); d.Event.ID.Seq > last[key] {
					last[key] = d.Event.ID.Seq
				} else {
					t.Fatalf("event %s overtook an earlier one of its key", d.Event.Body)
				}
			}
			equal(f, "deliveries", len(delivered), 1280-128)
			f.wantDeadLetters("s", 128)
			f.wantLosses("128 are now dead letters")
			equal(f, "the other's deliveries", len(f.drainPastReloads("other")), 1280)
		})
	}
}

func TestADamagedPageWithALeaseDoesNotKeepANamespaceShut(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	id := f.publish("a1", "a2")[0].ID
	f.expect("s", "a1")
	f.spoil(rows.Page, 0)
	equal(f, "the state", f.record("s", id).State, ledger.DeadLettered)
	f.publish("a3", "b1")
	f.expect("s", "b1")
	equal(f, "dead letters", f.checked().DeadLetters, 2)
}

func TestADamagedPageOfHistoryCostsNoDelivery(t *testing.T) {
	f := start(t, broker.Options{})
	f.keepFor(time.Minute)
	f.send(numbered(0, 1000, 0)...)
	f.drain("s")
	f.spoil(rows.Page, 3)
	f.clock.Advance(2 * time.Minute)
	f.wantDeadLetters("s", 0)
	f.wantLosses("385 to 512")
	f.advance(0)
	f.wantRows("after their retention", map[rows.Kind]int{rows.Page: 0})
}

func TestADamagedPageWhoseEventsAreLostInTheArchiveStopsNothingElse(t *testing.T) {
	f := startArchived(t)
	f.subscribe("s", nil)
	f.fillAndMove()
	objects := f.objects("")
	for name := range objects {
		f.ok(f.s3.Direct.Delete(t.Context(), name))
	}
	f.spoil(rows.Page, 0)
	for deadline := time.After(time.Minute); ; {
		reloaded := f.ns.Changed()
		// The damage comes back as an error once the mend has been put off.
		if err := f.ns.Tick(f.Context()); errors.Is(err, delivery.ErrPageDamaged) && f.ns.Err() == nil {
			break
		}
		select {
		case <-reloaded:
		case <-time.After(100 * time.Millisecond):
		case <-deadline:
			t.Fatal("the namespace stayed shut:", f.ns.Err())
		}
	}
	f.publish("a1")
	f.wantLosses("until the archive gives")

	for name, content := range objects {
		f.ok(f.s3.Direct.Put(t.Context(), name, content))
	}
	for deadline := time.Now().Add(time.Minute); f.ns.Tick(f.Context()) != nil; time.Sleep(50 * time.Millisecond) {
		equal(f.fixture, "time is left", time.Now().Before(deadline), true)
	}
	equal(f.fixture, "deliveries", len(f.drainPastReloads("s")), archivedEvents-128+1)
}

func TestADamagedChunkWaitsForAnArchiveThatIsDown(t *testing.T) {
	f := startArchived(t)
	f.fill()
	f.spoil(rows.Chunk, 3, 5)
	f.s3.Set(faulty.Down)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, _, err := f.ns.Logs.Read(ctx, "t", 0, 60, 1)
	f.fails(err, errs.ErrUnavailable)
	f.s3.Set(faulty.None)
	f.wantWholeLog()
	f.wantLosses()
}

func TestASalvageTakesChunksFromTheArchive(t *testing.T) {
	for name, rest := range map[string]time.Duration{"copied": 0, "moved": 3 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			f := startArchived(t)
			f.fill()
			if f.advance(rest); rest == 0 {
				f.spoil(rows.Chunk, 3)
			}
			f.salvage(func(s store.Store) salvage.Source {
				tiered, err := f.opts.Archive.Open(t.Context(), "default", s)
				f.ok(err)
				f.opts.Archive = nil
				return salvage.Source{Store: tiered, Spare: tiered.Spare}
			})
			f.wantWholeLog()
			f.wantLosses()
		})
	}
}

// salvage goes on with a salvaged copy.
func (f *fixture) salvage(source func(store.Store) salvage.Source) {
	copied := brokertest.NewCrashableDisk(f.T)
	f.offline(func(s store.Store) {
		to, err := copied.Open(f.Context())
		f.ok(err)
		_, err = salvage.Namespace(f.Context(), source(s), to, nil)
		f.ok(err)
	})
	f.disk = copied
	f.open()
}

// failingReads gives an error for as many reads of chunks and pages as failures says.
type failingReads struct {
	store.Store
	failures *atomic.Int64
	err      error
}

func (s failingReads) fails(key []byte) bool {
	return len(key) > 1 && bytes.ContainsAny(key[:1], "cg") && s.failures.Add(-1) >= 0
}

func (s failingReads) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	if s.fails(keys[0]) {
		return nil, s.err
	}
	return s.Store.Get(ctx, keys...)
}

func (s failingReads) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	if s.fails(r.From) {
		return nil, s.err
	}
	return s.Store.Scan(ctx, r)
}

func TestAPassingErrorIsNotTakenForDamage(t *testing.T) {
	for name, c := range map[string]struct {
		err      error
		failures int64
	}{"an outage": {errors.New("input/output error"), 2}, "one bad read": {store.ErrCorrupt, 1}} {
		t.Run(name, func(t *testing.T) {
			f := start(t, broker.Options{})
			f.subscribe("s", nil)
			f.sendChunks(3, 10, 0)
			f.ok(f.ns.Close())
			failures, disk := &atomic.Int64{}, f.disk
			f.disk = brokertest.Reopening(func(ctx context.Context) (store.Store, error) {
				s, err := disk.Open(ctx)
				return failingReads{s, failures, c.err}, err
			})
			failures.Store(c.failures)
			f.open()
			equal(f, "deliveries after pages failed", len(f.drainPastReloads("s")), 30)
			f.sendChunks(3, 10, 0)
			f.checked()
			f.advance(0)
			failures.Store(c.failures)
			equal(f, "deliveries after chunks failed", len(f.drainPastReloads("s")), 30)
			f.wantLosses()
		})
	}
}

// A bad block of keys can take any run of rows.
func TestASalvagedNamespaceIsWholeWhicheverKindsOfRowAreLost(t *testing.T) {
	for _, kinds := range []string{"", "b", "c", "g", "h", "i", "m", "n", "oqw", "p", "s", "t", "dgh", "gho", "imnop", "mnopqstw", "bcdeghimn"} {
		t.Run("without "+kinds, func(t *testing.T) {
			f := start(t, broker.Options{Window: 200})
			f.subscribe("s", nil)
			f.sendChunks(6, 128, 50)
			f.nack("s", ledger.InvalidPayload, f.receive("s", 3)...)
			f.advance(0)
			f.salvage(func(s store.Store) salvage.Source {
				var batch store.Batch
				for _, letter := range []byte(kinds) {
					kind := rows.Kind(letter)
					batch.DeleteRange(kind.All(), kind.All().End())
				}
				f.ok(s.Commit(f.Context(), &batch))
				return salvage.Source{Store: s}
			})
			report := f.checked()
			if !strings.Contains(kinds, "c") {
				equal(f, "events", report.Events, 768)
				equal(f, "unsettled records", report.Pending+report.DeadLetters, 768)
			}
			f.topic("new", nil)
			_, err := f.ns.Publish(f.Context(), broker.Publication{Topic: "new", Events: []event.Event{{}}})
			f.ok(err)
			if !strings.Contains(kinds, "s") {
				f.drainPastReloads("s")
			}
			f.checked()
		})
	}
}

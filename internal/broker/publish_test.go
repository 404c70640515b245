package broker_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/core/topic"
	"waybill/internal/event"
	"waybill/internal/store"
)

func TestConcurrentRepeatsOfADedupKeyStoreOneEvent(t *testing.T) {
	f := start(t, broker.Options{})
	var publishers sync.WaitGroup
	var fresh atomic.Int32
	for range 20 {
		publishers.Go(func() {
			placed, err := f.ns.Publish(f.Context(), broker.Publication{Topic: "t", Events: []event.Event{{DedupKey: "k"}, {DedupKey: "k"}}})
			if err != nil || placed[0].ID != placed[1].ID {
				t.Error(placed, err)
			} else if !placed[0].Duplicate {
				fresh.Add(1)
			}
		})
	}
	publishers.Wait()
	equal(f, "fresh", fresh.Load(), 1)
	f.crash()
	f.advance(24*time.Hour - time.Millisecond)
	equal(f, "within the window", f.send(event.Event{DedupKey: "k"})[0].Duplicate, true)
	f.advance(time.Millisecond)
	equal(f, "after it", f.send(event.Event{DedupKey: "k"})[0].Duplicate, false)
}

func TestPublishIsAllOrNothing(t *testing.T) {
	var short atomic.Bool
	f := start(t, broker.Options{DiskShort: short.Load})
	good := broker.Publication{Topic: "t", Events: numbered(0, 3, 0)}
	for want, bad := range map[error]broker.Publication{
		errs.ErrNotFound: {Topic: "missing", Events: numbered(0, 1, 0)},
		errs.ErrTooLarge: {Topic: "t", Events: []event.Event{{Body: make([]byte, event.MaxBodyBytes+1)}}},
		errs.ErrInvalid:  {Topic: "t", Events: []event.Event{{Delay: -1}}},
	} {
		_, err := f.ns.Publish(f.Context(), good, bad)
		f.fails(err, want)
	}
	short.Store(true)
	_, err := f.ns.Publish(f.Context(), good)
	f.fails(err, errs.ErrDiskShort)
	f.advance(0)
	equal(f, "end", f.bounds().End, 0)
}

func TestProducerSequencesSurviveACrash(t *testing.T) {
	f := start(t, broker.Options{})
	produce := func(epoch int16, sequence int32) ([]broker.Placement, error) {
		return f.ns.Publish(f.Context(), broker.Publication{
			Topic: "t", HasPartition: true, Events: numbered(0, 2, 0), Producer: &topic.Producer{ID: 7, Epoch: epoch, FirstSequence: sequence},
		})
	}
	for _, sequence := range []int32{0, 2} {
		_, err := produce(1, sequence)
		f.ok(err)
	}
	f.crash()
	placed, err := produce(1, 2)
	f.ok(err)
	equal(f, "repeat's offset", placed[0].ID.Offset, 2)
	_, err = produce(1, 6)
	f.fails(err, errs.ErrSequenceGap)
	_, err = produce(0, 4)
	f.fails(err, errs.ErrProducerFenced)
	equal(f, "end", f.bounds().End, 4)
}

func TestRoutingThroughOtherTopics(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("rest", func(t *catalog.Topic) { t.Routing = route.Fanout })
	f.topic("eu", func(t *catalog.Topic) { t.Bindings = []route.Binding{{Topic: "t", Pattern: "eu.#"}} })
	f.topic("copy", func(t *catalog.Topic) { t.Collect, t.Bindings = true, []route.Binding{{Topic: "eu"}} })
	f.topic("t", func(t *catalog.Topic) { t.Alternate, t.Bindings = "rest", []route.Binding{{Topic: "eu"}} }) // a loop
	f.subscribe("both ways", func(s *catalog.Subscription) {
		s.Bindings = []route.Binding{{Topic: "eu"}, {Topic: "t", Pattern: "*.paid"}, {Topic: "t", Pattern: "eu.*"}}
	})
	f.crash()
	f.send(event.Event{Type: "eu.paid", Body: []byte("1")}, event.Event{Type: "us.sent", Body: []byte("2")})
	f.expect("both ways", "1")
	for topic, want := range map[string]string{"rest": "2", "copy": "1"} {
		f.subscribe(topic, func(s *catalog.Subscription) { s.Start, s.Bindings = catalog.Earliest, []route.Binding{{Topic: topic}} })
		f.expect(topic, want)
	}
}

func TestForwardedDeadLetters(t *testing.T) {
	f := start(t, broker.Options{})
	queue := func(name, to string, ttl time.Duration) {
		f.subscribe(name, func(s *catalog.Subscription) {
			*s = catalog.NewQueue(name)
			s.Forward, s.TTL, s.HasTTL = &catalog.Forward{Subscription: to}, ttl, ttl > 0
		})
	}
	send := func(to string) event.ID {
		placed, err := f.ns.Publish(f.Context(), broker.Publication{Subscription: to, Events: numbered(0, 1, 0)})
		f.ok(err)
		return placed[0].ID
	}
	queue("work", "wait", 0)
	queue("wait", "work", time.Minute)
	id := send("work")
	for range 2 {
		f.nack("work", ledger.InvalidPayload, f.expect("work", "0")...)
		f.crash()
		f.advance(0)
		f.advance(time.Minute)
	}
	deaths := f.expect("work", "0")[0].Event.Deaths
	equal(f, "deaths", len(deaths), 2)
	equal(f, "latest", deaths[0].Reason, event.DeathExpired)
	equal(f, "rejections", deaths[1].Count, 2)
	equal(f, "first event", deaths[1].Event, id)
	equal(f, "forwarded", f.record("work", id).Forwarded, true)

	queue("loop", "loop", time.Second)
	send("loop")
	f.advance(time.Second)
	equal(f, "discarded, not circling", f.stats("loop").Discarded, 1)

	queue("nowhere", "missing", 0)
	send("nowhere")
	f.nack("nowhere", ledger.InvalidPayload, f.expect("nowhere", "0")...)
	f.advance(23 * time.Hour)
	equal(f, "kept", f.stats("nowhere").DeadLettered, 1)
	f.advance(time.Hour)
	equal(f, "discarded after record_retention", f.stats("nowhere").Discarded, 1)
}

// faultyDisk runs fault in place of each commit while it is set.
type faultyDisk struct {
	brokertest.Disk
	fault atomic.Pointer[func(commit func() error) error]
}

type faultyStore struct {
	store.Store
	disk *faultyDisk
}

func (d *faultyDisk) Open(ctx context.Context) (store.Store, error) {
	s, err := d.Disk.Open(ctx)
	return faultyStore{s, d}, err
}

func (s faultyStore) Commit(ctx context.Context, batch *store.Batch) error {
	commit := func() error { return s.Store.Commit(ctx, batch) }
	if fault := s.disk.fault.Swap(nil); fault != nil {
		return (*fault)(commit)
	}
	return commit()
}

func (f *fixture) onNextCommit(fault func(commit func() error) error) {
	disk := &faultyDisk{Disk: f.disk}
	f.disk = disk
	f.crash()
	f.advance(0)
	disk.fault.Store(&fault)
}

func TestFailedCommitReloadsAndARetryIsSafe(t *testing.T) {
	for name, stored := range map[string]bool{"answer lost": true, "write lost": false} {
		t.Run(name, func(t *testing.T) {
			f := start(t, broker.Options{})
			f.subscribe("s", nil)
			f.onNextCommit(func(commit func() error) error {
				if stored {
					_ = commit()
				}
				return errors.New("the link dropped")
			})
			pub := func() broker.Publication {
				return broker.Publication{Topic: "t", DedupKey: "k", Events: numbered(0, 2, 0)}
			}
			_, err := f.ns.Publish(f.Context(), pub())
			f.fails(err, errs.ErrOutcomeUnknown)
			for changed := f.ns.Changed(); f.ns.Err() != nil; changed = f.ns.Changed() {
				<-changed
			}
			placed, err := f.ns.Publish(f.Context(), pub())
			f.ok(err)
			equal(f, "duplicate", placed[1].Duplicate, stored)
			f.expect("s", "0", "1")
		})
	}
}

func TestNothingIsVisibleBeforeItsSync(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	written, synced := make(chan struct{}), make(chan struct{})
	f.onNextCommit(func(commit func() error) error {
		err := commit()
		close(written)
		<-synced
		return err
	})
	consumer := f.attach("s", delivery.ConsumerOptions{})
	before := f.ns.Stats().Commits
	placed, commit, err := f.ns.Begin(f.Context(), broker.Step{Publications: []broker.Publication{{Topic: "t", Events: numbered(0, 1, 0)}}})
	f.ok(err)
	<-written
	ended, cancel := context.WithCancel(f.Context())
	cancel()
	f.fails(commit.Wait(ended), context.Canceled)
	_, err = consumer.Next(ended)
	f.fails(err, context.Canceled)
	_, _, err = f.ns.Logs.Event(f.Context(), placed[0].ID)
	f.fails(err, errs.ErrNotFound)
	equal(f, "end", f.bounds().End, 0)
	close(synced)
	f.next(consumer, "0")
	equal(f, "commits for the publish and its claim", f.ns.Stats().Commits-before, 1)
}

func TestDamageIsNamed(t *testing.T) {
	for name, kind := range map[string]byte{"chunk": 'c', "page": 'g'} {
		for how, spoil := range map[string]func(*store.Batch, store.Row){
			"flipped": func(b *store.Batch, row store.Row) { row.Value[3] ^= 1; b.Set(row.Key, row.Value) },
			"missing": func(b *store.Batch, row store.Row) { b.Delete(row.Key) },
		} {
			t.Run(name+" "+how, func(t *testing.T) {
				f := start(t, broker.Options{})
				f.subscribe("s", nil)
				f.publish("a1")
				f.ok(f.ns.Close())
				s, err := f.disk.Open(f.Context())
				f.ok(err)
				rows, err := s.Scan(f.Context(), store.Range{From: []byte{kind}, MaxRows: 1})
				f.ok(err)
				var batch store.Batch
				spoil(&batch, rows[0])
				f.ok(s.Commit(f.Context(), &batch))
				_, err = broker.Check(f.Context(), s)
				f.fails(err, errs.ErrDamaged)
				f.open()
				f.wantDeadLetters("s", 1)
			})
		}
	}
}

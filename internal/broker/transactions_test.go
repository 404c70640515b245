package broker_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/broker/transactions"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/core/txn"
	"waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
)

// transactor is a producer that follows KIP-890.
type transactor struct {
	f *fixture
	transactions.Caller
}

const transactionTimeout = time.Minute

func (f *fixture) transactor(name string) *transactor {
	f.Helper()
	given, err := f.ns.Transactions.Start(f.Context(), name, transactionTimeout, txn.NoProducer)
	f.ok(err)
	return &transactor{f, transactions.Caller{Name: name, Producer: given, Implicit: true}}
}

func (p *transactor) trySend(topic string, partition int32, events []event.Event) ([]broker.Placement, error) {
	pointers := make([]*event.Event, len(events))
	for i := range events {
		pointers[i] = &events[i]
	}
	plain := kafkatest.Batches(event.AppendKafka(nil, pointers, 0))[0]
	batch := kafkatest.Batch(func(b *kmsg.RecordBatch) { *b = plain; kafkatest.InTransaction(p.ID, p.Epoch, 0)(b) })
	return p.f.ns.Publish(p.f.Context(), broker.Publication{
		Topic: topic, Partition: partition, HasPartition: true, Events: events, Kafka: batch, Transaction: &p.Caller,
	})
}

func (p *transactor) send(partition int32, events []event.Event) []broker.Placement {
	p.f.Helper()
	placements, err := p.trySend("t", partition, events)
	p.f.ok(err)
	return placements
}

// write sends bodies such as "a1", whose first letter is the key, to the first partition of "t".
func (p *transactor) write(bodies ...string) []broker.Placement {
	p.f.Helper()
	events := make([]event.Event, len(bodies))
	for i, body := range bodies {
		events[i] = event.Event{Key: []byte(body[:1]), Body: []byte(body)}
	}
	return p.send(0, events)
}

func (p *transactor) end(commit bool) {
	p.f.Helper()
	var err error
	p.Producer, err = p.f.ns.Transactions.End(p.f.Context(), p.Caller, commit)
	p.f.ok(err)
}

func (p *transactor) stage(group, topic string, offset int64) {
	p.f.Helper()
	position := groups.Position{TopicPartition: groups.TopicPartition{Topic: topic}, Offset: offset}
	stored, err := p.f.ns.Transactions.BeginStageOffsets(p.f.Context(), p.Caller, group, []groups.Position{position})
	p.f.ok(err)
	p.f.ok(stored.Wait(p.f.Context()))
}

// readLog returns the bodies that a reader of the log through another door gets.
func (f *fixture) readLog(topic string) string {
	f.Helper()
	var all []string
	for q, more := (log.Query{Limit: log.MaxPage}), true; more; {
		page, err := f.ns.Logs.Events(f.Context(), topic, q)
		f.ok(err)
		for _, ev := range page.Events {
			all = append(all, string(ev.Body))
		}
		q.Cursor, more = page.Next, page.More
	}
	return strings.Join(all, " ")
}

func (f *fixture) wantUnseen(subscription string, id event.ID) {
	f.Helper()
	_, _, eventErr := f.ns.Logs.Event(f.Context(), id)
	_, traceErr := f.ns.Records.Trace(f.Context(), id)
	records, _, err := f.ns.Records.List(f.Context(), subscription, delivery.Filter{Event: &id}, 0, 0)
	if f.ok(err); !errors.Is(eventErr, errs.ErrNotFound) || !errors.Is(traceErr, errs.ErrNotFound) || len(records) > 0 {
		f.Fatalf("the event gave %v, its trace %v, and its records %v", eventErr, traceErr, records)
	}
}

func TestATransactionIsHiddenAndHoldsItsKeysAcrossPowerLosses(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	f.publish("z0")
	f.ack("s", f.expect("s", "z0")...)
	kept, dropped := f.transactor("kept"), f.transactor("dropped")
	open := kept.write("a1", "b1")[0].ID
	doomed := dropped.write("c1")[0].ID
	later := f.publish("a2", "c2", "d1")

	for range 2 {
		equal(f, "the log", f.readLog("t"), "z0")
		f.wantUnseen("s", open)
		equal(f, "the wait of a later event of the key", f.record("s", later[0].ID).WaitingOn, ledger.OnKey)
		equal(f, "the pending count", f.stats("s").Pending, 3)
		f.crash()
		f.advance(0)
	}
	f.ack("s", f.expect("s", "d1")...)
	discarded, err := f.ns.Records.Discard(f.Context(), "s", delivery.Filter{Key: []byte("b")}, false)
	f.ok(err)
	equal(f, "what a discard finds", discarded, 0)

	dropped.end(false)
	f.crash()
	f.ack("s", f.expect("s", "c2")...)
	kept.end(true)
	f.crash()
	f.ack("s", f.expect("s", "a1", "b1")...)
	f.ack("s", f.expect("s", "a2")...)
	f.wantUnseen("s", doomed)
	equal(f, "the log", f.readLog("t"), "z0 a1 b1 a2 c2 d1")
	equal(f, "the discarded count", f.stats("s").Discarded, 0)
	equal(f, "the rows of open transactions", f.countRows(rows.OpenTransaction, rows.Uncommitted), 0)

	f.advance(8 * 24 * time.Hour)
	f.advance(2 * 24 * time.Hour)
	equal(f, "the rows left after retention", f.countRows(rows.Abort, rows.Transactor, rows.Chunk, rows.Page, rows.Pin), 0)
}

func TestACommittedEventBehindAnOpenTransactionIsDeliveredAndFound(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	slow, quick := f.transactor("slow"), f.transactor("quick")
	slow.write("a1")
	aborted := quick.write("b1")[0].ID
	quick.end(false)
	committed := quick.write("b2")[0].ID
	quick.end(true)
	quick.write("b3")
	f.expect("s", "b2")
	equal(f, "its record's key", string(f.record("s", committed).Key), "b")
	f.wantUnseen("s", aborted)
}

func TestTheLastEventsOfALogAreItsLastCommittedOnes(t *testing.T) {
	f := start(t, broker.Options{})
	p := f.transactor("p")
	for i, body := range []string{"a1", "b1", "c1", "d1"} {
		p.write(body)
		p.end(i != 2)
	}
	p.write("e1", "e2", "e3")
	page, err := f.ns.Logs.Events(f.Context(), "t", log.Query{Last: 2, Limit: 2})
	f.ok(err)
	equal(f, "their number", len(page.Events), 2)
	equal(f, "their bodies", string(page.Events[0].Body)+" "+string(page.Events[1].Body), "b1 d1")
}

func TestAReplayAndALateStartGetOnlyWhatCommits(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("early", nil)
	p, q := f.transactor("p"), f.transactor("q")
	p.write("a1")
	p.end(false)
	p.write("a2")
	p.end(true)
	p.write("b1")
	q.write("c1")
	f.publish("b2", "c2", "d1")
	equal(f, "delivered live", fmt.Sprint(bodies(f.drain("early"))), "[a2 d1]")

	f.advance(time.Second)
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "early", delivery.Replay{From: catalog.Earliest}))
	f.subscribe("late", func(s *catalog.Subscription) { s.Start = catalog.Earliest })
	for _, name := range []string{"early", "late"} {
		equal(f, name, fmt.Sprint(bodies(f.drain(name))), "[a2 d1]")
	}
	f.crash()
	p.end(true)
	q.end(false)
	for _, name := range []string{"early", "late"} {
		equal(f, name, fmt.Sprint(bodies(f.drain(name))), "[b1 c2 b2]")
	}
}

func TestACopyInACollectingTopicSharesItsTransaction(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("copies", func(t *catalog.Topic) { t.Collect, t.Bindings = true, []route.Binding{{Topic: "t"}} })
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "copies"}} })
	p := f.transactor("p")
	p.write("a1", "b1")
	equal(f, "the copies", f.readLog("copies"), "")
	f.expect("s")
	p.end(false)
	p.write("a2")
	f.crash()
	p.end(true)
	equal(f, "the copies", f.readLog("copies"), "a2")
	f.expect("s", "a2")
}

func TestATransactionTimesOutAndItsProducerIsFenced(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	p := f.transactor("p")
	p.write("a1")
	f.publish("a2")
	f.advance(transactionTimeout - time.Second)
	f.crash()
	f.expect("s")
	f.advance(time.Second)
	f.expect("s", "a2")
	_, writeErr := p.trySend("t", 0, numbered(0, 1, 0))
	_, commitErr := f.ns.Transactions.End(f.Context(), p.Caller, true)
	if !errors.Is(writeErr, txn.ErrFenced) || !errors.Is(commitErr, txn.ErrFenced) {
		t.Fatalf("a write gave %v, and a commit %v", writeErr, commitErr)
	}
	equal(f, "the log", f.readLog("t"), "a2")
}

func TestOffsetsMoveWithTheirTransaction(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("brief", nil)
	state := func(group string) string {
		unstable, err := f.ns.Transactions.Unstable(f.Context(), group)
		f.ok(err)
		g, err := f.ns.Groups.Get(f.Context(), group)
		f.ok(err)
		var offsets []int64
		for _, o := range g.Offsets {
			offsets = append(offsets, o.Offset)
		}
		return fmt.Sprint(offsets, " ", len(unstable), " unstable")
	}
	p := f.transactor("p")
	p.stage("g", "t", 1)
	p.stage("g", "t", 2)
	p.stage("h", "t", 3)
	p.stage("h", "brief", 4)
	f.crash()
	equal(f, "while open", state("g"), "[] 1 unstable")
	f.ok(f.ns.Logs.DeleteTopic(f.Context(), "brief", false, nil))
	f.topic("brief", nil)
	p.end(true)
	equal(f, "committed", state("g")+", "+state("h"), "[2] 0 unstable, [3] 0 unstable")

	p.stage("g", "t", 5)
	p.end(false)
	f.crash()
	equal(f, "aborted", state("g"), "[2] 0 unstable")

	p.stage("g", "t", 6)
	f.advance(time.Second)
	f.ok(f.ns.Groups.CommitOffsets(f.Context(), "g", groups.Position{TopicPartition: groups.TopicPartition{Topic: "t"}, Offset: 7}))
	p.end(true)
	equal(f, "overtaken", state("g"), "[7] 0 unstable")
}

func TestATransactionOutlivesItsTopicAndItsSubscription(t *testing.T) {
	f := start(t, broker.Options{Window: 100})
	f.topic("other", nil)
	f.subscribe("stays", nil)
	f.subscribe("goes", nil)
	p := f.transactor("p")
	p.send(0, numbered(0, 1000, 10))
	_, err := p.trySend("other", 0, numbered(0, 1, 0))
	f.ok(err)
	_, err = f.ns.Subscriptions.Delete(f.Context(), "goes", delivery.DeleteGuard{AtMost: new(int64(0))})
	f.ok(errors.Join(err, f.ns.Logs.DeleteTopic(f.Context(), "t", false, nil), f.ns.Logs.DeleteTopic(f.Context(), "other", false, nil)))
	for range 3 {
		f.advance(time.Second)
	}
	p.end(true)
	equal(f, "delivered", len(f.drain("stays")), 1000)
	for range 3 {
		f.advance(time.Second)
	}
	equal(f, "the rows left", f.countRows(rows.OpenTransaction, rows.Uncommitted, rows.Chunk, rows.Pin), 0)
}

func TestAbortsOutlastTheStartOfTheLog(t *testing.T) {
	f := start(t, broker.Options{})
	p := f.transactor("p")
	p.write("a1")
	p.end(false)
	p.write("b1", "b2")
	p.end(true)
	p.write("c1", "c2")
	p.end(false)
	f.publish("d1")
	for _, c := range []struct {
		start  int64
		log    string
		aborts int
	}{{3, "b2 d1", 1}, {6, "d1", 1}, {8, "d1", 0}} {
		_, err := f.ns.Logs.Truncate(f.Context(), "t", 0, c.start)
		f.ok(err)
		f.advance(0)
		equal(f, "the log", f.readLog("t"), c.log)
		equal(f, "the stored aborts", f.countRows(rows.Abort), c.aborts)
		equal(f, "the log after a restart", f.readLog("t"), c.log)
	}
}

func TestALargeTransactionEndsInSlices(t *testing.T) {
	const batches, each = 6, 5000
	f := start(t, broker.Options{Window: 2000})
	f.subscribe("s", nil)
	p := f.transactor("p")
	for _, commit := range []bool{false, true} {
		for i := range batches {
			p.send(0, numbered(i*each, each, batches*each))
		}
		f.publish("z1")
		f.ack("s", f.expect("s", "z1")...)
		before := f.ns.Stats().Commits
		p.end(commit)
		f.advance(0)
		if commits := f.ns.Stats().Commits - before; commits < batches*each/8192 {
			t.Fatalf("it was worked off in %d commits", commits)
		}
	}
	equal(f, "pending", f.stats("s").Pending, batches*each)
	if held := f.stats("s").InMemory; held > 3*8192 {
		t.Fatalf("%d records are in memory", held)
	}
	equal(f, "the rows left", f.countRows(rows.Uncommitted), 0)
}

// modelEvent is an event whose body is its index in the model.
type modelEvent struct {
	key string
	// open is its transaction's producer until that ends.
	open    *transactor
	aborted bool
}

// The window is so small that nearly every record is parked. After each drain, a subscription must have
// had each committed event that no open one of its key comes before, once and in order, and no other.
func TestTransactionsMatchAModel(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, random := start(t, broker.Options{Window: 64}), rand.New(rand.NewPCG(seed, 0))
			f.topic("t", func(t *catalog.Topic) { t.Partitions = 2 })
			f.subscribe("s0", nil)
			producers := []*transactor{f.transactor("p"), f.transactor("q"), f.transactor("r")}
			var model []modelEvent
			received := map[string]map[string][]string{"s0": {}}
			draw := func(by *transactor) []event.Event {
				events, keys := numbered(len(model), 1+random.IntN(200), 0), []int{20, 400, 100_000}[random.IntN(3)]
				for i := range events {
					events[i].Key = fmt.Append(nil, random.IntN(keys))
					model = append(model, modelEvent{key: string(events[i].Key), open: by})
				}
				return events
			}
			end := func(p *transactor, commit bool) {
				commit = commit && slices.ContainsFunc(model, func(e modelEvent) bool { return e.open == p })
				p.end(commit)
				for i := range model {
					if model[i].open == p {
						model[i].open, model[i].aborted = nil, !commit
					}
				}
			}
			note := func(name string, deliveries []delivery.Delivery) {
				for _, d := range deliveries {
					received[name][string(d.Event.Key)] = append(received[name][string(d.Event.Key)], string(d.Event.Body))
				}
			}
			compare := func(name string) {
				note(name, f.drain(name))
				want, blocked := map[string][]string{}, map[string]bool{}
				for i, e := range model {
					if blocked[e.key] = blocked[e.key] || e.open != nil; !blocked[e.key] && !e.aborted {
						want[e.key] = append(want[e.key], fmt.Sprint(i))
					}
				}
				for key := range blocked {
					if !slices.Equal(received[name][key], want[key]) {
						t.Fatalf("%s, key %s: got %v, want %v", name, key, received[name][key], want[key])
					}
				}
			}

			for range 60 {
				p, name := producers[random.IntN(len(producers))], fmt.Sprint("s", random.IntN(len(received)))
				switch choice := random.IntN(20); {
				case choice < 7:
					p.send(random.Int32N(2), draw(p))
				case choice < 10:
					f.send(draw(nil)...)
				case choice < 14:
					end(p, choice < 12)
				case choice < 16:
					some := f.receive(name, 100)
					note(name, some)
					f.ack(name, some...)
				case choice == 16:
					f.crash()
				case choice == 17 && len(received) < 2:
					f.subscribe("s1", func(s *catalog.Subscription) { s.Start = catalog.Earliest })
					received["s1"] = map[string][]string{}
				case choice == 18:
					compare(name)
				default:
					f.countRows()
				}
			}
			for _, p := range producers {
				end(p, true)
			}
			for name := range received {
				compare(name)
			}
			var committed []string
			for i, e := range model {
				if !e.aborted {
					committed = append(committed, fmt.Sprint(i))
				}
			}
			equal(f, "the log", f.readLog("t"), strings.Join(committed, " "))
			equal(f, "the rows left", f.countRows(rows.OpenTransaction, rows.Uncommitted, rows.Pin), 0)
		})
	}
}

// storedLog shows every record in the first partition of "t", as a reader of what is not committed gets them.
func (f *fixture) storedLog() string {
	f.Helper()
	batches, _, err := f.ns.Logs.Read(f.Context(), "t", 0, 0, 1<<20)
	f.ok(err)
	var all []string
	for _, b := range batches {
		events, err := b.Events()
		f.ok(err)
		for _, ev := range events {
			if b.Marker() {
				all = append(all, []string{"abort", "commit"}[ev.Key[3]])
			} else {
				all = append(all, showChange(ev))
			}
		}
	}
	return strings.Join(all, " ")
}

func TestCompactionGoesByWhatCommitted(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	p, slow := f.transactor("p"), f.transactor("slow")
	for _, c := range []struct {
		changes string
		commit  bool
	}{{"a1", true}, {"a2 b1 c1", true}, {"a3 b-", false}, {"c2", true}} {
		p.send(0, changes(c.changes))
		p.end(c.commit)
	}
	slow.send(0, changes("a4"))
	f.change("b2")
	equal(f, "before", f.storedLog(), "a1 commit a2 b1 c1 commit a3 b- abort c2 commit a4 b2")

	// Nothing past the open transaction supersedes anything, and each marker outlives its events.
	f.advance(transactionTimeout / 2)
	f.crash()
	equal(f, "the stored aborts", f.countRows(rows.Abort), 1)
	equal(f, "with a transaction open", f.storedLog(), "commit a2 b1 commit abort c2 commit a4 b2")
	equal(f, "the log", f.readLog("t"), "a2 b1 c2")

	slow.end(true)
	f.advance(2 * 24 * time.Hour)
	f.advance(2 * 24 * time.Hour)
	equal(f, "the stored aborts", f.countRows(rows.Abort), 0)
	equal(f, "in the end", f.storedLog(), "c2 commit a4 b2 commit")
	f.subscribe("s", func(s *catalog.Subscription) { s.Start = catalog.Earliest })
	f.expect("s", "c2", "a4", "b2")
}

func TestAMarkerOutlivesItsEventsEvenWithNoRetention(t *testing.T) {
	f := startCompacted(t, broker.Options{})
	f.topic("t", func(t *catalog.Topic) { t.Compaction.TombstoneRetention = new(time.Duration(0)) })
	p := f.transactor("p")
	p.send(0, changes("a1"))
	p.end(false)
	f.advance(20 * time.Second)
	equal(f, "at first", f.storedLog(), "abort")
	f.advance(time.Minute)
	equal(f, "a minute later", f.storedLog(), "")
}

func TestALongTransactionIsBlamedForTheRecordsBehindIt(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	label := func() string {
		d, err := admin.Diagnose(f.Context(), f.ns, "s")
		f.ok(err)
		return d.Label
	}
	p := f.transactor("slow")
	p.write("a1")
	f.publish("a2")
	equal(f, "at first", label(), "No workers")
	f.advance(40 * time.Second)
	equal(f, "later", label(), "Open transaction")
	p.end(true)
	equal(f, "after the commit", label(), "No workers")
}

package brokertest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// RunModel does random operations, clock jumps and power losses to a real namespace on an empty
// disk, and checks every answer against a simple reference. The seed fixes the operations.
func RunModel(t *testing.T, disk Disk, seed uint64, steps int) {
	m := &model{t: t, disk: disk, clock: NewClock(), random: rand.New(rand.NewPCG(seed, 0)), dedup: map[string]event.ID{}}
	// A small window, pool and cache put most of the backlog on disk. 32 KiB is one page.
	memory := []struct{ window, poolBytes int }{{1, 1 << 30}, {1_000_000, 1 << 30}, {150, 1 << 30}, {1_000_000, 32 << 10}, {600, 1 << 30}, {1_000_000, 1 << 20}}[seed%6]
	m.opts = broker.Options{Now: m.clock.Now, Window: memory.window, Pool: ledger.NewPool(int64(memory.poolBytes)), CacheBytes: pick(m, 1, 1<<20)}
	m.seesAll = memory.window == 1_000_000 && memory.poolBytes == 1<<30
	m.keys = pick(m, 3, 40)
	defer func() {
		_ = m.ns.Close()
		if t.Failed() {
			t.Logf("seed %d, memory %+v; the last steps: %q", seed, memory, m.trail[max(0, len(m.trail)-12):])
		}
	}()
	m.open()
	_, err := m.ns.Topics.Put(t.Context(), "t", func(topic *catalog.Topic, _ bool) error {
		topic.Partitions, topic.Retention.Age, topic.Retention.DedupWindow = 3, retention, 1000*time.Hour
		return nil
	})
	m.ok(err)
	m.subscribe(&refSubscription{name: "hold", ordered: true, hold: true}, false)
	m.subscribe(&refSubscription{name: "continue", ordered: true, pattern: "x"}, false)
	m.subscribe(&refSubscription{name: "unordered"}, false)
	m.subscribe(&refSubscription{name: "fair", ordered: pick(m, true, false), hold: true, fair: true}, false)
	m.subscribe(&refSubscription{name: "limited", ordered: true, hold: pick(m, true, false), pattern: "x", limit: 300}, false)

	var weighted []step
	for _, s := range allSteps {
		weighted = append(weighted, slices.Repeat([]step{s}, s.weight)...)
	}
	for range steps {
		next, s := pick(m, weighted...), pick(m, m.subscriptions...)
		m.trail = append(m.trail, next.name+" "+s.name)
		next.do(m, s)
		m.shed()
		m.checkStats()
	}
	m.drain()
}

type model struct {
	t      *testing.T
	disk   Disk
	clock  *Clock
	opts   broker.Options
	random *rand.Rand
	ns     *broker.Namespace
	keys   int
	trail  []string
	// seesAll is set if nothing is ever parked.
	seesAll bool

	events        []*refEvent
	dedup         map[string]event.ID
	subscriptions []*refSubscription
	// receipts holds all that were ever given, so that old ones are tried too.
	receipts map[*refSubscription][]delivery.Receipt
}

func pick[T any](m *model, from ...T) T { return from[m.random.IntN(len(from))] }

func (m *model) ok(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *model) require(holds bool, format string, args ...any) {
	m.t.Helper()
	if !holds {
		m.t.Fatalf(format, args...)
	}
}

func (m *model) open() {
	ns, err := broker.Open(m.t.Context(), "default", m.disk.Open, m.opts)
	m.ok(err)
	m.ns = ns
}

func (m *model) tick() { m.ok(m.ns.Tick(m.t.Context())) }

func (m *model) subscribe(s *refSubscription, earliest bool) {
	m.tick()
	m.put(s, earliest)
	m.subscriptions = append(m.subscriptions, s)
	if earliest {
		m.addRetained(s, catalog.Earliest, 0)
	}
}

func (m *model) put(s *refSubscription, earliest bool) {
	_, err := m.ns.Subscriptions.Put(m.t.Context(), s.name, func(settings *catalog.Subscription, _ bool) error {
		settings.Bindings = []route.Binding{{Topic: "t", Pattern: s.pattern}}
		settings.Ordered, settings.HoldOnDeadLetter, settings.Lease = s.ordered, s.hold, lease
		settings.Retry = catalog.Retry{Initial: backoff, Max: backoff, MaxAttempts: maxAttempts, MaxAge: catalog.Forever}
		settings.RecordRetention, settings.Limit = recordRetention, nil
		if s.fair {
			settings.FairBy = event.FieldKey
		}
		if s.limit > 0 {
			settings.Limit = &catalog.LengthLimit{Count: s.limit, Bytes: -1, Overflow: catalog.DropOldest}
		}
		if earliest {
			settings.Start = catalog.Earliest
		}
		return nil
	})
	m.ok(err)
}

// shed applies TTLs and limits. The oldest record may have to be read before it can be dropped.
func (m *model) shed() {
	for _, s := range m.subscriptions {
		if s.shed(m.ns.Now()) {
			m.tick()
		}
	}
}

func (m *model) retained(ev *refEvent) bool { return m.ns.Now().Sub(ev.at) < retention }

func (m *model) addRetained(s *refSubscription, from time.Time, generation uint32) {
	for _, ev := range m.events {
		if m.retained(ev) && !ev.at.Before(from) && s.wants(ev) {
			s.add(ev, m.ns.Now(), generation)
		}
	}
	m.tick()
}

// checkStats holds the counters to the reference, and the age to promise 7.
func (m *model) checkStats() {
	now := m.ns.Now()
	for _, s := range m.subscriptions {
		stats, err := m.ns.Subscriptions.Stats(s.name)
		m.ok(err)
		got := fmt.Sprint(stats.Pending, stats.InFlight, stats.DeadLettered, stats.Delivered, stats.OldestPendingAge, stats.Delayed, stats.InBackoff)
		want := fmt.Sprint(
			s.count(func(r *refRecord) bool { return r.state == ledger.Pending }),
			s.count(func(r *refRecord) bool { return r.leased }),
			s.count(func(r *refRecord) bool { return r.state == ledger.DeadLettered }),
			s.delivered, s.oldestAge(now),
			s.count(func(r *refRecord) bool { return r.asleep(now) && r.class == ledger.NoClass }),
			s.count(func(r *refRecord) bool { return r.asleep(now) && r.class != ledger.NoClass }))
		m.require(got == want, "%s: pending, in flight, dead, delivered, age, delayed and in backoff are %s, want %s", s.name, got, want)
	}
}

// checkRecords requires every record, but for those that have outlived both event and retention.
func (m *model) checkRecords(s *refSubscription) {
	waits := s.waits(m.ns.Now())
	listed := map[event.ID]delivery.Record{}
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		records, next, err := m.ns.Records.List(m.t.Context(), s.name, delivery.Filter{}, cursor, pick(m, 100, 1000))
		m.ok(err)
		for _, r := range records {
			listed[r.EventID] = r
		}
		cursor = next
	}
	for _, r := range s.records {
		got, found := listed[r.id]
		delete(listed, r.id)
		if !found && m.mayBeForgotten(r) {
			continue
		}
		m.require(found && got.State == r.state && got.Attempt == r.attempt && got.Generation == r.generation && got.ErrorClass == r.class,
			"%s: the record of %s is %+v, want %+v", s.name, r.body, got, *r)
		m.require(got.WaitingOn == waits[r], "%s: %s waits on %q, want %q", s.name, r.body, got.WaitingOn, waits[r])
		m.require(r.settled() || string(got.Key) == r.key, "%s: the event of unsettled %s is gone", s.name, r.body)
	}
	m.require(len(listed) == 0, "%s has records of nothing: %v", s.name, listed)
}

func (m *model) mayBeForgotten(r *refRecord) bool {
	return r.settled() && !m.retained(r.refEvent) && m.ns.Now().Sub(r.endedAt) >= recordRetention
}

// drain shows that nothing is stuck: with every obstacle lifted, all that is unsettled arrives.
func (m *model) drain() {
	for _, s := range m.subscriptions {
		s.paused, s.limit = [ledger.NumClasses]bool{}, 0
		m.put(s, false)
		m.ok(m.ns.Subscriptions.Resume(m.t.Context(), s.name, ledger.NoClass))
	}
	m.crash()
	m.moveClock(time.Minute)
	m.moveClock(time.Minute)
	m.shed()
	for _, s := range m.subscriptions {
		m.redriveWhere(s, "")
		for s.count(func(r *refRecord) bool { return !r.settled() }) > 0 {
			receipts := m.receiveUpTo(s, delivery.MaxReceive, false)
			m.require(len(receipts) > 0, "%s is stuck", s.name)
			m.ackAll(s, receipts)
		}
		m.checkRecords(s)
	}
	m.checkStats()
	// A jump in the midst of housekeeping finds a record's event still there, which puts the record off.
	m.moveClock(100 * recordRetention)
	m.moveClock(100 * recordRetention)
	report := m.checkStore()
	m.require(report.Events == 0 && report.Records == 0, "the store still holds %+v", report)
	m.require(m.opts.Pool.Bytes() == 0, "the pool is still charged %d bytes", m.opts.Pool.Bytes())
}

func (m *model) checkStore() broker.CheckReport {
	m.ok(m.ns.Close())
	s, err := m.disk.Open(m.t.Context())
	m.ok(err)
	report, err := broker.Check(m.t.Context(), s)
	m.ok(err)
	m.ok(s.Close())
	return report
}

package brokertest

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

type step struct {
	name   string
	weight int
	do     func(*model, *refSubscription)
}

var allSteps = []step{
	{"publish", 14, func(m *model, _ *refSubscription) { m.publish(false) }},
	{"publish, then lose power", 2, func(m *model, _ *refSubscription) { m.publish(true) }},
	{"receive", 14, func(m *model, s *refSubscription) { m.receiveUpTo(s, pick(m, 1, 5, 300), m.random.IntN(4) == 0) }},
	{"work", 20, func(m *model, s *refSubscription) { m.ackAll(s, m.receiveUpTo(s, pick(m, 3, 300), false)) }},
	{"ack", 12, func(m *model, s *refSubscription) { m.ackAll(s, m.someReceipts(s)) }},
	{"nack", 10, (*model).nack},
	{"extend", 3, (*model).extend},
	{"move the clock", 10, func(m *model, _ *refSubscription) {
		m.moveClock(pick(m, 3*time.Second, 3*time.Second, 12*time.Second, 20*time.Minute, -time.Minute))
	}},
	{"lose power", 2, func(m *model, _ *refSubscription) { m.crash() }},
	{"pause or resume", 3, (*model).togglePause},
	{"redrive", 4, func(m *model, s *refSubscription) { m.redriveWhere(s, pick(m, "", m.someKey())) }},
	{"discard", 2, (*model).discard},
	{"replay", 2, (*model).replay},
	{"join late", 1, (*model).joinLate},
	{"change the policy", 2, (*model).changePolicy},
	{"list", 2, (*model).checkRecords},
	{"backlog", 4, (*model).checkBacklog},
}

func (m *model) someKey() string { return fmt.Sprint("k", m.random.IntN(m.keys)) }

func (m *model) logLength() (n int64) {
	all, err := m.ns.Logs.Partitions("t")
	m.ok(err)
	for _, bounds := range all {
		n += bounds.End
	}
	return n
}

// publish with losePower does not wait for the commit, so the events may or may not be stored,
// but then all of them, with all their records.
func (m *model) publish(losePower bool) {
	events := make([]event.Event, pick(m, 1, 1, 1, 4, 4, 20, 20, 140, 140, 400))
	// Some batches are all of one kind, so that whole pages wait for the same thing.
	hotKey, allDelayed := pick(m, "", "", m.someKey()), m.random.IntN(6) == 0
	key := func() string { return cmp.Or(hotKey, pick(m, m.someKey(), m.someKey(), "")) }
	if len(events) > 140 {
		key = func() string { return fmt.Sprint("k", m.random.IntN(500)) }
	}
	for i := range events {
		events[i] = event.Event{
			Key: []byte(key()), Type: pick(m, "x", "y"), Body: fmt.Append(nil, len(m.trail), ".", i),
		}
		switch n := m.random.IntN(20); {
		case n == 0 || allDelayed:
			events[i].Delay = pick(m, 5*time.Second, 50*time.Second)
		case n == 1:
			events[i].DedupKey = fmt.Sprint(m.random.IntN(20))
		case n == 2:
			events[i].Priority = pick[uint8](m, 1, 9)
		case n == 3 && events[i].Type == "y":
			events[i].TTL, events[i].HasTTL = 8*time.Second, true
		}
	}
	length, now := m.logLength(), m.ns.Now()
	placements, commit, err := m.ns.Begin(m.t.Context(), broker.Step{Publications: []broker.Publication{{Topic: "t", Events: events}}})
	m.ok(err)
	if losePower {
		for range pick(m, 0, 1, 10, 1000) {
			runtime.Gosched() // lets the commit get some way
		}
		m.crash()
		if m.logLength() == length {
			fresh := slices.ContainsFunc(placements, func(p broker.Placement) bool { return !p.Duplicate })
			m.require(!fresh || commit.Wait(m.t.Context()) != nil, "a confirmed publish was lost")
			return
		}
	} else {
		m.ok(commit.Wait(m.t.Context()))
	}
	for i, placement := range placements {
		ev := &events[i]
		first, repeated := m.dedup[ev.DedupKey]
		m.require(placement.Duplicate == repeated && (!repeated || placement.ID == first), "dedup key %q gave %+v", ev.DedupKey, placement)
		if repeated {
			continue
		}
		if ev.DedupKey != "" {
			m.dedup[ev.DedupKey] = placement.ID
		}
		stored := &refEvent{id: placement.ID, key: string(ev.Key), body: string(ev.Body), typ: ev.Type, at: now, delay: ev.Delay, ttl: ev.TTL, priority: ev.Priority}
		m.events = append(m.events, stored)
		for _, s := range m.subscriptions {
			if s.wants(stored) {
				s.add(stored, now, 0)
			}
		}
	}
	m.require(m.logLength() == int64(len(m.events)), "the log has %d events, want %d", m.logLength(), len(m.events))
}

func (m *model) receiveUpTo(s *refSubscription, limit int, volatile bool) (receipts []delivery.Receipt) {
	// A key that has just been let go takes a read to pass on, and other keys do not wait for that.
	inOrder := m.seesAll || m.random.IntN(2) == 0
	if inOrder {
		m.tick()
	}
	now, inFlight := m.ns.Now(), map[string]int{}
	for _, r := range s.records {
		if r.leased {
			inFlight[r.key]++
		}
	}
	available := s.available(now)
	want := min(limit, len(available))
	deliveries, err := m.ns.Workers.Receive(m.t.Context(), s.name, delivery.ReceiveOptions{Max: limit, Volatile: volatile})
	m.ok(err)
	// A receive does not wait for more pages once it has something.
	m.require(len(deliveries) == want || (!m.seesAll && len(deliveries) > 0 && len(deliveries) < want), "%s gave %d deliveries, want %d", s.name, len(deliveries), want)
	for _, d := range deliveries {
		_, r := s.find(d.Event.ID.Seq)
		i := slices.Index(available, r)
		m.require(i >= 0, "%s gave %s, which is not available", s.name, d.Event.Body)
		if other := s.passedOver(r, available); inOrder && other != nil {
			m.t.Fatalf("%s gave %s before %s", s.name, r.body, other.body)
		}
		m.require(!m.seesAll || s.fair && s.leastInFlight(r, available, inFlight) || !s.fair && slices.Contains(s.mayBeNext(available), r),
			"%s gave %s out of turn", s.name, r.body)
		inFlight[r.key]++
		available = slices.Delete(available, i, i+1)
		s.retriedLast, r.backedOff = r.backedOff, false
		r.attempt++
		r.leased, r.leaseEnds, r.voided = true, now.Add(lease), false
		if volatile {
			r.leaseEnds = time.Time{}
		}
		m.require(d.Event.ID == r.id && string(d.Event.Body) == r.body && d.Receipt.Attempt == r.attempt && d.Generation == r.generation,
			"%s gave %s, attempt %d, generation %d; want %s, %+v", s.name, d.Event.Body, d.Receipt.Attempt, d.Generation, r.body, *r)
		receipts = append(receipts, d.Receipt)
	}
	if m.receipts == nil {
		m.receipts = map[*refSubscription][]delivery.Receipt{}
	}
	m.receipts[s] = append(m.receipts[s], receipts...)
	return receipts
}

// someReceipts favours recent ones.
func (m *model) someReceipts(s *refSubscription) (receipts []delivery.Receipt) {
	all := m.receipts[s]
	for range min(len(all), pick(m, 1, 10, 100)) {
		receipts = append(receipts, all[len(all)-1-m.random.IntN(min(len(all), pick(m, 5, 200, len(all))))])
	}
	return receipts
}

func (m *model) settle(s *refSubscription, outcome ledger.Outcome, receipts []delivery.Receipt, honour func(*refRecord, uint32) bool) {
	verdicts, err := m.ns.Workers.Settle(m.t.Context(), s.name, outcome, receipts...)
	m.ok(err)
	for i, receipt := range receipts {
		_, r := s.find(receipt.Seq)
		if !m.mayBeForgotten(r) {
			want := honour(r, receipt.Attempt)
			m.require((verdicts[i] == ledger.Accepted) == want, "%s: %+v on attempt %d of %+v gave %v", s.name, outcome, receipt.Attempt, *r, verdicts[i])
		}
	}
}

func (m *model) ackAll(s *refSubscription, receipts []delivery.Receipt) {
	now := m.ns.Now()
	m.settle(s, ledger.Outcome{Action: ledger.Ack}, receipts, func(r *refRecord, attempt uint32) bool { return s.ack(now, r, attempt) })
}

func (m *model) whileLeased(s *refSubscription, outcome ledger.Outcome, change func(*refRecord)) {
	outcome.OnlyInFlight = true
	m.settle(s, outcome, m.someReceipts(s), func(r *refRecord, attempt uint32) bool {
		current := r.leased && attempt == r.attempt
		if current {
			change(r)
		}
		return current
	})
}

func (m *model) nack(s *refSubscription) {
	now, class := m.ns.Now(), pick(m, ledger.Timeout, ledger.Unavailable, ledger.InvalidPayload)
	m.whileLeased(s, ledger.Outcome{Action: ledger.Nack, Class: class}, func(r *refRecord) { s.fail(now, r, class) })
}

func (m *model) extend(s *refSubscription) {
	now := m.ns.Now()
	m.whileLeased(s, ledger.Outcome{Action: ledger.Extend, Lease: 2 * lease}, func(r *refRecord) {
		if !r.leaseEnds.IsZero() {
			r.leaseEnds = now.Add(2 * lease)
		}
	})
}

func (m *model) moveClock(by time.Duration) {
	before := m.ns.Now()
	m.clock.Advance(by)
	m.tick()
	now := m.ns.Now()
	m.require(!now.Before(before) && (by < 0 || now.Sub(before) >= by*8/10), "the clock went from %v to %v on a jump of %v", before, now, by)
	for _, s := range m.subscriptions {
		for _, r := range s.records {
			if r.leased && !r.leaseEnds.IsZero() && !r.leaseEnds.After(now) {
				s.fail(now, r, ledger.WorkerLost)
			}
		}
	}
}

func (m *model) crash() {
	before := m.ns.Now()
	m.disk.PowerLoss()
	m.checkStore()
	// Only what was committed can bound the clock after a restart, so the wall clock is put right.
	m.clock.Advance(max(0, before.Sub(m.clock.Now())))
	m.open()
	m.tick()
	for _, s := range m.subscriptions {
		s.retriedLast = false
		for _, r := range s.records {
			if r.leased && r.leaseEnds.IsZero() {
				r.leased, r.class, r.due = false, ledger.WorkerLost, time.Time{}
			}
		}
	}
}

func (m *model) togglePause(s *refSubscription) {
	if class := pick(m, ledger.NoClass, ledger.Timeout); !s.paused[class] && m.random.IntN(2) == 0 {
		s.paused[class] = true
		m.ok(m.ns.Subscriptions.Pause(m.t.Context(), s.name, class))
	} else {
		s.paused = [ledger.NumClasses]bool{}
		m.ok(m.ns.Subscriptions.Resume(m.t.Context(), s.name, ledger.NoClass))
	}
}

// changePolicy sometimes loses power before the change has reached every page.
func (m *model) changePolicy(s *refSubscription) {
	s.ordered, s.hold = pick(m, true, true, false), pick(m, true, true, false)
	m.put(s, false)
	for _, r := range s.records {
		r.holdsKey = r.holdsKey && s.ordered && s.hold
	}
	if m.random.IntN(3) == 0 {
		m.crash()
	}
	m.tick()
}

func (m *model) redriveWhere(s *refSubscription, key string) {
	count, err := m.ns.Records.Redrive(m.t.Context(), s.name, delivery.Filter{Key: []byte(key)}, false)
	m.ok(err)
	for _, r := range s.records {
		if r.state == ledger.DeadLettered && (key == "" || r.key == key) {
			r.state, r.failures, r.due, r.expiresAt = ledger.Pending, 0, time.Time{}, time.Time{}
			count--
		}
	}
	m.require(count == 0, "%s: the redrive's count is off by %d", s.name, count)
}

func (m *model) discard(s *refSubscription) {
	key := m.someKey()
	count, err := m.ns.Records.Discard(m.t.Context(), s.name, delivery.Filter{Key: []byte(key)}, false)
	m.ok(err)
	for _, r := range s.records {
		if !r.settled() && r.key == key {
			r.end(m.ns.Now(), ledger.Discarded)
			count--
		}
	}
	m.require(count == 0, "%s: the discard's count is off by %d", s.name, count)
}

func (m *model) replay(s *refSubscription) {
	from := pick(m, catalog.Earliest, m.ns.Now().Add(-10*time.Second))
	m.ok(m.ns.Subscriptions.Replay(m.t.Context(), s.name, delivery.Replay{From: from}))
	m.addRetained(s, from, 1)
}

func (m *model) joinLate(*refSubscription) {
	if len(m.subscriptions) < 7 {
		m.subscribe(&refSubscription{name: fmt.Sprint("late", len(m.subscriptions)), ordered: true, hold: true}, true)
	}
}

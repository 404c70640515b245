package brokertest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/log"
	"waybill/internal/event"
)

// FindAll pages through a search.
func FindAll(t testing.TB, ns *broker.Namespace, s log.Search) (ids []event.ID) {
	t.Helper()
	for {
		found, err := ns.Logs.Find(t.Context(), s)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range found.Matches {
			ids = append(ids, m.ID)
		}
		if found.Next == 0 {
			return ids
		} else if s.Before != 0 && found.Next >= s.Before {
			t.Fatalf("the page before %d goes on at %d", s.Before, found.Next)
		}
		s.Before = found.Next
	}
}

// searchRun holds searches by key to what a plain read of the logs gives.
type searchRun struct {
	*testing.T
	ns     *broker.Namespace
	clock  *Clock
	random *rand.Rand
}

var searchedTopics = map[string]func(*catalog.Topic){
	"wide":      func(t *catalog.Topic) { t.Partitions = 3 },
	"brief":     func(t *catalog.Topic) { t.Retention.Age = 10 * time.Minute },
	"compacted": func(t *catalog.Topic) { t.Compact, t.Retention.Age = true, catalog.Forever },
}

// RunKeySearches publishes, expires, compacts and loses power at random, on an empty disk, and searches after each step.
func RunKeySearches(t *testing.T, disk Disk, seed uint64, steps int) {
	r := &searchRun{T: t, clock: NewClock(), random: rand.New(rand.NewPCG(seed, 0))}
	open := func() {
		var err error
		// The smallest cache has no room for tails.
		opts := broker.Options{Now: r.clock.Now, StretchEvents: 40, CacheBytes: 1 << (12 + 4*r.random.IntN(4))}
		r.ns, err = broker.Open(t.Context(), broker.DefaultNamespace, disk.Open, opts)
		r.ok(err)
	}
	open()
	defer func() { r.ok(r.ns.Close()) }()
	for name, edit := range searchedTopics {
		_, err := r.ns.Topics.Put(t.Context(), name, func(t *catalog.Topic, _ bool) error { edit(t); return nil })
		r.ok(err)
	}
	for range steps {
		r.publish()
		switch r.random.IntN(12) {
		case 0:
			disk.PowerLoss()
			r.ok(r.ns.Close())
			open()
		case 1, 2, 3:
			r.clock.Advance(time.Duration(r.random.IntN(200)) * time.Second)
		}
		r.ok(r.ns.Tick(t.Context()))
		r.search()
	}
}

func (r *searchRun) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// key is one of a few hot keys, or of many others.
func (r *searchRun) key() string { return fmt.Sprint("k", r.random.IntN(1+r.random.IntN(2)*200)) }

func (r *searchRun) publish() {
	pub := broker.Publication{Topic: []string{"wide", "brief", "compacted"}[r.random.IntN(3)], Events: make([]event.Event, 1+r.random.IntN(150))}
	asKafka := r.random.IntN(3) == 0
	var pointers []*event.Event
	for i := range pub.Events {
		e := &pub.Events[i]
		if e.Key, e.Body = []byte(r.key()), []byte("x"); !asKafka && r.random.IntN(10) == 0 {
			e.DedupKey = r.key()
		}
		pointers = append(pointers, e)
	}
	if asKafka {
		pub.HasPartition, pub.Kafka = true, event.AppendKafka(nil, pointers, 0)
	}
	_, err := r.ns.Publish(r.Context(), pub)
	r.ok(err)
}

func (r *searchRun) read(topic string, key []byte) (events []*event.Event) {
	for q, more := (log.Query{Key: key, Limit: log.MaxPage}), true; more; {
		page, err := r.ns.Logs.Events(r.Context(), topic, q)
		r.ok(err)
		events, q.Cursor, more = append(events, page.Events...), page.Next, page.More
	}
	return events
}

func (r *searchRun) search() {
	key, s := r.key(), log.Search{Limit: 1 + r.random.IntN(300)}
	if s.Key = []byte(key); r.random.IntN(4) == 0 {
		s.Key, s.DedupKey = nil, key
	}
	if r.random.IntN(3) == 0 {
		s.To = r.clock.Now().Add(-time.Duration(r.random.IntN(300)) * time.Second)
		s.From = s.To.Add(-time.Duration(r.random.IntN(900)) * time.Second)
	}
	left := []string{"", "wide"}[r.random.IntN(2)]
	s.In = func(source log.Source) bool { return source.Topic != left }
	var want []event.ID
	for topic := range searchedTopics {
		var keyed []*event.Event
		for _, e := range r.read(topic, nil) {
			if string(e.Key) == key {
				keyed = append(keyed, e)
			}
			at := time.UnixMilli(e.Time)
			inTime := s.To.IsZero() || !at.Before(s.From) && at.Before(s.To)
			if inTime && topic != left && (s.DedupKey == "" && string(e.Key) == key || s.DedupKey != "" && e.DedupKey == key) {
				want = append(want, e.ID)
			}
		}
		if got := r.read(topic, []byte(key)); !slices.EqualFunc(got, keyed, func(a, b *event.Event) bool { return a.ID == b.ID }) {
			r.Fatalf("reading %s by the key %s gives %d events, want %d", topic, key, len(got), len(keyed))
		}
	}
	slices.SortFunc(want, func(a, b event.ID) int { return int(b.Seq) - int(a.Seq) })
	if got := FindAll(r.T, r.ns, s); !slices.Equal(got, want) {
		r.Fatalf("%+v finds %d events, want %d:\n%v\n%v", s, len(got), len(want), got, want)
	}
}

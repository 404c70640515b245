package broker

import (
	"context"
	"slices"
	"time"

	"waybill/internal/event"
	"waybill/internal/ledger"
	"waybill/internal/topic"
)

// Limits on one call to Publish.
const (
	MaxPublishEvents = 1 << 18
	MaxPublishBytes  = 64 << 20
	// MaxPublishRecords bounds its events times the subscriptions that each reaches.
	MaxPublishRecords = 1 << 22
)

// Publication is events for one topic, or for one subscription's hidden topic.
type Publication struct {
	Topic, Subscription string
	// Events become the broker's: it sets their ID and Time, and keeps them and their slices.
	Events []event.Event
	// DedupKey makes the whole publication idempotent at the cost of one row, not one for each event.
	DedupKey string
	// Partition counts only if HasPartition is set. Otherwise a key goes where Kafka's Java client
	// would put it, and events with no key share one partition, a different one each time.
	Partition    int32
	HasPartition bool
	// Kafka, if set, is the validated record batch that Events were decoded from, and is stored in
	// their place: the broker keeps it, and the Events slice stays the caller's. It needs HasPartition.
	Kafka []byte
	// Producer, if set, checks sequence numbers as Kafka does (ErrSequenceGap, ErrProducerFenced);
	// a repeat of one of the last five batches is answered with its first offsets and Duplicate.
	// It needs HasPartition.
	Producer *Producer
	// Urgent lets the server's own small events, such as the alert about it, past a short disk.
	Urgent bool
	// Documents are put in the same commit as the events.
	Documents []Document
}

// Producer is what an idempotent producer puts on a batch.
type Producer = topic.Stamp

// Placement is what became of one event.
type Placement struct {
	// ID holds the partition, the offset and the namespace's sequence number.
	ID        event.ID
	Duplicate bool
	// Routed is false if nothing was bound to take the event.
	Routed bool
	// Overflowed is set if a subscription at its length limit rejected its delivery. Others keep theirs.
	Overflowed bool
}

// Publish stores the publications atomically, with all their delivery records, and returns one
// placement for each event, in order.
func (n *Namespace) Publish(ctx context.Context, pubs ...Publication) ([]Placement, error) {
	placements, commit, err := n.BeginPublish(ctx, pubs...)
	if err == nil {
		err = commit.Wait(ctx)
	}
	if err != nil {
		return nil, err
	}
	return placements, nil
}

// BeginPublish is Publish without the wait, for a door that pipelines: calls are ordered as they
// are made. The placements must not leave the server before the commit is durable. It blocks only
// while the open commit is full, or for a dedup look-up.
func (n *Namespace) BeginPublish(ctx context.Context, pubs ...Publication) ([]Placement, *Commit, error) {
	count, keyed, err := checkPublications(pubs)
	if err != nil {
		return nil, nil, err
	}
	if n.DiskShort() && slices.ContainsFunc(pubs, func(p Publication) bool { return !p.Urgent }) {
		return nil, nil, ErrDiskShort
	}
	e, err := n.current()
	if err != nil {
		return nil, nil, err
	}
	var seen *dedupSession
	if keyed {
		if seen, err = e.openDedup(ctx, pubs); err != nil {
			return nil, nil, err
		}
	}
	placements := make([]Placement, count)
	commit, err := e.begin(func() error {
		if seen != nil {
			defer seen.close(e)
		}
		e.publishedAt = time.Now()
		return e.publish(pubs, seen, placements)
	})
	if err != nil {
		return nil, nil, err
	}
	return placements, commit, nil
}

func checkPublications(pubs []Publication) (count int, keyed bool, err error) {
	bytes := 0
	for i := range pubs {
		pub := &pubs[i]
		if count += len(pub.Events); count > MaxPublishEvents {
			return 0, false, event.TooLarge("events in one publish", count, MaxPublishEvents)
		}
		if len(pub.DedupKey) > event.MaxLabelBytes {
			return 0, false, event.TooLarge("dedup key bytes", len(pub.DedupKey), event.MaxLabelBytes)
		}
		if (pub.Kafka != nil || pub.Producer != nil) && (!pub.HasPartition || len(pub.Events) == 0) {
			return 0, false, invalid("a producer's batch needs a partition and an event")
		}
		if err := checkDocuments(pub.Documents); err != nil {
			return 0, false, err
		}
		keyed = keyed || pub.DedupKey != ""
		for j := range pub.Events {
			ev := &pub.Events[j]
			if err := ev.CheckLimits(); err != nil {
				return 0, false, err
			}
			if ev.Delay < 0 || ev.TTL < 0 {
				return 0, false, invalid("a delay or a TTL cannot be negative")
			}
			bytes += ev.Size()
			keyed = keyed || ev.DedupKey != ""
		}
	}
	if bytes > MaxPublishBytes {
		return 0, false, event.TooLarge("bytes in one publish", bytes, MaxPublishBytes)
	}
	return count, keyed, nil
}

func (e *engine) destination(pub *Publication) (*topicState, error) {
	if pub.Subscription != "" {
		s, err := e.subscription(pub.Subscription)
		if err != nil {
			return nil, err
		}
		return s.inbox, nil
	}
	t, err := e.topic(pub.Topic)
	if err == nil && t.Internal {
		err = invalid("topic %q is internal, and takes events only from other topics", t.Name)
	}
	if err == nil && t.reserved && slices.ContainsFunc(pub.Events, func(ev event.Event) bool { return t.refuses(&ev) }) {
		err = ErrReserved
	}
	return t, err
}

// publish first does all that can fail and only then changes anything, which is what makes it atomic.
func (e *engine) publish(pubs []Publication, seen *dedupSession, placements []Placement) error {
	r := &e.router
	r.plan, r.reached, r.ends = r.plan[:0], r.reached[:0], r.ends[:0]
	rest := placements
	for i := range pubs {
		pub := &pubs[i]
		t, err := e.destination(pub)
		if err != nil {
			return err
		}
		repeated, err := e.checkRepeat(t, pub, seen, rest[:len(pub.Events)])
		if err != nil {
			return err
		}
		rest = rest[len(pub.Events):]
		if repeated {
			r.plan = append(r.plan, nil)
			continue
		}
		r.plan = append(r.plan, t)
		for j := range pub.Events {
			if r.reached = e.route(r.reached, t, &pub.Events[j]); len(r.reached) > MaxPublishRecords {
				return event.TooLarge("delivery records in one publish", len(r.reached), MaxPublishRecords)
			}
			r.ends = append(r.ends, len(r.reached))
		}
	}

	routes := routes{reached: r.reached, ends: r.ends}
	for i := range pubs {
		pub := &pubs[i]
		if t := r.plan[i]; t != nil {
			e.place(t, pub, &routes, seen, placements[:len(pub.Events)])
		}
		e.setDocuments(pub.Documents)
		placements = placements[len(pub.Events):]
	}
	if cap(r.reached) > MaxPublishEvents {
		r.reached = nil
	}
	return nil
}

// routes hands out, event by event, what each reaches.
type routes struct {
	reached []target
	ends    []int
	start   int
}

func (r *routes) next() []target {
	reached := r.reached[r.start:r.ends[0]]
	r.start, r.ends = r.ends[0], r.ends[1:]
	return reached
}

// checkRepeat fills in the placements of a publication that has been stored before.
func (e *engine) checkRepeat(t *topicState, pub *Publication, seen *dedupSession, placements []Placement) (bool, error) {
	if pub.HasPartition && e.partitionByID(t.id, pub.Partition) == nil {
		return false, notFoundPartition(t, pub.Partition)
	}
	if pub.DedupKey != "" {
		if ids := seen.find(t, e.now, wholePublication, pub.DedupKey); ids != nil {
			if len(ids) != len(placements) {
				return false, conflict("the dedup key was first used for %d events, not %d", len(ids), len(placements))
			}
			for i, id := range ids {
				placements[i] = Placement{ID: id, Duplicate: true, Routed: true}
			}
			return true, nil
		}
	}
	if pub.Producer == nil {
		return false, nil
	}
	rememberedSince := max(t.CreatedAt.UnixMilli(), e.now-producerMemory.Milliseconds())
	switch standing, offset := t.partitions[pub.Partition].CheckStamp(*pub.Producer, len(pub.Events), rememberedSince); standing {
	case topic.Gap:
		return false, ErrSequenceGap
	case topic.Fenced:
		return false, ErrProducerFenced
	case topic.Repeat:
		for i := range placements {
			id := event.ID{Topic: t.id, Partition: pub.Partition, Offset: offset + int64(i)}
			placements[i] = Placement{ID: id, Duplicate: true, Routed: true}
		}
		return true, nil
	}
	return false, nil
}

func (e *engine) place(t *topicState, pub *Publication, routes *routes, seen *dedupSession, placements []Placement) {
	if pub.Producer != nil {
		p := t.partitions[pub.Partition]
		e.set(p.key(producerRow, pub.Producer.ID), p.RecordStamp(e.now, *pub.Producer, len(pub.Events)))
	}
	if pub.Kafka != nil {
		e.placeBatch(t.partitions[pub.Partition], pub, routes, placements)
	} else {
		t.nextUnkeyed++
		for i := range pub.Events {
			ev, reached := &pub.Events[i], routes.next()
			if ev.DedupKey != "" {
				if ids := seen.find(t, e.now, oneEvent, ev.DedupKey); ids != nil {
					placements[i] = Placement{ID: ids[0], Duplicate: true, Routed: true}
					continue
				}
			}
			p := t.partitionFor(ev)
			if pub.HasPartition {
				p = t.partitions[pub.Partition]
			}
			placements[i] = e.placeEvent(p, pub.Events[i:i+1], reached)
			// A send that its only subscription refused will be tried again, and must not then be
			// answered as a duplicate of something that was never queued.
			if refused := t.hidden && placements[i].Overflowed; ev.DedupKey != "" && !refused {
				seen.remember(e, t, oneEvent, ev.DedupKey, placements[i:i+1])
			}
		}
	}
	if pub.DedupKey != "" {
		seen.remember(e, t, wholePublication, pub.DedupKey, placements)
	}
}

func (t *topicState) partitionFor(ev *event.Event) *partition {
	if len(ev.Key) == 0 || len(t.partitions) == 1 {
		return t.partitions[t.nextUnkeyed%len(t.partitions)]
	}
	return t.partitions[topic.ForKey(ev.Key, len(t.partitions))]
}

// placeEvent logs the one event in events, and gives it to what it reached.
func (e *engine) placeEvent(p *partition, events []event.Event, reached []target) Placement {
	ev := &events[0]
	e.stamp(p, ev, 0)
	placement, records := e.addRecords(ev, reached)
	e.append(p, events, nil, records)
	e.collect(ev, reached)
	return placement
}

func (e *engine) placeBatch(p *partition, pub *Publication, routes *routes, placements []Placement) {
	again, total := *routes, 0
	for i := range pub.Events {
		var records int
		e.stamp(p, &pub.Events[i], i)
		placements[i], records = e.addRecords(&pub.Events[i], routes.next())
		total += records
	}
	e.append(p, pub.Events, pub.Kafka, total)
	// Copies come afterwards, because a batch's sequence numbers must be consecutive.
	for i := range pub.Events {
		e.collect(&pub.Events[i], again.next())
	}
}

func (e *engine) addRecords(ev *event.Event, reached []target) (_ Placement, records int) {
	placement := Placement{ID: ev.ID, Routed: len(reached) > 0}
	for _, to := range reached {
		if s := to.subscription; s != nil {
			entry := s.entry(ev, e.now+s.delay(ev))
			placement.Overflowed = !s.ledger.Add(e.now, &entry) || placement.Overflowed
			e.touch(s)
			records++
		}
	}
	return placement, records
}

// collect logs a copy in each collecting topic that the event reached. A copy goes on to that
// topic's subscriptions, but is not collected again.
func (e *engine) collect(ev *event.Event, reached []target) {
	for _, to := range reached {
		if t := to.topic; t != nil {
			onward := slices.DeleteFunc(e.route(nil, t, ev), func(to target) bool {
				return to.topic != nil || circles(ev.Deaths, to.subscription.Name)
			})
			e.placeEvent(t.partitionFor(ev), []event.Event{*ev}, onward)
		}
	}
}

func (s *subscription) entry(ev *event.Event, dueAt int64) ledger.Entry {
	return ledger.Entry{
		Event: ev.ID, KeyHash: s.OrderBy.hash(ev), Version: ev.Version, BodyBytes: len(ev.Body),
		Priority: min(ev.Priority, s.MaxPriority), DueAt: dueAt, ExpiresAt: s.expiry(dueAt, ev.TTL, ev.HasTTL),
	}
}

// delay is in milliseconds.
func (s *subscription) delay(ev *event.Event) int64 {
	if ev.Delay > 0 || ev.HasDelay {
		return ev.Delay.Milliseconds()
	}
	return s.Delay.Milliseconds()
}

// expiry applies the lower of the subscription's TTL and the event's; zero is never.
func (s *subscription) expiry(dueAt int64, ttl time.Duration, hasTTL bool) int64 {
	if s.HasTTL && (!hasTTL || s.TTL < ttl) {
		ttl, hasTTL = s.TTL, true
	}
	if !hasTTL {
		return 0
	}
	return dueAt + ttl.Milliseconds()
}

// NewProducerID returns an id that this namespace has never given out.
func (n *Namespace) NewProducerID(ctx context.Context) (int64, error) {
	return update(ctx, n, func(e *engine) (int64, error) {
		e.nextProducerID = topic.NextProducerID(e.nextProducerID, e.now)
		e.saveMeta()
		return e.nextProducerID, nil
	})
}

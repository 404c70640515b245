package broker

import (
	"cmp"
	"errors"
	"slices"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// plan is where the events of a step will go.
type plan struct {
	// topics holds the topic of each publication, or nil for a repeat.
	topics []*log.Topic
	routes routes
	// screening is the step's, while that is being taken.
	screening *catalog.Screening
}

// routes holds what some events reach, and where in that each event's share ends.
type routes struct {
	reached []catalog.Target
	ends    []int
	start   int
}

// next hands out the next event's share.
func (r *routes) next() []catalog.Target {
	reached := r.reached[r.start:r.ends[0]]
	r.start, r.ends = r.ends[0], r.ends[1:]
	return reached
}

// errNotKept is for a dead letter that would be dropped where it is forwarded to.
var errNotKept = errors.New("nothing would keep the event")

// planPublications routes the events, and fills in the placements of repeats. It changes nothing else.
func (e *engine) planPublications(step *Step, seen *log.DedupSession, placements []Placement, maxRecords int) error {
	p, r, added, copiedRecords := &e.plan, &e.plan.routes, additions{}, 0
	p.topics, r.reached, r.ends = p.topics[:0], r.reached[:0], r.ends[:0]
	for i := range step.Publications {
		pub := &step.Publications[i]
		entry, err := e.destination(pub)
		if err != nil {
			return err
		}
		t := e.log.Topic(entry)
		repeated, err := e.checkRepeat(t, pub, seen, placements[:len(pub.Events)])
		if placements = placements[len(pub.Events):]; err != nil {
			return err
		}
		if repeated {
			p.topics = append(p.topics, nil)
			continue
		}
		p.topics = append(p.topics, t)
		for j := range pub.Events {
			ev, start := &pub.Events[j], len(r.reached)
			r.reached = e.route(r.reached, entry, ev)
			r.ends = append(r.ends, len(r.reached))
			byCopies := e.reachedByCopies(r.reached[start:], ev)
			copiedRecords += len(byCopies)
			switch {
			case p.screening.Questions() > MaxPublishRecords && !pub.forwarded:
				return event.TooLarge("filters to run for one publish", p.screening.Questions(), MaxPublishRecords)
			case p.screening.Undecided():
				r.reached = r.reached[:start]
			case len(r.reached) > MaxPublishRecords:
				return event.TooLarge("delivery records in one publish", len(r.reached), MaxPublishRecords)
			case len(r.reached)+copiedRecords > maxRecords:
				return commit.ErrNoRoom
			case pub.forwarded && len(r.reached) == start && (t.InboxOf != nil || t.Retention.Age == 0):
				return errNotKept
			case step.Strict:
				if err := cmp.Or(e.checkRoom(added, r.reached[start:], ev), e.checkRoom(added, byCopies, ev)); err != nil {
					return err
				}
			}
		}
	}
	if p.screening.Undecided() {
		return catalog.ErrUnscreened
	}
	return nil
}

// reachedByCopies also asks for the verdicts that collect will need, by which time it is too late to let go of the lock.
func (e *engine) reachedByCopies(reached []catalog.Target, ev *event.Event) (onward []catalog.Target) {
	for _, to := range reached {
		if to.Topic != nil {
			onward = e.route(onward, to.Topic, ev)
		}
	}
	return onward
}

// route leaves out the subscriptions through which a dead letter would circle.
func (e *engine) route(reached []catalog.Target, t *catalog.TopicEntry, ev *event.Event) []catalog.Target {
	start := len(reached)
	if reached = e.catalog.Route(reached, t, ev, e.plan.screening); len(ev.Deaths) == 0 {
		return reached
	}
	kept := slices.DeleteFunc(reached[start:], func(to catalog.Target) bool {
		return to.Subscription != nil && ledger.Circles(ev.Deaths, to.Subscription.Name)
	})
	return reached[:start+len(kept)]
}

// additions holds the records, and their bytes, that a step will add to each subscription.
type additions map[*catalog.SubscriptionEntry][2]int64

func (e *engine) checkRoom(added additions, reached []catalog.Target, ev *event.Event) error {
	for _, to := range reached {
		if s := to.Subscription; s != nil {
			if added[s] = [2]int64{added[s][0] + 1, added[s][1] + int64(len(ev.Body))}; e.delivery.WouldReject(s, added[s][0], added[s][1]) {
				return errs.Conflict("subscription %q is at its length limit", s.Name)
			}
		}
	}
	return nil
}

// checkRepeat fills in the placements of a publication that has been stored before.
func (e *engine) checkRepeat(t *log.Topic, pub *Publication, seen *log.DedupSession, placements []Placement) (bool, error) {
	p := e.log.Partition(t.ID, pub.Partition)
	if pub.HasPartition && p == nil {
		return false, errs.NoPartition(t.Name, pub.Partition)
	}
	if err := e.checkWriter(p, pub); err != nil {
		return false, err
	}
	if pub.DedupKey != "" {
		if ids := seen.Find(t, log.WholePublication, pub.DedupKey); ids != nil {
			if len(ids) != len(placements) {
				return false, errs.Conflict("the dedup key was first used for %d events, not %d", len(ids), len(placements))
			}
			for i, id := range ids {
				placements[i] = duplicateOf(id)
			}
			return true, nil
		}
	}
	if pub.Producer == nil {
		return false, nil
	}
	repeat, offset, err := p.CheckSequence(*pub.Producer, len(pub.Events))
	for i := 0; repeat && i < len(placements); i++ {
		placements[i] = duplicateOf(event.ID{Topic: t.ID, Partition: pub.Partition, Offset: offset + int64(i)})
	}
	return repeat, err
}

func duplicateOf(id event.ID) Placement { return Placement{ID: id, Duplicate: true, Routed: true} }

// placePublications carries out the plan.
func (e *engine) placePublications(pubs []Publication, seen *log.DedupSession, placements []Placement) {
	routes := e.plan.routes
	for i := range pubs {
		if t := e.plan.topics[i]; t != nil {
			e.place(t, &pubs[i], &routes, seen, placements[:len(pubs[i].Events)])
			e.log.CountUnrouted(t, countUnrouted(placements[:len(pubs[i].Events)]))
		}
		placements = placements[len(pubs[i].Events):]
	}
	if cap(routes.reached) > MaxPublishEvents {
		e.plan.routes.reached = nil
	}
}

func countUnrouted(placements []Placement) (n int) {
	for i := range placements {
		if !placements[i].Routed {
			n++
		}
	}
	return n
}

func (e *engine) place(t *log.Topic, pub *Publication, routes *routes, seen *log.DedupSession, placements []Placement) {
	named := e.log.Partition(t.ID, pub.Partition)
	if pub.Producer != nil {
		named.RecordSequence(*pub.Producer, len(pub.Events))
	}
	if pub.Transaction != nil {
		e.placeUncommitted(named, pub, routes, placements)
	} else if pub.Kafka != nil {
		e.placeBatch(named, pub, routes, placements)
	} else {
		if !pub.forwarded {
			t.Rotate()
		}
		for i := range pub.Events {
			ev, reached, p := &pub.Events[i], routes.next(), named
			if ev.DedupKey != "" {
				if ids := seen.Find(t, log.OneEvent, ev.DedupKey); ids != nil {
					placements[i] = duplicateOf(ids[0])
					continue
				}
			}
			if !pub.HasPartition {
				p = t.PartitionFor(ev.Key)
			}
			placements[i] = e.placeEvent(p, pub.Events[i:i+1], reached)
			if ev.DedupKey != "" && !refused(t, placements[i:i+1]) {
				seen.Remember(t, log.OneEvent, ev.DedupKey, []event.ID{ev.ID})
			}
		}
	}
	if pub.DedupKey != "" && !refused(t, placements) {
		ids := make([]event.ID, len(placements))
		for i := range placements {
			ids[i] = placements[i].ID
		}
		seen.Remember(t, log.WholePublication, pub.DedupKey, ids)
	}
}

// refused reports whether the events were sent straight to a subscription, which rejected them all. They will be
// sent again, and must not then be answered as duplicates of something that was never queued.
func refused(t *log.Topic, placements []Placement) bool {
	return t.InboxOf != nil && len(placements) > 0 && !slices.ContainsFunc(placements, func(p Placement) bool { return !p.Overflowed })
}

// placeEvent logs the one event in events, and gives it to what it reached.
func (e *engine) placeEvent(p *log.Partition, events []event.Event, reached []catalog.Target) Placement {
	ev := &events[0]
	p.Identify(ev, 0)
	placement, records := e.addRecords(ev, reached)
	p.Append(events, nil, records)
	placement.Overflowed = e.collect(ev, reached) || placement.Overflowed
	return placement
}

func (e *engine) placeBatch(p *log.Partition, pub *Publication, routes *routes, placements []Placement) {
	again, total := *routes, 0
	for i := range pub.Events {
		var records int
		p.Identify(&pub.Events[i], i)
		placements[i], records = e.addRecords(&pub.Events[i], routes.next())
		total += records
	}
	p.Append(pub.Events, pub.Kafka, total)
	// Copies come afterwards, because a batch's sequence numbers must be consecutive.
	for i := range pub.Events {
		placements[i].Overflowed = e.collect(&pub.Events[i], again.next()) || placements[i].Overflowed
	}
}

func (e *engine) addRecords(ev *event.Event, reached []catalog.Target) (_ Placement, records int) {
	placement := Placement{ID: ev.ID, Routed: len(reached) > 0}
	for _, to := range reached {
		if s := to.Subscription; s != nil {
			placement.Overflowed = !e.delivery.Add(s, ev) || placement.Overflowed
			records++
		}
	}
	return placement, records
}

// collect logs a copy in each collecting topic that the event reached. A copy goes on to that
// topic's subscriptions, but is not collected again.
func (e *engine) collect(ev *event.Event, reached []catalog.Target) (overflowed bool) {
	for _, to := range reached {
		if t := to.Topic; t != nil {
			onward := slices.DeleteFunc(e.route(nil, t, ev), func(to catalog.Target) bool { return to.Topic != nil })
			overflowed = e.placeEvent(e.log.Topic(t).PartitionFor(ev.Key), []event.Event{*ev}, onward).Overflowed || overflowed
		}
	}
	return overflowed
}

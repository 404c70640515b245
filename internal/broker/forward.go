package broker

import (
	"context"
	"slices"

	"waybill/internal/event"
)

// A slice of forwarding ends at either bound.
const (
	forwardRecords = 1024
	forwardBytes   = commitBytes
	// maxDeaths bounds an event's history of dead-lettering; the oldest entries go.
	maxDeaths = 64
)

// forwardSlice publishes some waiting dead letters to their target. The publish and the settling
// share a commit, so a crash can neither lose nor double one.
func (e *engine) forwardSlice(ctx context.Context, s *subscription) error {
	var letters []lease
	err := e.locked(func() error {
		bytes := 0
		for _, r := range s.ledger.Forwards(forwardRecords) {
			letters = append(letters, lease{partition: e.partitionOf(r.Event), offset: r.Event.Offset})
			if bytes += int(r.BodyBytes); bytes >= forwardBytes {
				break
			}
		}
		return nil
	})
	reader := eventReader{engine: e}
	for i := 0; i < len(letters) && err == nil; i++ {
		if i == 0 {
			// A record can die in the commit that publishes it, before its event can be read.
			err = e.barrier(ctx)
		}
		if err == nil {
			letters[i].Event, err = reader.read(ctx, letters[i].partition, letters[i].offset, len(letters)-i)
		}
		if reader.full() {
			letters = letters[:i+1]
		}
	}
	if err != nil {
		return err
	}
	_, err = e.begin(func() error {
		for _, letter := range letters {
			if letter.Event == nil {
				if letter.partition.Keeps(letter.offset) {
					return missingEvent(letter.partition, letter.offset)
				}
			} else if r := s.ledger.Find(letter.Event.ID.Seq); r != nil && r.ForwardDue() {
				published := e.forward(s, letter.Event, event.Death{
					Subscription: s.Name, Reason: r.DeathReason(), Topic: letter.partition.topic.Name, Attempts: r.Attempt, LastAt: e.now,
				})
				s.ledger.EndForward(e.now, r, published)
				e.touch(s)
			}
		}
		return nil
	})
	return err
}

// forward reports false, and publishes nothing, if nothing would keep the event.
func (e *engine) forward(s *subscription, dead *event.Event, death event.Death) bool {
	to := s.Forward
	if to == nil {
		return false
	}
	events := []event.Event{afresh(dead)}
	ev := &events[0]
	ev.Deaths = withDeath(dead, death)
	if to.Type != nil {
		ev.Type, ev.AlsoTypes = *to.Type, nil
	}
	var t *topicState
	switch {
	case to.Topic != "":
		t = e.topics[to.Topic]
	case to.Subscription != "":
		t = e.inboxOf(to.Subscription)
	default:
		t = e.inboxOf(ev.Type)
	}
	if t == nil || t.refuses(ev) {
		return false
	}
	reached := slices.DeleteFunc(e.route(nil, t, ev), func(to target) bool {
		return to.subscription != nil && circles(ev.Deaths, to.subscription.Name)
	})
	if len(reached) == 0 && (t.hidden || t.Retention.Age == 0) {
		return false
	}
	e.placeEvent(t.partitionFor(ev), events, reached)
	return true
}

func (e *engine) inboxOf(subscription string) *topicState {
	if s := e.subscriptions[subscription]; s != nil {
		return s.inbox
	}
	return nil
}

// afresh copies an event for publishing again, without what applied only to its first life.
// It has had its delay, and gets no other.
func afresh(ev *event.Event) event.Event {
	c := *ev
	c.DedupKey, c.Delay, c.HasDelay, c.TTL, c.HasTTL, c.Deaths = "", 0, true, 0, false, nil
	return c
}

func withDeath(dead *event.Event, death event.Death) []event.Death {
	others := slices.Clone(dead.Deaths)
	i := slices.IndexFunc(others, func(d event.Death) bool {
		return d.Subscription == death.Subscription && d.Reason == death.Reason
	})
	if i >= 0 {
		others[i].LastAt = death.LastAt
		death = others[i]
		others = slices.Delete(others, i, i+1)
	} else {
		death.FirstAt, death.TTL, death.HasTTL = death.LastAt, dead.TTL, dead.HasTTL
		death.Event, death.PublishedAt = dead.ID, dead.Time
		death.Types = append([]string{dead.Type}, dead.AlsoTypes...)
	}
	death.Count++
	return append([]event.Death{death}, others[:min(len(others), maxDeaths-1)]...)
}

// circles reports whether the event has left that subscription before, and only expired or
// overflowed since. Nothing would ever take it out of such a loop.
func circles(deaths []event.Death, subscription string) bool {
	for _, d := range deaths {
		if d.Reason == event.DeathRejected || d.Reason == event.DeathExhausted {
			return false
		}
		if d.Subscription == subscription {
			return true
		}
	}
	return false
}

// Move acks a leased delivery and sends its event to another subscription, in one commit, as a
// new event with no Deaths. A stale receipt, or a destination that is full, is ErrConflict.
func (n *Namespace) Move(ctx context.Context, subscription string, d Delivery, to string) error {
	_, err := update(ctx, n, func(e *engine) (none, error) {
		s, err := e.subscription(subscription)
		if err != nil {
			return none{}, err
		}
		destination, err := e.subscription(to)
		if err != nil {
			return none{}, err
		}
		if destination.ledger.WouldReject(len(d.Event.Body)) {
			return none{}, conflict("subscription %q is at its length limit", to)
		}
		verdict := Stale
		// A repeated ack is accepted, and must not move the event again.
		if r := s.ledger.Find(d.Receipt.Seq); r != nil && r.InFlight() {
			verdict, _ = e.settle(s, d.Receipt, &Outcome{Action: Ack})
		}
		if verdict != Accepted {
			return none{}, conflict("the delivery's lease has ended")
		}
		e.touch(s)
		e.placeEvent(destination.inbox.partitions[0], []event.Event{afresh(d.Event)}, []target{{subscription: destination}})
		return none{}, nil
	})
	return err
}

package history

import (
	"fmt"
	"slices"
)

// Kind is a way of breaking a promise.
type Kind string

// What Check looks for.
const (
	Lost             Kind = "a confirmed event was lost"
	RefusedDelivered Kind = "a refused event was delivered"
	Invented         Kind = "an event that nobody sent was delivered"
	StoredTwice      Kind = "an event was stored twice"
	OffsetReused     Kind = "one offset held two values"
	OutOfOrder       Kind = "a key went out of order"
	AckUndone        Kind = "a delivery came back after its ack was answered"
	KeyChanged       Kind = "an idempotency key changed"
	ReplayIncomplete Kind = "a replay left an event out"
	CountersWrong    Kind = "counters disagree with the records"
	AbortedRead      Kind = "a write of an aborted or open transaction was read"
	LostWrite        Kind = "a write of a committed transaction was lost"
	TornTransaction  Kind = "only part of a transaction took effect"
	OffsetWrong      Kind = "a group's offset was not the last that it committed"
	LatestRemoved    Kind = "compaction removed the latest event of a key"
	Undeleted        Kind = "a key outlived its tombstone"
	ErasedRead       Kind = "an erased event was read"
	ErasedKept       Kind = "an erased event was still stored"
)

// Violation is one broken promise.
type Violation struct {
	Kind   Kind
	Detail string
}

func (v Violation) String() string { return string(v.Kind) + ": " + v.Detail }

// addressed is an event as one reader has it.
type addressed struct{ reader, body string }

type checker struct {
	*History
	published map[string]*Publish
	// deliveries and acks are in the order that they were recorded.
	deliveries map[addressed][]Delivery
	acks       map[addressed][]*Ack
	// seenAt is where a log's reader found each event.
	seenAt map[addressed]Position
	// firstHad is when a reader first had each event, in either way.
	firstHad map[addressed]Moment
	// erasures are by key.
	erasures map[string]*Erasure
	found    []Violation
}

// Check returns every violation in the history of a system that has healed and drained.
func (h *History) Check() []Violation {
	c := checker{
		History: h, published: map[string]*Publish{}, seenAt: map[addressed]Position{}, firstHad: map[addressed]Moment{},
		deliveries: map[addressed][]Delivery{}, acks: map[addressed][]*Ack{}, erasures: map[string]*Erasure{},
	}
	for _, p := range h.Publishes {
		c.published[p.Body] = p
	}
	for _, d := range h.Deliveries {
		c.deliveries[d.addressed()] = append(c.deliveries[d.addressed()], d)
		c.noteHad(d.addressed(), d.Received)
	}
	for _, a := range h.Acks {
		c.acks[a.Of.addressed()] = append(c.acks[a.Of.addressed()], a)
	}
	for _, e := range h.Erasures {
		c.erasures[e.Key] = e
	}
	c.checkLogs()
	c.checkOrigins()
	c.checkNothingLost()
	c.checkTransactions()
	c.checkKeyOrder()
	c.checkAcksHold()
	c.checkIdempotencyKeys()
	c.checkReplays()
	c.checkOffsets()
	c.checkCompaction()
	c.checkErasures()
	for _, books := range h.Books {
		c.checkBooks(books)
	}
	return c.found
}

func (d Delivery) addressed() addressed { return addressed{d.Subscription, d.Body} }

func (c *checker) report(kind Kind, format string, args ...any) {
	c.found = append(c.found, Violation{kind, fmt.Sprintf(format, args...)})
}

func (c *checker) checkLogs() {
	held, placed := map[Position]string{}, map[string]Position{}
	for _, s := range c.Sightings {
		if body, seen := held[s.Position]; seen && body != s.Body {
			c.report(OffsetReused, "%v held %s and %s", s.Position, body, s.Body)
		}
		if at, seen := placed[s.Body]; seen && at != s.Position {
			c.report(StoredTwice, "%s is at %v and %v", s.Body, at, s.Position)
		}
		held[s.Position], placed[s.Body] = s.Body, s.Position
		if s.Reader != "" {
			c.seenAt[addressed{s.Reader, s.Body}] = s.Position
			c.noteHad(addressed{s.Reader, s.Body}, s.Received)
		}
	}
}

func (c *checker) checkOrigins() {
	check := func(e addressed) {
		if p := c.published[e.body]; p == nil {
			c.report(Invented, "%s got %q", e.reader, e.body)
		} else if p.Outcome == Failed && p.transaction == nil {
			c.report(RefusedDelivered, "%s got %s", e.reader, e.body)
		}
	}
	for e := range c.deliveries {
		check(e)
	}
	for e := range c.seenAt {
		check(e)
	}
}

func (c *checker) has(e addressed) bool {
	_, had := c.firstHad[e]
	return had
}

// checkNothingLost also holds an unknown publish to all or nothing: once any reader has had an
// event, it is as good as confirmed.
func (c *checker) checkNothingLost() {
	for _, p := range c.Publishes {
		without := slices.DeleteFunc(slices.Clone(p.Readers), func(reader string) bool { return c.has(addressed{reader, p.Body}) })
		if p.transaction == nil && c.erasures[p.Key] == nil && len(without) > 0 && (p.Outcome == Done || len(without) < len(p.Readers)) {
			c.report(Lost, "%s never reached %v", p.Body, without)
		}
	}
}

// checkAcksHold goes by when a delivery was asked for, since an older one may have sat in a stalled connection.
func (c *checker) checkAcksHold() {
	for _, a := range c.Acks {
		if a.Outcome != Done {
			continue
		}
		for _, d := range c.deliveries[a.Of.addressed()] {
			if d.Asked > a.Ended && d.Generation <= a.Of.Generation {
				c.report(AckUndone, "%s got %s as attempt %d, after acking attempt %d", d.Subscription, d.Body, d.Attempt, a.Of.Attempt)
			}
		}
	}
}

func (c *checker) checkIdempotencyKeys() {
	owners := map[string]addressed{}
	for e, deliveries := range c.deliveries {
		key := deliveries[0].IdempotencyKey
		if i := slices.IndexFunc(deliveries, func(d Delivery) bool { return d.IdempotencyKey != key }); i >= 0 {
			c.report(KeyChanged, "%s got %s under %q and %q", e.reader, e.body, key, deliveries[i].IdempotencyKey)
		}
		if other, taken := owners[key]; taken {
			c.report(KeyChanged, "%q stood for %v and %v", key, other, e)
		}
		owners[key] = e
	}
}

// checkReplays wants again whatever was surely settled when a confirmed replay was asked for.
func (c *checker) checkReplays() {
	for _, r := range c.Replays {
		for e, deliveries := range c.deliveries {
			if r.Outcome != Done || e.reader != r.Subscription {
				continue
			}
			if c.settledAt(e, r.Began) && deliveries[len(deliveries)-1].Received < r.Began {
				c.report(ReplayIncomplete, "%s did not get %s again", e.reader, e.body)
			}
		}
	}
}

func (c *checker) checkBooks(b Books) {
	counted := Books{}
	records := map[string]Record{}
	for _, r := range b.Records {
		records[r.IdempotencyKey] = r
		counted.Attempts += int64(r.Attempt)
		// Each generation but the last was delivered, or the replay would have passed it by.
		counted.Delivered += int64(r.Generation)
		switch r.State {
		case "pending":
			counted.Pending++
		case "dead_lettered":
			counted.DeadLettered++
		case "delivered":
			counted.Delivered++
		}
	}
	// A hand-out whose client had gone is taken off its record, but a total never falls.
	if b.Pending != counted.Pending || b.DeadLettered != counted.DeadLettered || b.Delivered != counted.Delivered || b.Attempts < counted.Attempts {
		c.report(CountersWrong, "%s counts %s, and its records make %s", b.Subscription, b.totals(), counted.totals())
	}
	received := 0
	for e, deliveries := range c.deliveries {
		if e.reader != b.Subscription {
			continue
		}
		received++
		for _, d := range deliveries {
			if r, kept := records[d.IdempotencyKey]; !kept || r.Attempt < d.Attempt || r.Generation < d.Generation {
				c.report(CountersWrong, "%s got %+v, and the record says %+v", e.reader, d, r)
			}
		}
	}
	if received != len(b.Records) {
		c.report(CountersWrong, "%s has %d records, and its workers got %d events", b.Subscription, len(b.Records), received)
	}
}

func (b Books) totals() string {
	return fmt.Sprintf("%d pending, %d dead, %d delivered and %d attempts", b.Pending, b.DeadLettered, b.Delivered, b.Attempts)
}

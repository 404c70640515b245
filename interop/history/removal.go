package history

import "slices"

// Erasure is a request to erase a key that gets no more events. It is Done once the server has said that it is.
type Erasure struct {
	Span
	Key string
}

// Remnant is an erased event's bytes, found in storage after its erasure was done.
type Remnant struct{ Key, Where string }

// BeginErasure is called before the first byte is sent. From then on, no reader is owed the key's events.
func (h *History) BeginErasure(key string) *Erasure {
	return add(h, &h.Erasures, &Erasure{Span{Began: h.Now()}, key})
}

// Erased lists the keys whose erasure is done. It may be called while clients run.
func (h *History) Erased() (keys []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.Erasures {
		if e.Outcome == Done {
			keys = append(keys, e.Key)
		}
	}
	return keys
}

// Find records a remnant.
func (h *History) Find(r Remnant) { add(h, &h.Remnants, r) }

func (c *checker) checkErasures() {
	check := func(e addressed, asked Moment) {
		if p := c.published[e.body]; p != nil {
			if erasure := c.erasures[p.Key]; erasure != nil && erasure.Outcome == Done && erasure.Ended < asked {
				c.report(ErasedRead, "%s got %s", e.reader, e.body)
			}
		}
	}
	for _, d := range c.Deliveries {
		check(d.addressed(), d.Asked)
	}
	for _, s := range c.Sightings {
		if s.Reader == FinalReader {
			check(addressed{s.Reader, s.Body}, s.Received)
		}
	}
	for _, r := range c.Remnants {
		c.report(ErasedKept, "%s is in %s", r.Key, r.Where)
	}
}

// checkCompaction wants each key to end in the log as its last confirmed event left it, or as a later one may have.
func (c *checker) checkCompaction() {
	keys := map[string][]*Publish{}
	for _, p := range c.Publishes {
		if p.Compacted {
			keys[p.Key] = append(keys[p.Key], p)
		}
	}
	for key, events := range keys {
		confirmed, kept := -1, -1
		for i, p := range events {
			if p.Outcome == Done {
				confirmed = i
			}
			if c.has(addressed{FinalReader, p.Body}) {
				kept = i
			}
		}
		switch {
		case kept >= confirmed:
		case kept >= 0 && events[confirmed].Tombstone:
			c.report(Undeleted, "%s ends with %s, and not with the tombstone %s", key, events[kept].Body, events[confirmed].Body)
		case kept >= 0 || !slices.ContainsFunc(events[confirmed:], func(p *Publish) bool { return p.Tombstone && p.Outcome != Failed }):
			c.report(LatestRemoved, "the log lacks %s", events[confirmed].Body)
		}
	}
}

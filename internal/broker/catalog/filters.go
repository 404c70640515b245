package catalog

import (
	"errors"
	"maps"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/expression"
	"waybill/internal/core/filter"
	"waybill/internal/core/route"
	"waybill/internal/core/snspolicy"
	"waybill/internal/event"
)

// CompileFilter is the one place that knows the languages of filters. It gives nil for a binding that has
// none, and runs without the lock.
func CompileFilter(b *route.Binding) (filter.Filter, error) {
	policy, err := compileSNSFilter(b)
	if err != nil || b.Filter == "" {
		return policy, err
	}
	compiled, err := expression.CompileFilter(b.Filter)
	switch {
	case err != nil:
		return nil, errs.Invalid("bindings: the filter on %q: %v", b.Topic, err)
	case policy != nil:
		return filter.Both{First: policy, Second: compiled}, nil
	}
	return compiled, nil
}

// checkNewFilters is for a plan. A put finds the same faults as it compiles the bindings that it adds.
func checkNewFilters(was, now []route.Binding) error {
	known := map[string]bool{"": true}
	for i := range was {
		known[was[i].Filter] = true
	}
	for i := range now {
		if !known[now[i].Filter] {
			known[now[i].Filter] = true
			if _, err := CompileFilter(&now[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func compileSNSFilter(b *route.Binding) (filter.Filter, error) {
	switch sns := b.SNS; {
	case sns == nil:
	case sns.Pending:
		return filter.Constant{}, nil
	case sns.FilterPolicy != "":
		policy, err := snspolicy.Compile(sns.FilterPolicy, sns.FilterBody)
		if err != nil {
			return nil, errs.Invalid("the filter policy of the binding to %q: %v", b.Topic, err)
		}
		return policy, nil
	}
	return nil, nil
}

// storedFilter lets a namespace open although one of its filters no longer compiles. That one fails on every event.
func storedFilter(b *route.Binding) filter.Filter {
	compiled, err := CompileFilter(b)
	if err != nil {
		return filter.Constant{Failure: errors.New("the stored filter does not compile")}
	}
	return compiled
}

// HasFilters reports whether any binding has one.
func (c *Catalog) HasFilters() bool { return c.filters > 0 }

// ErrUnscreened is what a change returns, having done nothing, when its Screening is undecided.
var ErrUnscreened = errors.New("filters have yet to be run")

// Screening is how filters stay outside the namespace's lock. Route never runs one: it looks the
// verdict up here and, if there is none, notes the question. A caller that finds the screening
// Undecided lets go of the lock, calls Run, and routes again. A route that meets no filter never
// touches it, and a change of bindings in between only brings new questions.
//
// Events are known by their addresses. The zero value is ready for use, by one goroutine. Nil will do
// for a catalog that has no filters.
type Screening struct {
	// For, if set, is the only subscription whose deliveries the caller wants.
	For *SubscriptionEntry
	// Expected, if set, is about how many events will be routed.
	Expected int

	// events is in the order in which routing first asked, and places finds one in it.
	events []verdicts
	places map[*event.Event]int
	// latest spares most look-ups, since routing asks in the same order again.
	latest int
	// open counts the questions that Run has yet to answer.
	open int
	// spare starts the lists, so an event that meets one filter allocates nothing.
	spare []verdict
}

// verdicts is those of one event, in the order in which routing asked. The first decided have answers.
type verdicts struct {
	event *event.Event
	list  []verdict
	// next is where to look first, since routing asks in the same order again.
	decided, next int
}

type verdict struct {
	binding *binding
	passes  bool
	// failure is cleared once it has been counted.
	failure error
}

// Undecided reports whether a route has met a filter with no verdict, and so is not to be used.
func (s *Screening) Undecided() bool { return s.Questions() > 0 }

// Questions is how many filters Run would run.
func (s *Screening) Questions() int {
	if s == nil {
		return 0
	}
	return s.open
}

// Run answers the open questions. The lock must not be held. It keeps one parsed body at a time.
func (s *Screening) Run() {
	var in filter.Input
	for i := range s.events {
		of := &s.events[i]
		in = filter.Input{Event: of.event}
		for ; of.decided < len(of.list); of.decided++ {
			v := &of.list[of.decided]
			v.passes, v.failure = v.binding.filter.Match(&in)
		}
	}
	s.open = 0
}

// judge says whether an event passes a binding's filter, if that is known.
func (s *Screening) judge(b *binding, ev *event.Event) (passes, known bool) {
	to := b.target.Subscription
	wanted := s.For == nil || s.For == to
	if !wanted && to != nil && b.source.Alternate == "" {
		return false, true
	}
	of := s.of(ev)
	for range of.decided {
		v := &of.list[of.next%of.decided]
		if of.next++; v.binding != b {
			continue
		}
		if v.failure != nil {
			if wanted && to != nil {
				to.filterFailures.count(v.failure.Error())
			} else if wanted {
				b.target.Topic.filterFailures.count(v.failure.Error())
			}
			v.passes, v.failure = false, nil
		}
		return v.passes, true
	}
	of.list = append(of.list, verdict{binding: b})
	s.open++
	return false, false
}

// of gives what is valid until it is called again.
func (s *Screening) of(ev *event.Event) *verdicts {
	for i := s.latest; i < min(s.latest+2, len(s.events)); i++ {
		if s.events[i].event == ev {
			s.latest = i
			return &s.events[i]
		}
	}
	place, known := s.places[ev]
	if !known {
		if s.places == nil {
			room := min(s.Expected, 4096)
			s.events, s.places, s.spare = make([]verdicts, 0, room), make(map[*event.Event]int, room), make([]verdict, room)
		}
		of := verdicts{event: ev}
		if len(s.spare) > 0 {
			of.list, s.spare = s.spare[:0:1], s.spare[1:]
		}
		place = len(s.events)
		s.events, s.places[ev] = append(s.events, of), place
	}
	s.latest = place
	return &s.events[place]
}

// failureCounts is by reason, of which it keeps maxFailureReasons apart.
type failureCounts map[string]int64

const maxFailureReasons = 8

func (f *failureCounts) count(reason string) {
	if *f == nil {
		*f = failureCounts{}
	}
	if _, known := (*f)[reason]; !known && len(*f) >= maxFailureReasons {
		reason = "other reasons"
	}
	(*f)[reason]++
}

// FilterFailures counts, by reason and since the namespace was loaded, the events on which its bindings' filters failed.
func (s *SubscriptionEntry) FilterFailures() map[string]int64 { return maps.Clone(s.filterFailures) }

// FilterFailures is the same for a topic's own bindings. It is nil for a topic that is missing.
func (ts Topics) FilterFailures(name string) map[string]int64 {
	c := ts.Current()
	counts, _ := commit.View(c.commits, func() (failureCounts, error) {
		t, err := c.Topic(name)
		if err != nil {
			return nil, err
		}
		return maps.Clone(t.filterFailures), nil
	})
	return counts
}

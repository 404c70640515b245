package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
	"waybill/internal/core/filter"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// maxReasons bounds what is said of one subscription, which may have thousands of bindings.
const maxReasons = 3

// Absence is why a subscription has no record of an event.
type Absence struct {
	Subscription string
	// Bound is false if no binding leads from the event's topic to the subscription.
	Bound  bool
	Reason string
}

// Absences explains each subscription that is not among an event's records. No history of bindings
// is kept, so it goes by the present ones, and says so where they may not be those that the event met.
func Absences(ns *broker.Namespace, e *event.Event, topic string, records []delivery.Record) ([]Absence, error) {
	subscriptions, err := ns.Subscriptions.List()
	if err != nil {
		return nil, err
	}
	topics, err := ns.Topics.List()
	if err != nil {
		return nil, err
	}
	has := map[string]bool{}
	for i := range records {
		has[records[i].Subscription] = true
	}
	published, routes := time.UnixMilli(e.Time), traceRoutes(e, topic, topics)
	var absences []Absence
	for _, s := range subscriptions {
		if has[s.Name] {
			continue
		}
		way, bound := routes.along(s.Bindings, s.ShareGroup)
		late := s.CreatedAt.After(published)
		switch {
		case !bound:
			way = "it is not bound to this topic"
		case late && (s.Start.IsZero() || s.Start.After(published)):
			way = "it was created after the event was published, and starts later"
		case way == "" && late:
			way = "a binding matches now, so either its late start has not come this far, or the binding was added since"
		case way == "":
			way = "a binding matches now, so it was added or changed after the event was published"
		case s.UpdatedAt.After(published) && s.UpdatedAt.After(s.CreatedAt):
			way += "; its settings have changed since, and these are today's bindings"
		}
		absences = append(absences, Absence{s.Name, bound, way})
	}
	return absences, nil
}

// eventRoutes holds the topics that are downstream of an event's own.
type eventRoutes struct {
	event  *event.Event
	origin string
	byName map[string]hop
	// Filters share the input, and are tried until the deadline.
	input    *filter.Input
	deadline time.Time
}

type hop struct {
	routing route.Kind
	// stopped says why the event did not get as far as this topic, and is empty if it did.
	stopped string
}

func traceRoutes(e *event.Event, origin string, topics []catalog.Topic) eventRoutes {
	r := eventRoutes{e, origin, map[string]hop{}, &filter.Input{Event: e}, time.Now().Add(trialTime)}
	routing := map[string]route.Kind{}
	for _, t := range topics {
		// One that was made again under the same name is another topic.
		if routing[t.Name] = t.Routing; t.Name == origin && !t.CreatedAt.After(time.UnixMilli(e.Time)) {
			r.byName[origin] = hop{routing: t.Routing}
		}
	}
	// A topic changes at most twice, from unknown to stopped to reached, so this ends.
	for changed := true; changed; {
		changed = false
		reach := func(name, stopped string) {
			if was, known := r.byName[name]; routing[name] != "" && (!known || was.stopped != "" && stopped == "") {
				r.byName[name], changed = hop{routing[name], stopped}, true
			}
		}
		for _, t := range topics {
			if stopped, bound := r.along(t.Bindings, false); bound && t.Collect {
				reach(t.Name, fmt.Sprintf("%q keeps a copy of each event that it takes, and the copy has an id and records of its own", t.Name))
			} else if bound {
				reach(t.Name, stopped)
			}
			if _, known := r.byName[t.Name]; known && t.Alternate != "" {
				reach(t.Alternate, fmt.Sprintf("%q is the alternate of %q, and routes only what no binding there takes", t.Alternate, t.Name))
			}
		}
	}
	return r
}

// along says why none of the bindings brings the event, and is empty if one does.
func (r eventRoutes) along(bindings []route.Binding, shareGroup bool) (stopped string, bound bool) {
	var reasons []string
	for _, b := range bindings {
		from, known := r.byName[b.Topic]
		if !known || shareGroup && b.Topic != r.origin {
			continue
		}
		reason := from.stopped
		switch {
		case shareGroup || reason != "":
		case from.routing == route.Hash:
			reason = fmt.Sprintf("%q is a hash topic, which gives each event to only one of its bindings", b.Topic)
		default:
			if reason = r.mismatch(from.routing, &b); reason != "" && b.Topic != r.origin {
				reason = fmt.Sprintf("on %q, %s", b.Topic, reason)
			}
		}
		if reason == "" {
			return "", true
		}
		if len(reasons) <= maxReasons && !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
	}
	if len(reasons) > maxReasons {
		reasons[maxReasons] = "and its other bindings do not match either"
	}
	return strings.Join(reasons, "; "), len(reasons) > 0
}

// mismatch says why one binding does not take the event, and is empty if it does.
func (r eventRoutes) mismatch(routing route.Kind, b *route.Binding) string {
	reason := routing.Mismatch(*b, r.event)
	if reason != "" || b.Filter == "" && b.SNS == nil {
		return reason
	}
	if log.HasPassed(r.deadline) {
		return "it has a filter, which there was no time to try"
	}
	return catalog.FilterMismatch(b, r.input)
}

// DeletedSince lists the deletions of subscriptions since a time, newest first, from among the latest
// actions. A subscription's records go with it, so nothing else tells that it was there.
func DeletedSince(ctx context.Context, ns *broker.Namespace, since time.Time) ([]audit.Action, error) {
	const latest = 400
	actions, _, err := audit.List(ctx, ns, audit.Query{Limit: latest})
	return slices.DeleteFunc(actions, func(a audit.Action) bool {
		return a.Verb != audit.Delete || a.Subscription == "" || a.At.Before(since)
	}), err
}

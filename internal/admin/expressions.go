package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/expression"
	"waybill/internal/core/filter"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/text/units"
)

// The bounds of trying the expressions of one subscription or topic.
const (
	trialEvents   = 100
	trialBindings = 20
	trialTime     = 2 * time.Second

	transformField = "push.transform"
)

// Expressions is the filters, and the transform if there is one, of a subscription or a topic.
type Expressions struct {
	bindings  []route.Binding
	transform string
}

// TopicExpressions is the filters of a topic's own bindings.
func TopicExpressions(t catalog.Topic) Expressions { return Expressions{bindings: t.Bindings} }

// SubscriptionExpressions is empty for a share group, which runs no filter.
func SubscriptionExpressions(s catalog.Subscription) (x Expressions) {
	if !s.ShareGroup {
		x.bindings = s.Bindings
	}
	if s.Push != nil {
		x.transform = s.Push.Transform
	}
	return x
}

// Try runs each filter on the recent events that the rest of its binding takes, and the transform on
// those that would be delivered. It holds the events of one topic at a time, and changes nothing.
func (x Expressions) Try(ctx context.Context, ns *broker.Namespace, u *auth.User) (trials []client.Trial, _ error) {
	transform, err := newTransformTrial(x.transform)
	if err != nil {
		return nil, err
	}
	deadline, left := time.Now().Add(trialTime), trialBindings
	var recent recentEvents
	for i := range x.bindings {
		b := &x.bindings[i]
		if b.Filter == "" && transform == nil || !u.May(auth.View|auth.Consume, auth.Topic, b.Topic) {
			continue
		}
		if left--; left < 0 || log.HasPassed(deadline) {
			break
		}
		compiled, err := catalog.CompileFilter(b)
		if err == nil && recent.topic != b.Topic {
			recent, err = readRecent(ctx, ns, b.Topic, deadline)
		}
		if err != nil {
			return nil, err
		}
		trial := client.Trial{Field: fmt.Sprintf("bindings[%d].filter", i)}
		for _, e := range recent.events {
			if recent.routing.Mismatch(*b, e) != "" || log.HasPassed(deadline) {
				continue
			}
			passes, failure := true, error(nil)
			if compiled != nil {
				passes, failure = compiled.Match(&filter.Input{Event: e})
			}
			if tally(&trial, passes, failure); passes && transform != nil {
				transform.try(e)
			}
		}
		if b.Filter != "" {
			trials = append(trials, trial)
		}
	}
	if transform != nil {
		trials = append(trials, transform.Trial)
	}
	return trials, nil
}

func tally(t *client.Trial, passed bool, failure error) {
	if t.Tried++; passed {
		t.Passed++
	} else if failure != nil {
		if t.Failures == nil {
			t.Failures = map[string]int{}
		}
		t.Failures[failure.Error()]++
	}
}

type transformTrial struct {
	client.Trial
	compiled expression.Transform
	// seen keeps an event that several bindings take from counting twice.
	seen map[event.ID]bool
}

func newTransformTrial(source string) (*transformTrial, error) {
	if source == "" {
		return nil, nil
	}
	compiled, err := expression.CompileTransform(source)
	return &transformTrial{client.Trial{Field: transformField}, compiled, map[event.ID]bool{}}, err
}

func (t *transformTrial) try(e *event.Event) {
	if t.seen[e.ID] || e.Tombstone() {
		return
	}
	t.seen[e.ID] = true
	body, _, failure := t.compiled.Apply(e)
	if tally(&t.Trial, failure == nil, failure); failure == nil {
		t.Example = strings.ToValidUTF8(fmt.Sprintf("%.500s", body), "\uFFFD")
	}
}

type recentEvents struct {
	topic   string
	routing route.Kind
	events  []*event.Event
}

// readRecent finds none in a topic that is missing, since a plan may come before its topics are made.
func readRecent(ctx context.Context, ns *broker.Namespace, name string, deadline time.Time) (recentEvents, error) {
	t, err := ns.Topics.Settings(name)
	var page log.Page
	if err == nil {
		page, err = ns.Logs.Events(ctx, name, log.Query{Last: max(1, trialEvents/t.Partitions), Limit: trialEvents, Deadline: deadline})
	}
	if errors.Is(err, errs.ErrNotFound) {
		err = nil
	}
	return recentEvents{name, t.Routing, page.Events}, err
}

// TrialWarnings is for the trials that bode ill.
func TrialWarnings(trials []client.Trial) []string {
	var w warnings
	for _, t := range trials {
		fate := "would not match"
		if t.Field == transformField {
			fate = "would become dead letters"
		}
		for _, reason := range slices.Sorted(maps.Keys(t.Failures)) {
			w.addIf(true, "%s: it fails on %d of %s, which %s: %s", t.Field, t.Failures[reason], units.Plural(t.Tried, "recent event"), fate, reason)
		}
		w.addIf(t.Tried > 0 && t.Passed == 0 && len(t.Failures) == 0, "%s: it matches none of %s", t.Field, units.Plural(t.Tried, "recent event"))
	}
	return w
}

// DescribeTrial is a trial in a sentence.
func DescribeTrial(t client.Trial) string {
	if t.Tried == 0 {
		return t.Field + " has no recent events to be tried on"
	}
	verb := "matches"
	if t.Field == transformField {
		verb = "makes a body for"
	}
	text := fmt.Sprintf("%s %s %d of %s", t.Field, verb, t.Passed, units.Plural(t.Tried, "recent event"))
	for _, reason := range slices.Sorted(maps.Keys(t.Failures)) {
		text += fmt.Sprintf(", and fails on %d because %s", t.Failures[reason], reason)
	}
	if t.Example != "" {
		text += "; for example: " + t.Example
	}
	return text
}

package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// Level is how much something needs an operator.
type Level int

// The levels, in rising order.
const (
	OK Level = iota
	Info
	Warning
	Critical
)

func (l Level) String() string { return [...]string{"ok", "info", "warning", "critical"}[l] }

// Symptom names the findings that raise an alert if they last.
type Symptom int

// The symptoms. The findings that raise no alert have NoSymptom.
const (
	NoSymptom Symptom = iota
	PastObjective
	EndpointGone
	BreakerOpen
	AllFailing
	KeyBlocked
	NoConsumer
	Unreadable
)

// Finding is one thing that is out of the ordinary in a subscription.
type Finding struct {
	Symptom Symptom
	State   client.Condition
	Level   Level
	// Label is a word or two, Cause a short clause, and Advice what to do about it.
	Label, Cause, Advice string
	// Class is the failure that is blamed, if one is.
	Class ledger.Class
	// Since is when it began, as far as the records tell.
	Since time.Time
	// Progress is set while a backlog is being worked off.
	Progress *client.Progress

	// exampleSeq is the record that shows it best, if one does.
	exampleSeq uint64
}

// Health is the one judgement of a subscription. The API, the command line, the dashboard and the
// alerts all show it, and none of them judges the stats again.
type Health struct {
	// Finding is the first of Findings, with the Level of the worst.
	Finding
	// Findings has first what best explains the present.
	Findings []Finding
}

// Summary is the cause, or says that there is none.
func (h *Health) Summary() string { return cmp.Or(h.Cause, "healthy") }

// Find returns the earliest finding with a symptom, or nil.
func (h *Health) Find(symptom Symptom) (found *Finding) {
	for i := range h.Findings {
		if f := &h.Findings[i]; f.Symptom == symptom && (found == nil || f.Since.Before(found.Since)) {
			found = f
		}
	}
	return found
}

func healthOf(settings *catalog.Subscription, s *delivery.Stats, targets *deadLetterTargets) Health {
	e := examination{settings: settings, Stats: s, targets: targets}
	h := Health{Finding: Finding{State: client.Healthy, Label: "Healthy"}, Findings: e.findings()}
	if len(h.Findings) > 0 {
		h.Finding = h.Findings[0]
	}
	if Late(s) && h.Level < Critical && h.State != client.Recovering {
		h.Label = "Late"
	}
	for _, f := range h.Findings {
		h.Level = max(h.Level, f.Level)
	}
	return h
}

// Standing is a subscription and how it is doing. Its Settings lack the bindings.
type Standing struct {
	*delivery.Standing
	Health Health
}

// WorstFirst judges every subscription.
func WorstFirst(ctx context.Context, ns *broker.Namespace) ([]Standing, error) {
	all, err := standings(ctx, ns, true)
	// The list is by name, which the healthy keep, so that they do not swap places at each update.
	slices.SortStableFunc(all, func(a, b Standing) int {
		aUsed, aAge, aStuck := a.trouble()
		bUsed, bAge, bStuck := b.trouble()
		return cmp.Or(cmp.Compare(b.Health.Level, a.Health.Level), cmp.Compare(bUsed, aUsed), cmp.Compare(bAge, aAge), cmp.Compare(bStuck, aStuck))
	})
	return all, err
}

// WorthWatching judges, by name, the subscriptions that hold records or have something else to tell.
func WorthWatching(ctx context.Context, ns *broker.Namespace) ([]Standing, error) {
	return standings(ctx, ns, false)
}

func standings(ctx context.Context, ns *broker.Namespace, quiet bool) ([]Standing, error) {
	if err := ns.Subscriptions.CountBlockedKeys(ctx); err != nil {
		return nil, err
	}
	found, err := ns.Subscriptions.Standings(quiet)
	if err != nil {
		return nil, err
	}
	all, targets := make([]Standing, len(found)), &deadLetterTargets{ns: ns}
	for i, s := range found {
		all[i] = Standing{s, healthOf(&s.Settings, &s.Stats, targets)}
	}
	return all, targets.err
}

// trouble orders the subscriptions of one level.
func (s *Standing) trouble() (objectiveUsed float64, age time.Duration, stuck int64) {
	if s.Health.Level == OK {
		return 0, 0, 0
	}
	if s.Stats.Objective > 0 {
		objectiveUsed = s.Stats.OldestPendingAge.Seconds() / s.Stats.Objective.Seconds()
	}
	return objectiveUsed, s.Stats.OldestPendingAge.Truncate(time.Second), s.Stats.Pending + s.Stats.DeadLettered
}

package admin

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/text/units"
)

// exampleBudget is how long a diagnosis looks for a record to quote.
const exampleBudget = 200 * time.Millisecond

// countAgeShown is how old a count of the backlog must be for the evidence to say so.
const countAgeShown = 5 * time.Second

// Diagnosis says what is wrong with a subscription, how that is known, and what to do.
type Diagnosis struct {
	Health
	// Since is when the trouble began, as far as the records tell.
	Since    time.Time
	Evidence []string
	// Example is the oldest record that failed with the blamed class.
	Example *delivery.Record
	// Steps are sentences, and Commands are for pasting into a shell.
	Steps, Commands []string
	Warnings        []string

	// What it was made from.
	Settings catalog.Subscription
	Stats    delivery.Stats
	Backlog  delivery.Backlog
}

// Diagnose counts the subscription's backlog, so a list of subscriptions uses HealthOf instead.
func Diagnose(ctx context.Context, ns *broker.Namespace, name string) (*Diagnosis, error) {
	var d Diagnosis
	var settingsErr, statsErr, backlogErr error
	d.Settings, settingsErr = ns.Subscriptions.Get(name)
	d.Stats, statsErr = ns.Subscriptions.Stats(name)
	d.Backlog, backlogErr = ns.Subscriptions.QuickBacklog(ctx, name)
	if err := cmp.Or(settingsErr, statsErr, backlogErr); err != nil {
		return nil, err
	}
	d.Health = HealthOf(&d.Settings, &d.Stats)
	d.Warnings = slices.Concat(UnkeyedWarnings(&d.Settings, &d.Stats), FilterWarnings(&d.Stats), d.ungroupedWarnings(), SubscriptionWarnings(ns, d.Settings))
	if err := d.findExample(ctx, ns); err != nil {
		return nil, err
	}
	if d.State != client.Healthy {
		d.weighEvidence(ns.Now())
		d.suggest()
	}
	return &d, nil
}

func (d *Diagnosis) findExample(ctx context.Context, ns *broker.Namespace) error {
	state := ledger.Pending
	switch {
	case d.Class == ledger.NoClass, d.Stats.PendingByClass[d.Class]+d.Stats.DeadByClass[d.Class] == 0:
		return nil
	case d.Stats.PendingByClass[d.Class] == 0, slices.Contains(delivery.LimitClasses, d.Class):
		state = ledger.DeadLettered
	}
	filter := delivery.Filter{States: []ledger.State{state}, Class: d.Class, Deadline: time.Now().Add(exampleBudget)}
	found, _, err := ns.Records.List(ctx, d.Settings.Name, filter, 0, 1)
	if len(found) > 0 {
		d.Example = new(HidePushPath(ns, found[0]))
	}
	return err
}

func (d *Diagnosis) weighEvidence(now time.Time) {
	s := &d.Stats
	note := func(format string, args ...any) { d.Evidence = append(d.Evidence, fmt.Sprintf(format, args...)) }
	var firstFailure, firstDue time.Time
	if s.Pending > 0 {
		firstDue = now.Add(-s.OldestPendingAge)
		note("%s pending, the oldest for %s.", units.Number(s.Pending), units.Roughly(s.OldestPendingAge, " "))
	}
	if Late(s) {
		note("That is past the objective of %s.", units.Roughly(s.Objective, " "))
	}
	if r := d.Example; r != nil {
		firstFailure = cmp.Or(r.FirstAttemptAt, r.EndedAt)
		note("Event %s failed with %s", r.EventID, describeFailure(r))
	}
	// A key behind a retry moves on by itself. One behind a dead letter needs an operator.
	if i := slices.IndexFunc(d.Backlog.BlockedKeys, func(k delivery.BlockedKey) bool { return k.Head.State == ledger.DeadLettered }); i >= 0 {
		key := d.Backlog.BlockedKeys[i]
		note("Dead letter %s holds back %s of its key.", key.Head.EventID, units.Plural(key.Waiting, "later event"))
		if d.State == client.Behind || d.State == client.Failing && s.BreakerOpenedAt.IsZero() {
			d.State = client.Blocked
		}
	}
	if groups := d.Backlog.Groups; len(groups) > 1 && len(groups[0].Name) > 0 {
		note("The largest group is %.100q, with %s pending and %s in flight.", groups[0].Name, units.Number(groups[0].Pending), units.Number(groups[0].InFlight))
	}
	if takenAt := d.Backlog.TakenAt; takenAt.IsZero() {
		note("The backlog is still being counted, so it is not yet known whether a key is blocked.")
	} else if age := now.Sub(takenAt); age >= countAgeShown {
		note("The backlog was counted %s ago.", units.Roughly(age, " "))
	}
	d.Since = cmp.Or(s.PausedAt, s.BreakerOpenedAt, firstFailure, firstDue)
}

func describeFailure(r *delivery.Record) string {
	text := r.ErrorClass.String()
	if a := LastFailure(r); a != nil && a.Class == r.ErrorClass {
		if a.Status != 0 {
			text += fmt.Sprint(" ", a.Status)
		}
		if a.Excerpt != "" {
			return text + ": " + a.Excerpt
		}
	}
	return text + "."
}

// LastFailure is a record's latest failed attempt, or nil.
func LastFailure(r *delivery.Record) *ledger.Attempt {
	for i, a := range slices.Backward(r.Attempts) {
		if a.Class != ledger.NoClass {
			return &r.Attempts[i]
		}
	}
	return nil
}

func (d *Diagnosis) suggest() {
	s, name := &d.Stats, shellWord(d.Settings.Name)
	d.Steps = []string{d.Advice}
	if d.Advice != startAWorker && d.Settings.Push == nil && d.Backlog.ByWait[ledger.OnWorker] > 0 && idle(s) {
		d.Steps = append(d.Steps, startAWorker)
	}
	if !s.PausedAt.IsZero() || len(s.PausedClasses) > 0 {
		d.Commands = append(d.Commands, "waybill resume "+name)
	}
	if d.Example != nil {
		d.Commands = append(d.Commands, "waybill trace "+d.Example.EventID.String())
	}
	if s.DeadLettered > 0 {
		d.Commands = append(d.Commands, "waybill dead list "+name)
	}
}

// UnkeyedWarnings has a sentence if events lacked the field that the subscription orders by.
func UnkeyedWarnings(settings *catalog.Subscription, s *delivery.Stats) []string {
	// Leaving the key out is the usual way to say that an event needs no order.
	if s.Unkeyed == 0 || !settings.Ordered || cmp.Or(settings.OrderBy, event.FieldKey) == event.FieldKey {
		return nil
	}
	return []string{fmt.Sprintf("order_by is %s, but %s came without it and had no place in any key's order. Check the name, and what publishers send.",
		settings.OrderBy, units.Plural(s.Unkeyed, "event"))}
}

// ungroupedWarnings spares fair_by: key, which every standard SQS queue has, with or without message groups.
func (d *Diagnosis) ungroupedWarnings() []string {
	if groups := d.Backlog.Groups; len(groups) != 1 || len(groups[0].Name) > 0 || cmp.Or(d.Settings.FairBy, event.FieldKey) == event.FieldKey {
		return nil
	}
	return []string{fmt.Sprintf("fair_by is %s, but every pending event lacks it or came before it was set, so none take turns.", d.Settings.FairBy)}
}

var plainWord = regexp.MustCompile(`^[\w.:/@][\w.:/@-]*$`)

// shellWord makes a name safe as the last word of a command that an operator will paste.
func shellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	quoted := "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
	if strings.HasPrefix(name, "-") {
		return "-- " + quoted
	}
	return quoted
}

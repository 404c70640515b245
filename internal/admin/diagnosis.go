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
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/text/units"
)

// exampleBudget is how long a diagnosis looks for a record to quote.
const exampleBudget = 200 * time.Millisecond

// countAgeShown is how old a count of the backlog must be for the evidence to say so.
const countAgeShown = 5 * time.Second

// Diagnosis is a subscription's health, with how that is known and what to do.
type Diagnosis struct {
	Health
	Evidence []string
	// Example is the record that blocks a key, or else one that failed with the blamed class.
	Example *delivery.Record
	// Steps are sentences, and Commands are for pasting into a shell.
	Steps, Commands []string
	Warnings        []string

	// What it was made from.
	Settings catalog.Subscription
	Stats    delivery.Stats
	Backlog  delivery.Backlog
}

// Diagnose counts the subscription's backlog and reads an example, so a list uses WorstFirst instead.
func Diagnose(ctx context.Context, ns *broker.Namespace, name string) (*Diagnosis, error) {
	var d Diagnosis
	var settingsErr, statsErr, backlogErr error
	// The count comes first, because it leaves the blocked keys in the stats.
	d.Backlog, backlogErr = ns.Subscriptions.QuickBacklog(ctx, name)
	d.Settings, settingsErr = ns.Subscriptions.Get(name)
	d.Stats, statsErr = ns.Subscriptions.Stats(name)
	// The count and the example may fail for the very reason that is to be reported.
	unlessKnown := func(err error) error {
		if d.Stats.Unreadable.Fault != delivery.NoReadFault {
			return nil
		}
		return err
	}
	if err := cmp.Or(settingsErr, statsErr, unlessKnown(backlogErr)); err != nil {
		return nil, err
	}
	targets := &deadLetterTargets{ns: ns}
	d.Health = healthOf(&d.Settings, &d.Stats, targets)
	d.Warnings = slices.Concat(UnkeyedWarnings(&d.Settings, &d.Stats), FilterWarnings(d.Stats.FilterFailures), d.ungroupedWarnings(), SubscriptionWarnings(ns, d.Settings))
	if err := cmp.Or(targets.err, unlessKnown(d.findExample(ctx, ns))); err != nil {
		return nil, err
	}
	if d.State != client.Healthy {
		d.weighEvidence()
		d.suggest()
	}
	return &d, nil
}

// BlockedKeys counts the keys that wait behind an obstacle of any kind.
func (d *Diagnosis) BlockedKeys() (count int64) {
	for _, b := range d.Stats.Blockages {
		count += b.Keys
	}
	return count
}

// findExample takes the record that the finding names if it still bears that out, or else the oldest of the class.
func (d *Diagnosis) findExample(ctx context.Context, ns *broker.Namespace) (err error) {
	var found []delivery.Record
	if d.exampleSeq != 0 {
		found, err = ns.Records.Unsettled(ctx, d.Settings.Name, d.exampleSeq)
		found = slices.DeleteFunc(found, func(r delivery.Record) bool { return r.ErrorClass != d.Class })
	}
	pending, dead := d.Stats.PendingByClass[d.Class], d.Stats.DeadByClass[d.Class]
	if err == nil && len(found) == 0 && d.State != client.Blocked && d.Class != ledger.NoClass && pending+dead > 0 {
		state := ledger.Pending
		if pending == 0 || dead > 0 && !d.Class.Retryable() {
			state = ledger.DeadLettered
		}
		filter := delivery.Filter{States: []ledger.State{state}, Class: d.Class, Deadline: time.Now().Add(exampleBudget)}
		found, _, err = ns.Records.List(ctx, d.Settings.Name, filter, 0, 1)
	}
	if len(found) > 0 {
		d.Example = new(HidePushPath(ns, found[0]))
	}
	return err
}

func (d *Diagnosis) weighEvidence() {
	s := &d.Stats
	note := func(format string, args ...any) { d.Evidence = append(d.Evidence, fmt.Sprintf(format, args...)) }
	ago := func(t time.Time) string { return units.Roughly(s.At.Sub(t), " ") }
	var firstFailure, firstDue time.Time
	if s.Pending > 0 {
		firstDue = s.At.Add(-s.OldestPendingAge)
		note("%s pending, the oldest for %s.", units.Number(s.Pending), units.Roughly(s.OldestPendingAge, " "))
	}
	if r := d.Example; r != nil && r.ErrorClass != ledger.NoClass {
		firstFailure = cmp.Or(r.FirstAttemptAt, r.EndedAt)
		note("Event %s failed with %s", r.EventID, describeFailure(r))
	}
	if streak := s.Recent.Streak; streak.Attempts > 1 && !s.Recent.Redriven {
		note("The last %s failed, the latest %s ago.", units.Plural(streak.Attempts, "attempt"), ago(commit.TimeOf(s.Recent.Failure.At)))
	} else if streak.Attempts == 0 && s.Recent.Failure.Class != ledger.NoClass {
		note("The latest attempt succeeded, and the latest failure was %s ago.", ago(commit.TimeOf(s.Recent.Failure.At)))
	}
	if d.Symptom == NoConsumer && !s.WorkerSeenAt.IsZero() {
		note("A worker was last seen %s ago.", ago(s.WorkerSeenAt))
	}
	for obstacle, b := range s.Blockages {
		if what := obstacleNames[obstacle]; b.Keys == 1 {
			note("%s %s holds back %s of its key.", what, b.Head, units.Plural(b.Waiting, "later event"))
		} else if b.Keys > 1 {
			note("%s %s and %s like it hold back %s of their keys.", what, b.Head, units.Plural(b.Keys-1, "other"), units.Plural(b.Waiting, "later event"))
		}
	}
	for _, f := range d.Findings[1:] {
		if f.State != client.Blocked && f.Symptom != AllFailing || f.exampleSeq == 0 { // The rest have been told above.
			note("Also: %s.", f.Cause)
		}
	}
	if groups := d.Backlog.Groups; len(groups) > 1 && len(groups[0].Name) > 0 {
		note("The largest group is %.100q, with %s pending and %s in flight.", groups[0].Name, units.Number(groups[0].Pending), units.Number(groups[0].InFlight))
	}
	if takenAt := d.Backlog.TakenAt; !s.KeysCounted {
		note("The backlog is still being counted, so it is not yet known whether a key is blocked.")
	} else if !takenAt.IsZero() && s.At.Sub(takenAt) >= countAgeShown {
		note("The backlog was counted %s ago.", ago(takenAt))
	}
	d.Since = cmp.Or(d.Since, firstFailure, firstDue)
}

var obstacleNames = [ledger.NumObstacles]string{ledger.DeadLetter: "Dead letter", ledger.Retry: "Failed event", ledger.Delay: "Delayed event"}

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
	if d.Advice != startAWorker && d.Find(NoConsumer) != nil {
		d.Steps = append(d.Steps, startAWorker)
	}
	if s.DeadLettered > 0 && d.Advice != checkTheDoor && !strings.Contains(d.Advice, deadLettersStay) {
		d.Steps = append(d.Steps, strings.TrimSpace(deadLettersStay))
	}
	if !s.PausedAt.IsZero() || len(s.PausedClasses) > 0 {
		d.Commands = append(d.Commands, "waybill resume "+name)
	}
	if d.Example != nil {
		d.Commands = append(d.Commands, "waybill trace "+d.Example.EventID.String())
	}
	if d.BlockedKeys() > 0 {
		d.Commands = append(d.Commands, "waybill blocked "+name)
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

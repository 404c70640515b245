package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/text/units"
)

const (
	// A worker that polls is away between its calls. After briefAbsence it is missed, and after
	// longAbsence that matters more than how its last attempts went.
	briefAbsence = 5 * time.Second
	longAbsence  = 2 * time.Minute
	// longWait is how long a record must have waited for a transaction or a retry to be blamed for that.
	longWait = 30 * time.Second
	// forwardedFailuresLast is how long failures count that have left no record behind.
	forwardedFailuresLast = 10 * time.Minute
	// A recovery goes well while it has this many deliveries for each failure.
	deliveriesPerFailure = 4
)

// examination judges one subscription by its stats alone. Each method gives a finding, or nil.
type examination struct {
	settings *catalog.Subscription
	*delivery.Stats
	targets *deadLetterTargets
}

// findings puts what stops the most deliveries first, and the present before the past.
func (e examination) findings() (found []Finding) {
	absent, allFailing := e.noWorkers(), e.allFailing()
	var recovering, retrying *Finding
	if absent == nil && allFailing == nil {
		recovering = e.recovering()
	}
	if recovering == nil {
		retrying = e.retrying()
	}
	behindDead, behindRetry := e.behindDeadLetters(), e.behindRetries(recovering != nil)
	latest := e.Recent.Failure.Class
	lasting := func(f *Finding) bool { return f != nil && f.Level >= Warning }
	var listed []*Finding
	// A finding takes the first of its places that applies.
	for _, place := range []struct {
		finding *Finding
		applies bool
	}{
		{e.paused(), true},
		{e.unreadable(), true},
		{e.breakerOpen(), true},
		{absent, lasting(absent)},
		{allFailing, e.refusesAll() || retrying != nil && retrying.Class == latest},
		{e.classPaused(), true},
		{recovering, true},
		{behindRetry, lasting(behindRetry) && (behindDead == nil || e.Recent.Death.At < e.Recent.Failure.At)},
		{retrying, retrying != nil && retrying.Class == latest && e.Recent.Streak.Attempts > 0},
		{behindDead, true},
		{behindRetry, lasting(behindRetry)},
		{e.openTransaction(), true},
		{retrying, e.Recent.Death.At < e.Recent.Failure.At},
		{e.deadLetters(), true},
		{retrying, true},
		{behindRetry, true},
		{allFailing, true},
		{e.catchingUp(), true},
		{absent, true},
		{e.behindDelays(), true},
	} {
		if f := place.finding; f != nil && place.applies && !slices.Contains(listed, f) {
			listed, found = append(listed, f), append(found, *f)
		}
	}
	if late := e.late(len(found) > 0); late != nil {
		found = append(found, *late)
	}
	return found
}

func (e examination) oldestDueAt() time.Time { return e.At.Add(-e.OldestPendingAge) }

func (e examination) holds(class ledger.Class) bool {
	return !e.PausedAt.IsZero() || slices.Contains(e.PausedClasses, class)
}

// seqOf gives the record of a mishap, if that is of the class.
func seqOf(m ledger.Mishap, class ledger.Class) uint64 {
	if m.Class != class {
		return 0
	}
	return m.Seq
}

func (e examination) paused() *Finding {
	if e.PausedAt.IsZero() {
		return nil
	}
	class, _ := e.Retrying()
	f := &Finding{
		State: client.Paused, Level: Warning, Label: "Paused", Cause: "paused, and still collecting",
		Advice: "Nothing is handed out until someone resumes it.", Class: class, Since: e.PausedAt,
	}
	if e.Gone {
		f.Symptom, f.Level, f.Label, f.Class = EndpointGone, Critical, "Gone", ledger.Gone
		f.Cause, f.Advice = "paused, because its endpoint answered that it is gone", classAdvice[ledger.Gone]
	}
	f.exampleSeq = seqOf(e.Recent.Failure, f.Class)
	return f
}

func (e examination) classPaused() *Finding {
	if len(e.PausedClasses) == 0 {
		return nil
	}
	return &Finding{
		State: client.Paused, Level: Warning, Label: "Class paused", Class: e.PausedClasses[0],
		Cause:  "holding what failed with " + strings.Join(lists.Map(e.PausedClasses, ledger.Class.String), ", "),
		Advice: "Other deliveries flow. Resume the class when its cause is fixed.",
	}
}

func (e examination) breakerOpen() *Finding {
	if e.BreakerOpenedAt.IsZero() {
		return nil
	}
	class := e.Recent.Failure.Class
	if class == ledger.NoClass || !class.Retryable() {
		class, _ = e.Retrying()
		class = cmp.Or(class, ledger.Unavailable)
	}
	return &Finding{
		Symptom: BreakerOpen, State: client.Failing, Level: Critical, Label: "Breaker open", Class: class, Since: e.BreakerOpenedAt,
		Cause:  fmt.Sprintf("endpoint failing with %s, so only probes are sent", class),
		Advice: classAdvice[class] + " Until a probe succeeds, no attempts are spent.", exampleSeq: seqOf(e.Recent.Failure, class),
	}
}

// refusesAll is the mark of a wrong signing secret. Many receivers answer that with 400, which is also the answer to a bad payload.
func (e examination) refusesAll() bool {
	return e.Recent.Failure.Status == http.StatusBadRequest && e.Recent.Run.Events >= ledger.OutageAttempts
}

func (e examination) allFailing() *Finding {
	streak, latest := e.Recent.Streak, e.Recent.Failure
	class := latest.Class
	forwarded := e.settings.Forward != nil && e.At.Sub(commit.TimeOf(latest.At)) < forwardedFailuresLast
	if streak.Attempts < ledger.OutageAttempts || e.Recent.Redriven || e.holds(class) || e.PendingByClass[class]+e.DeadByClass[class] == 0 && !forwarded {
		return nil
	}
	f := &Finding{
		Symptom: AllFailing, State: client.Failing, Level: Warning, Label: "All failing", Class: class,
		Since: commit.TimeOf(streak.Since), Advice: classAdvice[class], exampleSeq: latest.Seq,
	}
	f.Cause = fmt.Sprintf("every attempt since %s has failed, the latest with %s", clockTime(f.Since), class)
	switch {
	case e.refusesAll():
		f.Cause = fmt.Sprintf("the endpoint has refused every delivery since %s with 400", clockTime(commit.TimeOf(e.Recent.Run.Since)))
		f.Advice = checkTheDoor
	case class.Retryable() && e.PendingByClass[class] > 0:
		f.Advice = retryAdvice(class)
	case e.DeadByClass[class] > 0:
		f.Advice = deadLetterAdvice(class)
	}
	return f
}

func clockTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (e examination) retrying() *Finding {
	class, count := e.Retrying()
	if count == 0 {
		return nil
	}
	f := &Finding{
		State: client.Failing, Level: Info, Label: "Retrying", Class: class, Advice: retryAdvice(class),
		Cause: fmt.Sprintf("%s retrying after %s", units.Number(count), class), exampleSeq: seqOf(e.Recent.Failure, class),
	}
	if count > e.PendingByClass[class] {
		f.Cause = fmt.Sprintf("%s retrying, the latest after %s", units.Number(count), class)
	}
	return f
}

func (e examination) deadLetters() *Finding {
	if e.DeadLettered == 0 {
		return nil
	}
	class := e.LatestDeath()
	f := &Finding{
		State: client.Failing, Level: Warning, Label: "Dead letters", Class: class, Advice: deadLetterAdvice(class),
		Cause: fmt.Sprintf("%s dead-lettered by %s", units.Number(e.DeadByClass[class]), class), exampleSeq: seqOf(e.Recent.Death, class),
	}
	if others := e.DeadLettered - e.DeadByClass[class]; others > 0 {
		f.Cause += fmt.Sprintf(", and %s by other classes", units.Number(others))
	}
	return f
}

// blocked is the common part of the findings about keys.
func (e examination) blocked(obstacle ledger.Obstacle, what string) (*Finding, delivery.Blockage) {
	b := e.Blockages[obstacle]
	if b.Keys == 0 || b.Since.After(e.At) {
		return nil, b
	}
	f := &Finding{Symptom: KeyBlocked, State: client.Blocked, Level: Warning, Label: "Blocked", Class: b.Class, Since: b.Since, exampleSeq: b.Head.Seq}
	if f.Cause = "1 key waits behind " + what; b.Keys > 1 {
		f.Cause = fmt.Sprintf("%s keys wait, the longest behind %s", units.Number(b.Keys), what)
	}
	return f, b
}

func (e examination) behindDeadLetters() *Finding {
	f, b := e.blocked(ledger.DeadLetter, "a dead letter")
	if f != nil {
		f.Cause += fmt.Sprintf(" (%s)", b.Class)
		f.Advice = deadLetterAdvice(b.Class) + " Until then, later events of those keys wait."
	}
	return f
}

// behindRetries spares a recovery, whose keys wait only for the end of a backoff.
func (e examination) behindRetries(recovering bool) *Finding {
	f, b := e.blocked(ledger.Retry, "an event that keeps failing")
	if f == nil || e.holds(b.Class) || recovering && e.Recent.Recovery.Failed == 0 {
		return nil
	}
	if f.Cause += fmt.Sprintf(" (%s)", b.Class); e.At.Sub(b.Since) < longWait {
		f.Level = Info
	}
	f.Advice = classAdvice[b.Class] + " Later events of the key wait until that one is delivered or discarded."
	return f
}

// behindDelays raises no alert, because a publisher asked for the delay.
func (e examination) behindDelays() *Finding {
	f, b := e.blocked(ledger.Delay, "a delayed event")
	if f != nil {
		f.Symptom, f.Level, f.Label = NoSymptom, Info, "Behind a delay"
		f.Cause += ", which is due at " + clockTime(b.Until)
		f.Advice = "Key order keeps later events behind a delayed one, and nothing has failed. To let them go sooner, discard it. " +
			"Publish a delayed event under another key if others may pass it."
	}
	return f
}

func (e examination) openTransaction() *Finding {
	if !e.settings.Ordered || e.Pending == 0 || min(e.OpenTransactionAge, e.OldestPendingAge) < longWait {
		return nil
	}
	return &Finding{
		State: client.Blocked, Level: Warning, Label: "Open transaction", Since: e.At.Add(-e.OpenTransactionAge),
		Cause:  "a Kafka transaction has held its keys for " + units.Roughly(e.OpenTransactionAge, " "),
		Advice: "Later events of those keys wait until it ends or times out. If it hangs, the alert transaction_hanging names it: start its producer again, or abort it.",
	}
}

func (e examination) recovering() *Finding {
	c, now := e.Recent.Recovery, e.At.UnixMilli()
	left := e.Pending - e.Delayed - e.Blockages[ledger.DeadLetter].Due - e.Blockages[ledger.Delay].Due
	waits := e.InBackoff + e.Blockages[ledger.Retry].Due
	if left = min(left, c.Left); left <= 0 || !e.PausedAt.IsZero() || e.oldestDueAt().UnixMilli() > c.DueBy || c.Failed*deliveriesPerFailure > c.Delivered {
		return nil
	}
	f := &Finding{
		State: client.Recovering, Level: Info, Label: "Recovering", Since: commit.TimeOf(c.Since),
		Advice: "There is nothing to do but wait.", Progress: &client.Progress{Left: left},
	}
	what := "the backlog of an outage"
	if c.ByRedrive {
		what = "a redrive"
	}
	switch rate := c.PerSecond(now); {
	case left <= waits && c.Failed == 0 && !c.ByRedrive:
		f.Cause = fmt.Sprintf("attempts succeed again, and %s left wait for the end of a backoff", units.Number(left))
	case left <= waits || now-c.MovedAt > ledger.StalledMillis:
		return nil
	case rate == 0:
		f.Cause = fmt.Sprintf("starting on %s: %s left", what, units.Number(left))
	default:
		f.Progress.PerSecond, f.Progress.SecondsLeft = rate, float64(left)/rate
		toGo := max(time.Second, time.Duration(min(f.Progress.SecondsLeft, 1e9))*time.Second)
		f.Cause = fmt.Sprintf("working off %s: %s left at %s a second, about %s to go", what, units.Number(left), units.Rate(rate), units.Roughly(toGo, " "))
	}
	return f
}

func (e examination) catchingUp() *Finding {
	if !e.CatchingUp || e.Unreadable.Fault != delivery.NoReadFault {
		return nil
	}
	return &Finding{
		State: client.Recovering, Level: Info, Label: "Catching up", Cause: "reading earlier events from the log", Advice: "A replay or a late start is under way.",
	}
}

// awaitWorkers is a floor on the records that a worker would be given.
func (e examination) awaitWorkers() int64 {
	count := e.Pending - e.InFlight - e.Delayed - e.InBackoff - e.Blockages[ledger.DeadLetter].Due - e.Blockages[ledger.Delay].Due
	if e.InBackoff >= e.Blockages[ledger.Retry].Keys {
		count -= e.Blockages[ledger.Retry].Due
	}
	for _, class := range e.PausedClasses {
		count -= e.PendingByClass[class]
	}
	return count
}

func (e examination) noWorkers() *Finding {
	present := e.InFlight > 0 || e.Consumers+e.Receivers > 0 || e.At.Sub(e.WorkerSeenAt) < briefAbsence
	if e.settings.Push != nil || present || !e.PausedAt.IsZero() || e.awaitWorkers() <= 0 || e.DelayQueue || e.targets.has(e.Stats) {
		return nil
	}
	f := &Finding{
		Symptom: NoConsumer, State: client.Behind, Level: Info, Label: "No workers",
		Cause: "nothing is asking for deliveries", Advice: startAWorker, Since: e.oldestDueAt(),
	}
	if e.WorkerSeenAt.After(f.Since) {
		f.Since = e.WorkerSeenAt
	}
	if e.At.Sub(f.Since) >= longAbsence {
		f.Level = Warning
	}
	return f
}

// late blames the subscriber only if nothing else explains the wait.
func (e examination) late(explained bool) *Finding {
	if !Late(e.Stats) {
		return nil
	}
	f := &Finding{
		Symptom: PastObjective, State: client.Behind, Level: Critical, Label: "Late", Since: e.oldestDueAt().Add(e.Objective),
		Cause: "past its objective of " + units.Roughly(e.Objective, " "),
	}
	switch {
	case explained:
	case e.settings.Push == nil && e.InFlight == 0 && e.Consumers+e.Receivers == 0:
		f.Cause, f.Advice = f.Cause+", and no worker is asking at this moment", startAWorker
	default:
		f.Cause += " with no failures: the subscriber is too slow"
		f.Advice = "Add workers or concurrency. If most records wait on their key, one busy key is the limit."
	}
	return f
}

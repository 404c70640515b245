package alert

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/documents"
	"waybill/internal/event"
)

// Config tunes the alerts. A zero field means its default.
type Config struct {
	// Interval is the time between looks (3 s).
	Interval time.Duration
	// Window is the span over which dead letters and duplicates are counted (5 min).
	Window time.Duration
	// DeadLetters and Duplicates are how many within the window raise an alert (5 and 100).
	DeadLetters, Duplicates int64
	// StuckAfter is how long a key is blocked, every attempt fails or no worker comes before that is an alert (5 min).
	StuckAfter time.Duration
	// Disk, if set, measures the store's disk, so that its alert comes before publishes are refused.
	Disk func() (Disk, error)
	// Alertmanagers are base URLs. Each gets every alert.
	Alertmanagers []string
	// Installation is a label on what they get. Without it, they would take the like-named alerts
	// of two installations for one.
	Installation string
	// Checks are further sources of conditions.
	Checks []Check
	Logger *slog.Logger
}

// An alert resolves when this many looks in a row have not found it, so that a value which
// hovers at its threshold does not fire again and again.
const clearLooks = 2

// maxRewrites bounds the alerts whose text one look stores again. Thousands may be firing, each with a count that changes.
const maxRewrites = 200

// Watcher evaluates the alerts of one namespace. One goroutine uses it.
type Watcher struct {
	ns     *broker.Namespace
	config Config
	checks []Check
	// records is nil until the store has been read.
	records map[string]*record
	// holding says since when each condition that has not fired yet has held.
	holding       map[string]time.Time
	alertmanagers []*alertmanager
}

// NewWatcher does nothing until Run or Look is called.
func NewWatcher(ns *broker.Namespace, config Config) *Watcher {
	config.Interval = cmp.Or(config.Interval, 3*time.Second)
	config.Window = cmp.Or(config.Window, 5*time.Minute)
	config.StuckAfter = cmp.Or(config.StuckAfter, 5*time.Minute)
	config.DeadLetters = cmp.Or(config.DeadLetters, 5)
	config.Duplicates = cmp.Or(config.Duplicates, 100)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler)).With("namespace", ns.Name())

	w := &Watcher{ns: ns, config: config}
	w.checks = append([]Check{(&subscriptionCheck{config: config, firing: w.firing}).check, diskCheck(config.Disk)}, config.Checks...)
	w.alertmanagers = lists.Map(config.Alertmanagers, func(base string) *alertmanager { return newAlertmanager(base, ns.Name(), config) })
	return w
}

// EnsureTopic creates the system topic if it is missing, and leaves its settings alone if not.
func EnsureTopic(ctx context.Context, ns *broker.Namespace) error {
	_, err := ns.Topics.Put(ctx, Topic, func(*catalog.Topic, bool) error { return nil })
	return err
}

// Run looks at every interval, and keeps the Alertmanagers informed, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var senders sync.WaitGroup
	defer senders.Wait()
	for _, a := range w.alertmanagers {
		senders.Go(func() { a.run(ctx) })
	}

	failing := false
	for ticks := time.Tick(w.config.Interval); wait.For(ctx, ticks); {
		err := w.Look(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			w.config.Logger.Warn("alerts are not up to date", "error", err)
		}
		failing = err != nil
	}
}

// Look evaluates every check once, then stores and announces what has changed. What it could
// not finish is taken up by the next call.
func (w *Watcher) Look(ctx context.Context) error {
	now := w.ns.Now().UTC().Truncate(time.Millisecond)
	if err := w.load(ctx, now); err != nil {
		return err
	}

	var conditions []Condition
	var checkErr error
	for _, check := range w.checks {
		found, err := check(ctx, w.ns)
		conditions, checkErr = append(conditions, found...), errors.Join(checkErr, err)
	}
	w.fire(conditions, now)
	if checkErr == nil {
		w.resolve(now)
	}

	// Alertmanager is told first, since a store that cannot be written may be the very news.
	for _, a := range w.alertmanagers {
		a.update(w.records)
	}
	if err := w.save(ctx); err != nil {
		return errors.Join(checkErr, err)
	}
	return errors.Join(checkErr, w.announce(ctx))
}

func (w *Watcher) load(ctx context.Context, now time.Time) error {
	if w.records != nil {
		return nil
	}
	records, err := loadRecords(ctx, w.ns)
	if err != nil {
		return err
	}
	w.records = make(map[string]*record, len(records))
	for _, r := range records {
		r.keepUntil = now.Add(max(r.Relearn, w.clearTime()))
		w.records[r.key()] = r
	}
	return nil
}

// clearTime is half a look short, so that jitter in the ticker does not cost a whole one.
func (w *Watcher) clearTime() time.Duration {
	return clearLooks*w.config.Interval - w.config.Interval/2
}

func (w *Watcher) firing(kind, subscription string) *record {
	if r := w.records[(&Alert{Kind: kind, Subscription: subscription}).key()]; r != nil && !r.resolved() {
		return r
	}
	return nil
}

func (w *Watcher) fire(conditions []Condition, now time.Time) {
	holding := map[string]time.Time{}
	for _, c := range conditions {
		key := c.key()
		r := w.records[key]
		switch {
		case r == nil:
			c.Since = cmp.Or(c.Since, w.holding[key], now).UTC()
			if now.Sub(c.Since) < c.For {
				holding[key] = c.Since
				continue
			}
			c.Severity = cmp.Or(c.Severity, Warning)
			r = &record{Alert: c.Alert, FiredAt: now, Nonce: rand.Text(), Relearn: c.Relearn, OldDeadLetters: c.oldDeadLetters, unsaved: true}
			w.records[key] = r
			w.config.Logger.Warn("alert firing", "kind", r.Kind, "severity", r.Severity, "detail", r.Detail)
		case r.resolved():
			// It fires anew once its resolving has been announced.
			continue
		case r.Severity != cmp.Or(c.Severity, r.Severity):
			r.changeSeverity(c.Severity, now)
			fallthrough
		case r.Detail != c.Detail:
			r.Detail, r.OldDeadLetters, r.reworded = c.Detail, c.oldDeadLetters, true
		}
		r.keepUntil = now.Add(w.clearTime())
	}
	w.holding = holding
	// A map's order is random, so each gets its turn.
	rewrites := 0
	for _, r := range w.records {
		if r.reworded && rewrites < maxRewrites {
			r.reworded, r.unsaved, rewrites = false, true, rewrites+1
		}
	}
}

func (w *Watcher) resolve(now time.Time) {
	for _, r := range w.records {
		if !r.resolved() && now.After(r.keepUntil) {
			r.ResolvedAt, r.unsaved = now, true
			w.config.Logger.Info("alert resolved", "kind", r.Kind, "detail", r.Detail)
		}
	}
}

func (w *Watcher) save(ctx context.Context, deletions ...documents.Document) error {
	documents := deletions
	for _, r := range w.records {
		if r.unsaved {
			d, err := r.document()
			if err != nil {
				return err
			}
			documents = append(documents, d)
		}
	}
	if len(documents) == 0 {
		return nil
	}
	if err := w.ns.Documents.Put(ctx, documents...); err != nil {
		return fmt.Errorf("store alerts: %w", err)
	}
	for _, r := range w.records {
		r.unsaved = false
	}
	return nil
}

func (w *Watcher) announce(ctx context.Context) error {
	events, err := w.unannounced()
	if err != nil || len(events) == 0 {
		return err
	}
	if err := EnsureTopic(ctx, w.ns); err != nil {
		return fmt.Errorf("create %s: %w", Topic, err)
	}
	if _, err := w.ns.Publish(ctx, broker.Publication{Topic: Topic, Events: events, Urgent: true}); err != nil {
		return fmt.Errorf("publish to %s: %w", Topic, err)
	}

	var deletions []documents.Document
	for key, r := range w.records {
		if r.resolved() {
			deletions = append(deletions, documents.Document{Kind: documentKind, Name: r.name()})
			delete(w.records, key)
		} else if !r.Announced {
			r.Announced, r.Was, r.unsaved = true, nil, true
		}
	}
	if err = w.save(ctx, deletions...); err != nil {
		// Only the store knows now which records are left.
		w.records = nil
	}
	return err
}

func (w *Watcher) unannounced() ([]event.Event, error) {
	var events []event.Event
	for _, key := range slices.Sorted(maps.Keys(w.records)) {
		r := w.records[key]
		if r.Was != nil {
			e, err := r.Was.event(w.ns.Name(), StatusResolved)
			if err != nil {
				return nil, err
			}
			events = append(events, e)
		}
		var statuses []string
		if !r.Announced {
			statuses = append(statuses, StatusFiring)
		}
		if r.resolved() {
			statuses = append(statuses, StatusResolved)
		}
		for _, status := range statuses {
			e, err := r.event(w.ns.Name(), status)
			if err != nil {
				return nil, err
			}
			events = append(events, e)
		}
	}
	return events, nil
}

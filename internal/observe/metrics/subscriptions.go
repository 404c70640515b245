package metrics

import (
	"cmp"
	"context"
	"slices"

	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// MaxSubscriptions is how many subscriptions of a namespace get series.
const MaxSubscriptions = 1000

const subscription = "subscription"

var (
	oldestAge     = NewGauge("oldest_pending_age_seconds", "Age of the oldest pending delivery, whatever it waits on.", subscription)
	objective     = NewGauge("objective_seconds", "The oldest pending age that the subscription should stay under.", subscription)
	pending       = NewGauge("pending", "Pending deliveries, those in flight included.", subscription)
	inFlight      = NewGauge("in_flight", "Deliveries that are leased.", subscription)
	inMemory      = NewGauge("records_in_memory", "Delivery records in memory, with the settled ones that share their pages.", subscription)
	deadLetters   = NewGauge("dead_letters", "Dead letters that wait for a redrive or a discard.", subscription)
	failedRecords = NewGauge("failed_records", "Pending and dead-lettered deliveries by their last failure.", subscription, "state", "class")
	outcomes      = NewCounter("deliveries_total", "Deliveries that reached a state.", subscription, "state")
	forwarded     = NewCounter("forwarded_total", "Dead letters published to another topic or subscription.", subscription)
	attempts      = NewCounter("attempts_total", "Attempts started.", subscription)
	retries       = NewCounter("retries_total", "Attempts that followed a failure.", subscription)
	failures      = NewCounter("failures_total", "Failures by error class.", subscription, "class")
	duplicates    = NewCounter("duplicates_total", "Repeats that the receiver suppressed.", subscription)
	unkeyed       = NewCounter("unkeyed_events_total", "Events that an ordered subscription took without its order_by field.", subscription)
	filterFailed  = NewCounter("filter_failures_total", "Events on which a binding's filter failed, and so did not match.", subscription, "reason")
	paused        = NewGauge("paused", "1 while the whole subscription is paused.", subscription)
	gone          = NewGauge("endpoint_gone", "1 while it is paused because its endpoint is gone.", subscription)
	breakerOpen   = NewGauge("breaker_open", "1 while its push breaker is open.", subscription)
	consumers     = NewGauge("consumers", "Attached consumers and waiting receives.", subscription)
	latency       = newHistogram("delivery_latency_seconds", "Time from due to delivered.", subscription)
	pagesToLoad   = NewGauge("pages_to_load", "Pages of delivery records that start-up has yet to read.")
	withoutSeries = NewGauge("subscriptions_without_series", "Subscriptions left out because they are transient or too many.")
)

func subscriptionSeries(ctx context.Context, ns *broker.Namespace, out Samples) error {
	all, err := ns.Subscriptions.AllStats()
	if err != nil {
		return err
	}
	total, unloaded := len(all), int64(0)
	for i := range all {
		unloaded += all[i].PagesToLoad
	}
	out.Add(pagesToLoad, float64(unloaded))

	// Transient queues have a new name for each connection, which would grow the series without end.
	all = slices.DeleteFunc(all, func(s delivery.Stats) bool {
		settings, err := ns.Subscriptions.Settings(s.Subscription)
		return err != nil || settings.Transient
	})
	if len(all) > MaxSubscriptions {
		if err := sortByConcern(ctx, ns, all); err != nil {
			return err
		}
		all = all[:MaxSubscriptions]
	}

	out.Add(withoutSeries, float64(total-len(all)))
	for i := range all {
		addSubscription(out, &all[i])
	}
	return nil
}

// sortByConcern goes by the diagnosis. It passes over the mildest findings, which come and go, so that the choice seldom changes.
func sortByConcern(ctx context.Context, ns *broker.Namespace, all []delivery.Stats) error {
	watched, err := admin.WorthWatching(ctx, ns)
	troubled := map[string]admin.Level{}
	for _, s := range watched {
		if s.Health.Level >= admin.Warning {
			troubled[s.Settings.Name] = s.Health.Level
		}
	}
	slices.SortFunc(all, func(a, b delivery.Stats) int {
		return cmp.Or(cmp.Compare(troubled[b.Subscription], troubled[a.Subscription]),
			cmp.Compare(min(b.Objective, 1), min(a.Objective, 1)), cmp.Compare(a.Subscription, b.Subscription))
	})
	return err
}

func addSubscription(out Samples, s *delivery.Stats) {
	add := func(f Family, value int64, labels ...string) {
		out.Add(f, float64(value), append([]string{s.Subscription}, labels...)...)
	}
	out.Add(oldestAge, s.OldestPendingAge.Seconds(), s.Subscription)
	if s.Objective > 0 {
		out.Add(objective, s.Objective.Seconds(), s.Subscription)
	}
	add(pending, s.Pending)
	add(inFlight, s.InFlight)
	add(inMemory, int64(s.InMemory))
	add(deadLetters, s.DeadLettered)
	add(outcomes, s.Delivered, ledger.Delivered.String())
	add(outcomes, s.DeadLetteredTotal, ledger.DeadLettered.String())
	add(outcomes, s.Discarded, ledger.Discarded.String())
	add(forwarded, s.Forwarded)
	add(attempts, s.Attempts)
	add(retries, s.Retries)
	add(duplicates, s.Duplicates)
	add(unkeyed, s.Unkeyed)
	for reason, count := range s.FilterFailures {
		add(filterFailed, count, reason)
	}
	add(consumers, int64(s.Consumers+s.Receivers))
	out.Add(paused, oneIf(!s.PausedAt.IsZero()), s.Subscription)
	out.Add(gone, oneIf(s.Gone), s.Subscription)
	out.Add(breakerOpen, oneIf(!s.BreakerOpenedAt.IsZero()), s.Subscription)
	out.addHistogram(latency, &s.Latency, s.Subscription)

	for class := ledger.NoClass + 1; class < ledger.NumClasses; class++ {
		// A class that the subscription has never seen would be three series of zeros.
		if s.Failures[class]+s.PendingByClass[class]+s.DeadByClass[class] == 0 {
			continue
		}
		add(failures, s.Failures[class], class.String())
		add(failedRecords, s.PendingByClass[class], ledger.Pending.String(), class.String())
		add(failedRecords, s.DeadByClass[class], ledger.DeadLettered.String(), class.String())
	}
}

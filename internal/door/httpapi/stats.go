package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/auth"
	"waybill/internal/broker"
)

func init() {
	addRoutes(func(s *Server) {
		handle(s, Route{Method: http.MethodGet, Path: "/v1/status", ID: "get-status",
			Summary: "Get the stats of every subscription, worst first", Role: auth.View}, namespaceStatus)
		handle(s, Route{Method: http.MethodGet, Path: subscriptionPath + "/backlog", ID: "get-backlog",
			Summary: "Break a subscription's pending records down", Role: auth.View}, backlog)
	})
}

func namespaceStatus(_ context.Context, c *Caller, _ *struct{}) (client.Status, error) {
	all, err := c.Namespace.AllStats()
	late := func(s broker.Stats) int {
		if s.Objective > 0 && s.OldestPendingAge > s.Objective {
			return 1
		}
		return 0
	}
	slices.SortFunc(all, func(a, b broker.Stats) int {
		return cmp.Or(late(b)-late(a), cmp.Compare(b.OldestPendingAge, a.OldestPendingAge),
			cmp.Compare(b.DeadLettered, a.DeadLettered), cmp.Compare(a.Subscription, b.Subscription))
	})
	return client.Status{
		Namespace: c.Namespace.Name(), Time: c.Namespace.Now().UTC(), DiskShort: c.Namespace.DiskShort(),
		Subscriptions: convertAll(all, func(s broker.Stats) client.SubscriptionStatus {
			return client.SubscriptionStatus{Name: s.Subscription, Stats: statsShape(s)}
		}),
	}, err
}

func statsShape(s broker.Stats) client.Stats {
	return client.Stats{
		Pending: s.Pending, InFlight: s.InFlight, Delayed: s.Delayed, InBackoff: s.InBackoff,
		Delivered: s.Delivered, DeadLettered: s.DeadLettered,
		OldestPendingAgeSeconds: s.OldestPendingAge.Seconds(), ObjectiveSeconds: s.Objective.Seconds(),
		Discarded: s.Discarded, Forwarded: s.Forwarded, Duplicates: s.Duplicates,
		Attempts: s.Attempts, Retries: s.Retries, DeadLetteredTotal: s.DeadLetteredTotal,
		LeadingClass: classShape(s.LeadingClass()), PendingByClass: byClass(s.PendingByClass),
		DeadByClass: byClass(s.DeadByClass), Failures: byClass(s.Failures),
		Paused: !s.PausedAt.IsZero(), PausedAt: s.PausedAt.UTC(), PausedClasses: convertAll(s.PausedClasses, classShape),
		Gone: s.Gone, BreakerOpenedAt: s.BreakerOpenedAt.UTC(), CatchingUp: s.CatchingUp,
		Consumers: s.Consumers, Receivers: s.Receivers,
	}
}

func byClass(counts [broker.NumClasses]int64) map[client.Class]int64 {
	shape := map[client.Class]int64{}
	for class := broker.NoClass + 1; class < broker.NumClasses; class++ {
		if counts[class] > 0 {
			shape[classShape(class)] = counts[class]
		}
	}
	return shape
}

func backlog(ctx context.Context, c *Caller, in *SubscriptionName) (client.Backlog, error) {
	b, err := c.Namespace.Backlog(ctx, in.Subscription)
	if err != nil {
		return client.Backlog{}, err
	}
	stats, err := c.Namespace.Stats(in.Subscription)
	shape := client.Backlog{
		ByAge:      buckets(b.ByAge[:], convertAll(broker.BacklogAgeBounds[:], func(d time.Duration) client.Duration { return client.Duration(d) })),
		ByAttempts: buckets(b.ByAttempts[:], broker.BacklogAttemptBounds[:]),
		ByWait:     map[string]int64{}, ByClass: byClass(stats.PendingByClass), BeyondWindow: b.BeyondWindow,
		BlockedKeys: convertAll(b.BlockedKeys, func(k broker.BlockedKey) client.BlockedKey {
			return client.BlockedKey{Head: recordShape(k.Head), Waiting: k.Waiting}
		}),
	}
	for wait := broker.NotWaiting + 1; wait < broker.NumWaits; wait++ {
		if b.ByWait[wait] > 0 {
			shape.ByWait[wait.String()] = b.ByWait[wait]
		}
	}
	return shape, err
}

func buckets[Bound any](counts []int64, bounds []Bound) []client.Bucket {
	shape := convertAll(counts, func(count int64) client.Bucket { return client.Bucket{Count: count} })
	for i, bound := range bounds {
		shape[i].UpTo = fmt.Sprint(bound)
	}
	return shape
}

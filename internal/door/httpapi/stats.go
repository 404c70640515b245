package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/wire"
)

func statusRoutes(s *Server) {
	handle(s, Route{Method: http.MethodGet, Path: "/v1/status", ID: "get-status",
		Summary: "Get the stats of every subscription, worst first", Role: auth.View}, namespaceStatus)
	handle(s, Route{Method: http.MethodGet, Path: subscriptionPath + "/backlog", ID: "get-backlog",
		Summary: "Break a subscription's pending records down", Role: auth.View}, backlog)
	handle(s, Route{Method: http.MethodGet, Path: subscriptionPath + "/diagnosis", ID: "get-diagnosis",
		Summary: "Say what is wrong with a subscription, and what to do", Role: auth.View}, diagnosis)
}

func namespaceStatus(_ context.Context, c *Caller, _ *struct{}) (client.Status, error) {
	all, err := c.Namespace.Subscriptions.AllStats()
	late := func(s delivery.Stats) int {
		if admin.Late(&s) {
			return 1
		}
		return 0
	}
	slices.SortFunc(all, func(a, b delivery.Stats) int {
		return cmp.Or(late(b)-late(a), cmp.Compare(b.OldestPendingAge, a.OldestPendingAge),
			cmp.Compare(b.DeadLettered, a.DeadLettered), cmp.Compare(a.Subscription, b.Subscription))
	})
	return client.Status{
		Namespace: c.Namespace.Name(), Time: c.Namespace.Now().UTC(), DiskShort: c.Namespace.DiskShort(),
		Subscriptions: lists.Map(all, func(s delivery.Stats) client.SubscriptionStatus {
			line := client.SubscriptionStatus{Name: s.Subscription, Stats: admin.StatsShape(s)}
			if settings, err := c.Namespace.Subscriptions.Settings(s.Subscription); err == nil {
				line.Warnings = append(admin.UnkeyedWarnings(&settings, &s), admin.FilterWarnings(&s)...)
			}
			return line
		}),
	}, err
}

func diagnosis(ctx context.Context, c *Caller, _ *struct{}) (client.Diagnosis, error) {
	d, err := admin.Diagnose(ctx, c.Namespace.whole, c.name)
	if err != nil {
		return client.Diagnosis{}, err
	}
	shape := client.Diagnosis{
		State: d.State, Class: classShape(d.Class), Since: d.Since.UTC(), Summary: cmp.Or(d.Cause, "healthy"), Warnings: d.Warnings,
		Evidence: append([]string{}, d.Evidence...), Next: append([]string{}, slices.Concat(d.Steps, d.Commands)...),
	}
	if d.Example != nil {
		shape.Example = new(c.showRecord(*d.Example))
	}
	return shape, nil
}

type backlogQuery struct {
	Quick bool `query:"quick" doc:"Do not wait for a long count, but give the one before, if there is one."`
}

func backlog(ctx context.Context, c *Caller, in *backlogQuery) (client.Backlog, error) {
	count := c.Namespace.Subscriptions.Backlog
	if in.Quick {
		count = c.Namespace.Subscriptions.QuickBacklog
	}
	b, err := count(ctx, c.name)
	if err != nil {
		return client.Backlog{}, err
	}
	stats, err := c.Namespace.Subscriptions.Stats(c.name)
	shape := client.Backlog{
		ByAge:      buckets(b.ByAge[:], lists.Map(delivery.BacklogAgeBounds[:], func(d time.Duration) client.Duration { return client.Duration(d) })),
		ByAttempts: buckets(b.ByAttempts[:], delivery.BacklogAttemptBounds[:]),
		ByWait:     map[string]int64{}, ByClass: admin.StatsShape(stats).PendingByClass, TakenAt: b.TakenAt.UTC(), Reused: b.Reused,
		Groups: lists.Map(b.Groups, groupShare),
		BlockedKeys: lists.Map(b.BlockedKeys, func(k delivery.BlockedKey) client.BlockedKey {
			return client.BlockedKey{Head: c.showRecord(k.Head), Waiting: k.Waiting}
		}),
	}
	for wait := ledger.NotWaiting + 1; wait < ledger.NumWaits; wait++ {
		if b.ByWait[wait] > 0 {
			shape.ByWait[wait.String()] = b.ByWait[wait]
		}
	}
	return shape, err
}

func groupShare(g delivery.Group) client.FairGroup {
	shape := client.FairGroup{Pending: g.Pending, InFlight: g.InFlight}
	shape.Name, shape.NameBase64 = wire.Split(string(g.Name))
	return shape
}

func buckets[Bound any](counts []int64, bounds []Bound) []client.Bucket {
	shape := lists.Map(counts, func(count int64) client.Bucket { return client.Bucket{Count: count} })
	for i, bound := range bounds {
		shape[i].UpTo = fmt.Sprint(bound)
	}
	return shape
}

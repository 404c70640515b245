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
		Summary: "Get the stats of every subscription, worst first", Role: auth.View}, s.namespaceStatus)
	handle(s, Route{Method: http.MethodGet, Path: subscriptionPath + "/backlog", ID: "get-backlog",
		Summary: "Break a subscription's pending records down", Role: auth.View}, backlog)
	handle(s, Route{Method: http.MethodGet, Path: subscriptionPath + "/diagnosis", ID: "get-diagnosis",
		Summary: "Say what is wrong with a subscription, and what to do", Role: auth.View}, diagnosis)
	handle(s, Route{Method: http.MethodGet, Path: subscriptionPath + "/blocked-keys", ID: "list-blocked-keys",
		Summary: "List the keys that wait behind a dead letter, a retry or a delay", Role: auth.View}, listBlockedKeys)
}

func (s *Server) namespaceStatus(ctx context.Context, c *Caller, _ *struct{}) (client.Status, error) {
	uses, err := s.quotaUses(c)
	if err != nil {
		return client.Status{}, err
	}
	all, err := admin.WorstFirst(ctx, c.Namespace.whole)
	slices.SortFunc(all, lateThenOldest)
	status := client.Status{
		Namespace: c.Namespace.Name(), Time: c.Namespace.Now().UTC(), DiskShort: c.Namespace.DiskShort(), Quotas: uses,
		Subscriptions: lists.Map(admin.StandingsFor(c.User, all), func(s admin.Standing) client.SubscriptionStatus {
			return client.SubscriptionStatus{
				Name: s.Settings.Name, Stats: admin.StatsShape(s.Stats), Warnings: append(admin.UnkeyedWarnings(&s.Settings, &s.Stats), admin.FilterWarnings(s.Stats.FilterFailures)...),
				State: s.Health.State, Class: classShape(s.Health.Class), Summary: s.Health.Summary(),
			}
		}),
	}
	if s.config.Describe != nil {
		s.config.Describe(&status)
	}
	return status, err
}

// lateThenOldest is the order that the API promises, which programs rely on.
func lateThenOldest(a, b admin.Standing) int {
	if aLate := admin.Late(&a.Stats); aLate != admin.Late(&b.Stats) {
		if aLate {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(b.Stats.OldestPendingAge, a.Stats.OldestPendingAge),
		cmp.Compare(b.Stats.DeadLettered, a.Stats.DeadLettered), cmp.Compare(a.Settings.Name, b.Settings.Name))
}

func diagnosis(ctx context.Context, c *Caller, _ *struct{}) (client.Diagnosis, error) {
	d, err := admin.Diagnose(ctx, c.Namespace.whole, c.name)
	if err != nil {
		return client.Diagnosis{}, err
	}
	shape := client.Diagnosis{
		State: d.State, Class: classShape(d.Class), Since: d.Since.UTC(), Summary: d.Summary(), Progress: d.Progress, Warnings: d.Warnings,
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
		Groups:      lists.Map(b.Groups, groupShare),
		BlockedKeys: lists.Map(b.BlockedKeys, c.showBlockedKey),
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

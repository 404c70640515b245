package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/base/lists"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [SUBSCRIPTION]",
		Short: "Show alerts, subscriptions, groups and sources; or why one subscription is behind",
	}
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if len(args) == 1 {
			return diagnose(ctx, s, args)
		}
		alerts, err := s.client.Alerts(ctx)
		if err != nil {
			return err
		}
		status, err := s.client.Status(ctx)
		if err != nil {
			return err
		}
		sources, err := s.client.Sources(ctx)
		if client.StatusOf(err) == http.StatusForbidden {
			sources = []client.Source{} // No grant covers sources, so a user with only grants has none to see.
		} else if err != nil {
			return err
		}
		groups, err := s.client.Groups(ctx)
		if unlessForbidden(err) != nil {
			return err
		}
		traffic, err := trafficForStatus(ctx, s.client)
		if err != nil {
			return err
		}
		return s.show(struct {
			client.Status
			Alerts  []client.Alert  `json:"alerts"`
			Sources []client.Source `json:"sources"`
			Groups  []client.Group  `json:"groups,omitempty"`
			Traffic *client.Traffic `json:"traffic,omitempty"`
		}{status, alerts, sources, groups, traffic}, func() {
			printAlerts(s.output, alerts)
			printQuotas(s.output, status.Quotas)
			printOverview(s.output, status)
			printGroupsInStatus(s.output, groups)
			if len(sources) > 0 {
				s.linef("")
				printSources(s.output, sources)
			}
			printTrafficInStatus(s.output, traffic)
		})
	})
}

func printAlerts(out *output, alerts []client.Alert) {
	if len(alerts) == 0 {
		return
	}
	rows := out.table("ALERT", "SEVERITY", "FOR", "DETAIL")
	for _, a := range alerts {
		rows.row(a.Kind, a.Severity, roughly(time.Since(a.Since)), a.Detail)
	}
	out.linef("")
}

func printOverview(out *output, status client.Status) {
	if status.NoOutbound {
		out.linef("Outbound traffic is off (--no-outbound): no pushes, sources, alerts sent, traces or archive writes.")
		out.linef("")
	}
	if b := status.Backup; b != nil {
		out.linef("Continuous backup is %.1fs behind.", b.LagSeconds)
		if b.Failing {
			out.linef("It is failing, and the server's log says why.")
		}
		out.linef("")
	}
	if status.DiskShort {
		out.linef("Publishes are being refused: the disk is nearly full.")
		out.linef("")
	}
	if len(status.Subscriptions) == 0 {
		out.linef("Namespace %s has no subscriptions. Make one with: waybill sub create NAME --topic TOPIC", status.Namespace)
		return
	}
	rows := out.table("SUBSCRIPTION", "OLDEST", "OBJECTIVE", "PENDING", "IN-FLIGHT", "DEAD", "DELIVERED", "ERROR", "STATE")
	for _, sub := range slices.SortedStableFunc(slices.Values(status.Subscriptions), worstFirst) {
		state := describeState(sub.State, sub.Summary)
		if sub.Late {
			state = "late, " + state
		}
		rows.row(sub.Name, seconds(sub.OldestPendingAgeSeconds), seconds(sub.ObjectiveSeconds),
			sub.Pending, sub.InFlight, sub.DeadLettered, sub.Delivered, sub.Class, state)
	}
	for _, sub := range status.Subscriptions {
		for _, warning := range sub.Warnings {
			out.linef("Warning: %s: %s", sub.Name, warning)
		}
	}
}

// worstFirst leaves the server's order, which is by age, among those in one state.
func worstFirst(a, b client.SubscriptionStatus) int {
	rank := func(sub client.SubscriptionStatus) int {
		rising := []client.Condition{client.Healthy, client.Recovering, client.Behind, client.Paused, client.Blocked, client.Failing}
		if sub.Late {
			return len(rising)
		}
		return slices.Index(rising, sub.State)
	}
	return rank(b) - rank(a)
}

func describeState(state client.Condition, summary string) string {
	if state == client.Healthy || state == "" {
		return string(state)
	}
	return string(state) + ": " + summary
}

// seconds is empty for zero.
func seconds(n float64) string {
	if n == 0 {
		return ""
	}
	return roughly(time.Duration(n * float64(time.Second)))
}

// describeCounts writes "timeout 40, auth 2", the largest first.
func describeCounts[Name ~string](counts map[Name]int64) string {
	names := lists.Filter(slices.Sorted(maps.Keys(counts)), func(name Name) bool { return counts[name] > 0 })
	slices.SortStableFunc(names, func(a, b Name) int { return cmp.Compare(counts[b], counts[a]) })
	return strings.Join(lists.Map(names, func(name Name) string { return fmt.Sprintf("%s %d", name, counts[name]) }), ", ")
}

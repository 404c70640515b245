package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/admin"
)

// maxEvidenceWidth keeps a quoted reply from filling the screen.
const maxEvidenceWidth = 160

// report is "waybill diagnose", or "waybill status" with a name: the server's diagnosis, and the figures behind it.
type report struct {
	Subscription string           `json:"subscription"`
	Diagnosis    client.Diagnosis `json:"diagnosis"`
	Alerts       []client.Alert   `json:"alerts"`
	Stats        *client.Stats    `json:"stats"`
	Backlog      client.Backlog   `json:"backlog"`
	// Example is the diagnosis's, if that is pending.
	Example *client.Record `json:"example,omitempty"`
}

func newDiagnoseCommand() *cobra.Command {
	return remote(&cobra.Command{Use: "diagnose SUBSCRIPTION", Short: "Say what is wrong with a subscription, and what to do"}, diagnose)
}

func diagnose(ctx context.Context, s *session, args []string) error {
	name := args[0]
	sub, err := s.client.Subscription(ctx, name)
	if err != nil {
		return err
	}
	alerts, err := s.client.Alerts(ctx)
	if err != nil {
		return err
	}
	alerts = slices.DeleteFunc(alerts, func(a client.Alert) bool { return a.Subscription != name })
	d := report{Subscription: name, Alerts: alerts, Stats: sub.Stats}
	if d.Backlog, err = s.client.QuickBacklog(ctx, name); err != nil {
		return err
	}
	if d.Diagnosis, err = s.client.Diagnosis(ctx, name); err != nil {
		return err
	}
	if example := d.Diagnosis.Example; example != nil && example.State == client.Pending {
		d.Example = example
	}
	return s.show(d, func() {
		printAlerts(s.output, alerts)
		d.printFigures(s.output)
		d.printBlockedKeys(s.output)
		d.printGroups(s.output)
		printLabelled(s.output, "Warning", d.Diagnosis.Warnings)
		printLabelled(s.output, "Next", d.Diagnosis.Next)
	})
}

func (d *report) printFigures(out *output) {
	stats, rows := d.Stats, out.table()
	rows.row("Subscription", d.Subscription)
	rows.row("Diagnosis", fmt.Sprintf("%s: %s", d.Diagnosis.State, d.Diagnosis.Summary))
	rows.field("  since", timestamp(d.Diagnosis.Since))
	for _, line := range d.Diagnosis.Evidence {
		rows.row("  evidence", shorten(line, maxEvidenceWidth))
	}
	rows.field("Paused since", timestamp(stats.PausedAt))
	rows.field("Breaker open since", timestamp(stats.BreakerOpenedAt))
	rows.field("Oldest pending", seconds(stats.OldestPendingAgeSeconds))
	rows.field("Objective", seconds(stats.ObjectiveSeconds))
	rows.row("Pending", stats.Pending)
	rows.field("  waiting on", describeCounts(d.Backlog.ByWait))
	failed, redriven := maps.Clone(d.Backlog.ByClass), maps.Clone(d.Backlog.ByClass)
	maps.DeleteFunc(failed, func(class client.Class, _ int64) bool { return admin.FromLimit(class) })
	maps.DeleteFunc(redriven, func(class client.Class, _ int64) bool { return !admin.FromLimit(class) })
	rows.field("  last failure", describeCounts(failed))
	rows.field("  redriven after", describeCounts(redriven))
	rows.field("  age", describeBuckets(d.Backlog.ByAge))
	rows.field("  attempts", describeBuckets(d.Backlog.ByAttempts))
	if d.Backlog.Reused {
		rows.row("  counted at", timestamp(d.Backlog.TakenAt))
	} else if d.Backlog.TakenAt.IsZero() && len(d.Backlog.ByWait) == 0 && stats.Pending > 0 {
		rows.row("  waiting on", "still being counted; ask again shortly")
	}
	rows.row("Dead letters", stats.DeadLettered)
	rows.field("  by class", describeCounts(stats.DeadByClass))
	if stats.Unkeyed > 0 {
		rows.row("Unkeyed events", stats.Unkeyed)
	}
	rows.row("Totals", fmt.Sprintf("delivered %d, retried %d, duplicates %d, discarded %d, forwarded %d",
		stats.Delivered, stats.Retries, stats.Duplicates, stats.Discarded, stats.Forwarded))
}

func describeBuckets(buckets []client.Bucket) string {
	var parts []string
	for i, b := range buckets {
		switch {
		case b.Count == 0:
		case b.UpTo == "" && i > 0:
			parts = append(parts, fmt.Sprintf("over %s: %d", buckets[i-1].UpTo, b.Count))
		default:
			parts = append(parts, fmt.Sprintf("up to %s: %d", b.UpTo, b.Count))
		}
	}
	return strings.Join(parts, ", ")
}

func (d *report) printBlockedKeys(out *output) {
	if len(d.Backlog.BlockedKeys) == 0 {
		return
	}
	out.linef("")
	printBlockedKeys(out, d.Backlog.BlockedKeys)
}

func (d *report) printGroups(out *output) {
	if len(d.Backlog.Groups) == 0 {
		return
	}
	out.linef("")
	rows := out.table("FAIR-GROUP", "PENDING", "IN-FLIGHT")
	for _, g := range d.Backlog.Groups {
		rows.row(shorten(g.Name+string(g.NameBase64), keyColumnWidth), g.Pending, g.InFlight)
	}
}

func printLabelled(out *output, label string, lines []string) {
	if len(lines) > 0 {
		out.linef("")
	}
	for _, line := range lines {
		out.linef("%s: %s", label, line)
	}
}

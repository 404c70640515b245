package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"waybill/client"
)

// diagnosis is "waybill status SUBSCRIPTION": what is waiting, on what, and since when.
type diagnosis struct {
	Subscription string         `json:"subscription"`
	Alerts       []client.Alert `json:"alerts"`
	Stats        *client.Stats  `json:"stats"`
	Backlog      client.Backlog `json:"backlog"`
	// Example is the oldest pending record that failed with the leading class.
	Example *client.Record `json:"example,omitempty"`

	pushed bool
}

func diagnose(ctx context.Context, s *session, name string, alerts []client.Alert) error {
	sub, err := s.client.Subscription(ctx, name)
	if err != nil {
		return err
	}
	d := diagnosis{Subscription: name, Alerts: alerts, Stats: sub.Stats, pushed: sub.Push != nil}
	if d.Backlog, err = s.client.Backlog(ctx, name); err != nil {
		return err
	}
	if class := d.Stats.LeadingClass; d.Stats.PendingByClass[class] > 0 {
		page, err := s.client.Records(ctx, name, client.Filter{State: client.Pending, Class: class}, "", 1)
		if err != nil {
			return err
		}
		if len(page.Deliveries) > 0 {
			d.Example = &page.Deliveries[0]
		}
	}
	return s.show(d, func() {
		printAlerts(s.output, alerts)
		d.printFigures(s.output)
		d.printBlockedKeys(s.output)
		d.printNextSteps(s.output)
	})
}

func (d *diagnosis) printFigures(out *output) {
	stats, rows := d.Stats, out.table()
	rows.row("Subscription", d.Subscription)
	rows.row("State", describeState(stats))
	rows.field("Paused since", timestamp(stats.PausedAt))
	rows.field("Breaker open since", timestamp(stats.BreakerOpenedAt))
	rows.field("Oldest pending", seconds(stats.OldestPendingAgeSeconds))
	rows.field("Objective", seconds(stats.ObjectiveSeconds))
	rows.row("Pending", stats.Pending)
	rows.field("  waiting on", describeCounts(d.Backlog.ByWait))
	rows.field("  last failure", describeCounts(d.Backlog.ByClass))
	rows.field("  age", describeBuckets(d.Backlog.ByAge))
	rows.field("  attempts", describeBuckets(d.Backlog.ByAttempts))
	if d.Backlog.BeyondWindow > 0 {
		rows.row("  only on disk", d.Backlog.BeyondWindow)
	}
	if d.Example != nil {
		rows.row("  for example", d.Example.EventID+" "+lastFailure(d.Example))
	}
	rows.row("Dead letters", stats.DeadLettered)
	rows.field("  by class", describeCounts(stats.DeadByClass))
	rows.row("Totals", fmt.Sprintf("delivered %d, retried %d, duplicates %d, discarded %d, forwarded %d",
		stats.Delivered, stats.Retries, stats.Duplicates, stats.Discarded, stats.Forwarded))
	rows.print()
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

func (d *diagnosis) printBlockedKeys(out *output) {
	if len(d.Backlog.BlockedKeys) == 0 {
		return
	}
	out.linef("")
	rows := out.table("BLOCKED-KEY", "WAITING", "BEHIND", "STATE", "FAILURE")
	for _, blocked := range d.Backlog.BlockedKeys {
		head := &blocked.Head
		rows.row(recordKey(head), blocked.Waiting, head.EventID, head.State, lastFailure(head))
	}
	rows.print()
}

func (d *diagnosis) printNextSteps(out *output) {
	stats, name := d.Stats, shellWord(d.Subscription)
	var steps []string
	if stats.Gone {
		steps = append(steps, "its endpoint answered 410: bring it back, or change the subscription's push URL")
	}
	if stats.Paused || len(stats.PausedClasses) > 0 {
		steps = append(steps, "waybill resume "+name)
	}
	if d.Example != nil {
		steps = append(steps, "waybill trace "+d.Example.EventID)
	}
	if stats.DeadLettered > 0 {
		steps = append(steps, "waybill dead list "+name)
	}
	if !d.pushed && d.Backlog.ByWait["worker"] > 0 && stats.InFlight+int64(stats.Consumers+stats.Receivers) == 0 {
		steps = append(steps, "start a worker: none is receiving now")
	}
	if len(steps) > 0 {
		out.linef("")
	}
	for _, step := range steps {
		out.linef("Next: %s", step)
	}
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

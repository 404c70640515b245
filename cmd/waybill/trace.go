package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/text/units"
)

// previewLength is how much of a body or a header a line shows.
const previewLength = 200

func newTraceCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "trace [EVENT]", Short: "Show what became of an event, or of a key's events, in every subscription"}
	byKey := addKeyTraceFlags(cmd)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if err := byKey.check(args); err != nil {
			return err
		} else if len(args) == 0 {
			return byKey.run(ctx, s)
		}
		records, err := s.client.Trace(ctx, args[0])
		if client.StatusOf(err) == http.StatusNotFound {
			return fmt.Errorf("%w; to search for a key, use --key", err)
		} else if err != nil {
			return err
		}
		event, err := storedEvent(ctx, s.client, args[0])
		if err != nil {
			return err
		}
		return s.show(map[string]any{"event": event, "deliveries": records}, func() { printTrace(s.output, args[0], event, records) })
	})
}

func printTrace(out *output, id string, e *client.StoredEvent, records []client.Record) {
	printEvent(out, id, e)
	for _, record := range records {
		printHistory(out, &record)
	}
	if len(records) == 0 {
		out.linef("")
		out.linef("No subscription has a record of it.")
	}
}

func printEvent(out *output, id string, e *client.StoredEvent) {
	rows := out.table()
	rows.row("Event", id)
	if e == nil {
		rows.row("Body", "no longer stored")
		return
	}
	if e.Topic != "" {
		rows.row("Topic", fmt.Sprintf("%s, partition %d, offset %d", e.Topic, e.Partition, e.Offset))
	}
	rows.row("Published", timestamp(e.Time))
	rows.field("Key", shorten(e.Key, previewLength))
	rows.field("Type", e.Type)
	rows.field("Version", e.Version)
	rows.field("Content type", e.ContentType)
	rows.field("Dedup key", e.DedupKey)
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		rows.row("Header", shorten(name+": "+e.Headers[name], previewLength))
	}
	rows.row("Body", fmt.Sprintf("%s: %s", units.Size(len(e.Body)), previewBody(e.Body, e.Tombstone)))
}

func printHistory(out *output, r *client.Record) {
	state := string(r.State)
	switch {
	case r.Forwarded:
		state += ", and forwarded"
	case r.State == client.DeadLettered:
		state += " (" + string(r.ErrorClass) + ")"
	case r.WaitingOn != "":
		state += ", waiting on " + r.WaitingOn
	}
	// Once a record is due, only what it waits on decides when it goes.
	if r.NextAttemptAt.After(time.Now()) {
		state += ", next attempt " + timestamp(r.NextAttemptAt)
	}
	out.linef("")
	out.linef("%s: %s", r.Subscription, state)

	rows := out.table()
	for _, a := range r.Attempts {
		var took, replay string
		if !a.EndedAt.IsZero() {
			took = roughly(a.EndedAt.Sub(a.Time))
		}
		if a.Generation > 0 {
			replay = fmt.Sprintf(" (replay %d)", a.Generation)
		}
		rows.row(fmt.Sprintf("  attempt %d%s", a.Number, replay), timestamp(a.Time), took, describeAttempt(a))
	}
	printCorrections(out, r)
}

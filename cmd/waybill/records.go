package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/protocol/wire"
)

const (
	recordPageSize = 1000
	// keyColumnWidth keeps one long key from pushing every row off the screen.
	keyColumnWidth = 40
)

func newPendingCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "pending", Short: "List or discard the deliveries that are waiting"},
		newRecordListCommand(client.Pending, "List pending deliveries, oldest first"),
		newDiscardCommand(client.Pending, "pending record"),
	)
}

func newDeliveredCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "delivered", Short: "List and show what a subscription has been delivered"},
		newRecordListCommand(client.Delivered, "List delivered records, oldest first"),
		newRecordShowCommand(client.Delivered, "delivered record"),
	)
}

// addFilterFlags returns the filter that the flags fill in.
func addFilterFlags(cmd *cobra.Command, state client.State) *client.Filter {
	f := &client.Filter{State: state}
	addClassFlag(cmd, &f.Class, "only those whose last failure had this `class`")
	cmd.Flags().Func("key", "only those with this `key`", func(key string) error {
		f.Key, f.KeyBase64 = wire.Split(key)
		return nil
	})
	cmd.Flags().Var(&f.OlderThan, "older-than", "only those first due longer ago than this")
	cmd.Flags().Var(&f.NewerThan, "newer-than", "only those first due more recently than this")
	addRangeFlags(cmd, &f.From, &f.To)
	cmd.Flags().Func("type", "only those whose event has this `type`", notEmpty(&f.Type))
	cmd.Flags().Func("version", "only those whose event has this `version`", notEmpty(&f.Version))
	return f
}

func addRangeFlags(cmd *cobra.Command, from, to *string) {
	cmd.Flags().Var((*point)(from), "from", "only events published at or after this: "+pointUsage)
	cmd.Flags().Var((*point)(to), "to", "only events published before this: an RFC 3339 time, or a duration ago")
}

// notEmpty keeps an unset shell variable from dropping a filter.
func notEmpty(value *string) func(string) error {
	return func(text string) error {
		if *value = text; text == "" {
			return errors.New("it cannot be empty")
		}
		return nil
	}
}

// warnIfEmpty is in place of notEmpty for the flags that scripts have always been able to leave empty.
func warnIfEmpty(cmd *cobra.Command, flag, value string) {
	if cmd.Flags().Changed(flag) && value == "" {
		printWarnings("", []string{"--" + flag + " is empty, so it leaves nothing out"})
	}
}

// matchingRecords yields every match, a page at a time. An error is the last thing yielded.
func matchingRecords(ctx context.Context, c *client.Client, subscription string, f client.Filter) iter.Seq2[client.Record, error] {
	return func(yield func(client.Record, error) bool) {
		for cursor := ""; ; {
			page, err := c.Records(ctx, subscription, f, cursor, recordPageSize)
			if err != nil {
				yield(client.Record{}, err)
				return
			}
			for _, record := range page.Deliveries {
				if !yield(record, nil) {
					return
				}
			}
			if cursor = page.Next; cursor == "" {
				return
			}
		}
	}
}

func newRecordListCommand(state client.State, short string) *cobra.Command {
	cmd := &cobra.Command{Use: "list SUBSCRIPTION", Aliases: []string{"ls"}, Short: short}
	filter := addFilterFlags(cmd, state)
	limit := cmd.Flags().Int("limit", 100, "most records to list; 0 for all")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		records, more := []client.Record{}, false
		for record, err := range matchingRecords(ctx, s.client, args[0], *filter) {
			if err != nil {
				return err
			}
			if more = *limit > 0 && len(records) == *limit; more {
				break
			}
			records = append(records, record)
		}
		return s.show(map[string]any{"deliveries": records, "more": more}, func() {
			printRecords(s.output, records, state)
			if more {
				s.linef("There are more: raise --limit, or narrow the list.")
			}
		})
	})
}

func printRecords(out *output, records []client.Record, state client.State) {
	if len(records) == 0 {
		out.linef("None.")
		return
	}
	if state == client.Delivered {
		rows := out.table("EVENT", "KEY", "TYPE", "VERSION", "ATTEMPTS", "DELIVERED", "BODY")
		for _, r := range records {
			body := "original"
			if len(r.Corrections) > 0 {
				body = "corrected"
			}
			rows.row(r.EventID, recordKey(&r), shorten(r.Type, keyColumnWidth), shorten(r.Version, keyColumnWidth), r.Attempt, timestamp(r.EndedAt), body)
		}
		return
	}
	heading, cell := "DIED", func(r *client.Record) string { return timestamp(r.EndedAt) }
	if state == client.Pending {
		heading, cell = "WAITING-ON", func(r *client.Record) string { return r.WaitingOn }
	}
	rows := out.table("EVENT", "KEY", "TYPE", "ATTEMPTS", heading, "FAILURE")
	for _, r := range records {
		rows.row(r.EventID, recordKey(&r), shorten(r.Type, keyColumnWidth), r.Attempt, cell(&r), lastFailure(&r))
	}
}

func recordKey(r *client.Record) string { return shorten(r.Key+string(r.KeyBase64), keyColumnWidth) }

// lastFailure gives the record's class, with the reply of the attempt that earned it.
func lastFailure(r *client.Record) string {
	for _, attempt := range slices.Backward(r.Attempts) {
		if attempt.Class != "" && attempt.Class == r.ErrorClass {
			return shorten(describeAttempt(attempt), 80)
		}
	}
	return string(r.ErrorClass)
}

// describeAttempt writes "delivered 200" or "unavailable 503: try later".
func describeAttempt(a client.Attempt) string {
	text := a.Outcome
	if a.Class != "" {
		text = string(a.Class)
	}
	if a.Status != 0 {
		text += fmt.Sprint(" ", a.Status)
	}
	if excerpt := strings.TrimSpace(a.Excerpt); excerpt != "" {
		text += ": " + excerpt
	}
	return text
}

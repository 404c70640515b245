package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newDeadCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "dead", Short: "List, show, redrive, discard and export dead letters"},
		newRecordListCommand(client.DeadLettered, "List dead letters, oldest first"),
		remote(&cobra.Command{Use: "show SUBSCRIPTION EVENT", Short: "Show a dead letter: its attempts and its whole body"}, showDeadLetter),
		newRedriveCommand(),
		newDiscardCommand(client.DeadLettered, "dead letter"),
		newExportCommand(),
	)
}

// deadLetter is a line of an export: the event as "tail --json" prints it, with one more field, "record".
type deadLetter struct {
	// event is nil once the body is gone, as that of a forwarded dead letter may be.
	event  *client.StoredEvent
	record client.Record
}

func (d deadLetter) MarshalJSON() ([]byte, error) {
	if d.event == nil {
		return json.Marshal(map[string]any{"record": d.record})
	}
	fields, err := fieldsOf(d.event)
	if err != nil {
		return nil, err
	}
	fields["record"] = d.record
	return json.Marshal(fields)
}

// storedEvent is nil if the event is no longer stored.
func storedEvent(ctx context.Context, c *client.Client, id string) (*client.StoredEvent, error) {
	event, err := c.Event(ctx, id)
	if client.IsNotFound(err) {
		return nil, nil
	}
	return &event, err
}

func showDeadLetter(ctx context.Context, s *session, args []string) error {
	subscription, id := args[0], args[1]
	records, err := s.client.Trace(ctx, id)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(records, func(r client.Record) bool { return r.Subscription == subscription })
	if i < 0 {
		return fmt.Errorf("%q has no record of event %s", subscription, id)
	}
	letter := deadLetter{record: records[i]}
	if letter.record.State != client.DeadLettered {
		return fmt.Errorf("event %s is no dead letter of %q: it is %s", id, subscription, letter.record.State)
	}
	if letter.event, err = storedEvent(ctx, s.client, id); err != nil {
		return err
	}
	return s.show(letter, func() {
		printEvent(s.output, id, letter.event)
		printHistory(s.output, &letter.record)
		if letter.event != nil {
			s.linef("")
			for line := range strings.Lines(string(letter.event.Body)) {
				s.linef("| %s", strings.TrimSuffix(line, "\n"))
			}
		}
	})
}

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export SUBSCRIPTION",
		Short: "Write dead letters as JSON Lines, each with its exact body and its record",
		Long: `Write dead letters as JSON Lines, each with its exact body and its record. They stay dead
letters. 'waybill publish TOPIC --file FILE --envelopes' reads the file back.`,
		Example: "  waybill dead export warehouse --class invalid_payload -o invalid.jsonl",
	}
	filter := addFilterFlags(cmd, client.DeadLettered)
	path := cmd.Flags().StringP("output", "o", "-", "new `file` to write, or - for standard output")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if *path == "-" {
			_, err := export(ctx, s.client, args[0], *filter, s.output)
			return err
		}
		// An earlier export may be the only copy of what has since been discarded.
		file, err := os.OpenFile(*path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		buffered := bufio.NewWriter(file)
		count, err := export(ctx, s.client, args[0], *filter, &output{w: buffered})
		if err = errors.Join(err, buffered.Flush(), file.Sync(), file.Close()); err != nil {
			// Half an export must not be taken for a whole one.
			return errors.Join(err, os.Remove(*path))
		}
		return s.show(map[string]any{"count": count, "file": *path}, func() {
			s.linef("Wrote %s to %s.", counted(count, "dead letter"), *path)
		})
	})
}

func export(ctx context.Context, c *client.Client, subscription string, f client.Filter, out *output) (count int, _ error) {
	for record, err := range matchingRecords(ctx, c, subscription, f) {
		letter := deadLetter{record: record}
		if err == nil {
			letter.event, err = storedEvent(ctx, c, record.EventID)
		}
		if err == nil {
			err = out.json(letter)
		}
		if err != nil {
			return count, err
		}
		count++
	}
	return count, nil
}

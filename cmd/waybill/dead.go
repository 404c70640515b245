package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/protocol/wire"
)

func newDeadCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "dead", Short: "List, show, redrive, discard and export dead letters"},
		newRecordListCommand(client.DeadLettered, "List dead letters, oldest first"),
		newRecordShowCommand(client.DeadLettered, "dead letter"),
		newRedriveCommand(),
		newDiscardCommand(client.DeadLettered, "dead letter"),
		newExportCommand(),
	)
}

// recordWithEvent is a line of an export: the event as "tail --json" prints it, with the field "record"
// and, if the body was corrected, "corrected".
type recordWithEvent struct {
	// event is nil once the body is gone, as that of a forwarded dead letter may be.
	event     *client.StoredEvent
	record    client.Record
	corrected []byte
}

func withEvent(ctx context.Context, c *client.Client, record client.Record) (recordWithEvent, error) {
	event, eventErr := storedEvent(ctx, c, record.EventID)
	corrected, err := correctedBodyOf(ctx, c, &record)
	return recordWithEvent{event, record, corrected}, cmp.Or(eventErr, err)
}

func (r recordWithEvent) MarshalJSON() (_ []byte, err error) {
	fields := map[string]any{}
	if r.event != nil {
		if fields, err = fieldsOf(r.event); err != nil {
			return nil, err
		}
	}
	if fields["record"] = r.record; r.corrected != nil {
		fields["corrected"] = wire.ExactBodyOf(r.corrected)
	}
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

func newRecordShowCommand(state client.State, noun string) *cobra.Command {
	cmd := &cobra.Command{Use: "show SUBSCRIPTION EVENT", Short: "Show a " + noun + ": its attempts and its whole body"}
	raw := cmd.Flags().Bool("raw", false, "print only the exact bytes of the body that this subscription gets")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		subscription, id := args[0], args[1]
		records, err := s.client.Trace(ctx, id)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(records, func(r client.Record) bool { return r.Subscription == subscription })
		if i < 0 {
			return fmt.Errorf("%q has no record of event %s", subscription, id)
		}
		if records[i].State != state {
			return fmt.Errorf("event %s is no %s of %q: it is %s", id, noun, subscription, records[i].State)
		}
		found, err := withEvent(ctx, s.client, records[i])
		if err != nil {
			return err
		}
		if *raw {
			return found.writeBody(s.output)
		}
		return s.show(found, func() { found.print(s.output) })
	})
}

func (r recordWithEvent) writeBody(out *output) error {
	body := r.corrected
	if body == nil && r.event == nil {
		return fmt.Errorf("event %s is no longer stored", r.record.EventID)
	} else if body == nil {
		body = r.event.Body
	}
	if isTerminal(out.w) {
		printBody(out, body)
	} else {
		out.write(body)
	}
	return out.err
}

func (r recordWithEvent) print(out *output) {
	printEvent(out, r.record.EventID, r.event)
	printHistory(out, &r.record)
	if r.event != nil {
		out.linef("")
		printBody(out, r.event.Body)
	}
	if r.corrected != nil {
		out.linef("")
		out.linef("As corrected for %s:", r.record.Subscription)
		printBody(out, r.corrected)
	}
}

func printBody(out *output, body []byte) {
	for line := range strings.Lines(string(body)) {
		out.linef("| %s", strings.TrimSuffix(line, "\n"))
	}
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
		var letter recordWithEvent
		if err == nil {
			letter, err = withEvent(ctx, c, record)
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

package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/event"
)

func newPublishCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "publish TOPIC [BODY]",
		Short: "Publish an argument, standard input, or each line of a JSON Lines file",
		Example: `  waybill publish shipments '{"status":"packed"}' --key S-1042 --type shipment.updated
  waybill publish labels --content-type application/pdf < label.pdf
  waybill publish shipments --file updates.jsonl --key-field shipment.id`,
	}
	format := &lineFormat{base: client.Event{Headers: map[string]string{}}}
	addEventFlags(cmd, &format.base)
	flags := cmd.Flags()
	flags.BoolVar(&format.base.Tombstone, "tombstone", false, "publish a deletion of the key, which has no body")
	path := flags.StringP("file", "f", "", "JSON Lines `file` with a body on each line, or - for standard input")
	flags.StringVar(&format.keyField, "key-field", "", "with --file: the `field` of each line that is its key, such as order.id")
	flags.StringVar(&format.typeField, "type-field", "", "with --file: the `field` that is its type")
	flags.StringVar(&format.dedupField, "dedup-field", "", "with --file: the `field` that is its dedup key, which makes a second run safe")
	flags.BoolVar(&format.envelopes, "envelopes", false, "with --file: each line is a whole event, as from 'tail --json' or 'dead export'")
	for _, flag := range []string{"key", "type", "version", "content-type", "header", "priority", "delay", "ttl", "key-field", "type-field", "dedup-field"} {
		cmd.MarkFlagsMutuallyExclusive("envelopes", flag)
	}
	cmd.MarkFlagsMutuallyExclusive("key", "key-field")
	cmd.MarkFlagsMutuallyExclusive("type", "type-field")
	// One dedup key for a whole file would keep only its first line.
	cmd.MarkFlagsMutuallyExclusive("file", "dedup-key")
	cmd.MarkFlagsMutuallyExclusive("file", "tombstone")

	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		switch {
		case *path != "" && len(args) > 1:
			return misuse("give a BODY or --file, not both")
		case format.base.Tombstone && len(args) > 1:
			return misuse("give a BODY or --tombstone, not both")
		case *path == "" && (format.envelopes || format.keyField+format.typeField+format.dedupField != ""):
			return misuse("--envelopes and the flags that name a field need --file; for standard input, --file -")
		}
		if err := s.reach(ctx); err != nil {
			return err
		}
		if *path != "" {
			return publishFile(ctx, cmd, s, args[0], *path, format)
		}
		e, err := format.base, error(nil)
		if len(args) > 1 {
			e.Body = []byte(args[1])
		} else if !e.Tombstone {
			if e.Body, err = readBody(cmd); err != nil {
				return err
			}
		}
		return publishOne(ctx, s, args[0], e)
	})
}

func addEventFlags(cmd *cobra.Command, e *client.Event) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&e.Key, "key", "k", "", "`key`, which picks the partition and the order")
	flags.StringVarP(&e.Type, "type", "t", "", "`type`, which bindings match")
	flags.StringVar(&e.Version, "version", "", "`version` of the payload's format")
	flags.StringVar(&e.ContentType, "content-type", "", "media `type` of the body (with --file, application/json)")
	flags.FuncP("header", "H", "`NAME=VALUE` (repeatable)", func(pair string) error { return addHeader(e.Headers, pair) })
	flags.StringVar(&e.DedupKey, "dedup-key", "", "`key` under which a repeat stores nothing")
	flags.Uint8Var(&e.Priority, "priority", 0, "`number` up to 255; higher goes first, between keys")
	flags.Var(&e.Delay, "delay", "time until the event is due")
	flags.Func("ttl", "`duration` that a delivery may wait before it expires", func(text string) error {
		e.TTL = new(client.Duration)
		return e.TTL.Set(text)
	})
}

func readBody(cmd *cobra.Command) ([]byte, error) {
	body, _, err := readInput(cmd, "-", "the body", event.MaxBodyBytes)
	if len(body) > event.MaxBodyBytes {
		return nil, fmt.Errorf("standard input is longer than the limit on a body, %d bytes; for an event a line, use --file -", event.MaxBodyBytes)
	}
	return body, err
}

func publishOne(ctx context.Context, s *session, topic string, e client.Event) error {
	placed, err := s.client.Publish(ctx, topic, e)
	if err != nil {
		return err
	}
	return s.show(placed, func() { describePlacement(s, placed) })
}

func describePlacement(s *session, placed client.Placement) {
	var note string
	if placed.Duplicate {
		note = "  (a duplicate: nothing new was stored)"
	} else if placed.Overflowed {
		note = "  (a subscription at its length limit rejected it)"
	}
	s.linef("%s  partition %d, offset %d%s", placed.ID, placed.Partition, placed.Offset, note)
}

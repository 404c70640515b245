package main

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/base/wait"
)

const (
	tailWait       = 20 * time.Second
	tailPageSize   = 1000
	reconnectPause = time.Second
)

func newTailCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tail TOPIC",
		Short: "Watch a topic's log, without taking anything from its subscriptions",
		Example: `  waybill tail shipments
  waybill tail shipments --from 1h --key S-1042 --no-follow --json`,
	}
	var from point
	cmd.Flags().Var(&from, "from", "latest (default; earliest with --no-follow), "+pointUsage)
	key := cmd.Flags().String("key", "", "only events with this `key`")
	partition := cmd.Flags().Int32("partition", 0, "only this `partition`")
	count := cmd.Flags().IntP("count", "n", 0, "stop after this many events")
	noFollow := cmd.Flags().Bool("no-follow", false, "stop at the end of the log")
	raw := addRawFlag(cmd)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		query := client.EventQuery{From: string(from), Key: *key, Limit: tailPageSize}
		if from == "" && !*noFollow {
			query.From = client.Latest
		}
		if cmd.Flags().Changed("partition") {
			query.Partition = partition
		}
		for printed := 0; ; {
			page, err := nextEvents(ctx, cmd, s.client, args[0], query)
			if ctx.Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
			for _, e := range page.Events {
				if err := s.showEvent(e, eventLine{e.Time, e.ID, e.Type, e.Key, e.Body, e.Tombstone}, *raw); err != nil {
					return err
				}
				if printed++; printed == *count {
					return nil
				}
			}
			if *noFollow && !page.More {
				return nil
			}
			query.Cursor, query.From = page.Next, ""
			if !*noFollow {
				query.Wait = tailWait
			}
		}
	})
}

// nextEvents waits out a restart of the server, once a read that follows the log is under way.
func nextEvents(ctx context.Context, cmd *cobra.Command, c *client.Client, topic string, query client.EventQuery) (client.EventPage, error) {
	for warned := false; ; warned = true {
		page, err := c.Events(ctx, topic, query)
		if query.Wait == 0 || !client.IsRetryable(err) {
			return page, err
		}
		if !warned {
			cmd.PrintErrln("waybill: waiting for the server to come back")
		}
		if !wait.Sleep(ctx, reconnectPause) {
			return page, ctx.Err()
		}
	}
}

func addRawFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("raw", false, "print each body alone, and a newline; exact unless the output is a terminal")
}

// eventLine is what people see of an event or a delivery.
type eventLine struct {
	time          time.Time
	id, kind, key string
	body          []byte
	tombstone     bool
}

func previewBody(body []byte, tombstone bool) string {
	if tombstone {
		return "(tombstone)"
	}
	return shorten(string(body), previewLength)
}

func (o *output) showEvent(whole any, e eventLine, raw bool) error {
	return o.show(whole, func() {
		switch {
		case raw && isTerminal(o.w):
			o.linef("%s", e.body)
		case raw:
			o.write(slices.Concat(e.body, []byte{'\n'}))
		default:
			o.linef("%s  %s  %s  %s  %s", timestamp(e.time), e.id, cmp.Or(e.kind, "-"),
				cmp.Or(shorten(e.key, keyColumnWidth), "-"), previewBody(e.body, e.tombstone))
		}
	})
}

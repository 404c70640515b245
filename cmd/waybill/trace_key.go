package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
)

// keyTrace is the flags with which "trace" searches, in place of taking an event's id.
type keyTrace struct {
	cmd      *cobra.Command
	search   client.Search
	from, to point
	limit    int
}

func addKeyTraceFlags(cmd *cobra.Command) *keyTrace {
	k, flags := &keyTrace{cmd: cmd}, cmd.Flags()
	flags.StringVar(&k.search.Key, "key", "", "trace the events with this `key`, in all topics, newest first")
	flags.StringVar(&k.search.DedupKey, "dedup-key", "", "trace the events that a producer sent with this dedup `key`")
	flags.StringVar(&k.search.Topic, "topic", "", "search only this `topic`")
	flags.Var(&k.from, "from", "only events published since: "+pointUsage)
	flags.Var(&k.to, "to", "only events published before: an RFC 3339 time, or a duration ago")
	flags.IntVar(&k.limit, "limit", 20, "most events to show; 0 for all")
	return k
}

// check refuses flags that do not go with each other, or with an event's id.
func (k *keyTrace) check(args []string) error {
	if len(args) == 0 {
		if (k.search.Key == "") == (k.search.DedupKey == "") {
			return misuse("give one of EVENT, --key and --dedup-key")
		}
		return nil
	}
	for _, name := range []string{"key", "dedup-key", "topic", "from", "to", "limit"} {
		if k.cmd.Flags().Changed(name) {
			return misuse("--%s is for a search by key, and cannot go with EVENT", name)
		}
	}
	return nil
}

func (k *keyTrace) run(ctx context.Context, s *session) error {
	events, more, err := k.find(ctx, s.client)
	if err != nil {
		return err
	}
	return s.show(map[string]any{"events": events, "more": more}, func() {
		for i, e := range events {
			if i > 0 {
				s.linef("")
				s.linef("%s", strings.Repeat("-", 40))
			}
			printTrace(s.output, e.ID, &e.StoredEvent, e.Deliveries)
		}
		if len(events) == 0 {
			s.linef("None. An event is found while its topic keeps it or a subscription still owes it.")
		} else if more {
			s.linef("")
			s.linef("There are older ones: raise --limit, or set --to.")
		}
	})
}

// find asks for one event more than it returns, to tell whether there are more.
func (k *keyTrace) find(ctx context.Context, c *client.Client) (events []client.FoundEvent, more bool, _ error) {
	search := k.search
	search.From, search.To, events = string(k.from), string(k.to), []client.FoundEvent{}
	for {
		if k.limit > 0 {
			search.Limit = min(k.limit+1-len(events), recordPageSize)
		}
		page, err := c.FindEvents(ctx, search)
		if err != nil {
			return nil, false, err
		}
		if events = append(events, page.Events...); k.limit > 0 && len(events) > k.limit {
			return events[:k.limit], true, nil
		}
		if search.Cursor = page.Next; page.Next == "" {
			return events, false, nil
		}
	}
}

package main

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/base/lists"
	"waybill/internal/text/units"
)

// topicsInStatus keeps the subscriptions, which matter more, on the screen.
const topicsInStatus = 10

func newTrafficCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "traffic [TOPIC]", Short: "Show what is published to each topic, the busiest first"}
	var query client.TrafficQuery
	cmd.Flags().IntVar(&query.Limit, "limit", 100, "show at most this many, up to 1000")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if len(args) == 1 {
			query.Topic = args[0]
		}
		traffic, err := s.client.Traffic(ctx, query)
		if err != nil {
			return err
		}
		return s.show(traffic, func() {
			printTopicTraffic(s.output, traffic.Topics)
			if traffic.Omitted > 0 {
				s.linef("There are %d more. Name one, or raise --limit.", traffic.Omitted)
			}
			printConnectionCounts(s.output, traffic)
		})
	})
}

// trafficForStatus is nil from a server that is too old to count it.
func trafficForStatus(ctx context.Context, c *client.Client) (*client.Traffic, error) {
	traffic, err := c.Traffic(ctx, client.TrafficQuery{Limit: topicsInStatus})
	if client.StatusOf(err) == http.StatusNotFound {
		return nil, nil
	}
	return &traffic, err
}

// printTrafficInStatus leaves out the topics that have nothing to show.
func printTrafficInStatus(out *output, traffic *client.Traffic) {
	if traffic == nil {
		return
	}
	used := lists.Filter(traffic.Topics, func(t client.TopicTraffic) bool { return t.Events > 0 || t.StoredBytes > 0 })
	if len(used) > 0 {
		out.linef("")
		printTopicTraffic(out, used)
	}
	if traffic.Omitted > 0 && len(used) == len(traffic.Topics) {
		out.linef("These are the busiest. See the others with: waybill traffic")
	}
	printConnectionCounts(out, *traffic)
}

func printTopicTraffic(out *output, topics []client.TopicTraffic) {
	rows := out.table("PUBLISHED-TO", "EVENTS/S", "BYTES/S", "EVENTS", "UNROUTED", "STORED", "LAST")
	for _, t := range topics {
		var last string
		if !t.LastPublishedAt.IsZero() {
			last = roughly(max(time.Since(t.LastPublishedAt), 0))
		}
		rows.row(cmp.Or(t.Topic, "sub:"+t.Subscription), units.Rate(t.EventsPerSecond), units.Size(t.BytesPerSecond),
			t.Events, t.Unrouted, units.Size(t.StoredBytes), last)
	}
}

func printConnectionCounts(out *output, traffic client.Traffic) {
	counts := map[string]int64{}
	for door, count := range traffic.Connections {
		counts[door] = int64(count)
	}
	heading := "Connections"
	if traffic.Node != "" {
		heading += ", served by node " + traffic.Node
	}
	out.linef("")
	out.linef("%s: %s", heading, cmp.Or(describeCounts(counts), "none"))
}

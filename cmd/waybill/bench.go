package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"waybill/internal/show/loadgen"
)

func newBenchCommand() *cobra.Command {
	var opts loadgen.Options
	cmd := remote(&cobra.Command{
		Use:   "bench",
		Short: "Measure a running server's rate and latency",
		Long: `Publishes events to a topic of its own, receives and acks them, checks each one, and then
deletes the topic. Latency is from publish to handler. At full speed it is mostly time spent
queueing, so set --rate to measure it.`,
		Example: "  waybill bench --keys 10000\n  waybill bench --count 10000 --rate 1000",
	}, func(ctx context.Context, s *session, _ []string) error {
		result, err := loadgen.Run(ctx, s.client, opts)
		if err != nil {
			return err
		}
		return s.show(map[string]any{
			"events": result.Events, "deliveries": result.Deliveries, "duplicates": result.Duplicates,
			"seconds": result.Elapsed.Seconds(), "events_per_second": result.Rate, "deliveries_per_second": result.DeliveryRate,
			"p50_seconds": result.P50.Seconds(), "p99_seconds": result.P99.Seconds(),
		}, func() {
			t := s.table()
			t.field("events", fmt.Sprintf("%d in %v", result.Events, result.Elapsed.Round(time.Millisecond)))
			t.field("deliveries", fmt.Sprintf("%d, and %s", result.Deliveries, counted(result.Duplicates, "duplicate")))
			t.field("rate", fmt.Sprintf("%.0f events/s, %.0f deliveries/s", result.Rate, result.DeliveryRate))
			t.field("p50", result.P50.Round(10*time.Microsecond))
			t.field("p99", result.P99.Round(10*time.Microsecond))
		})
	})
	flags := cmd.Flags()
	flags.IntVar(&opts.Count, "count", loadgen.DefaultCount, "events to publish")
	flags.IntVar(&opts.Size, "size", loadgen.DefaultSize, "`bytes` in each body")
	flags.IntVar(&opts.Keys, "keys", 0, "keys to keep in order (default: no keys)")
	flags.IntVar(&opts.Subscriptions, "subscriptions", 1, "subscriptions that each get every event")
	flags.IntVar(&opts.Rate, "rate", 0, "`events` to publish a second (default: as many as possible)")
	flags.IntVar(&opts.Prefetch, "prefetch", loadgen.DefaultPrefetch, "`deliveries` that each consumer may hold")
	return cmd
}

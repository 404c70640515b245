package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/protocol/wire"
)

func newReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay SUBSCRIPTION",
		Short: "Deliver retained events again: a range of time, or one key",
		Long: `Deliver again the retained events that match the subscription's bindings: all from a point on,
those of a range of time, or those of one key. Each keeps its idempotency key and gets a higher
generation. The count is of the events looked at.`,
		Example: `  waybill replay billing --from 2h --dry-run
  waybill replay billing --from 2026-01-31T09:00:00Z --to 2026-01-31T09:30:00Z
  waybill replay billing --key order-17`,
	}
	var replay client.Replay
	var key string
	addRangeFlags(cmd, &replay.From, &replay.To)
	cmd.Flags().Func("key", "only events with this `key`; --from is then earliest unless it is given", notEmpty(&key))
	dryRun := cmd.Flags().Bool("dry-run", false, "only count")
	confirm := addConfirmation(cmd).withExpect("events")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if replay.From == "" && key == "" || replay.From == client.Latest {
			return misuse("give --from: %s", pointUsage)
		}
		replay.Key, replay.KeyBase64 = wire.Split(key)
		var count int64
		send := func(dryRun bool, expect *int64) (err error) {
			replay.DryRun, replay.Expect = dryRun, expect
			count, err = s.client.ReplayPart(ctx, args[0], replay)
			return err
		}
		err := send(true, confirm.expect)
		if err == nil && !*dryRun {
			action := fmt.Sprintf("deliver up to %s to %s again", counted(count, "event"), args[0])
			err = confirm.askAbout(count, action, func(expect *int64) error { return send(false, expect) })
		}
		if err != nil {
			return err
		}
		return s.show(client.Affected{Count: count, DryRun: *dryRun}, func() {
			if *dryRun {
				s.linef("Would replay up to %s.", counted(count, "event"))
			} else {
				s.linef("Replaying up to %s.", counted(count, "event"))
			}
		})
	})
}

package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay SUBSCRIPTION",
		Short: "Deliver retained events again, from a point on",
		Long: `Deliver again every retained event, from a point on, that matches the subscription's bindings.
Each keeps its idempotency key and gets a higher generation. The count is of the events looked at.`,
		Example: "  waybill replay billing --from 2h --dry-run",
	}
	var from point
	cmd.Flags().Var(&from, "from", pointUsage)
	dryRun := cmd.Flags().Bool("dry-run", false, "only count")
	confirm := addConfirmation(cmd).withExpect("events")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if from == "" || from == client.Latest {
			return misuse("give --from: %s", pointUsage)
		}
		var count int64
		send := func(dryRun bool, expect *int64) (err error) {
			if expect == nil {
				count, err = s.client.Replay(ctx, args[0], string(from), dryRun)
			} else {
				count, err = s.client.ReplayAtMost(ctx, args[0], string(from), *expect, dryRun)
			}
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

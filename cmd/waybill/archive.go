package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newArchiveCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "archive", Short: "Give up an object that the archive has lost"}, newWriteOffCommand())
}

func newWriteOffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "write-off OBJECT",
		Short: "Give up the events of an object that is missing or wrong for good",
		Long: `Give up the events that only a lost object held, so that the rest flows. OBJECT is the URL that the alert
archive_failing names. The server reads the object again first, and refuses if it is whole or the archive fails.`,
	}
	var w client.WriteOff
	cmd.Flags().BoolVar(&w.DryRun, "dry-run", false, "only say what would be lost")
	cmd.Flags().BoolVar(&w.Force, "force", false, forceUsage)
	confirm := addConfirmation(cmd)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if w.Object = args[0]; !w.DryRun && !confirm.yes {
			loss, err := s.client.WriteOffObject(ctx, client.WriteOff{Object: w.Object, Force: w.Force, DryRun: true})
			if err != nil {
				return err
			} else if err := confirm.ask("give up the object, and %s", lostWith(loss)); err != nil {
				return err
			}
		}
		loss, err := s.client.WriteOffObject(ctx, w)
		if err != nil {
			return err
		}
		return s.show(loss, func() {
			if w.DryRun {
				s.linef("Would give up the object, and %s.", lostWith(loss))
			} else {
				s.linef("Gave up the object, and %s.", lostWith(loss))
			}
		})
	})
}

const forceUsage = "write off although no older object shows that this is the right archive"

func lostWith(loss client.ObjectLoss) string {
	if loss.Chunks == 0 {
		return "no events that only it held"
	}
	return fmt.Sprintf("%d bytes of events in %s", loss.Bytes, loss.Place)
}

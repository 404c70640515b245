package main

import (
	"context"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newOriginCommand() *cobra.Command {
	return parentCommand(&cobra.Command{
		Use:   "origin",
		Short: "List or replace the servers that this one was restored or copied from",
	}, listCommand("origins", "List the origins that still have objects in the archive", (*client.Client).Origins, printOrigins), newOriginReplaceCommand())
}

func printOrigins(out *output, origins []client.Origin) {
	if len(origins) == 0 {
		out.linef("No server that this one was made from has objects in the archive.")
		return
	}
	table := out.table("ORIGIN", "COPY FIRST RAN", "BYTES TO COPY", "MISSING OBJECTS", "KEPT BECAUSE")
	for _, o := range origins {
		table.row(o.ID, timestamp(o.Since), o.NeededBytes, o.MissingObjects, o.Waiting)
	}
}

func newOriginReplaceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replace ID",
		Short: "Say that an origin is gone for good, so that its objects are deleted",
		Long: `Say that the server which this one was restored, salvaged or copied from is gone for good.

This server then deletes that one's restore points and archived log: once it has its own copy of the
log and backup.retention has passed, or sooner for an erasure. The origin's data directory or
database is of no use after that, and nor is any other copy that still reads its log.

It listens for 15 s first, and refuses if it hears the origin. It cannot hear one that runs with
--no-outbound or cannot write to the archive, so make sure yourself that the origin is stopped.`,
		Example: "  waybill origin list\n  waybill origin replace 5f0c2a9e41d7b386",
	}
	confirm := addConfirmation(cmd)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if err := confirm.ask("declare server %s stopped for good, and let this one delete its restore points and its archived log", args[0]); err != nil {
			return err
		}
		origin, err := s.client.ReplaceOrigin(ctx, args[0])
		if err != nil {
			return err
		}
		return s.show(origin, func() {
			s.linef("This server replaces %s, and will delete its objects. To follow that: waybill origin list", origin.ID)
		})
	})
}

package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/base/lists"
)

func newConnectionsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "connections", Short: "Show who is connected, by every door"}
	door := cmd.Flags().String("door", "", "only those of this `door`, such as amqp")
	user := cmd.Flags().String("user", "", "only those of this `user`")
	cmd.AddCommand(newCloseConnectionCommand())
	return remote(cmd, func(ctx context.Context, s *session, _ []string) error {
		all, err := s.client.Connections(ctx)
		if err != nil {
			return err
		}
		shown := lists.Filter(all, func(c client.Connection) bool {
			return (*door == "" || strings.EqualFold(c.Door, *door)) && (*user == "" || c.User == *user)
		})
		return s.show(map[string]any{"connections": append([]client.Connection{}, shown...)}, func() {
			switch {
			case len(shown) > 0:
				printConnections(s.output, shown)
			case len(all) > 0:
				s.linef("No connection matches, of %d.", len(all))
			default:
				s.linef("Nobody else is connected.")
			}
		})
	})
}

func printConnections(out *output, all []client.Connection) {
	rows := out.table("ID", "DOOR", "USER", "ADDRESS", "TLS", "FOR", "CONSUMES", "CLIENT")
	for _, c := range all {
		encrypted := "no"
		if c.TLS {
			encrypted = "yes"
		}
		rows.row(c.ID, c.Door, c.User, c.Address, encrypted, roughly(max(time.Since(c.Since), 0)),
			shorten(strings.Join(c.Consumes, ","), 40), shorten(c.Client, 60))
	}
	if node := all[0].Node; node != "" {
		out.linef("Node %s serves them, whichever node they came by.", node)
	}
}

func newCloseConnectionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "close ID", Short: "Close a client's connection; most clients connect again"}
	reason := cmd.Flags().String("reason", "", "`text` for the action log, which an AMQP client is told too")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if err := s.client.CloseConnection(ctx, args[0], *reason); err != nil {
			return err
		}
		return s.show(map[string]string{"closed": args[0]}, func() { s.linef("Closed connection %s.", args[0]) })
	})
}

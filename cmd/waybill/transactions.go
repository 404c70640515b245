package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newTransactionsCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "transaction", Aliases: []string{"transactions"}, Short: "Look at open Kafka transactions and abort them"},
		listCommand("transactions", "List the open transactions", (*client.Client).KafkaTransactions, printTransactions),
		newAbortCommand(),
	)
}

func printTransactions(out *output, open []client.KafkaTransaction) {
	rows := out.table("TRANSACTIONAL ID", "PRODUCER", "OPEN FOR", "SILENT FOR", "TIMES OUT IN")
	for _, t := range open {
		rows.row(t.ID, t.ProducerID, roughly(time.Since(t.StartedAt)), roughly(time.Since(t.ActiveAt)), roughly(max(time.Until(t.TimesOutAt), 0)))
	}
}

func newAbortCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "abort ID", Short: "Abort the transaction that a transactional id has open"}
	confirm := addConfirmation(cmd)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		open, err := s.client.KafkaTransactions(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(open, func(t client.KafkaTransaction) bool { return t.ID == args[0] })
		if i < 0 {
			return fmt.Errorf("%q has no transaction open", args[0])
		}
		if err := confirm.ask("abort what %s began %s ago, and fence its producer", args[0], roughly(time.Since(open[i].StartedAt))); err != nil {
			return err
		}
		if err := s.client.AbortKafkaTransaction(ctx, args[0], client.KafkaAbort{StartedAt: open[i].StartedAt}); err != nil {
			return err
		}
		return s.show(map[string]string{"aborted": args[0]}, func() { s.linef("Aborted the transaction of %s.", args[0]) })
	})
}

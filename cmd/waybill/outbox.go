package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"waybill/internal/bridge/outbox"
	settings "waybill/internal/protocol/remote"
)

func newOutboxCommand() *cobra.Command {
	var table string
	ddl := &cobra.Command{
		Use:     "ddl",
		Short:   "Print the SQL that makes an outbox table",
		Example: `  waybill outbox ddl | psql "$DATABASE_URL"`,
		Args:    argsFromUse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := settings.CheckOutboxTable(table); err != nil {
				return misuse("--%w", err)
			}
			sql := outbox.DDL(table)
			return newOutput(cmd).show(map[string]string{"sql": sql}, func() { fmt.Fprint(cmd.OutOrStdout(), sql) })
		},
	}
	ddl.Flags().StringVar(&table, "table", settings.DefaultOutboxTable, "the table, as `NAME` or SCHEMA.NAME")
	return parentCommand(&cobra.Command{Use: "outbox", Short: "Set up a PostgreSQL table that a source publishes from"}, ddl)
}

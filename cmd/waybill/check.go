package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/server"
	"waybill/internal/store"
	"waybill/internal/store/backup"
)

// verdict is what check found in one namespace. After a fault, the counts are of what came before it.
type verdict struct {
	Namespace string `json:"namespace"`
	broker.CheckReport
	Fault string `json:"fault,omitempty"`
}

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Verify a data directory or database, without a server",
		Long: `Read every row of every namespace, or of the one named by --namespace, and verify the checksums and
the references between rows. The exit status is 1 if anything is wrong. Nothing is repaired,
but opening a data directory writes to it.

With --salvage, copy all that can be read of a data directory into a new one, list what is lost, and check
the copy. The original is not changed.

A data directory must not be in use. A PostgreSQL store may be.`,
		Example: `  waybill check --data ./waybill-data
  waybill check --data ./waybill-data --salvage ./salvaged`,
	}
	loadSettings := addSettingsFlags(cmd, "data", "store", "archive")
	target := cmd.Flags().String("salvage", "", "new `directory` to copy all that is readable into")
	var lost server.LostObjects
	cmd.Flags().BoolVar(&lost.WriteOff, "write-off", false, "with --salvage, pass the archive's objects that are missing or wrong, and list them as lost")
	cmd.Flags().BoolVar(&lost.Force, "force", false, forceUsage)
	return local(cmd, func(cmd *cobra.Command, _ []string) error {
		if lost.Force && !lost.WriteOff || lost.WriteOff && !cmd.Flags().Changed("salvage") {
			return misuse("--write-off needs --salvage, and --force needs both")
		}
		settings, err := loadSettings()
		if err != nil {
			return err
		}
		keys, err := settings.EncryptionKeys()
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("salvage") {
			return salvage(cmd, settings, keys, *target, lost)
		}
		db, err := server.OpenToRead(cmd.Context(), settings)
		if err != nil {
			return withSalvageAdvice(settings, err)
		}
		verdicts, err := checkNamespaces(cmd.Context(), keys.Snapshots(db), flagOrVariable(cmd, "namespace"))
		if err := errors.Join(err, db.Close()); err != nil {
			return withSalvageAdvice(settings, err)
		}
		if settings.Store == "" && !allSound(verdicts) {
			defer cmd.PrintErrln(printable(salvageAdvice(settings)))
		}
		return showVerdicts(newOutput(cmd), verdicts)
	})
}

// checkNamespaces goes on after damage, but not after a failure to read that says nothing about the data.
func checkNamespaces(ctx context.Context, db store.Database, only string) ([]verdict, error) {
	names, err := backup.Select(db, only)
	if err != nil {
		return nil, err
	}
	verdicts := make([]verdict, len(names))
	for i, name := range names {
		verdicts[i].Namespace = namespaceLabel(name)
		verdicts[i].CheckReport, err = checkNamespace(ctx, db, name)
		if errors.Is(err, errs.ErrDamaged) || errors.Is(err, store.ErrCorrupt) || errors.Is(err, backup.ErrInterrupted) {
			verdicts[i].Fault = err.Error()
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", backup.Describe(name), err)
		}
	}
	return verdicts, nil
}

func checkNamespace(ctx context.Context, db store.Database, name string) (broker.CheckReport, error) {
	snapshot, err := db.Snapshot(ctx, name)
	if err != nil {
		return broker.CheckReport{}, err
	}
	defer snapshot.Close()
	if err := backup.RequireWhole(ctx, snapshot); err != nil {
		return broker.CheckReport{}, err
	}
	if name == store.GlobalNamespace {
		return broker.CheckReport{}, checkGlobal(ctx, snapshot)
	}
	return broker.Check(ctx, snapshot, rabbit.CheckDocuments)
}

func allSound(verdicts []verdict) bool {
	return !slices.ContainsFunc(verdicts, func(v verdict) bool { return v.Fault != "" })
}

func listVerdicts(out *output, verdicts []verdict) {
	table := out.table("NAMESPACE", "TOPICS", "SUBSCRIPTIONS", "EVENTS", "RECORDS", "PENDING", "DEAD LETTERS", "RESULT")
	for _, v := range verdicts {
		table.row(v.Namespace, v.Topics, v.Subscriptions, v.Events, v.Records, v.Pending, v.DeadLetters, cmp.Or(v.Fault, "ok"))
	}
}

func showVerdicts(out *output, verdicts []verdict) error {
	sound := allSound(verdicts)
	err := out.show(map[string]any{"ok": sound, "namespaces": verdicts}, func() { listVerdicts(out, verdicts) })
	if err == nil && !sound {
		return exitFailure
	}
	return err
}

package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"waybill/internal/broker/encryption"
	"waybill/internal/server"
	"waybill/internal/store/pebble"
)

// salvage makes the copy and checks it. Its exit status is that of the check, whatever was lost.
func salvage(cmd *cobra.Command, settings *server.Settings, keys *encryption.Keys, target string, objects server.LostObjects) error {
	if target == "" {
		return errors.New("--salvage needs the name of a new directory")
	} else if cmd.Flags().Changed("namespace") {
		return errors.New("--salvage copies every namespace, so leave out --namespace")
	}
	lost, err := server.Salvage(cmd.Context(), settings, target, objects)
	if err != nil {
		return err
	}
	db, err := pebble.Open(target, pebble.Options{MustExist: true})
	if err != nil {
		return err
	}
	verdicts, err := checkNamespaces(cmd.Context(), keys.Snapshots(db), "")
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	out := newOutput(cmd)
	result := map[string]any{"ok": allSound(verdicts), "directory": target, "lost": append([]server.Loss{}, lost...), "namespaces": verdicts}
	err = out.show(result, func() {
		if len(lost) == 0 {
			out.linef("Nothing was lost.")
		}
		for _, loss := range lost {
			out.linef("Lost in %s: %s", cmp.Or(namespaceLabel(loss.Namespace), "the store"), loss.Detail)
		}
		out.linef("The copy is in %s.", target)
		listVerdicts(out, verdicts)
	})
	if err == nil && !allSound(verdicts) {
		return exitFailure
	}
	return err
}

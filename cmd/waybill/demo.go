package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"waybill/internal/show/demo"
)

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch four subscribers through an outage, a timeout, a bad payload and a restart",
		Long: `Start the real server on free ports and a temporary directory, and push shipment updates to four
receivers while things go wrong. The verdict comes from what the receivers saw, and the exit
status is 1 if a promise broke.`,
	}
	keep := cmd.Flags().Bool("keep", false, "leave the server and the receivers running until Ctrl-C")
	return local(cmd, func(cmd *cobra.Command, _ []string) error {
		d, err := demo.Start(cmd.Context())
		if err != nil {
			return err
		}
		kept, err := playDemo(cmd.Context(), newOutput(cmd), d, *keep)
		if err = errors.Join(err, d.Close()); err == nil && !kept {
			return exitFailure
		}
		return err
	})
}

func playDemo(ctx context.Context, out *output, d *demo.Demo, keep bool) (promisesKept bool, err error) {
	report, err := d.Play(ctx, func(step string) {
		if !out.asJSON {
			out.linef("%s", step)
		}
	})
	if err != nil {
		return false, err
	}
	shown := struct {
		*demo.Report
		OK     bool   `json:"ok"`
		Server string `json:"server,omitempty"`
	}{Report: report, OK: report.Kept()}
	if keep {
		shown.Server = d.URL()
	}

	err = out.show(shown, func() {
		printDemoReport(out, report)
		if keep {
			out.linef("")
			out.linef("Still running. Open %s or try: waybill --server %[1]s status", d.URL())
			out.linef("Ctrl-C stops it and removes its data.")
		}
	})
	if keep && err == nil {
		<-ctx.Done()
	}
	return shown.OK, err
}

func printDemoReport(out *output, report *demo.Report) {
	out.linef("")
	tallies := out.table("SUBSCRIBER", "DELIVERED", "RETRIED", "DUPLICATES SUPPRESSED", "DEAD LETTERS")
	for _, t := range report.Subscribers {
		tallies.row(t.Name, t.Delivered, t.Retried, t.DuplicatesSuppressed, t.DeadLetters)
	}

	for i, record := range report.Trace {
		if i == 0 {
			out.linef("")
			out.linef("The trace of one event, %s (%s, %s):", record.EventID, record.Key, record.Type)
		}
		printHistory(out, &record)
	}

	out.linef("")
	for _, promise := range report.Promises {
		if promise.Broken == "" {
			out.linef("kept    %s", promise.Text)
		} else {
			out.linef("BROKEN  %s But %s.", promise.Text, promise.Broken)
		}
	}
}

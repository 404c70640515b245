package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"waybill/internal/base/lists"
	"waybill/internal/base/wait"
	"waybill/internal/server"
	"waybill/internal/show/lab"
)

func newLabCommand() *cobra.Command {
	names := lists.Map(lab.Scenarios, func(s lab.Scenario) string { return s.Name })
	cmd := &cobra.Command{
		Use:   "lab [SCENARIO]",
		Short: "Watch the same events go through a queue, a log and Waybill",
		Long: `Open the lab in a browser, on a server of its own that keeps nothing. With --text, print the guided
scenarios instead. A running server has the same page at /lab.

The scenarios are:
  ` + strings.Join(names, "\n  "),
		Example:   "  waybill lab\n  waybill lab --text poison",
		ValidArgs: names,
	}
	text := cmd.Flags().Bool("text", false, "print the scenarios as text")
	noBrowser := cmd.Flags().Bool("no-browser", false, "only print the page's address")
	return local(cmd, func(cmd *cobra.Command, args []string) error {
		scenarios, page := lab.Scenarios, "/lab"
		if len(args) > 0 {
			chosen, ok := lab.FindScenario(args[0])
			if !ok {
				return misuse("there is no scenario %q: use one of %s", args[0], strings.Join(names, ", "))
			}
			scenarios, page = []lab.Scenario{chosen}, page+"?scenario="+chosen.Name
		}
		if *text {
			return printScenarios(cmd.Context(), newOutput(cmd), scenarios)
		}
		return serveLab(cmd.Context(), newOutput(cmd), page, !*noBrowser)
	})
}

func printScenarios(ctx context.Context, out *output, scenarios []lab.Scenario) error {
	if out.asJSON {
		return misuse("--text and --json cannot go together")
	}
	for i, s := range scenarios {
		if i > 0 {
			out.linef("")
		}
		if err := lab.WriteText(ctx, out.w, s); err != nil {
			return err
		}
	}
	return nil
}

func serveLab(ctx context.Context, out *output, page string, openBrowser bool) error {
	dir, err := os.MkdirTemp("", "waybill-lab-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s, err := server.Start(ctx, server.LocalSettings(dir))
	if err != nil {
		return err
	}
	address := s.URL() + page
	err = out.show(map[string]string{"url": address}, func() { out.linef("The lab is at %s (Ctrl-C stops it)", address) })
	if err != nil {
		return errors.Join(err, s.Close())
	}
	if openBrowser {
		// The address has been printed, so a machine with no browser loses nothing.
		go func() { _ = browserCommand(address).Run() }()
	}
	wait.For(ctx, s.Done())
	return s.Close()
}

func browserCommand(address string) *exec.Cmd {
	if runtime.GOOS == "darwin" {
		return exec.Command("open", address)
	}
	return exec.Command("xdg-open", address)
}

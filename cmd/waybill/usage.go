package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// usageError means that the command line itself is wrong.
type usageError struct{ error }

func misuse(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// argsFromUse checks the number of arguments against the command's Use, in which [NAME] is
// optional and NAME... repeats.
func argsFromUse(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return misuse("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
	}
	if len(args) > len(names) && !strings.Contains(cmd.Use, "...") {
		return misuse("unexpected argument %q", args[len(names)])
	}
	return nil
}

// local makes cmd run with no session of its own. Its arguments are checked against its Use.
func local(cmd *cobra.Command, run func(cmd *cobra.Command, args []string) error) *cobra.Command {
	cmd.Args, cmd.RunE = argsFromUse, run
	return cmd
}

// parentCommand holds subcommands. Without its RunE, cobra would answer a misspelt one with the
// help and a status of zero.
func parentCommand(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(children...)
	return cmd
}

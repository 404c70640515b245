// Waybill is a message broker, and the command line that operates it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// exitStatus, as an error, ends the program with that status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

const (
	exitFailure exitStatus = 1
	exitUsage   exitStatus = 2
)

func main() { os.Exit(int(execute())) }

func execute() exitStatus {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal asks for a graceful stop; a second ends the program at once.
	context.AfterFunc(ctx, stop)

	root := newRootCommand()
	ran := false
	noteRuns(root, &ran)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return status
	}
	for line := range strings.Lines("waybill: " + err.Error()) {
		fmt.Fprintln(os.Stderr, printable(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  ")))
	}
	if _, misused := errors.AsType[usageError](err); misused || !ran {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailure
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "waybill",
		Short:         "A message broker that keeps a delivery record for every event and subscriber",
		Version:       programVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	addSessionFlags(root)
	under := func(heading string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: heading, Title: heading + ":"})
		for _, cmd := range commands {
			cmd.GroupID = heading
		}
		root.AddCommand(commands...)
	}
	under("Run", newServeCommand(), newDemoCommand(), newLabCommand(), newBenchCommand(), newVersionCommand())
	under("Define", newTopicCommand(), newSubCommand(), newSourceCommand(), newNamespaceCommand(), newUserCommand(),
		newApplyCommand(), newExportTopologyCommand(), newImportCommand(), newOutboxCommand())
	under("Publish and consume", newPublishCommand(), newConsumeCommand(), newTransactCommand(), newTailCommand())
	under("Operate", newStatusCommand(), newDiagnoseCommand(), newBlockedCommand(),
		newTraceCommand(), newPendingCommand(), newDeliveredCommand(), newDeadCommand(), newActionsCommand(),
		newPauseCommand(), newResumeCommand(), newReplayCommand(), newGroupsCommand(), newTransactionsCommand(),
		newTrafficCommand(), newConnectionsCommand(),
		newEraseCommand(), newArchiveCommand(),
		newBackupCommand(), newRestoreCommand(), newOriginCommand(), newCheckCommand(), newClusterCommand())
	return root
}

// noteRuns sets ran once any command's own code starts. An error before that is one of usage.
func noteRuns(cmd *cobra.Command, ran *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*ran = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		noteRuns(child, ran)
	}
}

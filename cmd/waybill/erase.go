package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/protocol/wire"
)

func newEraseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "erase",
		Short: "Remove a key's events for good, from the files too",
		Long: `Remove every event that has a key, with its dead letters, copies, corrected bodies and reply excerpts.
Pending deliveries are discarded. It counts, asks, and then waits until no file of the data directory
holds the events. The server goes on if the wait is interrupted, and --id takes it up again.
Backups, and whatever was delivered, are beyond it.`,
		Example: `  waybill erase --key customer-17 --dry-run
  waybill erase --key customer-17
  waybill erase --key customer-17 --topic orders --yes`,
	}
	var request client.ErasureRequest
	var key, id string
	flags := cmd.Flags()
	flags.Func("key", "erase the events with this whole `key`", notEmpty(&key))
	flags.StringArrayVar(&request.Topics, "topic", nil, "erase only from this `topic`; may be repeated")
	flags.Func("id", "wait for the erasure with this `id`, which has begun already", notEmpty(&id))
	dryRun := flags.Bool("dry-run", false, "only count")
	noWait := flags.Bool("no-wait", false, "do not wait until it is done")
	confirm := addConfirmation(cmd).withExpect("events")
	return remote(cmd, func(ctx context.Context, s *session, _ []string) (err error) {
		var e client.Erasure
		switch {
		case (key == "") == (id == ""):
			return misuse("give one of --key and --id")
		case id != "" && (*dryRun || len(request.Topics) > 0):
			return misuse("--dry-run and --topic cannot go with --id")
		case id != "":
			e, err = s.client.Erasure(ctx, id)
		default:
			request.Key, request.KeyBase64 = wire.Split(key)
			e, err = beginErasure(ctx, s.client, request, *dryRun, confirm)
		}
		if err == nil && e.State == client.ErasureRunning && !*noWait {
			e, err = awaitErasure(ctx, cmd, s.client, e.ID)
		}
		if err != nil {
			return err
		}
		return s.show(e, func() {
			switch events := counted(e.Count, "event"); e.State {
			case client.ErasureDone:
				done := "done"
				if len(e.Unreached) > 0 {
					done = "done on this server only"
				}
				s.linef("Erased %s, and discarded %s. Erasure %s is %s.", events, counted(e.Discarded, "unsettled record"), e.ID, done)
				for _, note := range e.Unreached {
					s.linef("%s", note)
				}
			case client.ErasureRunning:
				s.linef("Erasing %s. To wait for it: waybill erase --id %s", events, e.ID)
			default:
				s.linef("Would erase %s.", events)
			}
		})
	})
}

func beginErasure(ctx context.Context, c *client.Client, r client.ErasureRequest, dryRun bool, confirm *confirmation) (e client.Erasure, err error) {
	send := func(dryRun bool, expect *int64) error {
		r.DryRun, r.Expect = dryRun, expect
		e, err = c.Erase(ctx, r)
		return err
	}
	if err := send(true, confirm.expect); err != nil || dryRun {
		return e, err
	}
	where := "every topic and subscription"
	if len(r.Topics) > 0 {
		where = strings.Join(r.Topics, ", ")
	}
	action := fmt.Sprintf("erase %s from %s for good", counted(e.Count, "event"), where)
	err = confirm.askAbout(e.Count, action, func(expect *int64) error { return send(false, expect) })
	return e, err
}

func awaitErasure(ctx context.Context, cmd *cobra.Command, c *client.Client, id string) (client.Erasure, error) {
	cmd.PrintErrf("Waiting for erasure %s.\n", id)
	problem := ""
	e, err := c.AwaitErasure(ctx, id, func(e client.Erasure) {
		if e.Problem != problem && e.Problem != "" {
			printProblem(cmd.ErrOrStderr(), e.Problem)
		}
		problem = e.Problem
	})
	if err != nil {
		return e, fmt.Errorf("the erasure goes on, and \"waybill erase --id %s\" waits for it: %w", id, err)
	}
	return e, nil
}

// printProblem gives a line to each of the errors in a problem.
func printProblem(w io.Writer, problem string) {
	for line := range strings.SplitSeq(problem, "\n") {
		fmt.Fprintf(w, "It failed and will be tried again: %s\n", printable(line))
	}
}

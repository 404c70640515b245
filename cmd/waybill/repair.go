package main

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/spf13/cobra"

	"waybill/client"
)

// repair is a redrive or a discard of the records that the command line selects.
type repair struct {
	// verb and done are "discard" and "Discarded".
	verb, done string
	noun       string
	send       func(*client.Client, context.Context, string, client.Selection) (int64, error)
	count      func(*client.Client, context.Context, string, client.Selection) (client.Affected, error)
	confirm    *confirmation
	// correction is nil for a discard.
	correction *correction

	filter      *client.Filter
	all, dryRun bool
	// mark is how far the first dry run counted. Every later request keeps to it.
	mark uint64
}

func newRedriveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redrive SUBSCRIPTION [EVENT...]",
		Short: "Make dead letters pending again, with a new retry budget",
		Example: `  waybill dead redrive warehouse --class timeout --dry-run
  waybill dead redrive warehouse --all
  waybill dead redrive warehouse $EVENT --body-file corrected.json`,
	}
	r := &repair{verb: "redrive", done: "Redrove", noun: "dead letter", send: (*client.Client).Redrive, count: (*client.Client).CountRedrive}
	// A redrive loses nothing, so it does not ask.
	r.confirm = &confirmation{cmd: cmd, yes: true}
	r.correction = addCorrectionFlags(cmd)
	return r.command(cmd, client.DeadLettered)
}

func newDiscardCommand(state client.State, noun string) *cobra.Command {
	cmd := &cobra.Command{Use: "discard SUBSCRIPTION [EVENT...]", Short: "Give up " + noun + "s for good, which frees their keys"}
	r := &repair{verb: "discard", done: "Discarded", noun: noun, send: (*client.Client).Discard, count: (*client.Client).CountDiscard}
	r.confirm = addConfirmation(cmd)
	return r.command(cmd, state)
}

func (r *repair) command(cmd *cobra.Command, state client.State) *cobra.Command {
	r.filter = addFilterFlags(cmd, state)
	r.confirm.withExpect(r.noun + "s")
	cmd.Flags().BoolVar(&r.all, "all", false, "every "+r.noun)
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "only count")
	return remote(cmd, r.run)
}

func (r *repair) run(ctx context.Context, s *session, args []string) error {
	subscription, events := args[0], args[1:]
	if r.correction.given() {
		if len(events) != 1 || events[0] == "" || r.all {
			return misuse("a corrected body is for one dead letter, so give one event id")
		}
		r.filter.EventID = events[0]
		return r.correction.redrive(ctx, s, subscription, client.Selection{Filter: *r.filter, DryRun: r.dryRun, Expect: r.confirm.expect})
	}
	// An empty argument or flag, as from an unset shell variable, selects nothing and not everything.
	narrowed := len(events) > 0 || !reflect.DeepEqual(*r.filter, client.Filter{State: r.filter.State})
	if narrowed == r.all || slices.Contains(events, "") {
		return misuse("say which to %s: either --all, or event ids or filters such as --class, --key, --type and --from", r.verb)
	}
	warnIfEmpty(r.confirm.cmd, "key", r.filter.Key+string(r.filter.KeyBase64))
	warnIfEmpty(r.confirm.cmd, "class", string(r.filter.Class))
	count, err := r.sendEach(ctx, s.client, subscription, events, r.dryRun || !r.confirm.yes, r.confirm.expect)
	if err == nil && !r.dryRun && !r.confirm.yes && count > 0 {
		err = r.confirm.askAbout(count, fmt.Sprintf("%s %s of %s", r.verb, counted(count, r.noun), subscription), func(expect *int64) (err error) {
			count, err = r.sendEach(ctx, s.client, subscription, events, false, expect)
			return err
		})
	}
	if err != nil {
		return err
	}
	return s.show(client.Affected{Count: count, DryRun: r.dryRun}, func() {
		if r.dryRun {
			s.linef("Would %s %s.", r.verb, counted(count, r.noun))
		} else {
			s.linef("%s %s.", r.done, counted(count, r.noun))
		}
	})
}

// sendEach sends one request for each event, or one in all if none is named. expect bounds their total.
func (r *repair) sendEach(ctx context.Context, c *client.Client, subscription string, events []string, dryRun bool, expect *int64) (total int64, err error) {
	if len(events) == 0 {
		events = []string{""}
	}
	// A server whose dry run gave no mark is one that would refuse expect as an unknown field.
	older := !dryRun && !r.confirm.yes && r.mark == 0
	// The server sees one event at a time, and would refuse only when some had been changed.
	if (len(events) > 1 || older) && expect != nil {
		if total, err := r.sendEach(ctx, c, subscription, events, true, nil); err != nil || total > *expect {
			return 0, cmp.Or(err, fmt.Errorf("nothing was changed, because the count is now %d and at most %d was expected", total, *expect))
		}
	}
	for _, id := range events {
		selection := client.Selection{Filter: *r.filter, Mark: r.mark}
		if selection.EventID = id; expect != nil && !older {
			selection.Expect = new(*expect - total)
		}
		var done client.Affected
		if dryRun {
			done, err = r.count(c, ctx, subscription, selection)
			r.mark = done.Mark
		} else {
			done.Count, err = r.send(c, ctx, subscription, selection)
		}
		if err != nil {
			return total, err
		}
		total += done.Count
	}
	return total, nil
}

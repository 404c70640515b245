package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
)

var makers = []string{client.AMQP, client.Kafka, client.SQS, client.SNS, theServer}

// pruner is the part of apply that deletes what the file does not name.
type pruner struct {
	cmd     *cobra.Command
	confirm *confirmation
	enabled bool
	// also holds the makers whose topics and subscriptions are not spared.
	also map[string]bool

	pruning
}

func addPruner(cmd *cobra.Command) *pruner {
	p := &pruner{cmd: cmd, also: map[string]bool{}}
	cmd.Flags().BoolVar(&p.enabled, "prune", false, "also delete what the file does not name, after asking")
	choices := strings.Join(makers, ", ") + " or all"
	cmd.Flags().Func("also-made-by", "prune even what these `makers` made: "+choices, func(text string) error {
		for maker := range strings.SplitSeq(strings.ToLower(text), ",") {
			if maker = strings.TrimSpace(maker); maker != "all" && !slices.Contains(makers, maker) {
				return errors.New("write " + choices)
			}
			p.also[maker] = true
		}
		return nil
	})
	p.confirm = addConfirmation(cmd).withExpect("items to prune")
	return p
}

func (p *pruner) checkFlags() error {
	if !p.enabled && (len(p.also) > 0 || p.confirm.expect != nil) {
		return misuse("--also-made-by and --expect go with --prune")
	}
	return nil
}

// prepare finds what to delete and, unless this is a dry run, has that confirmed. It changes nothing.
func (p *pruner) prepare(ctx context.Context, c *client.Client, t *topology, dryRun bool) (err error) {
	if !p.enabled {
		return nil
	}
	if p.pruning, err = planPruning(ctx, c, t, p.also); err != nil {
		return err
	}
	count := len(p.deletions)
	if expect := p.confirm.expect; expect != nil && int64(count) > *expect {
		return fmt.Errorf("nothing was changed, because this would delete %s and at most %d was expected", counted(count, "item"), *expect)
	}
	if dryRun || count == 0 || p.confirm.yes {
		return nil
	}
	preview := &output{w: p.cmd.ErrOrStderr()}
	p.print(preview, "would delete")
	if preview.err != nil {
		return preview.err
	}
	return p.confirm.ask("apply the file to the namespace %s, and delete the %s shown above", p.namespace, counted(count, "item"))
}

// delete comes after the file has been applied. It plans again, since clients went on meanwhile, and takes
// only what is in both plans. Where counts were shown, each bounds its deletion.
func (p *pruner) delete(ctx context.Context, c *client.Client, t *topology) error {
	if len(p.deletions) == 0 {
		return nil
	}
	now, err := planPruning(ctx, c, t, p.also)
	if err != nil {
		return err
	}
	current := map[itemID]*candidate{}
	for _, d := range now.deletions {
		current[d.itemID] = d
	}
	for _, d := range p.deletions {
		if !now.exists[d.itemID] {
			d.Deleted = true
			continue
		}
		if same := current[d.itemID]; same == nil || !same.createdAt.Equal(d.createdAt) {
			return fmt.Errorf("the file was applied, but %s has been made again or put to use since it was listed: run apply again", d.itemID)
		}
	}
	for _, d := range p.deletions {
		if d.Deleted {
			continue
		}
		path := client.Path("v1", d.Kind+"s", d.Name)
		if d.Count != nil && !p.confirm.yes {
			path += fmt.Sprint("?expect=", *d.Count)
		}
		if err := c.Do(ctx, http.MethodDelete, path, nil, nil); err != nil && !client.IsNotFound(err) {
			return fmt.Errorf("the file was applied, but pruning stopped at %s: %w\nRun apply again; with --yes it takes whatever each item then holds", d.itemID, err)
		}
		d.Deleted = true
	}
	return nil
}

// print shows the deletions, with a word for those that have not been made.
func (p *pruning) print(out *output, notDeleted string) {
	rows := out.table()
	for _, d := range p.deletions {
		outcome := notDeleted
		if d.Deleted {
			outcome = "deleted"
		}
		rows.row(d.Kind, d.Name, outcome+": "+d.Loses)
	}
	byMaker := map[string]int{}
	for _, s := range p.spared {
		if s.MadeBy != "" {
			byMaker[s.MadeBy]++
		} else {
			rows.row(s.Kind, s.Name, "spared: "+s.Reason)
		}
	}
	out.endTable()
	// Every namespace has a topic of the server's.
	delete(byMaker, theServer)
	for _, maker := range slices.Sorted(maps.Keys(byMaker)) {
		out.linef("Spared %s of the %s door, which --also-made-by %[2]s would prune.", counted(byMaker[maker], "item"), maker)
	}
}

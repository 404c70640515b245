package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/base/lists"
)

func newGroupsCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "group", Aliases: []string{"groups"}, Short: "Look at Kafka consumer groups and move their offsets"},
		listCommand("groups", "List the groups, with their lag", (*client.Client).Groups, printGroups),
		showCommand("GROUP", "Show a group's offsets and members", getGroup, printGroup),
		newGroupResetCommand(),
		deleteCommand("groups", "GROUP", "Delete a group whose consumers are stopped", "", weighGroup),
	)
}

// getGroup says where to look instead if the name is a share group's.
func getGroup(c *client.Client, ctx context.Context, name string) (client.Group, error) {
	g, err := c.Group(ctx, name)
	if client.IsNotFound(err) {
		if sub, subErr := c.Subscription(ctx, name); subErr == nil {
			return g, fmt.Errorf("%w: it is a subscription, as share groups are, so see 'waybill status %s'", err, printable(sub.Name))
		}
	}
	return g, err
}

func lagAge(l client.GroupLag) string {
	if l.Lag == 0 {
		return "-"
	}
	return roughly(time.Duration(l.LagSeconds * float64(time.Second)))
}

func printGroups(out *output, groups []client.Group) {
	rows := out.table("GROUP", "STATE", "MEMBERS", "LAG", "OLDEST", "MISSED", "PROTOCOL")
	for _, g := range groups {
		rows.row(g.Name, g.State, len(g.Members), g.Lag, lagAge(g.GroupLag), g.Missed, g.Protocol)
	}
}

// groupsInStatus keeps the subscriptions on the screen.
const groupsInStatus = 10

// printGroupsInStatus shows those that are furthest behind.
func printGroupsInStatus(out *output, groups []client.Group) {
	if len(groups) == 0 {
		return
	}
	groups = slices.SortedStableFunc(slices.Values(groups), func(a, b client.Group) int { return cmp.Compare(b.Lag, a.Lag) })
	out.linef("")
	printGroups(out, groups[:min(len(groups), groupsInStatus)])
	if len(groups) > groupsInStatus {
		out.linef("These are the furthest behind. See all %d with: waybill group list", len(groups))
	}
}

func printGroup(out *output, g client.Group) {
	out.linef("%s is %s, with %s.", g.Name, g.State, counted(len(g.Members), "member"))
	out.linef("")
	rows := out.table("TOPIC", "PARTITION", "OFFSET", "END", "LAG", "OLDEST", "MISSED")
	for _, o := range g.Offsets {
		rows.row(o.Topic, o.Partition, o.Offset, o.End, o.Lag, lagAge(o.GroupLag), o.Missed)
	}
	if len(g.Members) == 0 {
		return
	}
	out.linef("")
	rows = out.table("MEMBER", "HOST", "PARTITIONS", "PROTOCOL")
	for _, m := range g.Members {
		assigned := lists.Map(slices.Sorted(maps.Keys(m.Partitions)), func(topic string) string { return fmt.Sprint(topic, " ", m.Partitions[topic]) })
		rows.row(cmp.Or(m.InstanceID, m.ID), m.Host, cmp.Or(strings.Join(assigned, ", "), "-"), m.Protocol)
	}
}

func newGroupResetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "reset GROUP",
		Short:   "Move the offsets of a group whose consumers are stopped",
		Example: "  waybill group reset billing --to 2h --dry-run\n  waybill group reset billing --topic orders --partition 3 --offset 1200",
	}
	var reset client.GroupReset
	var to point
	cmd.Flags().Var(&to, "to", "latest, "+pointUsage)
	offset := cmd.Flags().Int64("offset", 0, "go to this offset instead")
	cmd.Flags().StringVar(&reset.Topic, "topic", "", "move only in this topic")
	cmd.Flags().Int32SliceVar(&reset.Partitions, "partition", nil, "move only in these `partitions` of it")
	dryRun := cmd.Flags().Bool("dry-run", false, "only show the new offsets")
	confirm := addConfirmation(cmd)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if reset.To, reset.DryRun = string(to), true; cmd.Flags().Changed("offset") {
			reset.Offset = offset
		}
		if (to == "") == (reset.Offset == nil) {
			return misuse("give one of --to and --offset")
		}
		warnIfEmpty(cmd, "topic", reset.Topic)
		moved, err := s.client.ResetGroup(ctx, args[0], reset)
		if err == nil && !*dryRun {
			if err = confirm.ask("move %s in %s", args[0], counted(len(moved.Positions), "partition")); err == nil {
				// With --yes nobody has waited at a question, and the reset stays one step.
				if reset.DryRun = false; !confirm.yes {
					reset.Positions = moved.Positions
				}
				moved, err = s.client.ResetGroup(ctx, args[0], reset)
			}
		}
		if err != nil {
			return err
		}
		return s.show(moved, func() {
			rows := s.table("TOPIC", "PARTITION", "NEW OFFSET")
			for _, p := range moved.Positions {
				rows.row(p.Topic, p.Partition, p.Offset)
			}
			if moved.DryRun {
				s.linef("Nothing was changed.")
			}
		})
	})
}

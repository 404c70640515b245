package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
)

// listCommand prints a list; in JSON that is the one field of an object.
func listCommand[T any](field, short string, list func(*client.Client, context.Context) ([]T, error), forPeople func(*output, []T)) *cobra.Command {
	return remote(&cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: short}, func(ctx context.Context, s *session, _ []string) error {
		items, err := list(s.client, ctx)
		if err != nil {
			return err
		}
		return s.show(map[string]any{field: items}, func() { forPeople(s.output, items) })
	})
}

// showCommand prints the one thing that its argument names.
func showCommand[T any](argument, short string, get func(*client.Client, context.Context, string) (T, error), forPeople func(*output, T)) *cobra.Command {
	return remote(&cobra.Command{Use: "show " + argument, Aliases: []string{"get"}, Short: short}, func(ctx context.Context, s *session, args []string) error {
		item, err := get(s.client, ctx, args[0])
		if err != nil {
			return err
		}
		return s.show(item, func() { forPeople(s.output, item) })
	})
}

// create is a put that never replaces, since a replacement resets what its flags leave out.
// settings holds only the name.
func create[T any](ctx context.Context, s *session, command, name string, settings T, given patch,
	plan func(context.Context, T) (client.Plan, error), put func(context.Context, T) (T, error),
) error {
	if err := given.decodeInto(&settings); err != nil {
		return err
	}
	change, err := plan(ctx, settings)
	if err != nil {
		return err
	}
	if change.Action == planUpdate {
		return fmt.Errorf("%q exists, and differs in %s: change it with 'waybill %s update'", name, strings.Join(change.Fields, ", "), command)
	}
	stored, err := put(ctx, settings)
	if err != nil {
		return err
	}
	return s.show(stored, func() {
		if change.Action == planCreate {
			s.linef("Created %s.", name)
		} else if kept := keptFairBy(settings, stored); kept != "" {
			s.linef("%s exists already, and keeps its fair_by of %s. Remove that with 'waybill sub update --reset fair_by'.", name, kept)
		} else if keptCompact(settings, stored) {
			s.linef("%s exists already, and stays compacted. Change that with 'waybill topic update --compact=false'.", name)
		} else {
			s.linef("%s exists already, with these settings.", name)
		}
		printWarnings("", warningsOf(stored))
	})
}

// keptFairBy is the fair_by that a subscription has although it was not asked for, since a put that omits it keeps it.
func keptFairBy(asked, stored any) string {
	if sub, ok := asked.(client.Subscription); ok && sub.FairBy == "" {
		return stored.(client.Subscription).FairBy
	}
	return ""
}

// keptCompact is keptFairBy for a topic's compaction.
func keptCompact(asked, stored any) bool {
	topic, ok := asked.(client.Topic)
	return ok && topic.Compact == nil && stored.(client.Topic).Compact != nil
}

func update[T any](ctx context.Context, s *session, name string, changes patch, send func(context.Context, string, any) (T, error)) error {
	if len(changes) == 0 {
		return misuse("give a flag for each setting to change")
	}
	stored, err := send(ctx, name, changes)
	if err != nil {
		return err
	}
	return s.show(stored, func() {
		s.linef("Updated %s.", name)
		printWarnings("", warningsOf(stored))
	})
}

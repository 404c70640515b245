package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/text/units"
)

var topicFlags = []settingFlag{
	{"routing", "routing", asWord, "`kind` of matching: topic (default), direct, fanout, headers or hash"},
	{"partitions", "partitions", asCount, "`number` of partitions, which can only grow (default 1)"},
	{"retention", "retention", asDuration, "`duration` to keep events: 7d (default), 0s to delete on ack, or forever"},
	{"retention-bytes", "retention_bytes", asSize, "`size` to keep of each partition, such as 10GiB"},
	{"dedup-window", "dedup_window", asDuration, "`duration` to remember a dedup key (default 1d)"},
	{"hash-by", "hash_by", asText, "`field` that a hash topic spreads by: key, type or header:NAME"},
	{"alternate", "alternate", asText, "`topic` that routes what matches no binding"},
}

func newTopicCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "topic", Aliases: []string{"topics"}, Short: "Create, change and look at topics"},
		newTopicCreateCommand(), newTopicUpdateCommand(), newTopicDeleteCommand(),
		remote(&cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the topics"}, listTopics),
		remote(&cobra.Command{Use: "show TOPIC", Aliases: []string{"get"}, Short: "Show a topic's settings and partitions"}, showTopic),
	)
}

func newTopicCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Create a topic, unless it exists with these settings",
		Example: "  waybill topic create shipments --partitions 4 --retention 30d",
	}
	settings := patch{}
	settings.addFlags(cmd, topicFlags)
	offer(cmd, "routing", "topic", "direct", "fanout", "headers", "hash")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		topic := client.Topic{Name: args[0]}
		if err := settings.decodeInto(&topic); err != nil {
			return err
		}
		return create(ctx, s, "topic", topic.Name, topic, s.client.PlanTopic, s.client.PutTopic)
	})
}

// create is a put that never replaces, since a replacement resets what its flags leave out.
func create[T any](ctx context.Context, s *session, command, name string, settings T,
	plan func(context.Context, T) (client.Plan, error), put func(context.Context, T) (T, error),
) error {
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
		} else {
			s.linef("%s exists already, with these settings.", name)
		}
		printWarnings("", warningsOf(stored))
	})
}

func newTopicUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "update TOPIC",
		Short:   "Change some of a topic's settings",
		Example: "  waybill topic update shipments --retention forever",
	}
	changes := patch{}
	changes.addFlags(cmd, topicFlags)
	changes.addResetFlag(cmd, "retention_bytes")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		return update(ctx, s, args[0], changes, s.client.PatchTopic)
	})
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

func listTopics(ctx context.Context, s *session, _ []string) error {
	topics, err := s.client.Topics(ctx)
	if err != nil {
		return err
	}
	return s.show(map[string]any{"topics": topics}, func() {
		rows := s.table("TOPIC", "ROUTING", "PARTITIONS", "RETENTION", "EVENTS", "SIZE")
		for _, t := range topics {
			rows.row(t.Name, t.Routing, t.Partitions, t.Retention, t.Stats.Events, units.Size(t.Stats.Bytes))
		}
		rows.print()
	})
}

func showTopic(ctx context.Context, s *session, args []string) error {
	topic, err := s.client.Topic(ctx, args[0])
	if err != nil {
		return err
	}
	settings := topic
	settings.Name, settings.Stats = "", nil
	return s.show(topic, func() {
		s.printSettings(topic.Name, settings)
		s.linef("")
		rows := s.table("PARTITION", "START", "END", "SIZE")
		for _, p := range topic.Stats.Partitions {
			rows.row(p.Partition, p.Start, p.End, units.Size(p.Bytes))
		}
		rows.print()
	})
}

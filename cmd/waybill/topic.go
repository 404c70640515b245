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
	{"local-retention", "local_retention", asDuration, "`duration` after which events are only in the server's archive (default 1d)"},
	{"dedup-window", "dedup_window", asDuration, "`duration` to remember a dedup key (default 1d)"},
	{"tombstone-retention", "tombstone_retention", asDuration, "`duration` that a tombstone outlives the older events of its key (default 1d)"},
	{"min-compaction-lag", "min_compaction_lag", asDuration, "`duration` for which an event is safe from compaction"},
	{"max-compaction-lag", "max_compaction_lag", asDuration, "`duration` after which an event starts a compaction"},
	{"hash-by", "hash_by", asText, "`field` that a hash topic spreads by: key, type or header:NAME"},
	{"alternate", "alternate", asText, "`topic` that routes what matches no binding"},
}

func addCompactFlag(cmd *cobra.Command, settings patch) {
	settings.addSwitch(cmd, "compact", "compact", "keep only the latest event of each key; a new topic then keeps them forever")
}

func newTopicCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "topic", Aliases: []string{"topics"}, Short: "Create, change and look at topics"},
		newTopicCreateCommand(), newTopicUpdateCommand(),
		deleteCommand("topics", "TOPIC", "Delete a topic, its log and the bindings to it", "events", weighTopic),
		listCommand("topics", "List the topics", (*client.Client).Topics, printTopics),
		showCommand("TOPIC", "Show a topic's settings and partitions", (*client.Client).Topic, printTopic),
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
	addCompactFlag(cmd, settings)
	offer(cmd, "routing", "topic", "direct", "fanout", "headers", "hash")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		return create(ctx, s, "topic", args[0], client.Topic{Name: args[0]}, settings, s.client.PlanTopic, s.client.PutTopic)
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
	addCompactFlag(cmd, changes)
	changes.addResetFlag(cmd, "retention_bytes")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		return update(ctx, s, args[0], changes, s.client.PatchTopic)
	})
}

func printTopics(out *output, topics []client.Topic) {
	rows := out.table("TOPIC", "ROUTING", "PARTITIONS", "RETENTION", "EVENTS", "SIZE")
	for _, t := range topics {
		retention := fmt.Sprint(t.Retention)
		if t.Compact != nil && *t.Compact {
			retention += ", compacted"
		}
		rows.row(t.Name, t.Routing, t.Partitions, retention, t.Stats.Events, units.Size(t.Stats.Bytes))
	}
}

func printTopic(out *output, topic client.Topic) {
	out.printSettings(topic, "stats")
	out.linef("")
	if topic.Compact != nil && *topic.Compact {
		rows := out.table("PARTITION", "START", "END", "SIZE", "UNCOMPACTED", "COMPACTION")
		for _, p := range topic.Stats.Partitions {
			rows.row(p.Partition, p.Start, p.End, units.Size(p.Bytes), units.Size(p.UncompactedBytes), strings.ReplaceAll(p.Compaction, "_", " "))
		}
		return
	}
	rows := out.table("PARTITION", "START", "END", "SIZE")
	for _, p := range topic.Stats.Partitions {
		rows.row(p.Partition, p.Start, p.End, units.Size(p.Bytes))
	}
}

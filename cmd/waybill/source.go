package main

import (
	"context"
	"io"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"waybill/client"
	settings "waybill/internal/protocol/remote"
)

// The tls paths lack their kind, which placeTLS supplies.
var sourceFlags = []settingFlag{
	{"topic", "topic", asText, "`topic` to publish to"},
	{"max-lag", "max_lag", asCount, "`number` of messages waiting upstream that raises an alert"},
	{"kafka", "kafka.brokers", asList, "Kafka `brokers`, as HOST:PORT,HOST:PORT"},
	{"kafka-topic", "kafka.topic", asText, "`name` of the Kafka topic to read"},
	{"group", "kafka.group", asText, "`name` of the consumer group (default waybill.NAMESPACE.SOURCE)"},
	{"start", "kafka.start", asWord, "`point` where a group with no offsets begins: earliest (default) or latest"},
	{"sasl-mechanism", "kafka.sasl.mechanism", asWord, "`name`: plain (default), scram-sha-256 or scram-sha-512"},
	{"sasl-user", "kafka.sasl.user", asText, "`user` to log in to Kafka as"},
	{"sasl-password-file", "kafka.sasl.password", asSecretInFile, "`file` with that user's password"},
	{"rabbitmq", "rabbitmq.url", asText, "RabbitMQ's `URL`, as amqp://USER:PASSWORD@HOST/VHOST"},
	{"queue", "rabbitmq.queue", asText, "`name` of the RabbitMQ queue to read"},
	{"id-from", "rabbitmq.id_from", asText, "`part` that is the dedup key: message_id, correlation_id or header:NAME"},
	{"key-from", "rabbitmq.key_from", asText, "`part` that is the key: one of those, or routing_key (default header:waybill-key)"},
	{"prefetch", "rabbitmq.prefetch", asCount, "`number` of messages held unacknowledged (default 1000)"},
	{"sqs", "sqs.queue_url", asText, "`URL` of the SQS queue to read"},
	{"region", "sqs.region", asText, "AWS `region`, if the URL does not name it"},
	{"access-key-id", "sqs.access_key_id", asText, "AWS access key `id`"},
	{"secret-access-key-file", "sqs.secret_access_key", asSecretInFile, "`file` with its secret"},
	{"session-token-file", "sqs.session_token", asSecretInFile, "`file` with its session token"},
	{"concurrency", "sqs.concurrency", asCount, "`number` of SQS receives at a time (default 4, or 1 for FIFO)"},
	{"outbox", "outbox.url", asText, "`URL` of the PostgreSQL database that has the outbox"},
	{"table", "outbox.table", asText, "`name` of the outbox table (default " + settings.DefaultOutboxTable + ")"},
	{"upstream-ca-file", "tls.ca", asPEMInFile, "`file` of certificates to trust upstream"},
	{"upstream-cert-file", "tls.cert", asPEMInFile, "`file` with a client certificate"},
	{"upstream-key-file", "tls.key", asPEMInFile, "`file` with its key"},
}

// asPEMInFile reads enough for the server to refuse a file that is too large.
func asPEMInFile(path string) (any, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, settings.MaxPEMBytes+1))
	return string(text), err
}

func newSourceCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "source", Aliases: []string{"sources"}, Short: "Bring messages in from Kafka, RabbitMQ, SQS or an outbox table"},
		newSourceCreateCommand(), newSourceUpdateCommand(),
		deleteCommand("sources", "SOURCE", "Stop a source and delete it; its events stay", "", weighSource),
		listCommand("sources", "List the sources, with their health", (*client.Client).Sources, printSources),
		showCommand("SOURCE", "Show a source's settings and health", (*client.Client).Source, func(out *output, s client.Source) { out.printSettings(s) }),
		remote(&cobra.Command{Use: "pause SOURCE", Short: "Disconnect a source, and leave its messages upstream"}, switchSource(true, "Paused")),
		remote(&cobra.Command{Use: "resume SOURCE", Short: "Connect a paused source again"}, switchSource(false, "Resumed")),
	)
}

func addSourceFlags(cmd *cobra.Command) patch {
	changes := patch{}
	changes.addFlags(cmd, sourceFlags)
	cmd.Flags().BoolFunc("kafka-tls", "use TLS to Kafka, trusting the system's certificates", func(value string) error {
		on, err := strconv.ParseBool(value)
		if changes.set("kafka.tls", nil); on {
			changes.set("kafka.tls", patch{})
		}
		return err
	})
	changes.addSwitch(cmd, "server-identity", "sqs.server_identity", "reach SQS with the server's own AWS identity, in place of keys")
	offer(cmd, "start", client.Earliest, client.Latest)
	offer(cmd, "sasl-mechanism", settings.Plain, settings.ScramSHA256, settings.ScramSHA512)
	return changes
}

// placeTLS moves the tls settings under the kind that the flags give, or else that the source has.
func placeTLS(changes patch, source client.Source) error {
	tls, given := changes["tls"]
	delete(changes, "tls")
	if err := changes.decodeInto(&source); err != nil || !given {
		return err
	}
	for kind, set := range map[string]bool{"kafka": source.Kafka != nil, "rabbitmq": source.RabbitMQ != nil, "sqs": source.SQS != nil, "outbox": source.Outbox != nil} {
		if set {
			changes.set(kind+".tls", tls)
		}
	}
	return nil
}

func newSourceCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a source, unless it exists with these settings",
		Example: `  waybill source create orders --topic orders --kafka kafka1:9092 --kafka-topic orders
  waybill source create jobs --topic jobs --rabbitmq "$RABBITMQ_URL" --queue jobs --id-from message_id`,
	}
	given := addSourceFlags(cmd)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		source := client.Source{Name: args[0]}
		if err := placeTLS(given, source); err != nil {
			return err
		}
		return create(ctx, s, "source", source.Name, source, given, s.client.PlanSource, s.client.PutSource)
	})
}

func newSourceUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "update SOURCE",
		Short:   "Change some of a source's settings",
		Example: "  waybill source update orders --sasl-password-file new-password.txt",
	}
	changes := addSourceFlags(cmd)
	changes.addResetFlag(cmd, "max_lag or kafka.sasl")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		source, err := s.client.Source(ctx, args[0])
		if err == nil {
			err = placeTLS(changes, source)
		}
		if err != nil {
			return err
		}
		return update(ctx, s, args[0], changes, s.client.PatchSource)
	})
}

func switchSource(paused bool, done string) func(context.Context, *session, []string) error {
	return func(ctx context.Context, s *session, args []string) error {
		source, err := s.client.PatchSource(ctx, args[0], patch{"paused": paused})
		if err != nil {
			return err
		}
		return s.show(source, func() { s.linef("%s %s.", done, source.Name) })
	}
}

func printSources(out *output, sources []client.Source) {
	rows := out.table("SOURCE", "TOPIC", "LAG", "PUBLISHED", "SET-ASIDE", "STATE")
	for _, source := range sources {
		stats, lag := source.Stats, ""
		if stats.Lag != nil {
			lag = strconv.FormatInt(*stats.Lag, 10)
		}
		state := stats.State
		if state == "failing" {
			state += ": " + stats.LastError
		}
		rows.row(source.Name, source.Topic, lag, stats.Published, stats.SetAside, state)
	}
}

package main

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/server"
)

var subscriptionFlags = []settingFlag{
	{"order", "order", asWord, "`order` of deliveries: key (default) or none"},
	{"order-by", "order_by", asText, "`field` that counts as the key: key (default), type or header:NAME"},
	{"fair-by", "fair_by", asText, "`field` whose values take turns: key, type or header:NAME"},
	{"on-dead-letter", "on_dead_letter", asWord, "`choice` for a dead letter's key: hold (default), hold_failures (not for what expired or overflowed) or continue"},
	{"lease", "lease", asDuration, "`duration` that a worker has for a delivery (default 30s)"},
	{"objective", "objective", asDuration, "oldest pending `age` that raises an alert"},
	{"retry-initial", "retry.initial", asDuration, "first `wait` after a failure, which then doubles (default 1s)"},
	{"retry-max", "retry.max", asDuration, "longest `wait` between attempts (default 1h)"},
	{"max-attempts", "retry.max_attempts", asCount, "`number` of attempts before a dead letter (default: no limit)"},
	{"max-age", "retry.max_age", asDuration, "`duration` of failing before a dead letter (default 3d)"},
	{"ttl", "ttl", asDuration, "`duration` that a delivery may wait before it expires"},
	{"max-length", "limit.count", asCount, "`number` of deliveries that may wait"},
	{"overflow", "limit.overflow", asWord, "`choice` past --max-length: drop_oldest (default), reject_new or reject_new_forward"},
	{"forward-to", "forward.topic", asText, "`topic` to which dead letters are published"},
	{"record-retention", "record_retention", asDuration, "least `duration` that a record outlives its settling (default 1d)"},
	{"push", "push.url", asText, "`URL` to which the server sends the deliveries"},
	{"push-secret-file", "push.secret", asSecretInFile, "`file` with the secret that signs each push"},
	{"push-concurrency", "push.concurrency", asCount, "`number` of pushes in flight"},
	{"push-rate", "push.rate_per_second", asRate, "most pushes a second (a `number`)"},
	{"push-timeout", "push.timeout", asDuration, "`duration` allowed for a whole attempt"},
	{"push-transform", "push.transform", asText, "CEL `expression` that gives the body to send"},
	{"push-ca-file", "push.tls.ca", asSecretInFile, "`file` with the PEM certificates to trust, instead of the system's"},
	{"push-cert-file", "push.tls.cert", asSecretInFile, "`file` with a PEM client certificate"},
	{"push-key-file", "push.tls.key", asSecretInFile, "`file` with the client certificate's PEM key"},
	{"push-token-url", "push.oauth2.token_url", asText, "`URL` that gives OAuth 2 tokens for the pushes"},
	{"push-client-id", "push.oauth2.client_id", asText, "OAuth 2 client `id`"},
	{"push-client-secret-file", "push.oauth2.client_secret", asSecretInFile, "`file` with the OAuth 2 client secret"},
	{"push-scopes", "push.oauth2.scopes", asList, "OAuth 2 `scopes`, with commas between"},
}

func asSecretInFile(path string) (any, error) { return server.ReadSecret("", path, "") }

func newSubCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "sub", Aliases: []string{"subs", "subscription"}, Short: "Create, change and look at subscriptions"},
		newSubCreateCommand(), newSubUpdateCommand(), newRotateSecretCommand(), newTestPushCommand(),
		deleteCommand("subscriptions", "SUBSCRIPTION", "Delete a subscription and its delivery records", "pending records and dead letters", weighSubscription),
		listCommand("subscriptions", "List the subscriptions", (*client.Client).Subscriptions, printSubscriptions),
		showCommand("SUBSCRIPTION", "Show a subscription's settings", (*client.Client).Subscription, printSubscription),
	)
}

// addSubscriptionFlags adds those that create and update share.
func addSubscriptionFlags(cmd *cobra.Command) patch {
	settings := patch{}
	var bindings []client.Binding
	// The bindings from ofTopic on are those of the latest --topic.
	var ofTopic int
	cmd.Flags().Func("topic", "`topic` to take events from (repeatable)", func(topic string) error {
		ofTopic = len(bindings)
		bindings = append(bindings, client.Binding{Topic: topic})
		settings["bindings"] = bindings
		return nil
	})
	cmd.Flags().Func("pattern", "`pattern` of the event types to take from the --topic before it (repeatable; default: all)", func(pattern string) error {
		if len(bindings) == 0 {
			return errors.New("put it after the --topic that it is for")
		}
		if last := bindings[len(bindings)-1]; last.Pattern != "" {
			bindings = append(bindings, last)
		}
		bindings[len(bindings)-1].Pattern = pattern
		settings["bindings"] = bindings
		return nil
	})
	cmd.Flags().Func("filter", "CEL `expression` that the events of the --topic before it must pass", func(filter string) error {
		switch {
		case len(bindings) == 0:
			return errors.New("put it after the --topic that it is for")
		case filter == "":
			return errors.New("it is empty: leave it out to take every event")
		case bindings[ofTopic].Filter != "":
			return errors.New("give one for each --topic, and join conditions with && or ||")
		}
		for i := ofTopic; i < len(bindings); i++ {
			bindings[i].Filter = filter
		}
		return nil
	})
	settings.addFlags(cmd, subscriptionFlags)
	headers := map[string]string{}
	cmd.Flags().Func("push-header", "`NAME=VALUE` to send with each push (repeatable)", func(pair string) error {
		settings.set("push.headers", headers)
		return addHeader(headers, pair)
	})
	offer(cmd, "order", "key", "none")
	offer(cmd, "on-dead-letter", "hold", "hold_failures", "continue")
	return settings
}

func addHeader(headers map[string]string, pair string) error {
	name, value, ok := strings.Cut(pair, "=")
	if !ok || name == "" {
		return errors.New("write it as NAME=VALUE")
	}
	headers[name] = value
	return nil
}

func newSubCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a subscription, unless it exists with these settings",
		Example: `  waybill sub create billing --topic shipments --pattern 'shipment.*' --start earliest
  waybill sub create warehouse --topic shipments --push https://warehouse.example/hook --objective 5m`,
	}
	settings := addSubscriptionFlags(cmd)
	settings.addFlags(cmd, []settingFlag{{"start", "start", asPoint, "`point` to start from: latest (default), " + pointUsage}})
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		return create(ctx, s, "sub", args[0], client.Subscription{Name: args[0]}, settings, s.client.PlanSubscription, s.client.PutSubscription)
	})
}

func newSubUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update SUBSCRIPTION",
		Short: "Change some of a subscription's settings",
		Long:  "Change some of a subscription's settings. Any --topic replaces all its bindings, and their filters.",
		Example: `  waybill sub update warehouse --objective 10m --max-attempts 20
  waybill sub update warehouse --reset push`,
	}
	changes := addSubscriptionFlags(cmd)
	changes.addResetFlag(cmd, "objective, retry.max or push")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		return update(ctx, s, args[0], changes, s.client.PatchSubscription)
	})
}

func newRotateSecretCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate-secret SUBSCRIPTION FILE",
		Short: "Sign pushes with the secret in FILE, and still with the present one",
		Long: `Sign pushes with the secret in FILE, and still with the present one. Once the endpoint has the
new secret, drop the old with 'waybill sub update SUBSCRIPTION --reset push.previous_secret'.`,
	}
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		secret, err := server.ReadSecret("", args[1], "")
		if err != nil {
			return err
		}
		sub, err := s.client.RotateSecret(ctx, args[0], secret)
		if err != nil {
			return err
		}
		return s.show(sub, func() { s.linef("Pushes for %s are signed with the new secret and the one before.", sub.Name) })
	})
}

func printSubscriptions(out *output, subscriptions []client.Subscription) {
	rows := out.table("SUBSCRIPTION", "BINDINGS", "ORDER", "PENDING", "DEAD", "DELIVERY")
	for _, sub := range subscriptions {
		delivery := "pull"
		if sub.Push != nil {
			delivery = "push " + describePush(sub.Push)
		}
		rows.row(sub.Name, describeBindings(sub.Bindings), cmp.Or(sub.OrderBy, sub.Order), sub.Stats.Pending, sub.Stats.DeadLettered, delivery)
	}
}

func describePush(p *client.Push) string {
	switch {
	case p.Kafka != nil:
		return "Kafka topic " + p.Kafka.Topic
	case p.RabbitMQ != nil && p.RabbitMQ.Exchange != "":
		return "RabbitMQ exchange " + p.RabbitMQ.Exchange
	case p.RabbitMQ != nil:
		return "RabbitMQ queue " + p.RabbitMQ.RoutingKey
	case p.SQS != nil:
		return p.SQS.QueueURL
	}
	return p.URL
}

func describeBindings(bindings []client.Binding) string {
	var words []string
	for _, b := range bindings {
		if b.Pattern != "" {
			b.Topic += "(" + b.Pattern + ")"
		}
		if b.SNS != nil && b.SNS.Pending {
			b.Topic += "[unconfirmed]"
		} else if b.Filter != "" || b.SNS != nil && b.SNS.FilterPolicy != "" {
			b.Topic += "[filtered]"
		}
		words = append(words, b.Topic)
	}
	return shorten(strings.Join(words, ","), 60)
}

func printSubscription(out *output, sub client.Subscription) { out.printSettings(sub, "stats") }

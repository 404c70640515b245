package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"waybill/client"
)

// deleteCommand asks before it deletes one of a collection. weigh says what would be lost, in words
// that complete "this would delete". If it also counts that, counts names the unit for --expect.
func deleteCommand(collection, argument, short, counts string, weigh func(context.Context, *client.Client, string) (string, int64, error)) *cobra.Command {
	cmd := &cobra.Command{Use: "delete " + argument, Aliases: []string{"rm"}, Short: short}
	confirm := addConfirmation(cmd)
	if counts != "" {
		confirm.withExpect(counts)
	}
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		loss, count, err := weigh(ctx, s.client, args[0])
		if err != nil {
			return err
		}
		send := func(expect *int64) error {
			path := client.Path("v1", collection, args[0])
			if expect != nil {
				path += fmt.Sprint("?expect=", *expect)
			}
			if err := s.client.Do(ctx, http.MethodDelete, path, nil, nil); err != nil {
				return err
			}
			return s.show(map[string]string{"deleted": args[0]}, func() { s.linef("Deleted %s.", args[0]) })
		}
		if counts != "" {
			return confirm.askAbout(count, "delete "+loss, send)
		}
		if err := confirm.ask("delete %s", loss); err != nil {
			return err
		}
		return send(nil)
	})
}

func weighSubscription(ctx context.Context, c *client.Client, name string) (string, int64, error) {
	sub, err := c.Subscription(ctx, name)
	if err != nil {
		return "", 0, err
	}
	pending, dead := sub.Stats.Pending, sub.Stats.DeadLettered
	return fmt.Sprintf("%s, with %s and %s", name, counted(pending, "pending record"), counted(dead, "dead letter")), pending + dead, nil
}

func weighTopic(ctx context.Context, c *client.Client, name string) (string, int64, error) {
	topic, err := c.Topic(ctx, name)
	if err != nil {
		return "", 0, err
	}
	return fmt.Sprintf("%s, the bindings to it and its %s", name, counted(topic.Stats.Events, "event")), topic.Stats.Events, nil
}

func weighSource(ctx context.Context, c *client.Client, name string) (string, int64, error) {
	source, err := c.Source(ctx, name)
	if err != nil {
		return "", 0, err
	}
	return fmt.Sprintf("%s, which reads %s", name, source.Stats.Upstream), 0, nil
}

func weighGroup(ctx context.Context, c *client.Client, name string) (string, int64, error) {
	g, err := getGroup(c, ctx, name)
	return fmt.Sprintf("%s and its %s", name, counted(len(g.Offsets), "offset")), 0, err
}

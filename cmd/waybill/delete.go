package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newSubDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete SUBSCRIPTION", Aliases: []string{"rm"}, Short: "Delete a subscription and its delivery records"}
	confirm := addConfirmation(cmd).withExpect("pending records and dead letters")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		sub, err := s.client.Subscription(ctx, args[0])
		if err != nil {
			return err
		}
		pending, dead := sub.Stats.Pending, sub.Stats.DeadLettered
		action := fmt.Sprintf("delete %s, with %s and %s", sub.Name, counted(pending, "pending record"), counted(dead, "dead letter"))
		return confirm.askAbout(pending+dead, action, func(expect *int64) error {
			return s.delete(ctx, client.Path("v1", "subscriptions", sub.Name), sub.Name, expect)
		})
	})
}

func newTopicDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete TOPIC", Aliases: []string{"rm"}, Short: "Delete a topic, its log and the bindings to it"}
	confirm := addConfirmation(cmd).withExpect("events")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		topic, err := s.client.Topic(ctx, args[0])
		if err != nil {
			return err
		}
		action := fmt.Sprintf("delete %s, the bindings to it and its %s", topic.Name, counted(topic.Stats.Events, "event"))
		return confirm.askAbout(topic.Stats.Events, action, func(expect *int64) error {
			return s.delete(ctx, client.Path("v1", "topics", topic.Name), topic.Name, expect)
		})
	})
}

func (s *session) delete(ctx context.Context, path, name string, expect *int64) error {
	if expect != nil {
		path += fmt.Sprint("?expect=", *expect)
	}
	if err := s.client.Do(ctx, http.MethodDelete, path, nil, nil); err != nil {
		return err
	}
	return s.showDeleted(name)
}

func (s *session) showDeleted(name string) error {
	return s.show(map[string]string{"deleted": name}, func() { s.linef("Deleted %s.", name) })
}

package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newTestPushCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test-push SUBSCRIPTION",
		Short: "Send one push, and show the answer",
		Long: `Send one push as a delivery would be sent, and show the answer. The event is in no log and has
no record, and is not tried again. The command fails unless the destination accepts it.`,
	}
	e := client.TestEvent{Headers: map[string]string{}}
	flags := cmd.Flags()
	flags.StringVar(&e.Key, "key", "", "the event's `key`")
	flags.StringVar(&e.Type, "type", "", "the event's `type` (default waybill.test)")
	flags.StringVar(&e.Version, "version", "", "the payload's `version`")
	flags.StringVar(&e.ContentType, "content-type", "", "the body's media `type`")
	flags.StringVar(&e.Body, "body", "", "the body, as `text` (default: a small JSON object)")
	flags.Func("header", "`NAME=VALUE` of one of the event's headers (repeatable)", func(pair string) error { return addHeader(e.Headers, pair) })
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		result, err := s.client.TestPush(ctx, args[0], e)
		if err != nil {
			return err
		}
		err = s.show(result, func() {
			if result.Accepted {
				s.linef("The test push was accepted in %s.", result.Took)
			}
		})
		if err != nil || result.Accepted {
			return err
		}
		answer := result.Reply
		if result.Status != 0 {
			answer = strings.TrimSpace(strconv.Itoa(result.Status) + " " + answer)
		}
		return fmt.Errorf("the test push failed with %s: %q", result.Class, answer)
	})
}

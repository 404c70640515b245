package main

import (
	"cmp"
	"context"
	"net/http"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newPauseCommand() *cobra.Command {
	return pauseCommand(&cobra.Command{
		Use:   "pause SUBSCRIPTION",
		Short: "Stop handing out deliveries, and keep collecting them",
		Example: `  waybill pause warehouse
  waybill pause warehouse --class auth`,
	}, "hold only the deliveries whose last failure had this `class`", (*client.Client).Pause)
}

func newResumeCommand() *cobra.Command {
	return pauseCommand(&cobra.Command{Use: "resume SUBSCRIPTION", Short: "End a subscription's pauses"},
		"end only the pause of this `class`", (*client.Client).Resume)
}

// pauseCommand reports the state that results, since another pause may still hold.
func pauseCommand(cmd *cobra.Command, classUsage string, send func(*client.Client, context.Context, string, client.Class) error) *cobra.Command {
	var class client.Class
	addClassFlag(cmd, &class, classUsage)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if err := send(s.client, ctx, args[0], class); err != nil {
			return err
		}
		sub, err := s.client.Subscription(ctx, args[0])
		if err != nil {
			return err
		}
		d, err := s.client.Diagnosis(ctx, args[0])
		// An older server has no diagnosis, and the pause has been made all the same.
		if err != nil && client.StatusOf(err) != http.StatusNotFound {
			return err
		}
		return s.show(client.SubscriptionStatus{Name: sub.Name, Stats: *sub.Stats, State: d.State, Class: d.Class, Summary: d.Summary}, func() {
			s.linef("%s: %s; %d pending, %d of them in flight.", sub.Name, cmp.Or(d.Summary, "done"), sub.Stats.Pending, sub.Stats.InFlight)
		})
	})
}

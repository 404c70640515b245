package main

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"waybill/internal/admin/audit"
)

func newActionsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "actions [SUBSCRIPTION]", Short: "List what operators did, with who and when, newest first"}
	limit := cmd.Flags().Int("limit", 50, "most actions to list")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		query := url.Values{"limit": {strconv.Itoa(*limit)}, "subscription": args}
		var page struct {
			Actions []audit.Action `json:"actions"`
		}
		if err := s.client.Do(ctx, http.MethodGet, "/v1/actions?"+query.Encode(), nil, &page); err != nil {
			return err
		}
		return s.show(page, func() {
			rows := s.table("WHEN", "WHO", "VIA", "ACTION", "ON", "COUNT", "DETAIL")
			for _, a := range page.Actions {
				var count any = ""
				if a.Count > 0 {
					count = a.Count
				}
				rows.row(timestamp(a.At), a.User, a.Via, a.Verb, cmp.Or(a.Subscription, a.Subject), count, a.Detail)
			}
		})
	})
}

package main

import (
	"context"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newBlockedCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "blocked SUBSCRIPTION", Short: "List the keys that wait behind a dead letter, a retry or a delay"}
	limit := cmd.Flags().Int("limit", 100, "most keys to list; 0 for all")
	cursor := cmd.Flags().String("cursor", "", "go on where an earlier list ended")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		if *limit < 0 {
			return misuse("--limit must not be negative")
		}
		all := client.BlockedKeyPage{Keys: []client.BlockedKey{}, Next: *cursor}
		for more := true; more; more = all.Next != "" && (*limit == 0 || len(all.Keys) < *limit) {
			size := recordPageSize
			if *limit > 0 {
				size = min(size, *limit-len(all.Keys))
			}
			page, err := s.client.BlockedKeys(ctx, args[0], all.Next, size)
			if err != nil {
				return err
			}
			all.Keys, all.Next = append(all.Keys, page.Keys...), page.Next
		}
		return s.show(all, func() {
			if len(all.Keys) == 0 {
				s.linef("None.")
				return
			}
			printBlockedKeys(s.output, all.Keys)
			if all.Next != "" {
				s.linef("There are more: go on with --cursor %s, or raise --limit.", all.Next)
			}
		})
	})
}

func printBlockedKeys(out *output, keys []client.BlockedKey) {
	rows := out.table("BLOCKED-KEY", "WAITING", "BEHIND", "STATE", "REASON")
	for _, blocked := range keys {
		head := &blocked.Head
		reason := lastFailure(head)
		if reason == "" {
			reason = "delayed until " + timestamp(head.NextAttemptAt)
		}
		rows.row(recordKey(head), blocked.Waiting, head.EventID, head.State, reason)
	}
}

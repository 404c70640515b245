package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/admin/namespaces"
	"waybill/internal/core/quota"
	"waybill/internal/text/units"
)

func newNamespaceCommand() *cobra.Command {
	list := remote(&cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List namespaces, with what each uses of its quota"},
		func(ctx context.Context, s *session, _ []string) error {
			all, err := s.client.Namespaces(ctx)
			if err != nil {
				return err
			}
			return s.show(client.NamespacePage{Namespaces: all}, func() { printNamespaces(s.output, all...) })
		})
	show := remote(&cobra.Command{Use: "show NAMESPACE", Short: "Show what a namespace uses of its quota"},
		func(ctx context.Context, s *session, args []string) error {
			n, err := s.client.Namespace(ctx, args[0])
			if err != nil {
				return err
			}
			return s.show(n, func() { printNamespaces(s.output, n) })
		})
	remove := deleteCommand("namespaces", "NAMESPACE", "Delete a namespace with all that it holds, and close its connections", "events and records", weighNamespace)
	remove.Long = remove.Short + `.

Its stored users lose their roles and grants. Take its users out of the settings file first, or one
that reconnects makes the namespace again, empty and with the quota that it had.`
	return parentCommand(&cobra.Command{Use: "namespace", Aliases: []string{"namespaces", "ns"}, Short: "Make, list and delete namespaces, and set their quotas"},
		putNamespaceCommand("create", "Make a namespace, with a quota or without", false),
		putNamespaceCommand("update", "Change a namespace's quota", true),
		show, list, remove)
}

var quotaUsages = map[quota.Kind]string{
	quota.PublishRate:   "`size` that may be published in a second",
	quota.StoredBytes:   "`size` that may be stored",
	quota.Connections:   "`number` of publishers' connections",
	quota.Topics:        "`number` of topics",
	quota.Subscriptions: "`number` of subscriptions",
}

func putNamespaceCommand(verb, short string, mustExist bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " NAMESPACE", Short: short,
		Example: "  waybill namespace " + verb + " shop --publish-bytes-per-second 5MiB --stored-bytes 20GiB",
	}
	var wanted client.Namespace
	for kind, field := range namespaces.Fields(&wanted.Quota) {
		cmd.Flags().Func(strings.ReplaceAll(string(kind), "_", "-"), quotaUsages[kind]+", or 0 for no limit", func(text string) error {
			var limit byteCount
			*field = (*int64)(&limit)
			if namespaces.IsInBytes(kind) {
				return limit.UnmarshalText([]byte(text))
			}
			count, err := strconv.ParseUint(text, 10, 63)
			if limit = byteCount(count); err != nil {
				return fmt.Errorf("%q is not a whole number, 0 or more", text)
			}
			return nil
		})
	}
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		wanted.Name = args[0]
		switch _, err := s.client.Namespace(ctx, wanted.Name); {
		case err == nil && !mustExist:
			return fmt.Errorf("namespace %q exists already: change it with 'waybill namespace update'", wanted.Name)
		case err != nil && (mustExist || !client.IsNotFound(err)):
			return err
		}
		n, err := s.client.PutNamespace(ctx, wanted)
		if err != nil {
			return err
		}
		return s.show(n, func() { printNamespaces(s.output, n) })
	})
}

func weighNamespace(ctx context.Context, c *client.Client, name string) (string, int64, error) {
	n, err := c.Namespace(ctx, name)
	if err != nil {
		return "", 0, err
	}
	loss, count := namespaces.Loss(n.Usage)
	return fmt.Sprintf("namespace %s with all that it holds (%s)", name, loss), count, nil
}

func printNamespaces(out *output, all ...client.Namespace) {
	rows := out.table("NAMESPACE", "PUBLISHED/S", "STORED", "CONNECTIONS", "TOPICS", "SUBSCRIPTIONS", "REFUSING")
	for _, n := range all {
		cells := []any{n.Name}
		for _, text := range namespaces.Summary(n) {
			cells = append(cells, text)
		}
		rows.row(append(cells, strings.Join(n.Refusing, ", ")+n.Unavailable)...)
	}
}

func printQuotas(out *output, uses []client.QuotaUse) {
	if len(uses) == 0 {
		return
	}
	rows := out.table("QUOTA", "USED", "LIMIT", "STATE")
	for _, u := range uses {
		kind, state := quota.Kind(u.Quota), "ok"
		if u.Refusing {
			state = "refusing"
		} else if u.Used >= u.Limit {
			state = "full"
		}
		rows.row(u.Quota, namespaces.Format(kind, u.Used), namespaces.Format(kind, u.Limit), state)
	}
	out.linef("")
}

// byteCount is read as a size, such as 20GiB, and sent as a number.
type byteCount int64

func (b *byteCount) UnmarshalText(text []byte) error { return (*units.Size)(b).UnmarshalText(text) }

// declaredNamespace is a client.Namespace as a topology file has it.
type declaredNamespace struct {
	Name  string `json:"name"`
	Quota struct {
		PublishBytesPerSecond *byteCount `json:"publish_bytes_per_second,omitempty"`
		StoredBytes           *byteCount `json:"stored_bytes,omitempty"`
		Connections           *int64     `json:"connections,omitempty"`
		Topics                *int64     `json:"topics,omitempty"`
		Subscriptions         *int64     `json:"subscriptions,omitempty"`
	} `json:"quota"`
}

package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/base/lists"
	"waybill/internal/core/ledger"
)

// completionTimeout keeps a server that is away from freezing the shell.
const completionTimeout = 2 * time.Second

// completeFromUse offers the server's names for an argument that the command's Use calls TOPIC,
// SUBSCRIPTION, SOURCE or GROUP.
func completeFromUse(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var names []string
	if kinds := strings.Fields(cmd.Use)[1:]; len(args) < len(kinds) {
		names = namesOnServer(cmd, strings.Trim(kinds[len(args)], "[]."))
	}
	offers := lists.Filter(names, func(name string) bool { return strings.HasPrefix(name, typed) && name == printable(name) })
	return offers, cobra.ShellCompDirectiveNoFileComp
}

// namesOnServer gives none on an error, which a shell has no way to show.
func namesOnServer(cmd *cobra.Command, kind string) (names []string) {
	c, err := newClient(cmd)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	switch kind {
	case "TOPIC":
		topics, _ := c.Topics(ctx)
		names = lists.Map(topics, func(t client.Topic) string { return t.Name })
	case "SOURCE":
		sources, _ := c.Sources(ctx)
		names = lists.Map(sources, func(s client.Source) string { return s.Name })
	case "NAMESPACE":
		all, _ := c.Namespaces(ctx)
		names = lists.Map(all, func(n client.Namespace) string { return n.Name })
	case "GROUP":
		groups, _ := c.Groups(ctx)
		names = lists.Map(groups, func(g client.Group) string { return g.Name })
	case "SUBSCRIPTION":
		subscriptions, _ := c.Subscriptions(ctx)
		names = lists.Map(subscriptions, func(s client.Subscription) string { return s.Name })
	}
	return names
}

// offer has the shell complete a flag from a fixed list.
func offer(cmd *cobra.Command, flag string, values ...string) {
	if err := cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)); err != nil {
		panic(err)
	}
}

// addClassFlag adds --class.
func addClassFlag(cmd *cobra.Command, class *client.Class, usage string) {
	cmd.Flags().StringVar((*string)(class), "class", "", usage)
	var names []string
	for c := ledger.NoClass + 1; c < ledger.NumClasses; c++ {
		names = append(names, c.String())
	}
	offer(cmd, "class", names...)
}

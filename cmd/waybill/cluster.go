package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/base/lists"
)

func newClusterCommand() *cobra.Command {
	cmd := clusterCommand(&cobra.Command{
		Use:   "cluster",
		Short: "Show the nodes, and which of them serves each namespace",
	}, func(ctx context.Context, c *client.Client, _ []string) (client.Cluster, error) {
		return c.Cluster(ctx)
	})
	cmd.AddCommand(
		clusterCommand(&cobra.Command{
			Use:   "move NAMESPACE NODE",
			Short: "Move a namespace to a node, and keep it there whenever that node is up",
		}, func(ctx context.Context, c *client.Client, args []string) (client.Cluster, error) {
			return c.MoveNamespace(ctx, args[0], args[1])
		}),
		clusterCommand(&cobra.Command{
			Use:   "unpin NAMESPACE",
			Short: "Let the cluster choose a moved namespace's node again",
		}, func(ctx context.Context, c *client.Client, args []string) (client.Cluster, error) {
			return c.MoveNamespace(ctx, args[0], "")
		}),
		clusterCommand(&cobra.Command{
			Use:   "rehome NAMESPACE",
			Short: "Confirm that a namespace now lives in the database that the settings name",
			Long: `Confirm that a namespace now lives in the database that the settings name.

A node refuses to open a namespace from a database other than its last one, in case the node's
settings are wrong. This copies no data: use backup and restore for that first.`,
		}, func(ctx context.Context, c *client.Client, args []string) (client.Cluster, error) {
			return c.RehomeNamespace(ctx, args[0])
		}),
	)
	return cmd
}

// clusterCommand makes cmd print the cluster as it stands after the call.
func clusterCommand(cmd *cobra.Command, call func(context.Context, *client.Client, []string) (client.Cluster, error)) *cobra.Command {
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		cluster, err := call(ctx, s.client, args)
		if err != nil {
			return err
		}
		return s.show(cluster, func() { printCluster(s.output, cluster) })
	})
}

func printCluster(out *output, cluster client.Cluster) {
	nodes := out.table("NODE", "UP", "DOORS")
	for _, node := range cluster.Nodes {
		doors := lists.Map(slices.Sorted(maps.Keys(node.Doors)), func(door string) string { return door + "=" + node.Doors[door] })
		nodes.row(node.Name, roughly(time.Since(node.StartedAt)), strings.Join(doors, ","))
	}
	out.linef("")
	namespaces := out.table("NAMESPACE", "OWNER", "PINNED TO")
	for _, n := range cluster.Namespaces {
		namespaces.row(n.Namespace, n.Owner, n.PinnedTo)
	}
}

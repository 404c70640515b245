package dashboard

import "waybill/internal/broker"

type nodeRow struct {
	broker.Node
	Self       bool
	Joined     Moment
	Namespaces int
}

type ownershipRow struct {
	broker.Ownership
	Href string
	// OwnerName is empty while the namespace is between owners.
	OwnerName string
}

type nodesPage struct {
	Nodes      []nodeRow
	Namespaces []ownershipRow
	// Stale says that this node cannot read the membership, and shows what it last read.
	Stale bool
}

func loadNodes(v *Visit) (any, error) {
	cluster := v.dashboard.config.Directory.(broker.Cluster)
	page := nodesPage{Stale: cluster.Ready() != nil}
	ownerships, self := cluster.Ownerships(), cluster.Self().ID
	names, counts := map[int32]string{}, map[int32]int{}
	for _, o := range ownerships {
		counts[o.Owner]++
	}
	for _, node := range cluster.Nodes() {
		names[node.ID] = node.Name
		page.Nodes = append(page.Nodes, nodeRow{node, node.ID == self, v.Moment(node.StartedAt), counts[node.ID]})
	}
	for _, o := range ownerships {
		page.Namespaces = append(page.Namespaces, ownershipRow{o, overviewOf(o.Namespace), names[o.Owner]})
	}
	return page, nil
}

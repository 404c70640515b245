package admin

import (
	"cmp"
	"slices"

	"waybill/internal/broker"
	"waybill/internal/broker/log"
)

// BusiestFirst ranks what is published to: by its present rate, then by its total, then by what it stores.
func BusiestFirst(ns *broker.Namespace) ([]log.Activity, error) {
	all, err := ns.Logs.AllActivity()
	slices.SortStableFunc(all, func(a, b log.Activity) int {
		return cmp.Or(cmp.Compare(b.PerSecond.Events, a.PerSecond.Events),
			cmp.Compare(b.Published.Events, a.Published.Events), cmp.Compare(b.StoredBytes, a.StoredBytes))
	})
	return all, err
}

// NodeName is this process's name in its cluster, or empty if it is in none.
func NodeName(directory broker.Directory) string {
	if cluster, ok := directory.(broker.Cluster); ok {
		return cluster.Self().Name
	}
	return ""
}

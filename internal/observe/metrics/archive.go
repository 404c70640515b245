package metrics

import (
	"context"

	"waybill/internal/broker"
)

var (
	archiveUp        = NewGauge("archive_up", "1 unless moves to the archive, or reads from it, are failing.")
	archiveObjects   = NewGauge("archive_objects", "Objects of the log in this store's directory of the archive.")
	archiveBytes     = NewGauge("archive_bytes", "Size of those objects.")
	archiveInherited = NewGauge("archive_inherited_bytes", "Size of the objects that a copied or restored store has yet to copy from the original's directory.")
)

func archiveSeries(_ context.Context, ns *broker.Namespace, out Samples) error {
	status, has := ns.Logs.Archive()
	if has {
		out.Add(archiveUp, oneIf(status.Failure == nil))
	}
	// A zero that is only a guess could have an operator delete the original's objects.
	if status.Counted {
		out.Add(archiveObjects, float64(status.Objects))
		out.Add(archiveBytes, float64(status.Bytes))
		out.Add(archiveInherited, float64(status.InheritedBytes))
	}
	return nil
}

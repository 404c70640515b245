package alert

import (
	"context"
	"fmt"

	"waybill/internal/broker"
)

// Disk is the room on the store's file system.
type Disk struct {
	FreeBytes, TotalBytes uint64
	// ReserveBytes is the free space below which publishes are refused.
	ReserveBytes uint64
}

// A large disk with a twentieth free may have years left, so the warning has an upper bound.
const maxWarningBytes = 20 << 30

func (d Disk) low() bool {
	return d.FreeBytes < max(2*d.ReserveBytes, min(d.TotalBytes/20, maxWarningBytes))
}

func diskCheck(measure func() (Disk, error)) Check {
	return func(_ context.Context, ns *broker.Namespace) ([]Condition, error) {
		var disk Disk
		room := "The disk is nearly full"
		// A disk that cannot be measured must not keep the other alerts from resolving.
		if measure != nil {
			if measured, err := measure(); err == nil {
				disk = measured
				room = fmt.Sprintf("The disk has %d MiB free of %d MiB", disk.FreeBytes>>20, disk.TotalBytes>>20)
			}
		}

		var detail string
		switch {
		case ns.DiskShort():
			detail = room + "; publishes are being refused."
		case disk.low():
			detail = fmt.Sprintf("%s; publishes will be refused below %d MiB.", room, disk.ReserveBytes>>20)
		default:
			return nil, nil
		}
		return []Condition{{Alert: Alert{Kind: LowDisk, Severity: Critical, Detail: detail}}}, nil
	}
}

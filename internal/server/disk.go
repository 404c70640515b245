package server

import (
	"context"
	"sync/atomic"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/observe/alert"
	"waybill/internal/text/units"
)

// diskPollInterval is short enough that, at the fastest the store writes, the default reserve
// outlasts it.
const diskPollInterval = 200 * time.Millisecond

// diskGauge says whether free space is below the reserve.
type diskGauge struct {
	measure func() (free, total uint64, err error)
	reserve uint64
	short   atomic.Bool
}

// update reports whether the answer changed. A failed measurement leaves it as it was.
func (g *diskGauge) update() (free uint64, changed bool) {
	free, _, err := g.measure()
	if err != nil {
		return 0, false
	}
	threshold := g.reserve
	if g.short.Load() {
		// Without a margin, publishers would be let in and shut out on every poll.
		threshold += g.reserve / 8
	}
	short := free < threshold
	return free, g.short.Swap(short) != short
}

// watchDisk polls free space until the server stops, and returns broker.Options.DiskShort.
// It calls wantSpace at each poll that finds too little.
func (s *Server) watchDisk(measure func() (free, total uint64, err error), wantSpace func()) func() bool {
	s.measureDisk = func() (alert.Disk, error) {
		free, total, err := measure()
		return alert.Disk{FreeBytes: free, TotalBytes: total, ReserveBytes: uint64(s.Settings.DiskReserve)}, err
	}
	gauge := &diskGauge{measure: measure, reserve: uint64(s.Settings.DiskReserve)}
	poll := func() {
		switch free, changed := gauge.update(); {
		case changed && gauge.short.Load():
			s.Logger.Error("free disk space is below disk_reserve, so publishes are refused",
				"free", units.Size(free).String(), "disk_reserve", s.Settings.DiskReserve.String())
		case changed:
			s.Logger.Info("the disk has room again", "free", units.Size(free).String())
		}
		if gauge.short.Load() {
			wantSpace()
		}
	}
	poll()
	s.background(func(ctx context.Context) {
		for ticks := time.Tick(diskPollInterval); wait.For(ctx, ticks); {
			poll()
		}
	})
	return gauge.short.Load
}

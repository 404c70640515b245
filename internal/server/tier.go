package server

import (
	"cmp"
	"context"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/store/archive"
	"waybill/internal/store/backup"
	"waybill/internal/store/continuous"
	"waybill/internal/store/tier"
	"waybill/internal/text/units"
)

// newTier returns nil without an archive. The storage gives it its id as it opens.
func (s *Server) newTier() *tier.Archive {
	if s.bucket == nil {
		return nil
	}
	a := tier.New(s.bucket, int(s.memory.shares.archive))
	a.Logger, s.memory.archive = s.Logger, a
	if s.Settings.backsUp() {
		a.OldestRestorePoint = func() time.Time { return s.backup.Status().Oldest }
	} else if s.Settings.Store == "" && continuous.HasRestorePoints(cmp.Or(s.Settings.Data, DefaultData)) {
		s.Logger.Warn("continuous backup is off, so its restore points do not expire, and no archived object that they may need is deleted")
		a.OldestRestorePoint = func() time.Time { return time.Time{} }
	}
	return a
}

// relieveDisk has the log leave a disk well before it is down to its reserve, since moving and reclaiming take a while.
func (s *Server) relieveDisk(measure func() (free, total uint64, err error), wantSpace func()) {
	shortfall := func() int64 {
		free, total, err := measure()
		if err != nil {
			return 0
		}
		return int64(2*s.Settings.DiskReserve+min(units.Size(total/4), 2048*units.MiB)) - int64(free)
	}
	s.tier.Shortfall = shortfall
	s.tier.Freed = func() {
		if shortfall() > 0 {
			wantSpace()
		}
	}
}

// sweepArchive deletes the objects of deleted namespaces, until the server stops.
func (s *Server) sweepArchive() {
	if s.tier == nil || s.bucket.ReadOnly() {
		return
	}
	janitor := &tier.Janitor{Archive: s.tier, Database: s.storage.(backup.Source).Database()}
	janitor.List = func(ctx context.Context, prefix string, visit func(string, time.Time) error) error {
		return s.bucket.List(ctx, prefix, func(o archive.Object) error { return visit(o.Name, o.Modified) })
	}
	s.background(func(ctx context.Context) {
		// The first sweep also shows at once whether the archive can be reached.
		for more := true; more; more = wait.Sleep(ctx, time.Minute) {
			if err := janitor.Sweep(ctx); err != nil && ctx.Err() == nil {
				s.Logger.Error("the archive cannot be swept for deleted namespaces", "error", err)
			}
		}
	})
}

// tierToRead is for a command that reads a store with no server on top. It is nil without an archive.
func (s *Settings) tierToRead(ctx context.Context) (*tier.Archive, error) {
	bucket, err := s.OpenArchive(ctx)
	if bucket == nil {
		return nil, err
	}
	return tier.New(bucket, tier.DefaultMemoryBytes), nil
}

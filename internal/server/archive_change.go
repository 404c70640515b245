package server

import (
	"context"
	"fmt"
	"slices"

	"waybill/internal/admin/origins"
	"waybill/internal/broker/global"
	"waybill/internal/store"
	"waybill/internal/store/archive"
	"waybill/internal/store/continuous"
)

// requireOwnArchive comes before anything is written to the store or the archive. A run under a mistyped prefix
// would leave a copy of the store there that no erasure reaches. It sends a request only if the URL has changed.
func (s *Server) requireOwnArchive(ctx context.Context, db store.Database) error {
	if s.bucket.ReadOnly() {
		return nil
	}
	used, err := s.usedArchives(ctx, db)
	if err != nil {
		return fmt.Errorf("read the server's stored settings: %w", err)
	}
	if used.Current == "" || used.Current == s.bucket.String() {
		return nil
	}
	oldDir := used.Current + s.tier.StoreID + "/"
	if previous, _ := archive.Canonical(s.Settings.PreviousArchive); previous != used.Current {
		if doubt := s.doubtOfMove(ctx, used); doubt != "" {
			return fmt.Errorf("this store uses the archive %[1]s, and --archive names %[2]s, which %[3]s.\n"+
				"If that is a mistake, correct --archive. To move the archive, first copy all of %[1]s to the new place.\n"+
				"To change it without that, add --previous-archive %[1]s. Events that are only in the old archive then cannot be read.\n"+
				"Either way, %[4]s keeps whatever is later erased, until you delete it yourself",
				used.Current, s.bucket, doubt, oldDir)
		}
	}
	s.Logger.Warn("the archive has changed, and the old one keeps whatever is later erased until you delete it yourself", "old", oldDir, "new", s.bucket.String())
	return nil
}

func (s *Server) usedArchives(ctx context.Context, db store.Database) (origins.Archives, error) {
	snapshot, err := db.Snapshot(ctx, store.GlobalNamespace)
	if err != nil {
		return origins.Archives{}, err
	}
	defer snapshot.Close()
	view, err := global.Read(ctx, s.keys.Wrap(snapshot))
	if err != nil {
		return origins.Archives{}, err
	}
	return origins.ArchivesOf(view, s.tier.StoreID)
}

// doubtOfMove is empty if the archive shows that the store's objects have been moved to it.
func (s *Server) doubtOfMove(ctx context.Context, used origins.Archives) string {
	if slices.Contains(used.Former, s.bucket.String()) {
		return "it has left, so what is there may be out of date"
	}
	switch exists, err := (continuous.Origin{Bucket: s.bucket, ID: s.tier.StoreID}).Exists(ctx); {
	case err != nil:
		return fmt.Sprintf("cannot be read (%v)", err)
	case !exists:
		return "has none of its objects"
	}
	return ""
}

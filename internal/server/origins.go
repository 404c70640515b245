package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"waybill/internal/admin/origins"
	"waybill/internal/broker/documents"
	"waybill/internal/store"
	"waybill/internal/store/backup"
	"waybill/internal/store/continuous"
	"waybill/internal/store/tier"
)

// openOrigins leaves them nil for a store that has had nothing to do with an archive.
func (s *Server) openOrigins(ctx context.Context) (err error) {
	if s.tier == nil && !origins.Any(s.global.View()) {
		return nil
	} else if s.tier == nil {
		id, err := s.storage.Identity(ctx)
		s.origins = origins.Unreachable(id, s.global)
		return err
	}
	s.origins, err = origins.Open(ctx, origins.Config{
		ID: s.tier.StoreID, URL: s.bucket.String(), Documents: s.global, Archive: originArchive{s}, ReadOnly: s.bucket.ReadOnly(), Logger: s.Logger,
		Retention: cmp.Or(s.Settings.Backup.Retention, continuous.DefaultRetention), Silence: continuous.Silence,
	})
	if err != nil {
		return fmt.Errorf("note whose store this is: %w", err)
	}
	s.background(s.origins.Run)
	return nil
}

// NoteOrigins tells a store that no server is using which servers it has been restored from. Its own documents
// name none if only a namespace was restored, and none that began after the restored moment.
func NoteOrigins(ctx context.Context, db store.Database, ids []string, isPartial bool) error {
	global, err := db.Opener(store.GlobalNamespace)(ctx)
	if err != nil {
		return err
	}
	defer global.Close()
	var batch store.Batch
	for _, id := range ids {
		doc := origins.Restored(id, isPartial)
		key := documents.Key(doc.Kind, doc.Name)
		if stored, err := global.Get(ctx, key); err != nil {
			return err
		} else if stored[0] == nil {
			batch.Set(key, doc.Value)
		}
	}
	if batch.Empty() {
		return nil
	}
	return global.Commit(ctx, &batch)
}

// originArchive implements origins.Archive.
type originArchive struct{ server *Server }

func (a originArchive) origin(id string) continuous.Origin {
	return continuous.Origin{Bucket: a.server.bucket, ID: id}
}

func (a originArchive) Exists(ctx context.Context, id string) (bool, error) {
	return a.origin(id).Exists(ctx)
}

func (a originArchive) LastHeard(ctx context.Context, id string) (at, quietUntil time.Time, _ error) {
	return a.origin(id).LastHeard(ctx)
}

func (a originArchive) MarkErased(ctx context.Context, id string, at time.Time) error {
	return a.origin(id).MarkErased(ctx, a.server.tier.StoreID, at)
}

func (a originArchive) Delete(ctx context.Context, id string) error { return a.origin(id).Delete(ctx) }

func (a originArchive) Needed(ctx context.Context, id string) (bytes int64, missing []string, _ error) {
	db, dir := a.server.storage.(backup.Source).Database(), a.origin(id).Dir()
	needs, err := tier.NeedsIn(ctx, db, dir)
	if err != nil {
		return 0, nil, err
	}
	absent, err := continuous.Missing(ctx, a.server.bucket, needs)
	if len(absent) > 0 { // Some may have been copied just in time.
		needs, err = tier.NeedsIn(ctx, db, dir)
	}
	isNeeded := map[tier.Need]bool{}
	for _, need := range needs {
		bytes, isNeeded[need] = bytes+need.Bytes, true
	}
	for _, need := range absent {
		if isNeeded[need] {
			missing = append(missing, a.server.bucket.String()+need.Name)
		}
	}
	return bytes, missing, err
}

func (a originArchive) IsBeingRead() bool { return a.server.tier.HasSnapshots() }

func (a originArchive) Twins() []string {
	if a.server.backup == nil {
		return nil
	}
	return a.server.backup.Twins()
}

func (a originArchive) ReachesBack(to time.Time) bool {
	oldest := a.server.tier.OldestRestorePoint
	return oldest != nil && !oldest().After(to)
}

func (a originArchive) Cut(ctx context.Context) error {
	if a.server.backup == nil {
		return errors.New("this server's own restore points may need them, and continuous backup is off: turn it on")
	}
	return a.server.backup.Cut(ctx)
}

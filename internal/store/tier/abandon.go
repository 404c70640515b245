package tier

import (
	"context"
	"slices"
	"strings"
	"time"

	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
)

// A namespace that is deleted takes the rows of its objects with it. So a mark in the bucket names its
// directory first. Without one, nobody could tell that directory from a clone's.
const (
	logDir     = "/log/"
	deletedDir = "/deleted/"
	// longestDeletion is how long after its mark a namespace is taken to have been deleted, if it ever is.
	longestDeletion = time.Hour
)

// Abandon comes just before a namespace is deleted, and does no harm if it then is not.
func (s *Store) Abandon(ctx context.Context) error {
	return s.work(ctx, func() error {
		if s.claim.Dir == "" || s.ReadOnly() {
			return nil
		} else if err := s.renew(ctx); err != nil {
			return err
		}
		a := s.archive
		mark := a.StoreID + deletedDir + strings.TrimSuffix(strings.TrimPrefix(s.claim.Dir, a.StoreID+logDir), "/")
		return a.bucket.Put(ctx, mark, []byte(s.namespace))
	})
}

// Lister visits the objects whose names start with a prefix.
type Lister func(ctx context.Context, prefix string, visit func(name string, modified time.Time) error) error

// Janitor deletes the objects of deleted namespaces. Any number of nodes may have one.
type Janitor struct {
	Archive  *Archive
	Database store.Database
	List     Lister
	// goneSince holds, by mark, when its namespace was first seen to have let go of the directory.
	goneSince map[string]time.Time
}

// Sweep does what is due. One call runs at a time.
func (j *Janitor) Sweep(ctx context.Context) error {
	a := j.Archive
	if j.goneSince == nil {
		j.goneSince = map[string]time.Time{}
	}
	return j.List(ctx, a.StoreID+deletedDir, func(mark string, markedAt time.Time) error {
		path := strings.TrimPrefix(mark, a.StoreID+deletedDir)
		namespace, dir := path[:max(strings.LastIndex(path, "/"), 0)], a.StoreID+logDir+path+"/"
		claimed, err := j.claimedBy(ctx, namespace)
		now, latest := a.Now(), markedAt.Add(longestDeletion)
		if err != nil || claimed == dir && now.Before(latest) {
			return err
		}
		if claimed != dir && claimed != "" {
			// It may have been restored, and be copying these objects. Its new restore points need them too, so the mark starts again.
			if needs, err := appendNeedsOf(ctx, nil, j.Database, namespace, dir); err != nil {
				return err
			} else if len(needs) > 0 {
				delete(j.goneSince, mark)
				return a.bucket.Put(ctx, mark, []byte(namespace))
			}
		}
		if claimed != dir {
			if j.goneSince[mark].IsZero() {
				j.goneSince[mark] = now
			}
			if a.HasSnapshots() || a.restorable(min(j.goneSince[mark].UnixMilli(), latest.UnixMilli())) {
				return nil
			}
			if err := j.List(ctx, dir, func(name string, _ time.Time) error { return a.bucket.Delete(ctx, name) }); err != nil {
				return err
			}
		}
		delete(j.goneSince, mark)
		return a.bucket.Delete(ctx, mark)
	})
}

func (j *Janitor) claimedBy(ctx context.Context, namespace string) (dir string, _ error) {
	names, err := j.Database.Namespaces()
	if err != nil || !slices.Contains(names, namespace) {
		return "", err
	}
	snapshot, err := j.Database.Snapshot(ctx, namespace)
	if err != nil {
		return "", err
	}
	defer snapshot.Close()
	stored, err := snapshot.Get(ctx, []byte(claimKey))
	if err != nil {
		return "", err
	}
	if dir = claim.Decode(stored[0]).Dir; dir == "" && stored[0] != nil {
		return "", damaged([]byte(claimKey))
	}
	return dir, nil
}

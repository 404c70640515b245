package continuous

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"waybill/internal/store/archive"
	"waybill/internal/store/archive/claim"
	"waybill/internal/store/tier"
)

const (
	erasedDir = "erased/"
	// Silence is how long a server that is backed up must send no heartbeat to count as stopped.
	Silence = 3 * defaultHeartbeat
	// tokenSilence is that for a server that only renews its claims.
	tokenSilence = 3 * claim.RenewInterval
)

// Origin is the objects of a server that another was restored or copied from. Its ID is that of its store, or
// the path of its backups alone if the two have one store id.
type Origin struct {
	Bucket *archive.Bucket
	ID     string
}

// Dir ends in a slash.
func (o Origin) Dir() string { return o.ID + "/" }

// Exists reports whether it has any object.
func (o Origin) Exists(ctx context.Context) (exists bool, _ error) {
	err := o.Bucket.ListDirectory(ctx, o.Dir(), func(entry archive.Object) error {
		// Some stores go on listing a directory that has been emptied.
		if exists {
			return nil
		} else if below, isDir := strings.CutSuffix(entry.Name, "/"); isDir && below != o.ID {
			var err error
			exists, err = Origin{o.Bucket, below}.Exists(ctx)
			return err
		}
		exists = entry.Name != o.Dir()
		return nil
	})
	return exists, err
}

// LastHeard is when it last showed that it runs, by the archive's clock. If that was not by a heartbeat, it may
// be running without another sign until quietUntil.
func (o Origin) LastHeard(ctx context.Context) (at, quietUntil time.Time, _ error) {
	dirs, err := subdirectories(ctx, o.Bucket, o.Dir()+backupDir)
	var beat, token time.Time
	for _, dir := range append(dirs, o.Dir()) {
		if err == nil {
			err = o.Bucket.List(ctx, dir+heartbeatName, func(found archive.Object) error { beat = later(beat, found.Modified); return nil })
		}
	}
	if err == nil {
		err = o.Bucket.List(ctx, o.Dir()+"log/", func(found archive.Object) error {
			if path.Base(found.Name) == claim.TokenName {
				token = later(token, found.Modified)
			}
			return nil
		})
	}
	if token.After(beat.Add(Silence)) {
		quietUntil = token.Add(tokenSilence)
	}
	return later(beat, token), quietUntil, err
}

// Delete removes all its objects. Manifests go first, so that no restore begins on a snapshot that has lost a part.
func (o Origin) Delete(ctx context.Context) error {
	dirs, err := subdirectories(ctx, o.Bucket, o.Dir()+backupDir)
	if err != nil {
		return err
	}
	for _, dir := range append(dirs, o.Dir()) {
		if _, err := deleteUnless(ctx, o.Bucket, dir+snapshotsDir, func(string) bool { return false }); err != nil {
			return err
		}
	}
	return untilNoneLeft(func() (int, error) { return deleteUnless(ctx, o.Bucket, o.Dir(), func(string) bool { return false }) })
}

// erasureMark says that a copy has erased something that the restore points under Dir may hold.
type erasureMark struct {
	Dir string    `json:"dir"`
	At  time.Time `json:"at"`
}

// MarkErased keeps a restore from taking the origin's restore points unawares. The mark is in the copy's own directory.
func (o Origin) MarkErased(ctx context.Context, copyID string, at time.Time) error {
	return putDocument(ctx, o.Bucket, copyID+"/"+erasedDir+path.Base(o.ID), erasureMark{o.Dir(), at})
}

// lastErasure is the latest time at which a copy erased something that the restore points in dir may hold, or zero.
func lastErasure(ctx context.Context, bucket *archive.Bucket, dir string) (at time.Time, _ error) {
	stores, err := subdirectories(ctx, bucket, "")
	for i := 0; i < len(stores) && err == nil; i++ {
		err = bucket.List(ctx, stores[i]+erasedDir, func(o archive.Object) error {
			mark, err := getDocument[erasureMark](ctx, bucket, o.Name)
			if err == nil && strings.HasPrefix(dir, mark.Dir) {
				at = later(at, mark.At)
			}
			return err
		})
	}
	return at, err
}

// Missing lists, by name, the needed objects that the archive lacks or has with another size.
func Missing(ctx context.Context, bucket *archive.Bucket, needs []tier.Need) (missing []tier.Need, _ error) {
	byDir := map[string]map[string]tier.Need{}
	for _, need := range needs {
		dir := need.Name[:strings.LastIndex(need.Name, "/")+1]
		if byDir[dir] == nil {
			byDir[dir] = map[string]tier.Need{}
		}
		byDir[dir][need.Name] = need
	}
	for dir, unseen := range byDir {
		err := bucket.List(ctx, dir, func(o archive.Object) error {
			if unseen[o.Name].Bytes == o.Bytes {
				delete(unseen, o.Name)
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("look for the archived log: %w", err)
		}
		for _, need := range unseen {
			missing = append(missing, need)
		}
	}
	slices.SortFunc(missing, func(a, b tier.Need) int { return cmp.Compare(a.Name, b.Name) })
	return missing, nil
}

// Twins are the ids, as origins, of the backups that this store left to a clone of its disk.
func (s *Shipper) Twins() (ids []string) {
	for _, dir := range s.lineage.current().Ancestors {
		if storeOf(dir) == s.config.StoreID {
			ids = append(ids, strings.TrimSuffix(dir, "/"))
		}
	}
	return ids
}

func storeOf(dir string) string {
	id, _, _ := strings.Cut(dir, "/")
	return id
}

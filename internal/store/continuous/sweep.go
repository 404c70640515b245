package continuous

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/internal/base/wait"
	"waybill/internal/store/archive"
)

const (
	sweepJob   = "delete old restore points"
	maxDeletes = 8
)

// expire keeps the snapshots of the retention and the one before them, which its first moments need.
func (s *Shipper) expire(ctx context.Context, dir string, newest manifest) error {
	inherited, _ := s.lineage.inherited()
	dirs := append(inherited, dir)
	var all []listedSnapshot
	for _, dir := range dirs {
		found, err := listSnapshots(ctx, s.config.Bucket, dir)
		if err != nil {
			return err
		}
		all = append(all, found...)
	}
	if !slices.ContainsFunc(all, func(l listedSnapshot) bool { return l.name == newest.name(dir) }) {
		return fmt.Errorf("the archive does not list %s", newest.name(dir))
	}
	for len(all) > 1 && all[0].name != newest.name(dir) && time.Since(all[1].ready) >= s.config.Retention {
		all = all[1:]
	}
	kept, oldest := map[string][]manifest{}, newest.Began
	for _, listed := range all {
		m, err := getDocument[manifest](ctx, s.config.Bucket, listed.name)
		if err != nil {
			return err
		}
		if kept[listed.dir] = append(kept[listed.dir], m); m.Began.Before(oldest) {
			oldest = m.Began
		}
	}
	_, err := s.sweep(ctx, dirs, kept, oldest)
	return err
}

// cut deletes every restore point but those of the newest snapshot, and looks again until it finds nothing left.
func (s *Shipper) cut(ctx context.Context, c *chain, newest manifest, number int) {
	for _, isKnown := s.lineage.inherited(); !isKnown; _, isKnown = s.lineage.inherited() {
		if !wait.Sleep(ctx, pollInterval) {
			return
		}
	}
	sweep := func() (int, error) {
		inherited, isKnown := s.lineage.inherited()
		if !isKnown {
			return 0, errors.New("it is not yet known whether the server that this one was restored from has stopped")
		}
		return s.sweep(ctx, append(inherited, c.dir), map[string][]manifest{c.dir: {newest}}, newest.Began)
	}
	isDone := s.persist(ctx, sweepJob, func() error {
		deleted, err := sweep()
		if deleted > 0 && err == nil {
			if deleted, err = sweep(); deleted > 0 && err == nil {
				err = errors.New("the archive still lists objects that were deleted")
			}
		}
		return err
	})
	if isDone {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.cutsDone = number
	}
}

// sweep deletes what the kept snapshots do not need, orphans too. The last directory is the store's own.
func (s *Shipper) sweep(ctx context.Context, dirs []string, kept map[string][]manifest, oldest time.Time) (deleted int, _ error) {
	for i, dir := range dirs {
		// Manifests go first, so that no restore begins on a snapshot that has lost a part.
		for _, kind := range []string{snapshotsDir, partsDir, commitsDir} {
			count, err := deleteUnless(ctx, s.config.Bucket, dir+kind, func(name string) bool {
				return slices.ContainsFunc(kept[dir], func(m manifest) bool { return m.needs(dir, name) })
			})
			if deleted += count; err != nil {
				return deleted, err
			}
		}
		if isOwn := i == len(dirs)-1; !isOwn && len(kept[dir]) == 0 {
			if err := s.lineage.bury(ctx, dir); err != nil {
				return deleted, err
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oldest = oldest
	return deleted, nil
}

func (m manifest) needs(dir, name string) bool {
	if rest, inChain := strings.CutPrefix(name, chainDir(dir, m.Chain)); inChain {
		number, _, err := parseSegmentName(rest)
		return err != nil || number >= m.First
	}
	return name == m.name(dir) || path.Dir(name) == dir+partsDir+m.ID
}

func deleteUnless(ctx context.Context, bucket *archive.Bucket, prefix string, isNeeded func(name string) bool) (count int, _ error) {
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(maxDeletes)
	err := bucket.List(ctx, prefix, func(o archive.Object) error {
		if !strings.HasPrefix(o.Name, prefix) {
			return fmt.Errorf("the archive lists %q under %s", o.Name, prefix)
		}
		if !isNeeded(o.Name) {
			count++
			deletes.Go(func() error { return bucket.Delete(ctx, o.Name) })
		}
		return ctx.Err()
	})
	return count, errors.Join(deletes.Wait(), err)
}

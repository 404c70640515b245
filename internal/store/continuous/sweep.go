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

	"waybill/internal/store/archive"
)

const (
	sweepJob   = "delete old restore points"
	maxDeletes = 8
)

// expire keeps the snapshots of the retention and the one before them, which its first moments need.
func (s *Shipper) expire(ctx context.Context, dir string, newest manifest) error {
	all, err := listSnapshots(ctx, s.config.Bucket, dir)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(all, func(l listedSnapshot) bool { return l.name == newest.name(dir) }) {
		return fmt.Errorf("the archive does not list %s", newest.name(dir))
	}
	for len(all) > 1 && all[0].name != newest.name(dir) && time.Since(all[1].ready) >= s.config.Retention {
		all = all[1:]
	}
	kept := make([]manifest, len(all))
	for i, listed := range all {
		if kept[i], err = getDocument[manifest](ctx, s.config.Bucket, listed.name); err != nil {
			return err
		}
	}
	_, err = s.sweep(ctx, dir, kept)
	return err
}

// cut deletes every restore point but those of the newest snapshot.
func (s *Shipper) cut(ctx context.Context, c *chain, newest manifest, number int) {
	sweep := func() (int, error) { return s.sweep(ctx, c.dir, []manifest{newest}) }
	if s.persist(ctx, sweepJob, func() error { return untilNoneLeft(sweep) }) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.cutsDone = number
	}
}

// untilNoneLeft succeeds only once a sweep has found nothing to delete.
func untilNoneLeft(sweep func() (deleted int, _ error)) error {
	deleted, err := sweep()
	if deleted > 0 && err == nil {
		if deleted, err = sweep(); deleted > 0 && err == nil {
			err = errors.New("the archive still lists objects that were deleted")
		}
	}
	return err
}

// sweep deletes what the kept snapshots do not need, orphans too.
func (s *Shipper) sweep(ctx context.Context, dir string, kept []manifest) (deleted int, _ error) {
	// Manifests go first, so that no restore begins on a snapshot that has lost a part.
	for _, kind := range []string{snapshotsDir, partsDir, commitsDir} {
		count, err := deleteUnless(ctx, s.config.Bucket, dir+kind, func(name string) bool {
			return slices.ContainsFunc(kept, func(m manifest) bool { return m.needs(dir, name) })
		})
		if deleted += count; err != nil {
			return deleted, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oldest = slices.MinFunc(kept, func(a, b manifest) int { return a.Began.Compare(b.Began) }).Began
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

package continuous

import (
	"bytes"
	"context"
	"errors"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
)

const (
	snapshotJob = "take a snapshot"
	pageRows    = 4096

	snapshotsPerRetention = 4
	sweepsPerRetention    = 24
	// A snapshot comes sooner once a restore would spend most of its time on commits. These keep the
	// bytes of snapshots a small share of those of commits.
	commitsPerSnapshotByte = 8
	leastCommitBytes       = 4 << 30
)

// tend takes the chain's snapshots and lets old ones go. One goroutine does both, so a sweep never meets half a snapshot.
func (s *Shipper) tend(ctx context.Context, c *chain) {
	var sweptAt time.Time
	for ctx.Err() == nil {
		s.mu.Lock()
		cut, isCut, newest, isDue := s.cutsWanted, s.cutsWanted > s.cutsDone, c.newest, s.isSnapshotDue(c)
		s.mu.Unlock()
		if isCut || isDue {
			var ok bool
			if newest, ok = s.snapshot(ctx, c); !ok {
				return
			}
			sweptAt = time.Time{}
		}
		if isCut {
			s.cut(ctx, c, newest, cut)
		} else if time.Since(sweptAt) >= s.config.Retention/sweepsPerRetention {
			// One attempt is enough, since a sweep that keeps failing must not hold up the snapshots.
			err := s.expire(ctx, c.dir, newest)
			if ctx.Err() != nil {
				return
			}
			if s.report(sweepJob, err); err == nil {
				sweptAt = time.Now()
			}
		}
		select {
		case <-ctx.Done():
		case <-c.cutWanted:
		case <-time.After(s.config.Heartbeat):
		}
	}
}

func (s *Shipper) isSnapshotDue(c *chain) bool {
	var snapshotBytes int64
	for _, size := range c.newest.PartBytes {
		snapshotBytes += size
	}
	isOld := c.addedBytes > 0 && time.Since(c.newest.Ready) >= s.config.Retention/snapshotsPerRetention
	return !c.hasSnapshot() || isOld || c.addedBytes >= max(commitsPerSnapshotByte*snapshotBytes, leastCommitBytes)
}

// snapshot fails only if the chain ends. After an outage it goes on from the part that it was sending.
func (s *Shipper) snapshot(ctx context.Context, c *chain) (_ manifest, ok bool) {
	s.mu.Lock()
	w := &snapshotWriter{shipper: s, chain: c}
	w.manifest = manifest{Format: store.FormatVersion, ID: claim.RandomName(), Chain: c.id, First: c.seal(), Began: c.now()}
	previous, addedBefore := c.newest, c.addedBytes
	s.mu.Unlock()

	var names []string
	ok = s.persist(ctx, snapshotJob, func() (err error) { names, err = s.Namespaces(); return err })
	for _, name := range names {
		ok = ok && w.copyNamespace(ctx, name)
	}
	if !ok || len(w.Holes) > 0 && !w.fillHoles(ctx, previous) || !w.flush(ctx) {
		return manifest{}, false
	}

	m := w.manifest
	s.awaitCommits()
	s.mu.Lock()
	m.End, m.Ready = c.seal(), c.now()
	s.mu.Unlock()
	// The manifest must not promise a commit that the chain had to give up, or has yet to ship.
	if !s.awaitShipped(ctx, c, m.End) || !s.persist(ctx, snapshotJob, func() error { return putDocument(ctx, s.config.Bucket, m.name(c.dir), m) }) {
		return m, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.chain == c {
		c.newest, c.addedBytes, s.gapSince = m, c.addedBytes-addedBefore, time.Time{}
	}
	return m, s.chain == c
}

// awaitShipped reports whether the segments before a number reached the archive before the chain ended.
func (s *Shipper) awaitShipped(ctx context.Context, c *chain, before int64) (isShipped bool) {
	for !isShipped && wait.Sleep(ctx, pollInterval) {
		s.mu.Lock()
		isShipped = s.chain == c && c.hasShipped(before)
		s.mu.Unlock()
	}
	return isShipped
}

// snapshotWriter gathers rows into pages, and pages into parts. Its methods fail only if the chain ends.
type snapshotWriter struct {
	shipper *Shipper
	chain   *chain
	manifest

	// page has rows of namespace.
	namespace string
	page      store.Batch
	pageBytes int
	part      []byte
}

func (w *snapshotWriter) copyNamespace(ctx context.Context, name string) (ok bool) {
	all := store.Range{To: bytes.Repeat([]byte{0xff}, 32), MaxRows: pageRows, MaxBytes: w.chain.segmentBytes / 4}
	var reached []byte
	followsHole := false
	skip := func(hole store.Hole) error {
		if followsHole {
			w.Holes[len(w.Holes)-1].To = hole.To
		} else {
			w.Holes = append(w.Holes, Hole{Namespace: name, From: hole.From, To: hole.To})
			w.shipper.config.Logger.Error("a snapshot has met damage", "namespace", name, "error", hole.Cause)
		}
		if reached, followsHole = hole.To, true; !hole.OneRow {
			return nil
		}
		// An empty row fails its checksum, so a restored store sees the damage, where it might not miss the row.
		return w.add(ctx, name, hole.From, nil)
	}
	err := store.WalkPast(ctx, pager{w.shipper, name}, all, func(row store.Row) error {
		reached, followsHole = row.Key, false
		return w.add(ctx, name, row.Key, row.Value)
	}, skip)
	if errors.Is(err, store.ErrCorrupt) { // The end of the damage could not be found.
		err = skip(store.Hole{From: reached, To: all.To, Cause: err})
	}
	return err == nil
}

func (w *snapshotWriter) add(ctx context.Context, namespace string, key, value []byte) error {
	if namespace != w.namespace || len(w.page.Writes) == pageRows || w.pageBytes >= w.chain.segmentBytes/4 {
		if w.endPage(); len(w.part) >= w.chain.segmentBytes && !w.flush(ctx) {
			return ctx.Err()
		}
	}
	w.page.Set(key, value)
	w.namespace, w.pageBytes = namespace, w.pageBytes+len(value)
	return nil
}

func (w *snapshotWriter) endPage() {
	if !w.page.Empty() {
		w.part = appendCommit(w.part, w.Began, w.namespace, &w.page)
	}
	w.page.Writes, w.pageBytes = w.page.Writes[:0], 0
}

func (w *snapshotWriter) flush(ctx context.Context) (ok bool) {
	w.endPage()
	name := partName(w.chain.dir, w.ID, len(w.PartBytes))
	content := withChecksum(name, w.part)
	w.PartBytes, w.part = append(w.PartBytes, int64(len(content))), content[:0]
	return w.shipper.persist(ctx, snapshotJob, func() error { return w.shipper.config.Bucket.Put(ctx, name, content) })
}

// pager reads each page from a view of its own, and outlasts every error but damage.
type pager struct {
	shipper   *Shipper
	namespace string
}

func (p pager) Scan(ctx context.Context, page store.Range) (rows []store.Row, damage error) {
	ok := p.shipper.persist(ctx, snapshotJob, func() error {
		view, err := p.shipper.Snapshot(ctx, p.namespace)
		if err != nil {
			return err
		}
		defer view.Close()
		if rows, err = view.Scan(ctx, page); errors.Is(err, store.ErrCorrupt) {
			damage, err = err, nil
		}
		return err
	})
	if !ok {
		return nil, ctx.Err()
	}
	return rows, damage
}

package continuous

import (
	"bytes"
	"context"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
)

const (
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
	const job = "take a snapshot"
	s.mu.Lock()
	m := manifest{Format: store.FormatVersion, ID: claim.RandomName(), Chain: c.id, First: c.seal(), Began: c.now()}
	addedBefore := c.addedBytes
	s.mu.Unlock()

	var names []string
	var part []byte
	flush := func() bool {
		name := partName(c.dir, m.ID, len(m.PartBytes))
		content := withChecksum(name, part)
		m.PartBytes, part = append(m.PartBytes, int64(len(content))), content[:0]
		return s.persist(ctx, job, func() error { return s.config.Bucket.Put(ctx, name, content) })
	}
	ok = s.persist(ctx, job, func() (err error) { names, err = s.Namespaces(); return err })
	for _, name := range names {
		for page := (store.Range{MaxRows: 4096, MaxBytes: c.segmentBytes / 4}); ok; {
			var rows []store.Row
			if ok = s.persist(ctx, job, func() (err error) { rows, err = s.readPage(ctx, name, page); return err }); len(rows) == 0 {
				break
			}
			var batch store.Batch
			for _, row := range rows {
				batch.Set(row.Key, row.Value)
			}
			page.From = append(bytes.Clone(rows[len(rows)-1].Key), 0)
			if part = appendCommit(part, m.Began, name, &batch); len(part) >= c.segmentBytes {
				ok = flush()
			}
		}
	}
	if !ok || !flush() {
		return m, false
	}

	s.awaitCommits()
	s.mu.Lock()
	m.End, m.Ready = c.seal(), c.now()
	s.mu.Unlock()
	// The manifest must not promise a commit that the chain had to give up, or has yet to ship.
	for isShipped := false; !isShipped; {
		if !wait.Sleep(ctx, pollInterval) {
			return m, false
		}
		s.mu.Lock()
		isShipped = s.chain == c && c.hasShipped(m.End)
		s.mu.Unlock()
	}
	if !s.persist(ctx, job, func() error { return putDocument(ctx, s.config.Bucket, m.name(c.dir), m) }) {
		return m, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.chain == c {
		c.newest, c.addedBytes, s.gapSince = m, c.addedBytes-addedBefore, time.Time{}
	}
	return m, s.chain == c
}

func (s *Shipper) readPage(ctx context.Context, namespace string, page store.Range) ([]store.Row, error) {
	view, err := s.Snapshot(ctx, namespace)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	return view.Scan(ctx, page)
}

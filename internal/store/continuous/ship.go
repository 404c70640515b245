package continuous

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"waybill/internal/base/wait"
)

// ship sends the chain's segments. One is closed by its age only when it can be sent, so those of an outage are full.
func (s *Shipper) ship(ctx context.Context, c *chain) {
	for ctx.Err() == nil {
		var due <-chan time.Time
		s.mu.Lock()
		if open := c.open(); open != nil {
			if left := s.config.Interval - time.Since(open.first); left <= 0 || left > s.config.Interval {
				c.seal()
			} else {
				due = time.After(left)
			}
		}
		taken := c.takeToShip()
		s.mu.Unlock()
		if len(taken) == 0 {
			select {
			case <-ctx.Done():
			case <-due:
			case <-c.shippable:
			}
			continue
		}
		var uploads sync.WaitGroup
		for i, segment := range taken {
			if i == len(taken)-1 {
				s.send(ctx, c, segment)
			} else {
				uploads.Go(func() { s.send(ctx, c, segment) })
			}
		}
		if uploads.Wait(); ctx.Err() == nil {
			s.mu.Lock()
			c.shipped(taken)
			s.mu.Unlock()
		}
	}
}

// send returns when the segment is in the archive, or the chain has ended.
func (s *Shipper) send(ctx context.Context, c *chain, segment *segment) {
	if segment.file != nil {
		_, err := segment.file.ReadAt(segment.body, 0)
		if segment.closeFile(); err == nil && !isIntact(segment.name, segment.body) {
			err = errors.New("they fail their checksum")
		}
		if err != nil {
			s.giveUp(c, fmt.Errorf("read the commits that waited on disk: %w", err))
			return
		}
	}
	s.persist(ctx, "send commits", func() error { return s.config.Bucket.Put(ctx, segment.name, segment.content()) })
}

func (s *Shipper) giveUp(c *chain, why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandon(c, why)
}

// spill moves waiting segments to temporary files. It ends the chain before they could fill the disk.
func (s *Shipper) spill(ctx context.Context, c *chain) {
	for ctx.Err() == nil {
		s.mu.Lock()
		segment, diskBytes := c.takeToSpill(), c.diskBytes
		s.mu.Unlock()
		if (segment != nil || diskBytes > 0) && (diskBytes >= spillFactor*c.maxBytes || s.config.HasRoom != nil && !s.config.HasRoom()) {
			s.giveUp(c, errTooMuch)
			return
		}
		if segment == nil {
			select {
			case <-ctx.Done():
			case <-c.spillable:
			case <-time.After(time.Second):
			}
			continue
		}
		content := segment.content()
		file, err := writeUnnamed(s.config.Dir, content)
		if err != nil {
			s.giveUp(c, fmt.Errorf("keep waiting commits on disk: %w", err))
			return
		}
		s.mu.Lock()
		c.freeMemory(segment)
		segment.file, segment.fileBytes, segment.isTaken = file, len(content), false
		c.diskBytes += len(content)
		s.mu.Unlock()
		wait.Wake(c.shippable)
	}
}

// writeUnnamed leaves nothing behind after a crash.
func writeUnnamed(dir string, content []byte) (*os.File, error) {
	file, err := os.CreateTemp(dir, "commits-*.tmp")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = file.Write(content)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

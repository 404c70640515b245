package continuous

import (
	"context"
	"strings"

	"waybill/internal/store"
)

// pause is where a chain stood at a stop that left nothing to ship. The next start goes on from there, and needs
// no snapshot. That is right only if the store has not changed, so whatever opens it for writing removes this first.
type pause struct {
	Newest     manifest `json:"newest"`
	NextNumber int64    `json:"next_number"`
	AddedBytes int64    `json:"added_bytes"`
}

// Interrupt must come before any commit to a data directory that does not go through a Shipper.
func Interrupt(dir string) error {
	n, err := readNote(dir)
	if err != nil || n.Pause == nil {
		return err
	}
	n.Pause = nil
	return writeNote(dir, n)
}

// pause comes when no job is running and no commit can follow.
func (s *Shipper) pause() {
	c := s.chain
	if c == nil || !c.hasSnapshot() || len(c.segments) > 0 {
		return
	}
	if err := s.lineage.change(func(n *note) { n.Pause = &pause{c.newest, c.nextNumber, c.addedBytes} }); err != nil {
		s.config.Logger.Warn("continuous backup will need a new snapshot at the next start", "error", err)
	}
}

// resume returns the chain that was paused, or nil. The archive has yet to confirm that it is still there.
func (s *Shipper) resume(ctx context.Context) (*chain, error) {
	n := s.lineage.current()
	if n.Pause == nil {
		return nil, nil
	}
	err := s.lineage.change(func(n *note) { n.Pause = nil })
	if err != nil || n.Pause.Newest.Format != store.FormatVersion || !strings.HasPrefix(n.Claim.Dir, s.config.StoreID+"/") {
		return nil, err
	}
	c := newChain(ctx, n.Claim.Dir, s.config.MemoryBytes)
	c.id, c.newest, c.clock = n.Pause.Newest.Chain, n.Pause.Newest, n.Pause.Newest.Ready
	c.nextNumber, c.addedBytes = n.Pause.NextNumber, n.Pause.AddedBytes
	return c, nil
}

package continuous

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/store/archive/claim"
)

// noteFile is in a data directory that may have restore points. It is a file so that no backup has it.
const noteFile = "WAYBILL_BACKUP"

// note is what a data directory remembers of its backups.
type note struct {
	Claim claim.Claim `json:"claim"`
	Born  time.Time   `json:"born,omitzero"`
	// Ancestors are the directories of the stores that this one was restored or copied from, the oldest first.
	Ancestors   []string  `json:"ancestors,omitempty"`
	BehindSince time.Time `json:"behind_since,omitzero"`
	Pause       *pause    `json:"pause,omitempty"`
}

// heartbeat tells a restore when a store was running, and which others' restore points come before its own.
type heartbeat struct {
	Born      time.Time `json:"born"`
	At        time.Time `json:"at"`
	Host      string    `json:"host"`
	Ancestors []string  `json:"ancestors,omitempty"`
}

// lineage knows which directory of the archive is a store's own, and which come before it. It changes only the first.
type lineage struct {
	config Config

	mu   sync.Mutex
	note note
}

func openLineage(config Config) (*lineage, error) {
	n, err := readNote(config.Dir)
	return &lineage{config: config, note: n}, err
}

func readNote(dir string) (n note, _ error) {
	path := filepath.Join(dir, noteFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return n, nil
	} else if err != nil {
		return n, err
	}
	if err := json.Unmarshal(content, &n); err != nil {
		return n, fmt.Errorf("%s is damaged; if you remove it, delete the older backups in the archive yourself: %w", path, err)
	}
	return n, nil
}

func writeNote(dir string, n note) error {
	path := filepath.Join(dir, noteFile)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(n), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func (l *lineage) current() note {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.note
}

// change must replace the slices that it alters, which readers share.
func (l *lineage) change(edit func(*note)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.note
	edit(&n)
	err := writeNote(l.config.Dir, n)
	if err == nil {
		l.note = n
	}
	return err
}

// begin returns the directory that is this store's alone, once that has a heartbeat.
func (l *lineage) begin(ctx context.Context) (dir string, _ error) {
	parent := l.config.StoreID + "/" + backupDir
	renewed, err := l.current().Claim.Renew(ctx, l.config.Bucket, parent, func(next claim.Claim) error {
		return l.change(func(n *note) {
			if was := n.Claim.Dir; was != "" && was != next.Dir {
				n.Ancestors = append(slices.Clone(n.Ancestors), was)
			}
			// Two clones of a disk keep the same birth, so that a restore takes neither for the original.
			if !strings.HasPrefix(n.Claim.Dir, parent) {
				n.Born = time.Now()
			}
			n.Claim = next
		})
	})
	if err != nil {
		return "", err
	}
	return renewed.Dir, l.beat(ctx)
}

func (l *lineage) beat(ctx context.Context) error {
	n := l.current()
	host, _ := os.Hostname() // It only helps a person to tell servers apart.
	return putDocument(ctx, l.config.Bucket, n.Claim.Dir+heartbeatName, heartbeat{n.Born, time.Now(), host, n.Ancestors})
}

// beat keeps the chain's claim to its directory, and ends the chain if its snapshot has gone from there.
func (s *Shipper) beat(ctx context.Context, c *chain) {
	const job = "send a heartbeat"
	defer s.report(job, nil)
	beatsPerRenewal := int(claim.RenewInterval / defaultHeartbeat)
	for beats := 1; wait.Sleep(ctx, s.config.Heartbeat); beats++ {
		var err error
		if beats%beatsPerRenewal == 0 {
			err = s.renew(ctx, c)
		} else {
			err = s.lineage.beat(ctx)
		}
		if ctx.Err() == nil {
			s.report(job, err)
		}
	}
}

func (s *Shipper) renew(ctx context.Context, c *chain) error {
	_, err := s.lineage.begin(ctx)
	isLost := s.lineage.current().Claim.Dir != c.dir
	newest := func() string {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !c.hasSnapshot() {
			return ""
		}
		return c.newest.name(c.dir)
	}
	if name := newest(); err == nil && !isLost && name != "" {
		if _, err = getDocument[manifest](ctx, s.config.Bucket, name); errors.Is(err, fs.ErrNotExist) {
			isLost, err = name == newest(), nil // A cut may have replaced it meanwhile.
		}
	}
	if isLost {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.abandon(c, errors.New("its restore points have been deleted, or taken over by a clone of this disk"))
		s.gapSince = cmp.Or(s.gapSince, time.Now())
	}
	return err
}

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

const (
	// noteFile is in a data directory that may have restore points. It is a file so that no backup has it.
	noteFile = "WAYBILL_BACKUP"
	// silentBeats is how many heartbeats an ancestor must miss before it counts as gone.
	silentBeats = 4
)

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

// lineage knows which directories of the archive a store may change. Its own is one. An ancestor's becomes one when
// that store has fallen silent, since nobody else would end its restore points. An ancestor that is heard from is a
// server in its own right, and is forgotten.
type lineage struct {
	config Config

	mu   sync.Mutex
	note note
	// heard is each ancestor's latest heartbeat, and silence how many looks in a row have found no new one.
	heard   map[string]time.Time
	silence int
}

func openLineage(config Config) (*lineage, error) {
	n, err := readNote(config.Dir)
	return &lineage{config: config, note: n, heard: map[string]time.Time{}}, err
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
				n.Ancestors, l.silence = append(slices.Clone(n.Ancestors), was), 0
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

// beat sends a heartbeat, and listens for those of the ancestors.
func (l *lineage) beat(ctx context.Context) (err error) {
	n := l.current()
	host, _ := os.Hostname() // It only helps a person to tell servers apart.
	err = putDocument(ctx, l.config.Bucket, n.Claim.Dir+heartbeatName, heartbeat{n.Born, time.Now(), host, n.Ancestors})
	for i := len(n.Ancestors) - 1; i >= 0 && err == nil; i-- {
		var found heartbeat
		if found, err = getDocument[heartbeat](ctx, l.config.Bucket, n.Ancestors[i]+heartbeatName); errors.Is(err, fs.ErrNotExist) {
			err = nil
		} else if err == nil && l.isNews(n.Ancestors[i], found.At) {
			l.config.Logger.Warn("the server that this one was restored or copied from is running, so each keeps its own restore points", "host", found.Host)
			return l.forget(n.Ancestors[:i+1]...)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.silence++; err != nil {
		l.silence = 0 // The outage may have silenced them too.
	}
	return err
}

func (l *lineage) isNews(ancestor string, at time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.heard[ancestor] = cmp.Or(l.heard[ancestor], at)
	if l.heard[ancestor].Equal(at) {
		return false
	}
	l.silence = 0
	return true
}

func (l *lineage) forget(dirs ...string) error {
	return l.change(func(n *note) {
		n.Ancestors = slices.DeleteFunc(slices.Clone(n.Ancestors), func(dir string) bool { return slices.Contains(dirs, dir) })
	})
}

// inherited lists the ancestors that are gone. It lists none while that is not yet known.
func (l *lineage) inherited() (dirs []string, isKnown bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.silence > silentBeats {
		return slices.Clone(l.note.Ancestors), true
	}
	return nil, len(l.note.Ancestors) == 0
}

// bury removes the last traces of an ancestor that has no restore point left.
func (l *lineage) bury(ctx context.Context, dir string) error {
	if err := errors.Join(l.config.Bucket.Delete(ctx, dir+heartbeatName), l.config.Bucket.Delete(ctx, dir+claim.TokenName)); err != nil {
		return err
	}
	return l.forget(dir)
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

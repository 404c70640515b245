package tier

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
)

// Store is a namespace's store with an archive behind it. It sees every commit, and so knows which objects
// have lost rows without being told.
//
// Lock order: turn, the archive's uploading, commits, the reader's mu.
type Store struct {
	*reader
	namespace string

	// commits keeps the tier's own commits apart from the engine's, and guards the next four and the groups' fields.
	commits sync.Mutex
	// broken is set once a commit's outcome is unknown. The engine meets it, and loads again.
	broken error
	// kinds marks the first bytes of the keys of groups and watches, so that other rows cost a commit nothing.
	kinds   [256]bool
	watches []*watch
	// spared has the rows of the copied objects that have stood in for a damaged row, which is yet to be mended.
	spared map[string]bool

	// turn admits one piece of background work at a time, and guards the rest.
	turn      chan struct{}
	claim     claim.Claim
	renewedAt time.Time
	// retriedAt is when the suspects were last read.
	retriedAt time.Time
	// A pass of collection is due at collectAt, but not before restUntil. repacks has the rows of the objects that it chose.
	collectAt, restUntil time.Time
	repacks              [][]byte
}

// watch notes what happens to the rows of an object that is being uploaded.
type watch struct {
	span    keys
	written map[string]bool
	ranges  []keys
}

func (w *watch) saw(key []byte) bool {
	return w.written[string(key)] || slices.ContainsFunc(w.ranges, func(k keys) bool { return k.has(key) })
}

// startWatch returns one that lasts until endWatches.
func (s *Store) startWatch(span keys) *watch {
	w := &watch{span: span, written: map[string]bool{}}
	s.locked(func() { s.watches, s.kinds[span.from[0]] = append(s.watches, w), true })
	return w
}

func (s *Store) endWatches() { s.locked(func() { s.watches = nil }) }

// Open wraps a namespace's store, which it does not close if it fails.
func (a *Archive) Open(ctx context.Context, namespace string, inner store.Store) (*Store, error) {
	stored, err := inner.Get(ctx, []byte(claimKey))
	if err != nil {
		return nil, err
	}
	r, err := newReader(ctx, a, inner)
	if err != nil {
		return nil, err
	}
	s := &Store{reader: r, namespace: namespace, spared: map[string]bool{}, turn: make(chan struct{}, 1), claim: claim.Decode(stored[0])}
	for prefix := range r.groups {
		s.kinds[prefix[0]] = true
	}
	return s, nil
}

// RequireLocal gives ErrNoArchive for a store that must not be changed without its tier, which would then trust outdated objects.
func RequireLocal(ctx context.Context, s store.Store) error {
	found, err := s.Scan(ctx, under(groupPrefix).scan(1))
	if len(found) > 0 {
		return ErrNoArchive
	}
	return err
}

// Commit stores, along with the batch, which archived keys it has changed.
func (s *Store) Commit(ctx context.Context, batch *store.Batch) error {
	s.commits.Lock()
	defer s.commits.Unlock()
	affected := map[*group]bool{}
	for _, r := range batch.RangeDeletes {
		s.noteRange(keys{string(r.From), string(r.To)}, affected)
	}
	for i := range batch.Writes {
		if w := &batch.Writes[i]; len(w.Key) > groupBytes && s.kinds[w.Key[0]] {
			s.noteWrite(w, affected)
		}
	}
	if len(affected) > 0 {
		batch = &store.Batch{RangeDeletes: batch.RangeDeletes, Writes: slices.Clip(batch.Writes)}
		for g := range affected {
			batch.Set(g.key(), g.encode())
		}
	}
	return s.commitLocked(ctx, batch)
}

func (s *Store) noteRange(deleted keys, affected map[*group]bool) {
	if deleted.empty() || deleted.from != "" && deleted.from[0] == deleted.to[0] && !s.kinds[deleted.from[0]] {
		return
	}
	for _, w := range s.watches {
		if w.span.meets(deleted) {
			w.ranges = append(w.ranges, deleted)
		}
	}
	note := func(g *group) {
		if part := deleted.and(keys{g.prefix, g.top}); !part.empty() {
			g.changed[0], affected[g] = g.changed[0].widened(part), true
		}
	}
	if min(len(deleted.from), len(deleted.to)) < groupBytes || deleted.from[:groupBytes] != deleted.to[:groupBytes] {
		for _, g := range s.groups {
			note(g)
		}
	} else if g := s.groups[deleted.from[:groupBytes]]; g != nil {
		note(g)
	}
}

func (s *Store) noteWrite(w *store.Write, affected map[*group]bool) {
	for _, watch := range s.watches {
		if watch.span.has(w.Key) {
			watch.written[string(w.Key)] = true
		}
	}
	if g := s.groups[string(groupOf(w.Key))]; g != nil && string(w.Key) < g.top {
		if g.changed[0], affected[g] = g.changed[0].widened(only(w.Key)), true; !w.Delete {
			s.leave(g, only(w.Key), int64(len(w.Value)))
		}
	}
}

// leave notes that some keys below a group's top have values that no object has.
func (s *Store) leave(g *group, span keys, bytes int64) {
	if whole(g.left).empty() {
		g.leftSince, g.leftBytes = s.archive.Now().UnixMilli(), 0
	}
	g.left[0], g.leftBytes, g.leftOldest = g.left[0].widened(span), g.leftBytes+bytes, 0
}

func (s *Store) commitLocked(ctx context.Context, batch *store.Batch) error {
	if s.broken == nil {
		s.broken = s.Store.Commit(ctx, batch)
	}
	return s.broken
}

// locked runs f between two commits.
func (s *Store) locked(f func()) {
	s.commits.Lock()
	defer s.commits.Unlock()
	f()
}

// change commits what build adds. No other commit comes between the two.
func (s *Store) change(ctx context.Context, build func(*store.Batch)) error {
	s.commits.Lock()
	defer s.commits.Unlock()
	if err := cmp.Or(s.broken, ctx.Err()); err != nil {
		return err
	}
	var batch store.Batch
	if build(&batch); batch.Empty() {
		return nil
	}
	return s.commitLocked(s.life, &batch) // A caller who gives up must not break the store.
}

// work runs a piece of background work in its turn.
func (s *Store) work(ctx context.Context, do func() error) error {
	return inTurn(ctx, s.turn, func() error {
		err := do()
		if err != nil {
			s.renewedAt = time.Time{} // The next renewal finds out cheaply whether the archive is back.
		}
		return err
	})
}

// ReadOnly reports whether nothing will be moved or deleted.
func (s *Store) ReadOnly() bool { return s.archive.bucket.ReadOnly() }

var errReadOnly = errors.New("the archive is only read under --no-outbound")

// renew comes before every put and delete, so that none goes to a directory that a clone has taken.
func (s *Store) renew(ctx context.Context) error {
	a := s.archive
	if s.ReadOnly() {
		return errReadOnly
	} else if a.Now().Sub(s.renewedAt).Abs() < claim.RenewInterval {
		return nil
	}
	_, err := s.claim.Renew(ctx, a.bucket, a.StoreID+logDir+s.namespace+"/", func(next claim.Claim) error {
		if was := s.claim.Dir; was != "" && was != next.Dir {
			a.Logger.Warn("this store is a copy, so it copies the objects that it needs to a directory of its own, and deletes none in the old one",
				"namespace", s.namespace, "old", a.bucket.String()+was, "new", a.bucket.String()+next.Dir)
			s.collectAt = time.Time{}
			s.setUsage(Status{})
		}
		s.claim = next
		return s.change(ctx, func(b *store.Batch) { b.Set([]byte(claimKey), next.Encode()) })
	})
	if err == nil {
		s.renewedAt = a.Now()
	}
	return err
}

// Status is a namespace's part of the archive, as of the last pass of collection.
type Status struct {
	// Counted is false until there has been one, and the three counts then say nothing.
	Counted        bool
	Objects, Bytes int64
	// InheritedBytes are in another store's directory, and have yet to be copied.
	InheritedBytes int64
	// Failure is nil unless moves or reads have been failing since FailingSince.
	Failure      error
	FailingSince time.Time
	// Unreadable has, in order, the URLs of the objects that reads have found missing or wrong.
	Unreadable []string
}

// Status waits for nothing.
func (s *Store) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status, worst := s.usage, cmp.Or(s.working, s.reading)
	for _, suspect := range s.suspects {
		if status.Unreadable = append(status.Unreadable, suspect.url); worst == nil || suspect.since.Before(worst.since) {
			worst = &suspect.failure
		}
	}
	slices.Sort(status.Unreadable)
	if status.Unreadable = slices.Compact(status.Unreadable); worst != nil {
		status.Failure, status.FailingSince = worst.err, worst.since
	}
	return status
}

func (s *Store) setUsage(usage Status) (was Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was, s.usage = s.usage, usage
	return was
}

// Report takes the outcome of a round of background work.
func (s *Store) Report(err error) { s.noteOutcome(&s.working, err) }

package tier

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"waybill/internal/store"
)

const (
	// retiredGrace is for the reads, on any node, that have a stub of an object and have yet to fetch it.
	retiredGrace = 15 * time.Second
	// latestPut is how long after it has failed a put is still expected to arrive.
	latestPut = 15 * time.Minute
	// An object that is mostly dead is repacked once it has lost nothing for settleTime. Before that, retention may be going through it.
	settleTime = 10 * time.Minute
	// A pass reads the row of every object, so it rests for restFactor times as long as that took. It runs at least every passInterval.
	restFactor   = 20
	passInterval = 10 * time.Minute
	// maxRepacks and maxDeletes bound what one pass takes on, so that moves are not kept waiting.
	maxRepacks = 1024
	maxDeletes = 64
)

// Collect deletes the objects that nothing needs, and repacks one of those that are sparse or another store's. It
// reports whether there is more to do at once. Unless it is paced, it does not wait for its time.
func (s *Store) Collect(ctx context.Context, paced bool) (more bool, _ error) {
	err := s.work(ctx, func() (err error) {
		var idle, changed bool
		s.locked(func() { idle, changed = len(s.groups) == 0, len(s.changedGroups()) > 0 })
		if s.retrySuspects(ctx); idle {
			s.setUsage(Status{Counted: true})
			return nil
		} else if err := s.renew(ctx); err != nil {
			return err
		}
		mendErr := s.mendSpared(ctx)
		now := s.archive.Now()
		if !paced || (changed || len(s.repacks) == 0 && !now.Before(s.collectAt)) && time.Now().After(s.restUntil) {
			if more, err = s.pass(ctx); err != nil {
				s.collectAt = now
				return err
			}
		}
		if len(s.repacks) > 0 {
			next := s.repacks[0]
			s.repacks, more = s.repacks[1:], true
			if err = s.repack(ctx, next); err != nil {
				s.collectAt = now
			}
		}
		return cmp.Or(err, mendErr)
	})
	return more, err
}

func (s *Store) changedGroups() []*group {
	return slices.DeleteFunc(slices.Collect(maps.Values(s.groups)), func(g *group) bool { return whole(g.changed).empty() })
}

// survey counts again the stubs of each object whose keys have been changed.
func (s *Store) survey(ctx context.Context) error {
	var groups []*group
	s.locked(func() { groups = s.changedGroups() })
	for _, g := range groups {
		var span keys
		s.locked(func() { span = whole(g.changed); g.changed = [2]keys{1: span} })
		err := eachObject(ctx, s.Store, under(objectPrefix+g.prefix), func(o *object) (_ bool, err error) {
			if o.span.meets(span) && o.state == copied {
				err = s.releaseCopy(ctx, o, nil)
			} else if o.span.meets(span) && o.state == moved {
				err = s.recount(ctx, o)
			}
			return true, err
		})
		if err == nil {
			err = s.change(ctx, func(b *store.Batch) { g.changed[1] = keys{}; b.Set(g.key(), g.encode()) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) recount(ctx context.Context, o *object) error {
	var live int64
	err := each(ctx, s.Store, o.span, func(row store.Row) (bool, error) {
		if stub, is := decodeStub(row.Value); is && stub.object == o.id {
			live += int64(stub.length)
		}
		return true, nil
	})
	if err != nil || live == o.liveBytes {
		return err
	}
	return s.change(ctx, func(b *store.Batch) {
		if o.liveBytes = live; live == 0 {
			s.become(b, o, retired)
		} else {
			s.become(b, o, moved)
		}
	})
}

// pass looks at every object, and reports whether it had to leave some that can go.
func (s *Store) pass(ctx context.Context) (more bool, _ error) {
	a, began := s.archive, time.Now()
	if err := s.survey(ctx); err != nil {
		return false, err
	}
	now := a.Now()
	s.collectAt, s.repacks = now.Add(passInterval), nil
	// waited also has the next pass come when it would be true.
	waited := func(o *object, d time.Duration) bool {
		at := time.UnixMilli(o.since).Add(d)
		if at.After(now) && at.Before(s.collectAt) {
			s.collectAt = at
		}
		return !at.After(now)
	}
	usage := Status{Counted: true}
	var doomed []*object
	inUse, hasSnapshots := map[string]bool{}, sync.OnceValue(a.HasSnapshots)
	err := eachObject(ctx, s.Store, under(objectPrefix), func(o *object) (bool, error) {
		own, goes := o.in(s.claim.Dir), false
		switch inUse[o.group] = true; o.state {
		case moved:
			if !own {
				usage.InheritedBytes += o.bytes
			}
			if (!own || 2*o.liveBytes < o.bytes && waited(o, settleTime)) && len(s.repacks) < maxRepacks {
				s.repacks = append(s.repacks, o.key())
			}
		case copied:
			goes = !own
		case retired:
			if goes = !own || waited(o, retiredGrace); goes && own && (a.restorable(o.since) || hasSnapshots()) {
				goes = waited(&object{since: now.UnixMilli()}, retiredGrace)
			}
		case uploading:
			goes = true
		case orphaned:
			goes = waited(o, latestPut)
		}
		if own && o.state != uploading && o.state != orphaned {
			usage.Objects, usage.Bytes = usage.Objects+1, usage.Bytes+o.bytes
		}
		if more = more || goes && len(doomed) == maxDeletes; goes && !more {
			doomed = append(doomed, o)
		}
		return true, nil
	})
	if s.restUntil = time.Now().Add(min(restFactor*time.Since(began), time.Minute)); err != nil {
		return false, err
	}
	if s.setUsage(usage).InheritedBytes > 0 && usage.InheritedBytes == 0 {
		a.Logger.Info("this namespace needs no other store's objects any more", "namespace", s.namespace)
	}
	for _, o := range doomed {
		if err := s.discard(ctx, o); err != nil {
			return false, err
		}
	}
	return more, s.forgetGroups(ctx, inUse)
}

// discard deletes an object that no stub refers to. One in another store's directory is only forgotten.
func (s *Store) discard(ctx context.Context, o *object) error {
	if o.state == copied {
		s.collectAt = s.archive.Now()
		return s.releaseCopy(ctx, o, nil)
	}
	if err := s.renew(ctx); err != nil {
		return err
	}
	own := o.in(s.claim.Dir)
	if own {
		if err := s.archive.bucket.Delete(ctx, o.name); err != nil {
			return err
		}
	}
	return s.change(ctx, func(b *store.Batch) {
		if s.collectAt = s.archive.Now(); o.state == uploading && own {
			s.become(b, o, orphaned)
		} else {
			b.Delete(o.key())
		}
	})
}

// forgetGroups drops those that have no object. Any rows that they still have count as new again.
func (s *Store) forgetGroups(ctx context.Context, inUse map[string]bool) error {
	return s.change(ctx, func(b *store.Batch) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for prefix, g := range s.groups {
			if !inUse[prefix] {
				b.Delete(g.key())
				delete(s.groups, prefix)
			}
		}
	})
}

// repack moves what is left of an object, if it still has stubs, into new ones.
func (s *Store) repack(ctx context.Context, key []byte) error {
	old, err := getObject(ctx, s.Store, key)
	if old == nil || old.state != moved {
		return err
	}
	pieceBytes := slices.MaxFunc(old.pieces, func(a, b pieceInfo) int { return a.length - b.length }).length
	for span := old.span; !span.empty(); {
		u := &upload{span: span, pieceBytes: min(pieceBytes, s.archive.pieceBytes), repacks: true}
		u.take = func(row store.Row) (value []byte, _ bool, err error) {
			if stub, is := decodeStub(row.Value); is && stub.object == old.id {
				value, err = s.resolve(ctx, row.Key, stub, true)
			}
			return value, false, err
		}
		// If this is cut short, a survey finds what the old object has lost.
		u.also = func(g *group, _ *store.Batch) { g.changed[0] = g.changed[0].widened(u.object.span) }
		if _, err := s.upload(ctx, u); err != nil {
			return err
		}
		span = u.span
	}
	return s.recount(ctx, old)
}

// Scrub repacks every object that has lost a row, has the store under it scrub itself, which ends the
// restore points that refer to the old objects, and then deletes those.
func (s *Store) Scrub(ctx context.Context) error {
	err := s.work(ctx, func() error { return s.survey(ctx) })
	if err == nil {
		err = eachObject(ctx, s.Store, under(objectPrefix), func(o *object) (_ bool, err error) {
			if o.state == moved && o.liveBytes < o.bytes {
				err = s.work(ctx, func() error { return s.repack(ctx, o.key()) })
			}
			return true, err
		})
	}
	retiredBy := s.archive.Now().UnixMilli()
	if err == nil {
		err = s.Store.Scrub(ctx)
	}
	if err != nil {
		return err
	}
	return eachObject(ctx, s.Store, under(objectPrefix), func(seen *object) (bool, error) {
		if seen.needed() {
			return true, nil
		}
		return true, s.work(ctx, func() error {
			switch o, err := getObject(ctx, s.Store, seen.key()); {
			case o == nil || o.needed() || o.state == retired && o.since > retiredBy:
				return err
			case o.state == orphaned:
				o.state = uploading // It is still to be deleted a last time.
				fallthrough
			default:
				return s.discard(ctx, o)
			}
		})
	})
}

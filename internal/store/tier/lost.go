package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/internal/event/pack"
	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
)

// Nothing can prove that an object is lost for good: a mistaken prefix lacks it too, and so does a bucket that is still
// being copied. So a read only makes it a suspect. It is given up on an operator's word, and only if the archive bears that out.

var (
	// ErrUnknownObject means that no row needs an object of that name.
	ErrUnknownObject = errors.New("the namespace needs no such object")
	// ErrNotLost means that an object can be read whole.
	ErrNotLost = errors.New("the object is whole")
	// ErrNoWitness means that nothing shows the archive to be the one that an object was put in.
	ErrNoWitness = errors.New("no older object can be read, so --archive may name the wrong bucket or prefix: if you are sure that it does not, add --force")
)

const (
	maxSuspects        = 100
	retrySuspectsAfter = 10 * time.Second
)

// SeemsLost reports whether the archive answered, and lacked the object or gave other bytes.
func SeemsLost(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid)
}

func (r *reader) url(o *object) string { return r.archive.bucket.String() + o.name }

// suspect is a piece that seems lost.
type suspect struct {
	failure
	url string
}

func (r *reader) suspect(at pieceKey, o *object, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.suspects[at]; !known && len(r.suspects) < maxSuspects {
		r.suspects[at] = suspect{failure{err, r.archive.Now()}, r.url(o)}
	}
}

func (r *reader) acquit(at pieceKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.suspects, at)
}

// retrySuspects notices those that have been put back or are no longer needed. It stops at the first that still fails.
func (s *Store) retrySuspects(ctx context.Context) {
	now := s.archive.Now()
	if now.Sub(s.retriedAt).Abs() < retrySuspectsAfter {
		return
	}
	s.mu.Lock()
	suspects := slices.Collect(maps.Keys(s.suspects))
	s.mu.Unlock()
	s.retriedAt = now
	for _, at := range suspects {
		o, err := getObject(ctx, s.Store, rowKey(objectPrefix, at.group, at.object))
		if o.needed() {
			_, err = s.piece(ctx, at)
		}
		if err != nil {
			return
		}
		s.acquit(at)
	}
}

// readPiece goes past the cache.
func (r *reader) readPiece(ctx context.Context, o *object, index int) error {
	info := o.pieces[index]
	return r.archive.bucket.ReadAt(ctx, o.name, info.offset, make([]byte, info.length), info.matches)
}

// lostPieces returns those of an object that fail twice, each time followed by a sign that the archive works.
func (r *reader) lostPieces(ctx context.Context, o *object, force bool) (lost []int, _ error) {
	const readings, atOnce = 2, 4
	for index := range o.pieces {
		lost = append(lost, index)
	}
	for range readings {
		reads, reading := errgroup.WithContext(ctx)
		reads.SetLimit(atOnce)
		sound := make([]bool, len(o.pieces))
		for _, index := range lost {
			reads.Go(func() error {
				err := r.readPiece(reading, o, index)
				if sound[index] = err == nil; SeemsLost(err) {
					return nil
				}
				return err
			})
		}
		if err := reads.Wait(); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		if lost = slices.DeleteFunc(lost, func(index int) bool { return sound[index] }); len(lost) == 0 {
			return nil, ErrNotLost
		}
		if err := r.witness(ctx, o, force); err != nil {
			return nil, err
		}
	}
	return lost, nil
}

// witness shows that the archive gives true answers just now and, unless forced, that it is the right one.
// A newer object would not show that, since a server puts those under whatever prefix it is given.
func (r *reader) witness(ctx context.Context, lost *object, force bool) error {
	_, err := r.archive.bucket.Get(ctx, path.Join(path.Dir(lost.name), claim.TokenName), 64, func(b []byte) bool { return pack.NewCheckedReader(b).More() })
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", ErrUnreadable, err)
	} else if force {
		return nil
	}
	triesLeft, found := 16, false
	err = eachObject(ctx, r.Store, under(objectPrefix), func(o *object) (bool, error) {
		if !o.needed() || o.id >= lost.id {
			return true, nil
		}
		err := r.readPiece(ctx, o, 0)
		if err != nil && !SeemsLost(err) {
			return false, fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		triesLeft, found = triesLeft-1, err == nil
		return !found && triesLeft > 0, nil
	})
	if err == nil && !found {
		return ErrNoWitness
	}
	return err
}

// WriteOff is an operator's word that an object is lost for good.
type WriteOff struct {
	URL string
	// Force does without an older object that can be read. DryRun changes nothing.
	Force, DryRun bool
}

// Loss is what only the lost pieces of an object held.
type Loss struct {
	// Group starts each of the Keys, of which there may be none.
	Group []byte
	Keys  [][]byte
	Bytes int64
}

func (l *Loss) add(key []byte, at stub) {
	l.Keys, l.Bytes = append(l.Keys, key), l.Bytes+int64(at.length)
}

// WriteOff empties the rows that are lost with an object. They then fail their checksums, as any damaged row does.
func (s *Store) WriteOff(ctx context.Context, w WriteOff) (loss Loss, _ error) {
	var named *object
	err := eachObject(ctx, s.Store, under(objectPrefix), func(o *object) (bool, error) {
		if o.needed() && s.url(o) == w.URL {
			named = o
		}
		return named == nil, nil
	})
	if err != nil {
		return loss, err
	} else if named == nil {
		return loss, ErrUnknownObject
	}
	lost, err := s.lostPieces(ctx, named, w.Force)
	if err != nil {
		return loss, err
	}
	loss.Group = []byte(named.group)
	err = s.work(ctx, func() error {
		o, err := getObject(ctx, s.Store, named.key())
		switch {
		case !o.needed():
			return cmp.Or(err, ErrUnknownObject)
		case o.state == moved:
			return s.emptyStubs(ctx, o, lost, w.DryRun, &loss)
		}
		damaged, err := s.damagedRows(ctx, o)
		for _, row := range damaged {
			if slices.Contains(lost, row.piece) {
				loss.add(row.key, row.stub)
			}
		}
		if err != nil || w.DryRun {
			return err
		}
		return s.releaseCopy(ctx, o, lost)
	})
	for i := 0; i < len(lost) && err == nil && !w.DryRun; i++ {
		s.acquit(s.pieceKey(named, lost[i]))
	}
	return loss, err
}

func (s *Store) emptyStubs(ctx context.Context, o *object, pieces []int, dryRun bool, loss *Loss) error {
	watch := s.startWatch(o.span)
	defer s.endWatches()
	err := each(ctx, s.Store, o.span, func(row store.Row) (bool, error) {
		if stub, is := decodeStub(row.Value); is && stub.object == o.id && slices.Contains(pieces, stub.piece) {
			loss.add(row.Key, stub)
		}
		return true, nil
	})
	if err != nil || dryRun {
		return err
	}
	err = s.change(ctx, func(b *store.Batch) {
		loss.Keys = slices.DeleteFunc(loss.Keys, watch.saw)
		for _, key := range loss.Keys {
			b.Set(key, []byte{})
		}
		g := s.groups[o.group]
		g.changed[0] = g.changed[0].widened(o.span)
		b.Set(g.key(), g.encode())
	})
	// A restore would go on missing the object for as long as a row needs what is left of it.
	if err == nil {
		if err := s.repack(ctx, o.key()); err != nil {
			s.archive.Logger.Warn("the rest of an object that was written off stays in it", "namespace", s.namespace, "object", s.url(o), "error", err)
		}
	}
	return err
}

// passing is what a reader has found of the lost objects that it passes.
type passing struct {
	force bool
	note  func(url string)
	// mu admits one inquiry at a time.
	mu   sync.Mutex
	lost map[pieceKey]bool
}

// BePatient has reads wait for as long as the bucket keeps trying. It comes before the first of them.
func (s *Store) BePatient() { s.patient = true }

// PassLost has reads give an empty value for each row that WriteOff would empty, and tell note of its object.
// It changes nothing in the store, and comes before the first read.
func (s *Store) PassLost(force bool, note func(url string)) {
	s.passing = &passing{force: force, note: note, lost: map[pieceKey]bool{}}
}

func (p *passing) has(at pieceKey) bool {
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lost[at]
}

// passLost returns nil if a piece whose read has failed is lost.
func (r *reader) passLost(ctx context.Context, at pieceKey, failure error) error {
	p := r.passing
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lost[at] {
		return nil
	}
	o, err := getObject(ctx, r.Store, rowKey(objectPrefix, at.group, at.object))
	if o == nil {
		return cmp.Or(err, failure)
	}
	lost, err := r.lostPieces(ctx, o, p.force)
	if err != nil && !errors.Is(err, ErrNotLost) {
		return fmt.Errorf("%s: %w", r.url(o), err)
	} else if !slices.Contains(lost, at.index) {
		return failure
	}
	for _, index := range lost {
		p.lost[r.pieceKey(o, index)] = true
	}
	p.note(r.url(o))
	return nil
}

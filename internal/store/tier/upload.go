package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
)

// maxObjectRows bounds the commit that replaces an object's rows with stubs.
const maxObjectRows = 8192

// upload is one object on its way from the store to the bucket.
type upload struct {
	// span is where to look for rows. Afterwards it has the keys that are still to be looked at.
	span keys
	// take returns the value to store for a row, or nil to pass over it. With end, it takes nothing from there on.
	take       func(row store.Row) (value []byte, end bool, _ error)
	pieceBytes int
	// repacks says that the rows are stubs already.
	repacks bool
	// wanted, if set, may call the upload off once its rows are known.
	wanted func() bool
	// stays, if set, says that the rows remain whole for now.
	stays func() bool
	// also, if set, adds to the commit that makes the object count.
	also func(*group, *store.Batch)
	// following, if set, may return an upload of the rows that did not fit, to go at the same time.
	following func() *upload

	object
	rows  []placed
	watch *watch
	// content is in buffer, unless one value is larger.
	content []byte
	buffer  *[]byte
	full    bool
}

// upload reports whether it made an object. Nothing local changes until that has been read back.
func (s *Store) upload(ctx context.Context, first *upload) (made bool, _ error) {
	a := s.archive
	if err := s.renew(ctx); err != nil {
		return false, err
	}
	err := inTurn(ctx, a.uploading, func() error {
		defer s.endWatches()
		if ready, err := s.prepare(ctx, first); !ready {
			return err
		}
		uploads := []*upload{first}
		if first.full && first.following != nil {
			if second := first.following(); second != nil && a.cache.lend(a.objectBytes) {
				defer a.cache.takeBack(a.objectBytes)
				if ready, err := s.prepare(ctx, second); ready {
					uploads = append(uploads, second)
				} else if err != nil && !errors.Is(err, store.ErrCorrupt) { // Damage waits for the next upload.
					return err
				}
			}
		}
		var puts sync.WaitGroup
		failures := make([]error, len(uploads))
		for i, u := range uploads {
			puts.Go(func() { failures[i] = a.bucket.Put(ctx, u.name, u.content) })
		}
		puts.Wait()
		// They count in order, since no row below a group's top may be passed over.
		for i, u := range uploads {
			if failures[i] != nil {
				return failures[i] // A request may still be reading its buffer.
			}
			a.buffers.Put(u.buffer)
			if err := s.adopt(ctx, u); err != nil {
				return err
			}
			made = true
		}
		return nil
	})
	return made, err
}

// prepare reads an upload's rows and, if it is wanted, stores that its object may soon exist.
func (s *Store) prepare(ctx context.Context, u *upload) (ready bool, _ error) {
	a := s.archive
	if u.buffer, _ = a.buffers.Get().(*[]byte); u.buffer == nil {
		u.buffer = new(make([]byte, 0, a.objectBytes))
	}
	u.content, u.group, u.watch = *u.buffer, u.span.from[:groupBytes], s.startWatch(u.span)
	if err := u.gather(ctx, s.Store, a.objectBytes); err != nil || len(u.rows) == 0 || u.wanted != nil && !u.wanted() {
		a.buffers.Put(u.buffer)
		return false, err
	}
	s.locked(func() { u.watch.span.to = u.object.span.to })
	err := s.announce(ctx, &u.object)
	return err == nil, err
}

func (u *upload) gather(ctx context.Context, s store.Store, maxBytes int) error {
	rest := keys{}
	err := each(ctx, s, u.span, func(row store.Row) (bool, error) {
		value, end, err := u.take(row)
		if u.full = len(value) > 0 && len(u.rows) > 0 && (len(u.content)+len(value) > maxBytes || len(u.rows) == maxObjectRows); u.full || end {
			rest = keys{string(row.Key), u.span.to}
			return false, err
		}
		if len(value) > 0 {
			u.add(row.Key, value)
		}
		return true, err
	})
	for i, p := range u.pieces {
		u.pieces[i].hash = xxhash.Sum64(u.content[p.offset:][:p.length])
	}
	u.span, u.bytes = rest, int64(len(u.content))
	return err
}

func (u *upload) add(key, value []byte) {
	if len(u.pieces) == 0 || u.pieces[len(u.pieces)-1].length+len(value) > u.pieceBytes {
		u.pieces = append(u.pieces, pieceInfo{offset: int64(len(u.content))})
	}
	last := &u.pieces[len(u.pieces)-1]
	u.rows = append(u.rows, placed{key, stub{piece: len(u.pieces) - 1, offset: last.length, length: len(value)}})
	u.content, u.object.span = append(u.content, value...), u.object.span.widened(only(key))
	last.length += len(value)
}

func (s *Store) announce(ctx context.Context, o *object) error {
	a := s.archive
	s.collectAt = a.Now()
	return s.change(ctx, func(b *store.Batch) {
		g := s.groups[o.group]
		if g == nil {
			g = &group{prefix: o.group}
			s.mu.Lock()
			s.groups[g.prefix] = g
			s.mu.Unlock()
		}
		// Going by the clock keeps a group that was forgotten from using an id again.
		o.since = a.Now().UnixMilli()
		o.id = max(g.lastID+1, uint64(o.since))
		o.name, o.liveBytes, g.lastID = fmt.Sprintf("%s%x-%x-%s", s.claim.Dir, o.group, o.id, claim.RandomName()), o.bytes, o.id
		b.Set(g.key(), g.encode())
		b.Set(o.key(), o.encode())
	})
}

// adopt makes an object count, once it has been verified.
func (s *Store) adopt(ctx context.Context, u *upload) error {
	o := &u.object
	err := s.change(ctx, func(b *store.Batch) {
		g := s.groups[o.group]
		intact := slices.DeleteFunc(slices.Clone(u.rows), func(row placed) bool { return u.watch.saw(row.key) })
		if len(intact) < len(u.rows) {
			g.changed[0] = g.changed[0].widened(o.span)
		}
		if len(u.watch.written) > 0 {
			s.leave(g, u.watch.span, 0)
		}
		if g.top = max(g.top, o.span.to); u.stays != nil && u.stays() {
			o.state, g.copyNewest = copied, min(g.copyNewest, o.newest)
			b.Set(o.manifestKey(), encodeManifest(u.rows))
			b.Set(o.key(), o.encode())
		} else {
			s.replace(b, o, intact)
		}
		if u.also != nil {
			u.also(g, b)
		}
		b.Set(g.key(), g.encode())
	})
	if err == nil && o.state == moved && !u.repacks {
		s.archive.noteFreed(o.bytes)
	}
	return err
}

// replace puts stubs in the place of an object's rows.
func (s *Store) replace(b *store.Batch, o *object, rows []placed) {
	for i, row := range rows {
		if i == 0 {
			b.Delete(row.key) // A delete is what has a store reclaim its disk.
		}
		row.object = o.id
		b.Set(row.key, row.encode())
	}
	s.become(b, o, moved)
}

func (s *Store) become(b *store.Batch, o *object, next state) {
	if o.state == copied {
		b.Delete(o.manifestKey())
	}
	o.state, o.since = next, s.archive.Now().UnixMilli()
	b.Set(o.key(), o.encode())
	s.collectAt = s.archive.Now()
}

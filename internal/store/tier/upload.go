package tier

import (
	"context"
	"fmt"
	"slices"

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

	object
	rows    []placed
	content []byte
	full    bool
}

// upload reports whether it made an object. Nothing local changes until that has been read back.
func (s *Store) upload(ctx context.Context, u *upload) (made bool, _ error) {
	a := s.archive
	if err := s.renew(ctx); err != nil {
		return false, err
	}
	err := inTurn(ctx, a.uploading, func() (err error) {
		buffer, _ := a.buffers.Get().(*[]byte)
		if buffer == nil {
			buffer = new(make([]byte, 0, a.objectBytes))
		}
		u.content, u.group = *buffer, u.span.from[:groupBytes]
		w := &watch{span: u.span, written: map[string]bool{}}
		s.locked(func() { s.watch, s.kinds[u.group[0]] = w, true })
		defer s.locked(func() { s.watch = nil })
		if err = u.gather(ctx, s.Store, a.objectBytes); err == nil && len(u.rows) > 0 && (u.wanted == nil || u.wanted()) {
			s.locked(func() { w.span = u.object.span })
			// After an error, a request may still be reading the buffer.
			if err = s.put(ctx, u); err != nil {
				return err
			}
			made = true
		}
		u.content = nil
		a.buffers.Put(buffer)
		return err
	})
	return made, err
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

func (s *Store) put(ctx context.Context, u *upload) error {
	a, o := s.archive, &u.object
	s.collectAt = a.Now()
	var g *group
	err := s.change(ctx, func(b *store.Batch) {
		if g = s.groups[o.group]; g == nil {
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
	if err == nil {
		err = a.bucket.Put(ctx, o.name, u.content)
	}
	if err != nil {
		return err
	}
	err = s.change(ctx, func(b *store.Batch) {
		intact := slices.DeleteFunc(slices.Clone(u.rows), func(row placed) bool { return s.watch.saw(row.key) })
		if len(intact) < len(u.rows) {
			g.changed[0] = g.changed[0].widened(o.span)
		}
		if len(s.watch.written) > 0 {
			s.leave(g, o.span, 0)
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
		a.noteFreed(o.bytes)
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

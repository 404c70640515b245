package tier

import (
	"context"
	"math"

	"waybill/internal/store"
)

// Plan says when the rows of a group that grows at its end go to the archive. Times are Unix milliseconds.
type Plan struct {
	// End is the key after the group's last durable row.
	End []byte
	// Written is about how many bytes have ever been added to the group.
	Written int64
	// Rows from Due or before leave the store. Those that fill no object wait for others, for up to Slack.
	Due, Slack int64
	// Early has an object uploaded as soon as it is full, and not only when its rows are to leave.
	Early bool
	// TimeOf is when a value was written.
	TimeOf func(value []byte) int64
}

// Progress spares a group needless looks. Its caller keeps it from one Advance to the next, and starts with the zero value.
type Progress struct {
	// of is the group that the rest is about. One that has been forgotten starts again.
	of    *group
	taken int64
	// oldest is the time of the first row that is in no object, or zero.
	oldest int64
}

// Advance does at most two objects' worth of a plan, and reports whether it did any.
func (s *Store) Advance(ctx context.Context, plan Plan, progress *Progress) (advanced bool, _ error) {
	err := s.work(ctx, func() (err error) {
		m := move{Store: s, Plan: plan, g: s.group(plan.End), enough: int64(s.archive.objectBytes)}
		if m.leaving = plan.Due; s.archive.diskTight() {
			const shortPart = 16
			m.leaving, m.enough = math.MaxInt64-1, m.enough/shortPart
		}
		if m.g != nil {
			if advanced, err = m.evict(ctx); !advanced && err == nil {
				advanced, err = m.takeLeft(ctx)
			}
		}
		if !advanced && err == nil {
			advanced, err = m.takeNew(ctx, progress)
		}
		return err
	})
	return advanced, err
}

// move is one call of Advance.
type move struct {
	*Store
	Plan
	// g is nil until the group has an object.
	g *group
	// Rows from leaving or before leave now, in objects of at least enough bytes. Both give way to a tight disk.
	leaving, enough int64
}

// takeNew uploads the first rows that have never been in an object.
func (m *move) takeNew(ctx context.Context, progress *Progress) (bool, error) {
	span := keys{string(groupOf(m.End)), string(m.End)}
	if progress.of != m.g {
		*progress = Progress{of: m.g}
	}
	if m.g != nil {
		m.locked(func() { span.from, progress.taken = max(span.from, m.g.top), max(progress.taken, m.g.taken) })
	}
	overdue := func() bool { return progress.oldest+m.Slack <= m.Due }
	due := func() bool {
		return overdue() || m.Written-progress.taken >= m.enough && (m.Early || progress.oldest <= m.leaving)
	}
	if m.Written <= progress.taken || progress.oldest != 0 && !due() {
		return false, nil
	}
	first, err := m.reader.Store.Scan(ctx, span.scan(1))
	if err != nil {
		return false, err
	} else if len(first) == 0 {
		*progress = Progress{of: m.g, taken: m.Written}
		return false, nil
	}
	if progress.oldest = max(m.TimeOf(first[0].Value), 1); !due() {
		return false, nil
	}
	u := m.newRows(span, progress.taken, func(u *upload) bool { return u.full || u.bytes >= m.enough || overdue() })
	u.following = func() *upload {
		taken := progress.taken + u.bytes
		if m.Written-taken < int64(m.archive.objectBytes) {
			return nil
		}
		return m.newRows(keys{u.object.span.to, span.to}, taken, func(next *upload) bool { return next.full && (m.Early || next.newest <= m.leaving) })
	}
	made, err := m.upload(ctx, u)
	if made {
		progress.oldest = 0
	} else if err == nil {
		progress.taken = m.Written - u.bytes
	}
	return made, err
}

// newRows is an upload of rows that have never been in an object, and that follow taken bytes of those that have.
func (m *move) newRows(span keys, taken int64, wanted func(*upload) bool) *upload {
	u := &upload{span: span, pieceBytes: m.archive.pieceBytes}
	u.take = func(row store.Row) ([]byte, bool, error) { return row.Value, false, nil }
	u.wanted = func() bool {
		last := u.rows[len(u.rows)-1]
		u.newest = m.TimeOf(u.content[len(u.content)-last.length:])
		return wanted(u)
	}
	u.stays = func() bool { return u.newest > m.leaving }
	u.also = func(g *group, _ *store.Batch) {
		if g.taken = m.Written; u.full {
			g.taken = min(taken+u.bytes, m.Written-1)
		}
	}
	return u
}

// firstCopy returns the oldest object of the group whose rows are still whole, or nil.
func (m *move) firstCopy(ctx context.Context) (_ *object, manifest []byte, _ error) {
	found, err := m.reader.Store.Scan(ctx, under(manifestPrefix+m.g.prefix).scan(1))
	if len(found) == 0 {
		return nil, nil, err
	}
	o, err := getObject(ctx, m.reader.Store, append([]byte(objectPrefix), found[0].Key[len(manifestPrefix):]...))
	if o == nil && err == nil {
		err = damaged(found[0].Key)
	}
	return o, found[0].Value, err
}

// evict replaces the rows of a copied object with stubs.
func (m *move) evict(ctx context.Context) (evicted bool, _ error) {
	g := m.g
	if g.copyNewest > m.leaving {
		return false, nil
	}
	o, manifest, err := m.firstCopy(ctx)
	if err != nil {
		return false, err
	} else if o == nil {
		g.copyNewest = math.MaxInt64
		return false, nil
	} else if g.copyNewest = o.newest; o.newest > m.leaving {
		return false, nil
	}
	// It was verified when it was put, but someone may have emptied the bucket since, or named another.
	if err = m.renew(ctx); err == nil {
		err = m.archive.bucket.ReadAt(ctx, o.name, o.bytes-1, make([]byte, 1), nil)
	}
	if err != nil && !SeemsLost(err) {
		return false, err
	}
	rows, intact := o.decodeManifest(manifest)
	usable := err == nil && intact && o.in(m.claim.Dir)
	err = m.change(ctx, func(b *store.Batch) {
		if evicted = usable && !whole(g.changed).meets(o.span); evicted {
			m.replace(b, o, rows)
		}
	})
	if evicted && err == nil {
		m.archive.noteFreed(o.bytes)
	} else if err == nil {
		err = m.releaseCopy(ctx, o, nil)
	}
	return err == nil, err
}

// dropCopy gives up a copied object. What is left of its rows goes into another when it is due.
func (s *Store) dropCopy(b *store.Batch, g *group, o *object) {
	s.become(b, o, uploading) // Like a put that failed, it was never needed.
	s.leave(g, o.span, o.bytes)
	b.Set(g.key(), g.encode())
}

// takeLeft moves the whole rows that lie among archived ones, such as those that compaction has written.
func (m *move) takeLeft(ctx context.Context) (made bool, _ error) {
	g, now := m.g, m.archive.Now().UnixMilli()
	var span keys
	m.locked(func() {
		if g.leftOldest <= m.leaving && (g.leftBytes >= m.enough || now-g.leftSince >= m.Slack) {
			span = whole(g.left)
			g.left, g.leftOldest = [2]keys{1: span}, 0
		}
	})
	if span.empty() {
		return false, nil
	}
	// The rows of a copied object wait for its own turn.
	next, _, err := m.firstCopy(ctx)
	if err != nil {
		return false, err
	}
	var tooNew int64
	u := &upload{span: span, pieceBytes: m.archive.pieceBytes}
	u.take = func(row store.Row) ([]byte, bool, error) {
		if _, is := decodeStub(row.Value); is {
			return nil, false, nil
		} else if next != nil && string(row.Key) >= next.span.from {
			tooNew = next.newest
			return nil, true, nil
		} else if at := m.TimeOf(row.Value); at > m.leaving {
			tooNew = at + m.Slack
			return nil, true, nil
		}
		return row.Value, false, nil
	}
	if made, err = m.upload(ctx, u); err != nil {
		return false, err
	}
	return made, m.change(ctx, func(b *store.Batch) {
		if g.left[1] = u.span; g.left[0].empty() {
			g.leftOldest = tooNew
		}
		b.Set(g.key(), g.encode())
	})
}

// Moved reports whether the first row of a group from a key on is only in the archive.
func (s *Store) Moved(ctx context.Context, key []byte) (bool, error) {
	found, err := s.Store.Scan(ctx, keys{string(key), under(string(groupOf(key))).to}.scan(1))
	if len(found) == 0 {
		return false, err
	}
	_, is := s.stubOf(found[0].Key, found[0].Value)
	return is, nil
}

// Move takes the rows with from <= key < to, which are of one group and are mostly read one at a time, to the archive now.
func (s *Store) Move(ctx context.Context, from, to []byte) error {
	const pieceBytes = 64 << 10
	for span := (keys{string(from), string(to)}); !span.empty(); {
		u := &upload{span: span, pieceBytes: pieceBytes, take: func(row store.Row) ([]byte, bool, error) {
			if _, is := decodeStub(row.Value); is {
				return nil, false, nil
			}
			return row.Value, false, nil
		}}
		if err := s.work(ctx, func() error { _, err := s.upload(ctx, u); return err }); err != nil {
			return err
		}
		span = u.span
	}
	return nil
}

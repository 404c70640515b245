package tier

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"waybill/internal/event/pack"
	"waybill/internal/store"
)

// A copied object is a second copy of rows that are still whole here. It stands in for one that is damaged, and mends it.
// A row that was deleted or replaced since the copy must not come back as it was. The group's changed keys have every such
// row for as long as the object is a copy.

// Spare returns the archive's copy of the first row from a key on, if that row is still whole here. It is for
// a row that turns out to be damaged, which the next Collect mends.
func (s *Store) Spare(ctx context.Context, from []byte) (key, value []byte, _ error) {
	g := s.group(from)
	if g == nil {
		return nil, nil, nil
	}
	var holder *object
	err := eachObject(ctx, s.Store, under(objectPrefix+g.prefix), func(o *object) (bool, error) {
		if o.state == copied && o.span.to > string(from) {
			holder = o
		}
		return holder == nil, nil
	})
	if holder == nil {
		return nil, nil, err
	}
	// The order matters: a survey forgets a change only after it has deleted the manifest.
	var changed keys
	s.locked(func() { changed = whole(g.changed) })
	rows, err := s.copiedRows(ctx, holder)
	i := slices.IndexFunc(rows, func(row placed) bool { return bytes.Compare(row.key, from) >= 0 })
	if i < 0 || changed.has(rows[i].key) {
		return nil, nil, err
	}
	s.locked(func() { s.spared[string(holder.key())] = true })
	value, err = s.resolve(ctx, rows[i].key, rows[i].stub, false)
	return rows[i].key, value, err
}

// copiedRows returns none if the manifest is gone or fails its checksum.
func (s *Store) copiedRows(ctx context.Context, o *object) ([]placed, error) {
	manifest, err := s.Store.Get(ctx, o.manifestKey())
	if err != nil {
		return nil, err
	}
	rows, _ := o.decodeManifest(manifest[0])
	return rows, nil
}

func (s *Store) mendSpared(ctx context.Context) error {
	var spared []string
	s.locked(func() { spared = slices.Collect(maps.Keys(s.spared)) })
	for _, key := range spared {
		s.locked(func() { delete(s.spared, key) })
		o, err := getObject(ctx, s.Store, []byte(key))
		if o != nil && o.state == copied {
			err = s.mendFrom(ctx, o, nil)
		}
		if err != nil {
			s.locked(func() { s.spared[key] = true })
			return err
		}
	}
	return nil
}

// damagedRows returns those rows of a copied object that cannot be read here or fail their checksums.
func (s *Store) damagedRows(ctx context.Context, o *object) ([]placed, error) {
	sound := map[string]bool{}
	err := store.WalkPast(ctx, s.Store, o.span.scan(1024), func(row store.Row) error {
		sound[string(row.Key)] = pack.NewCheckedReader(row.Value).More()
		return nil
	}, func(store.Hole) error { return nil })
	if err != nil {
		return nil, err
	}
	rows, err := s.copiedRows(ctx, o)
	var changed keys
	s.locked(func() { changed = whole(s.groups[o.group].changed) })
	return slices.DeleteFunc(rows, func(row placed) bool { return sound[string(row.key)] || changed.has(row.key) }), err
}

// mendFrom writes again the damaged rows of a copied object, but for the ones in its lost pieces. They get the
// bytes that they had, so the object stays a true copy.
func (s *Store) mendFrom(ctx context.Context, o *object, lost []int) error {
	rows, err := s.damagedRows(ctx, o)
	g := s.group([]byte(o.group))
	for _, row := range rows {
		if slices.Contains(lost, row.piece) {
			continue
		}
		value, err := s.resolve(ctx, row.key, row.stub, false)
		if err != nil {
			return err
		}
		err = s.change(ctx, func(b *store.Batch) {
			if !whole(g.changed).has(row.key) {
				b.Delete(row.key) // A delete is what has a store reclaim its disk.
				b.Set(row.key, value)
			}
		})
		if err != nil {
			return err
		}
		s.archive.Logger.Warn("a damaged row has been written again from its copy in the archive", "namespace", s.namespace, "object", s.url(o))
	}
	return err
}

// releaseCopy gives up a copied object once no damaged row needs it, whether or not a read has met that row.
func (s *Store) releaseCopy(ctx context.Context, o *object, lost []int) error {
	if err := s.mendFrom(ctx, o, lost); err != nil {
		return err
	}
	return s.change(ctx, func(b *store.Batch) { s.dropCopy(b, s.groups[o.group], o) })
}

// MayHold reports whether an object may have the only copy of a row, without reading the row.
func (s *Store) MayHold(ctx context.Context, key []byte) (may bool, _ error) {
	err := eachObject(ctx, s.Store, under(objectPrefix+string(groupOf(key))), func(o *object) (bool, error) {
		may = o.state == moved && o.span.has(key)
		return !may, nil
	})
	return may, err
}

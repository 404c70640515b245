// Package salvage copies what can be read of a damaged namespace into an empty store, and makes it whole there.
package salvage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"waybill/internal/broker"
	"waybill/internal/broker/damage"
	"waybill/internal/broker/encryption"
	"waybill/internal/broker/rows"
	"waybill/internal/event"
	"waybill/internal/store"
)

// Source is the rows of a damaged namespace.
type Source struct {
	store.Store
	// KeysIn, if set, lists keys in a hole that a Get may still find.
	KeysIn func(store.Hole) [][]byte
	// Spare, if set, returns the archive's copy of the first row from a key on, if it has one.
	Spare func(ctx context.Context, from []byte) (key, value []byte, _ error)
}

// Namespace salvages one that has topics and subscriptions, and returns what it has lost.
func Namespace(ctx context.Context, from Source, to store.Store, keys *encryption.Keys) ([]damage.Loss, error) {
	c := &copier{from: from, to: to, found: newInventory()}
	if err := c.copyAll(ctx); err != nil {
		return nil, err
	}
	to = keys.Wrap(to)
	var batch store.Batch
	c.lost = append(c.lost, c.found.replaceSettings(&batch)...)
	if err := to.Commit(ctx, &batch); err != nil {
		return nil, err
	}
	return broker.Mend(ctx, to, c.found.leastCounters(), c.lost)
}

// Documents salvages a namespace that has only those.
func Documents(ctx context.Context, from Source, to store.Store) ([]damage.Loss, error) {
	c := &copier{from: from, to: to, found: newInventory()}
	err := c.copyAll(ctx)
	return c.lost, err
}

// indexKinds are not copied, since a part of an index is of no use. A server builds them again.
var indexKinds = []rows.Kind{rows.Stretches, rows.IndexBlock, rows.KeyIndex, rows.Postings}

const batchRows, batchBytes = 4096, 4 << 20

type copier struct {
	from  Source
	to    store.Store
	batch store.Batch
	bytes int
	found *inventory
	lost  []damage.Loss
}

func (c *copier) copyAll(ctx context.Context) error {
	// Keys that start with a zero are about the old store itself.
	all := store.Range{From: []byte{1}, To: []byte{0xff}, MaxRows: batchRows, MaxBytes: batchBytes}
	err := store.WalkPast(ctx, c.from, all, func(row store.Row) error { return c.copy(ctx, row) }, func(hole store.Hole) error {
		if hole.OneRow {
			return c.replace(ctx, hole.From, hole.Cause)
		}
		return c.search(ctx, hole)
	})
	if err != nil {
		return err
	}
	return c.to.Commit(ctx, &c.batch)
}

func (c *copier) copy(ctx context.Context, row store.Row) error {
	if slices.Contains(indexKinds, rows.Kind(row.Key[0])) {
		return nil
	}
	if !c.found.add(row) && len(row.Value) > 0 {
		return c.replace(ctx, row.Key, nil)
	}
	c.batch.Set(row.Key, row.Value)
	if c.bytes += len(row.Value); c.bytes < batchBytes && len(c.batch.Writes) < batchRows {
		return nil
	}
	err := c.to.Commit(ctx, &c.batch)
	c.batch, c.bytes = store.Batch{}, 0
	return err
}

// replace is for a row whose value cannot be read, or a chunk that fails its own checksum.
func (c *copier) replace(ctx context.Context, key rows.Key, cause error) error {
	kind := rows.Kind(key[0])
	if kind == rows.Chunk && c.from.Spare != nil {
		spareKey, spare, err := c.from.Spare(ctx, key)
		if err != nil && !errors.Is(err, store.ErrCorrupt) {
			return err
		} else if _, err := event.DecodeChunk(spare); err == nil && string(spareKey) == string(key) {
			return c.copy(ctx, store.Row{Key: key, Value: spare})
		}
	}
	switch {
	case kind == rows.Chunk, kind == rows.Page:
		// It fails its checksum in the copy too, where it is mended and listed in the user's terms.
		return c.copy(ctx, store.Row{Key: key, Value: []byte{}})
	case kind == rows.Document:
		documentKind, name, _ := strings.Cut(string(key[1:]), "\x00")
		c.lose("The %s document %q is lost (%v).", documentKind, name, cause)
	case !slices.Contains(indexKinds, kind):
		c.lose("The row %x is lost, which is a %s (%v).", []byte(key), strings.Join(rows.KindsIn(key, key.Next()), ""), cause)
	}
	return nil
}

// search copies the rows in a hole that can be found by their keys.
func (c *copier) search(ctx context.Context, hole store.Hole) error {
	var keys [][]byte
	if c.from.KeysIn != nil {
		keys = c.from.KeysIn(hole)
	}
	saved := 0
	for _, key := range keys {
		values, err := c.from.Get(ctx, key)
		if errors.Is(err, store.ErrCorrupt) {
			err = c.replace(ctx, key, err)
		} else if err == nil && values[0] != nil {
			saved++
			err = c.copy(ctx, store.Row{Key: key, Value: values[0]})
		}
		if err != nil {
			return err
		}
	}
	c.lose("The rows from key %x up to key %x are lost, but for %d that other files had (%v). They can be of these kinds: %s.",
		hole.From, hole.To, saved, hole.Cause, strings.Join(rows.KindsIn(hole.From, hole.To), "; "))
	return nil
}

func (c *copier) lose(format string, args ...any) {
	c.lost = append(c.lost, damage.Loss{Detail: fmt.Sprintf(format, args...)})
}

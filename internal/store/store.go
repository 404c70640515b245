// Package store is the ordered key-value interface on which one namespace is kept.
package store

import (
	"context"
	"errors"
)

// FormatVersion is the layout of keys and rows that this program writes. Each format's rows are
// a superset of the one before, so an older store can be read as it is: opening it for writing marks
// it with this version, before any row is written. One with a higher mark is refused, untouched.
const FormatVersion = 2

// ErrFenced means another owner has taken the namespace, so this one's commit did not happen.
var ErrFenced = errors.New("the namespace has a newer owner")

// Store holds the rows of one namespace; keys in different namespaces never meet.
// Commits come one at a time. Reads may run beside them and beside each other, see every
// commit that has returned, and may see one that is not yet durable.
type Store interface {
	// Commit applies the batch atomically and returns once it is durable.
	// After any error but ErrFenced the outcome is unknown: close the store and open it again.
	Commit(ctx context.Context, batch *Batch) error
	// Get returns the value of each key: nil if absent, non-nil if present, even when empty.
	// The values belong to the caller.
	Get(ctx context.Context, keys ...[]byte) ([][]byte, error)
	// Scan returns the rows of a range as of one moment. They belong to the caller.
	Scan(ctx context.Context, r Range) ([]Row, error)
	// Scrub returns once the values that earlier commits deleted or replaced are destroyed, as far as the
	// store has a say in that. It runs beside commits, may take long, and waits for open snapshots.
	Scrub(ctx context.Context) error
	Close() error
}

// Opener opens a namespace's store. What the result shows is durable.
type Opener func(ctx context.Context) (Store, error)

// Row is a key and its value.
type Row struct{ Key, Value []byte }

// Range selects the keys with From <= key < To. A nil To means no upper bound.
type Range struct {
	From, To []byte
	// Reverse starts from the highest key.
	Reverse bool
	// MaxRows must be positive.
	MaxRows int
	// MaxBytes, if positive, ends the scan with the row that brings the values' total to it.
	MaxBytes int
}

// Batch is the content of one commit. Its range deletes apply first, to the rows that were
// there before; then its writes, in order, so the last write of a key wins.
type Batch struct {
	RangeDeletes []RangeDelete
	Writes       []Write
}

// RangeDelete removes the keys with From <= key < To.
type RangeDelete struct{ From, To []byte }

// Write sets a key or deletes it.
type Write struct {
	Key, Value []byte
	Delete     bool
}

// Set adds a write of value to key. The batch keeps both slices until Commit returns; the store keeps neither.
func (b *Batch) Set(key, value []byte) { b.Writes = append(b.Writes, Write{Key: key, Value: value}) }

// Delete adds a removal of key.
func (b *Batch) Delete(key []byte) { b.Writes = append(b.Writes, Write{Key: key, Delete: true}) }

// DeleteRange adds a removal of the keys with from <= key < to.
func (b *Batch) DeleteRange(from, to []byte) {
	b.RangeDeletes = append(b.RangeDeletes, RangeDelete{From: from, To: to})
}

// Empty reports whether committing the batch would change nothing.
func (b *Batch) Empty() bool { return len(b.Writes) == 0 && len(b.RangeDeletes) == 0 }

package store

import (
	"bytes"
	"context"
	"errors"
)

// Errors that every store reports in the same way.
var (
	// ErrClosed means the store, or the database under it, was closed before the call.
	ErrClosed = errors.New("the store is closed")
	// ErrCorrupt means the database found its own files damaged. Retrying will not help.
	ErrCorrupt = errors.New("the store is corrupt")
	// ErrNewerFormat means a later version of Waybill wrote the database, which was left untouched.
	ErrNewerFormat = errors.New("the store was written by a newer version of Waybill")
	// ErrReadOnly is a snapshot's answer to Commit.
	ErrReadOnly = errors.New("a snapshot cannot be changed")
)

// Database holds the stores of many namespaces.
type Database interface {
	Opener(namespace string) Opener
	// Snapshot returns a read-only view of a namespace as it stood between two commits, with
	// every commit that had returned. It does not disturb the namespace's owner.
	Snapshot(ctx context.Context, namespace string) (Store, error)
	// Namespaces lists those that hold at least one row, by name.
	Namespaces() ([]string, error)
	Close() error
}

// Walk calls visit with every row of s in key order, a bounded page at a time.
func Walk(ctx context.Context, s Store, visit func([]Row) error) error {
	page := Range{MaxRows: 4096, MaxBytes: 4 << 20}
	for {
		rows, err := s.Scan(ctx, page)
		if err != nil || len(rows) == 0 {
			return err
		}
		page.From = append(bytes.Clone(rows[len(rows)-1].Key), 0)
		if err := visit(rows); err != nil {
			return err
		}
	}
}

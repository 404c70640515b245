package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"waybill/internal/store"
)

// Source is a running server's directory of namespaces, which can be backed up.
type Source interface{ Database() store.Database }

// ErrNoNamespace means the namespace that was asked for is not there to copy.
var ErrNoNamespace = errors.New("no such namespace")

// Select lists what a backup of db holds: the namespace only, or all if that is empty.
func Select(db store.Database, only string) ([]string, error) {
	names, err := db.Namespaces()
	if err != nil {
		return nil, err
	}
	return narrow(names, only)
}

func narrow(names []string, only string) ([]string, error) {
	if only == "" {
		return names, nil
	}
	if !slices.Contains(names, only) {
		return nil, fmt.Errorf("%w: %q is not among those that hold data", ErrNoNamespace, only)
	}
	return []string{only}, nil
}

// Write copies each namespace of a server's database as it stood at one moment, without disturbing
// its owner. If it fails, what it wrote says so, and is refused by Verify and Restore.
func Write(ctx context.Context, w io.Writer, db store.Database, namespaces []string) error {
	return write(ctx, w, db, namespaces, func() (int, error) { return store.FormatVersion, nil })
}

// Offline is a database that was opened only to be read, and so may have an older format.
type Offline struct {
	store.Database
	Format func(ctx context.Context, namespace string) (int, error)
}

// WriteOffline is Write for a backup that keeps the database's format, so that one taken before an
// upgrade can be restored by the older program.
func WriteOffline(ctx context.Context, w io.Writer, db Offline, namespaces []string) error {
	return write(ctx, w, db, namespaces, func() (int, error) {
		newest := 1
		for _, name := range namespaces {
			format, err := db.Format(ctx, name)
			if err != nil {
				return 0, fmt.Errorf("%s: %w", Describe(name), err)
			}
			newest = max(newest, format)
		}
		return newest, nil
	})
}

var errUpgraded = errors.New("the store was upgraded to a newer format during the backup: take it again")

func write(ctx context.Context, w io.Writer, db store.Database, namespaces []string, readFormat func() (int, error)) error {
	e, err := newEncoder(w)
	if err != nil {
		return err
	}
	format, err := readFormat()
	if err != nil {
		return e.finish(err)
	}
	err = e.write(record{kindBegin, []byte(strconv.Itoa(format)), []byte(time.Now().UTC().Format(time.RFC3339))})
	for i := 0; i < len(namespaces) && err == nil; i++ {
		if err = writeNamespace(ctx, e, db, namespaces[i]); err != nil {
			err = fmt.Errorf("%s: %w", Describe(namespaces[i]), err)
		}
	}
	if err != nil {
		return e.finish(err)
	}
	formatNow, err := readFormat()
	if err == nil && formatNow != format {
		err = errUpgraded
	}
	return e.finish(err)
}

func writeNamespace(ctx context.Context, e *encoder, db store.Database, name string) error {
	snapshot, err := db.Snapshot(ctx, name)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	if err := RequireWhole(ctx, snapshot); err != nil {
		return err
	}
	if err := e.write(record{kind: kindNamespace, first: []byte(name)}); err != nil {
		return err
	}
	return store.Walk(ctx, snapshot, func(rows []store.Row) error {
		for _, row := range rows {
			if err := e.write(record{kindRow, row.Key, row.Value}); err != nil {
				return err
			}
		}
		return nil
	})
}

package continuous

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/base/wait"
	"waybill/internal/store"
	"waybill/internal/store/archive"
	"waybill/internal/store/backup"
	"waybill/internal/store/tier"
)

const (
	maxDownloads = 8
	// A restore may take hours, so it outlasts a longer fault than one call to the bucket does.
	downloadRounds = 3
	downloadPause  = time.Second
)

// Bytes is how much a restore downloads.
func (p *Point) Bytes() (total int64) {
	for _, o := range p.objects {
		total += o.Bytes
	}
	return total
}

// Verify reads all that Restore would, and returns the same time. progress is told each object's size.
func (p *Point) Verify(ctx context.Context, only string, progress func(bytes int64)) (time.Time, error) {
	asOf, err := p.read(ctx, progress, p.tracking(func(string, *store.Batch) error { return nil }))
	return asOf, cmp.Or(err, p.require(only, asOf))
}

// Restore writes the restore point into db, on the terms of backup.Restore. It returns the time of its last commit.
func (p *Point) Restore(ctx context.Context, db store.Database, only string, progress func(bytes int64)) (asOf time.Time, _ error) {
	err := backup.Replay(ctx, db, only, func(apply func(string, *store.Batch) error) (err error) {
		asOf, err = p.read(ctx, progress, p.tracking(apply))
		return err
	})
	return asOf, cmp.Or(err, p.require(only, asOf))
}

// require refuses a namespace of which the commits that were read leave nothing.
func (p *Point) require(only string, asOf time.Time) error {
	switch hasRows, seen := p.hasRows[only]; {
	case only == "" || hasRows:
		return nil
	case seen:
		return fmt.Errorf("%w: %q had been deleted by %s, so give an earlier --at", backup.ErrNoNamespace, only, asOf.UTC().Format(time.RFC3339))
	}
	return fmt.Errorf("%w: %q is not in the backup", backup.ErrNoNamespace, only)
}

func (p *Point) tracking(apply func(string, *store.Batch) error) func(string, *store.Batch) error {
	p.needs, p.hasRows = tier.NeedTracker{}, map[string]bool{}
	wipes := func(r store.RangeDelete) bool { return len(r.From) == 0 && bytes.Equal(r.To, []byte{0xff}) }
	return func(namespace string, batch *store.Batch) error {
		p.needs.Apply(namespace, batch)
		p.hasRows[namespace] = len(batch.Writes) > 0 || p.hasRows[namespace] && !slices.ContainsFunc(batch.RangeDeletes, wipes)
		return apply(namespace, batch)
	}
}

// Needs lists the objects of the archived log that the point refers to. It comes after Verify or Restore.
func (p *Point) Needs() []tier.Need { return p.needs.Needs() }

// Stores are the ids of the store that the point is of, and of those that this was made from.
func (p *Point) Stores() []string { return slices.Compact(lists.Map(p.lineage, storeOf)) }

// Bequeath tells a data directory whose restore points come before its own.
func (p *Point) Bequeath(dataDir string) error {
	n, err := readNote(dataDir)
	if err != nil {
		return err
	}
	n.Ancestors = slices.DeleteFunc(slices.Clone(p.lineage), func(dir string) bool { return dir == n.Claim.Dir })
	return writeNote(dataDir, n)
}

func (p *Point) read(ctx context.Context, progress func(int64), apply func(string, *store.Batch) error) (asOf time.Time, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type download struct {
		body []byte
		err  error
	}
	var ahead []chan download
	asOf = p.ready
	for i, o := range p.objects {
		for i+len(ahead) < len(p.objects) && len(ahead) < maxDownloads {
			next, done := p.objects[i+len(ahead)], make(chan download, 1)
			ahead = append(ahead, done)
			go func() {
				body, err := p.download(ctx, next)
				done <- download{body, err}
			}()
		}
		got := <-ahead[0]
		if ahead = ahead[1:]; got.err != nil {
			return asOf, got.err
		}
		err := eachCommit(got.body, func(at time.Time, namespace string, batch *store.Batch) error {
			if !p.until.IsZero() && at.After(p.until) {
				return nil
			}
			asOf = later(asOf, at)
			return apply(namespace, batch)
		})
		if err != nil {
			return asOf, fmt.Errorf("restore %s: %w", o.Name, err)
		}
		progress(o.Bytes)
	}
	return asOf, nil
}

func (p *Point) download(ctx context.Context, o archive.Object) ([]byte, error) {
	for round := 1; ; round++ {
		body, err := getChecked(ctx, p.bucket, o.Name, o.Bytes)
		if err == nil || errors.Is(err, fs.ErrNotExist) || round == downloadRounds || !wait.Sleep(ctx, downloadPause) {
			return body, err
		}
	}
}

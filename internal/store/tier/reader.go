package tier

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/internal/store"
)

// reader is a store, or a snapshot, whose reads give values in place of stubs.
type reader struct {
	store.Store
	// archive is nil for a snapshot that was given none.
	archive *Archive
	number  int64
	// patient reads wait for as long as the bucket keeps trying.
	patient bool
	// passing is set if a lost object is to be read as empty values.
	passing *passing
	// life ends at Close, and the fetches with it.
	life context.Context
	end  context.CancelFunc

	// mu guards the rest. groups is changed under the store's lock on commits too, so either is enough to read it.
	mu               sync.Mutex
	groups           map[string]*group
	usage            Status
	working, reading *failure
	suspects         map[pieceKey]suspect
}

type failure struct {
	err   error
	since time.Time
}

func newReader(ctx context.Context, a *Archive, inner store.Store) (*reader, error) {
	groups, err := loadGroups(ctx, inner)
	if err != nil {
		return nil, err
	}
	r := &reader{Store: inner, archive: a, groups: groups, suspects: map[pieceKey]suspect{}}
	if r.life, r.end = context.WithCancel(context.Background()); a != nil {
		r.number = a.readers.Add(1)
	}
	return r, nil
}

func (r *reader) Close() error {
	r.end()
	return r.Store.Close()
}

func (r *reader) noteOutcome(last **failure, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		*last = nil
	case *last == nil:
		*last = &failure{err, r.archive.Now()}
	default:
		(*last).err = err
	}
}

func (r *reader) group(key []byte) *group {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.groups[string(groupOf(key))]
}

// stubOf looks only in groups, because other rows may start with whatever a user sent.
func (r *reader) stubOf(key, value []byte) (stub, bool) {
	s, is := decodeStub(value)
	return s, is && r.group(key) != nil
}

// An object can be replaced and deleted between the read of a stub and its fetch. A second read finds the new stub.
func again[T any](read func() (T, error)) (T, error) {
	result, err := read()
	if errors.Is(err, fs.ErrNotExist) {
		return read()
	}
	return result, err
}

func (r *reader) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	const atOnce = 8
	return again(func() ([][]byte, error) {
		values, err := r.Store.Get(ctx, keys...)
		if err != nil {
			return nil, err
		}
		var fetches errgroup.Group
		fetches.SetLimit(atOnce)
		for i := range values {
			if s, is := r.stubOf(keys[i], values[i]); is {
				fetches.Go(func() (err error) { values[i], err = r.resolve(ctx, keys[i], s, false); return err })
			}
		}
		if err := fetches.Wait(); err != nil {
			return nil, err
		}
		return values, nil
	})
}

// Scan may end early, if it has MaxBytes, before a row that it would have to wait for or did not expect to need.
func (r *reader) Scan(ctx context.Context, span store.Range) ([]store.Row, error) {
	g := r.group(span.From)
	if g != nil && span.MaxBytes > 0 {
		// Stubs are too small for MaxBytes to end the store's own scan, which would read hundreds for each that is used.
		if usual := int(g.stubBytes.Load()); usual > 0 {
			span.MaxRows = min(span.MaxRows, span.MaxBytes/usual+2)
		}
	}
	return again(func() ([]store.Row, error) {
		found, err := r.Store.Scan(ctx, span)
		total := 0
		for i := 0; i < len(found) && err == nil; i++ {
			row, mayEnd := &found[i], i > 0 && span.MaxBytes > 0
			s, is := r.stubOf(row.Key, row.Value)
			if g != nil {
				g.stubBytes.Store(int64(s.length))
			}
			if is && mayEnd {
				if row.Value, err = r.resolve(LocalOnly(ctx), row.Key, s, !span.Reverse); err != nil {
					return found[:i], nil
				}
			} else if is {
				row.Value, err = r.resolve(ctx, row.Key, s, !span.Reverse)
			}
			if total += len(row.Value); span.MaxBytes > 0 && total >= span.MaxBytes {
				found = found[:i+1]
			}
		}
		if err != nil {
			return nil, err
		}
		return found, nil
	})
}

// resolve returns a stub's value. inOrder says that the rows after it may be wanted next.
func (r *reader) resolve(ctx context.Context, key []byte, s stub, inOrder bool) ([]byte, error) {
	if r.archive == nil {
		return nil, ErrNoArchive
	}
	at := pieceKey{r.number, string(groupOf(key)), s.object, s.piece}
	if r.passing.has(at) {
		return []byte{}, nil
	}
	p, err := r.piece(ctx, at)
	if SeemsLost(err) && r.passing != nil {
		return []byte{}, r.passLost(ctx, at, err)
	} else if err != nil {
		return nil, err
	} else if s.offset > len(p.content) || s.length > len(p.content)-s.offset {
		return nil, damaged(key)
	}
	value := bytes.Clone(p.content[s.offset : s.offset+s.length])
	if ahead := r.archive.cache.use(at, p, inOrder && s.offset+s.length == len(p.content)); ahead > 0 {
		go r.readAhead(at, ahead)
	}
	return value, nil
}

// Package storetest is the conformance suite that every store passes.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"waybill/internal/store"
)

// Run runs the suite. newDatabase makes an empty place for one test, and returns the function
// that opens it; that is called again, after a Close, to see what was kept.
func Run(t *testing.T, newDatabase func(t *testing.T) func() (store.Database, error)) {
	for _, test := range []struct {
		name string
		run  func(*fixture)
	}{
		{"EmptyValueIsPresent", emptyValueIsPresent},
		{"RangeDeletesComeBeforeWrites", rangeDeletesComeBeforeWrites},
		{"ScanLimits", scanLimits},
		{"NamespacesNeverMeet", namespacesNeverMeet},
		{"SlicesAreNotShared", slicesAreNotShared},
		{"LargeValuesSurviveReopening", largeValuesSurviveReopening},
		{"ScansSeeWholeCommits", scansSeeWholeCommits},
		{"SnapshotStandsStill", snapshotStandsStill},
		{"CloseBesideCalls", closeBesideCalls},
		{"AgreesWithModel", agreesWithModel},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := &fixture{T: t, ctx: t.Context(), openDatabase: newDatabase(t)}
			f.reopen()
			t.Cleanup(func() { f.must(f.db.Close()) })
			test.run(f)
		})
	}
}

type fixture struct {
	*testing.T
	ctx          context.Context
	openDatabase func() (store.Database, error)
	db           store.Database
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) reopen() {
	f.Helper()
	if f.db != nil {
		f.must(f.db.Close())
	}
	db, err := f.openDatabase()
	f.must(err)
	f.db = db
}

func (f *fixture) open(namespace string) store.Store {
	f.Helper()
	s, err := f.db.Opener(namespace)(f.ctx)
	f.must(err)
	return s
}

// set commits rows written as "key=value".
func (f *fixture) set(s store.Store, rows ...string) {
	f.Helper()
	var batch store.Batch
	for _, row := range rows {
		key, value, _ := strings.Cut(row, "=")
		batch.Set([]byte(key), []byte(value))
	}
	f.must(s.Commit(f.ctx, &batch))
}

func (f *fixture) wantScan(s store.Store, r store.Range, want ...string) {
	f.Helper()
	rows, err := s.Scan(f.ctx, r)
	f.must(err)
	var got []string
	for _, row := range rows {
		got = append(got, fmt.Sprintf("%s=%s", row.Key, row.Value))
	}
	if !slices.Equal(got, want) {
		f.Fatalf("scan %+v = %q, want %q", r, got, want)
	}
}

var everything = store.Range{MaxRows: 1 << 20}

func emptyValueIsPresent(f *fixture) {
	s := f.open("n")
	f.must(s.Commit(f.ctx, &store.Batch{}))
	f.must(s.Commit(f.ctx, &store.Batch{Writes: []store.Write{{Key: []byte("empty")}}}))
	values, err := s.Get(f.ctx, []byte("empty"), []byte("absent"), []byte("empt"), []byte("empty"))
	f.must(err)
	if values[0] == nil || len(values[0]) > 0 || values[1] != nil || values[2] != nil || values[3] == nil {
		f.Fatalf("got %#v", values)
	}
}

func rangeDeletesComeBeforeWrites(f *fixture) {
	s := f.open("n")
	f.set(s, "a=1", "b=1", "c=1", "d=1")
	var batch store.Batch
	batch.Set([]byte("b"), []byte("2"))
	batch.DeleteRange([]byte("b"), []byte("d"))
	batch.Set([]byte("e"), []byte("2"))
	batch.Delete([]byte("e"))
	batch.Delete([]byte("a"))
	batch.Set([]byte("a"), []byte("2"))
	batch.Set([]byte("a"), []byte("3"))
	f.must(s.Commit(f.ctx, &batch))
	f.wantScan(s, everything, "a=3", "b=2", "d=1")
}

func scanLimits(f *fixture) {
	s := f.open("n")
	f.set(s, "a=11", "b=22", "c=33", "\xff\xff=44")
	f.wantScan(s, store.Range{From: []byte("b"), To: []byte("c"), MaxRows: 9}, "b=22")
	f.wantScan(s, store.Range{From: []byte("c"), To: []byte("b"), MaxRows: 9})
	f.wantScan(s, store.Range{To: []byte{}, MaxRows: 9})
	f.wantScan(s, store.Range{Reverse: true, MaxRows: 2}, "\xff\xff=44", "c=33")
	f.wantScan(s, store.Range{To: []byte("c"), Reverse: true, MaxRows: 1}, "b=22")
	f.wantScan(s, store.Range{MaxRows: 9, MaxBytes: 1}, "a=11")
	f.wantScan(s, store.Range{MaxRows: 9, MaxBytes: 4}, "a=11", "b=22")
	f.wantScan(s, store.Range{MaxRows: 9, MaxBytes: 5}, "a=11", "b=22", "c=33")
	if _, err := s.Scan(f.ctx, store.Range{}); err == nil {
		f.Fatal("a scan with no MaxRows was accepted")
	}
}

func namespacesNeverMeet(f *fixture) {
	names := []string{"a", "a'; --", "ab", "é/.."}
	for _, name := range names {
		f.set(f.open(name), "b="+name, "\xff="+name)
	}
	f.open("unused")
	var batch store.Batch
	batch.DeleteRange(nil, []byte("\xff\xff"))
	f.must(f.open("a").Commit(f.ctx, &batch))
	for _, name := range names[1:] {
		f.wantScan(f.open(name), everything, "b="+name, "\xff="+name)
	}
	got, err := f.db.Namespaces()
	f.must(err)
	if !slices.Equal(got, names[1:]) {
		f.Fatalf("namespaces = %q, want %q", got, names[1:])
	}
}

func slicesAreNotShared(f *fixture) {
	s := f.open("n")
	key, value := []byte("k"), []byte("v")
	f.must(s.Commit(f.ctx, &store.Batch{Writes: []store.Write{{Key: key, Value: value}}}))
	key[0], value[0] = 'x', 'x'
	values, err := s.Get(f.ctx, []byte("k"))
	f.must(err)
	rows, err := s.Scan(f.ctx, everything)
	f.must(err)
	values[0][0], rows[0].Key[0], rows[0].Value[0] = 'y', 'y', 'y'
	f.wantScan(s, everything, "k=v")
}

func largeValuesSurviveReopening(f *fixture) {
	s := f.open("n")
	want := map[string][]byte{}
	for i, size := range []int{17 << 20, 256 << 10, 256 << 10, 3000} {
		key := fmt.Sprint("chunk", i)
		want[key] = bytes.Repeat([]byte(key+"\x00"), size/7)
		f.must(s.Commit(f.ctx, &store.Batch{Writes: []store.Write{{Key: []byte(key), Value: want[key]}}}))
	}
	for range 2 {
		for key, value := range want {
			got, err := s.Get(f.ctx, []byte(key))
			f.must(err)
			if !bytes.Equal(got[0], value) {
				f.Fatalf("%s came back changed", key)
			}
		}
		f.reopen()
		s = f.open("n")
	}
}

func scansSeeWholeCommits(f *fixture) {
	s := f.open("n")
	f.set(s, "a=0", "m=0", "z=0")
	ctx, stop := context.WithCancel(f.ctx)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	readers.Go(func() {
		for ctx.Err() == nil {
			rows, err := s.Scan(f.ctx, store.Range{MaxRows: 9, MaxBytes: 1 << 20})
			if err != nil || len(rows) != 3 || !bytes.Equal(rows[0].Value, rows[2].Value) {
				f.Errorf("scan = %q, %v", rows, err)
				return
			}
		}
	})
	for i := range 30 {
		var batch store.Batch
		batch.DeleteRange([]byte("a"), []byte("zz"))
		for _, key := range []string{"a", "m", "z"} {
			batch.Set([]byte(key), fmt.Append(nil, i))
		}
		f.must(s.Commit(f.ctx, &batch))
	}
}

func snapshotStandsStill(f *fixture) {
	s := f.open("n")
	f.set(s, "a=1", "b=1")
	snapshot, err := f.db.Snapshot(f.ctx, "n")
	f.must(err)
	var batch store.Batch
	batch.DeleteRange([]byte("a"), []byte("b"))
	batch.Set([]byte("b"), []byte("2"))
	batch.Set([]byte("c"), []byte("2"))
	f.must(s.Commit(f.ctx, &batch))
	f.wantScan(snapshot, everything, "a=1", "b=1")
	if err := snapshot.Commit(f.ctx, &batch); !errors.Is(err, store.ErrReadOnly) {
		f.Fatalf("commit to a snapshot: %v", err)
	}
	f.must(snapshot.Close())
	f.wantScan(s, everything, "b=2", "c=2")
	// One left open must not keep the database from closing.
	_, err = f.db.Snapshot(f.ctx, "n")
	f.must(err)
}

func closeBesideCalls(f *fixture) {
	s := f.open("n")
	var started, callers sync.WaitGroup
	for _, call := range []func() error{
		func() error { return s.Commit(f.ctx, &store.Batch{Writes: []store.Write{{Key: []byte("k")}}}) },
		func() error { _, err := s.Get(f.ctx, []byte("k")); return err },
		func() error { _, err := s.Scan(f.ctx, everything); return err },
	} {
		started.Add(1)
		callers.Go(func() {
			err := call()
			started.Done()
			for err == nil {
				err = call()
			}
			if err := call(); !errors.Is(err, store.ErrClosed) {
				f.Errorf("call after Close: %v", err)
			}
		})
	}
	started.Wait()
	f.must(f.db.Close())
	callers.Wait()
	f.must(s.Close())
}

package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
	"waybill/internal/store/pebble"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newDatabase gives each namespace a number of rows of valueBytes that do not compress.
func newDatabase(t *testing.T, rows, valueBytes int, namespaces ...string) *pebble.DB {
	db, err := pebble.Open("data", pebble.Options{FS: vfs.NewMem()})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	random := rand.NewChaCha8([32]byte{})
	for _, name := range namespaces {
		s, err := db.Opener(name)(t.Context())
		must(t, err)
		var batch store.Batch
		batch.Set([]byte("\xff\xffempty"), nil)
		for i := range rows {
			value := make([]byte, valueBytes)
			_, _ = random.Read(value)
			batch.Set(fmt.Append(nil, "row", i), value)
		}
		must(t, s.Commit(t.Context(), &batch))
	}
	return db
}

func contents(t *testing.T, db store.Database) map[string][]store.Row {
	all := map[string][]store.Row{}
	names, err := db.Namespaces()
	must(t, err)
	for _, name := range names {
		s, err := db.Opener(name)(t.Context())
		must(t, err)
		all[name], err = s.Scan(t.Context(), store.Range{MaxRows: 1 << 20})
		must(t, err)
	}
	return all
}

func take(t *testing.T, db store.Database) ([]byte, Manifest) {
	names, err := Select(db, "")
	must(t, err)
	var file bytes.Buffer
	must(t, Write(t.Context(), &file, db, names))
	manifest, err := Verify(bytes.NewReader(file.Bytes()))
	must(t, err)
	return file.Bytes(), manifest
}

func TestRoundTrip(t *testing.T) {
	for _, namespaces := range [][]string{nil, {"default", "é"}} {
		source, target := newDatabase(t, 9000, 600, namespaces...), newDatabase(t, 0, 0)
		file, manifest := take(t, source)
		restored, err := Restore(t.Context(), target, bytes.NewReader(file), manifest, "")
		must(t, err)
		if len(restored.Namespaces) != len(namespaces) || !reflect.DeepEqual(contents(t, source), contents(t, target)) {
			t.Fatalf("the copy of %q differs: %+v", namespaces, restored)
		}
	}
}

func TestEveryChangeToTheFileIsNoticed(t *testing.T) {
	file, _ := take(t, newDatabase(t, 2, 20, "a", "b"))
	for i := range file {
		flipped := bytes.Clone(file)
		flipped[i] ^= 1 << (i % 8)
		for how, changed := range map[string][]byte{"flipped": flipped, "cut": file[:i]} {
			if _, err := Verify(bytes.NewReader(changed)); err == nil || (i >= len(magic) && !errors.Is(err, ErrDamaged)) {
				t.Fatalf("%s at byte %d of %d: %v", how, i, len(file), err)
			}
		}
	}
	if _, err := Verify(bytes.NewReader(append(file, '\n'))); !errors.Is(err, ErrDamaged) {
		t.Fatalf("with a byte added: %v", err)
	}
}

func TestWellFormedFilesThatAreRefused(t *testing.T) {
	begin := func(format int) record {
		return record{kindBegin, fmt.Append(nil, format), []byte("2026-01-02T03:04:05Z")}
	}
	for want, records := range map[string][]record{
		"newer version":  {begin(store.FormatVersion + 1)},
		"first record":   {},
		"out of place":   {begin(1), {kind: kindRow}},
		"SHA-256":        {begin(1), {kind: kindEnd}},
		"the disk broke": {begin(1), {kind: kindFailure, first: []byte("the disk broke")}},
	} {
		var file bytes.Buffer
		e, err := newEncoder(&file)
		must(t, err)
		for _, r := range records {
			must(t, e.write(r))
		}
		must(t, e.finish(nil))
		if _, err := Verify(&file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRestoreNeedsAnEmptyTarget(t *testing.T) {
	file, manifest := take(t, newDatabase(t, 3, 10, "a", "b"))
	target := newDatabase(t, 1, 10, "b")
	before := contents(t, target)
	for only, want := range map[string]error{"": ErrNotEmpty, "b": ErrNotEmpty, "c": ErrNoNamespace} {
		if _, err := Restore(t.Context(), target, bytes.NewReader(file), manifest, only); !errors.Is(err, want) {
			t.Fatalf("only %q: %v", only, err)
		}
	}
	if !reflect.DeepEqual(contents(t, target), before) {
		t.Fatal("a refused restore changed the target")
	}
	_, err := Restore(t.Context(), target, bytes.NewReader(file), manifest, "a")
	must(t, err)
	if after := contents(t, target); len(after["a"]) != 4 || !reflect.DeepEqual(after["b"], before["b"]) {
		t.Fatalf("got %q", after)
	}
}

func TestInterruptedRestoreIsNeverServedAndCanBeRepeated(t *testing.T) {
	target := newDatabase(t, 0, 0)
	file, manifest := take(t, newDatabase(t, 100, 100_000, "a", "b"))
	broken := io.MultiReader(bytes.NewReader(file[:7<<20]), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := Restore(t.Context(), target, broken, manifest, ""); !errors.Is(err, io.ErrClosedPipe) {
		t.Fatalf("got %v", err)
	}
	for _, name := range []string{"a", "b"} {
		_, err := Guard(target.Opener(name))(t.Context())
		if !errors.Is(err, ErrInterrupted) || !errors.Is(Write(t.Context(), io.Discard, target, []string{name}), ErrInterrupted) {
			t.Fatalf("namespace %s: %v", name, err)
		}
	}
	smaller := newDatabase(t, 1, 1, "a")
	file, manifest = take(t, smaller)
	_, err := Restore(t.Context(), target, bytes.NewReader(file), manifest, "")
	must(t, err)
	if !reflect.DeepEqual(contents(t, smaller), contents(t, target)) {
		t.Fatal("rows of the first try are left")
	}
}

func TestAnOfflineBackupKeepsItsStoresFormat(t *testing.T) {
	backUp := func(formats ...int) (*bytes.Buffer, error) {
		var file bytes.Buffer
		db := Offline{newDatabase(t, 1, 1, "shop"), func(context.Context, string) (format int, _ error) {
			format, formats = formats[0], formats[1:]
			return format, nil
		}}
		return &file, WriteOffline(t.Context(), &file, db, []string{"shop"})
	}
	file, err := backUp(1, 1)
	must(t, err)
	d, err := newDecoder(file)
	must(t, err)
	if begin, err := d.next(); err != nil || string(begin.first) != "1" {
		t.Errorf("the backup has format %q, %v", begin.first, err)
	}
	file, err = backUp(1, 2)
	if _, verifyErr := Verify(file); !errors.Is(err, errUpgraded) || verifyErr == nil {
		t.Errorf("an upgrade halfway gave %v, and the file %v", err, verifyErr)
	}
}

package pebble_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
	"waybill/internal/store/pebble"
)

// image is the files of a data directory, by name.
type image map[string][]byte

func imageOf(t *testing.T, disk vfs.FS) image {
	names, err := disk.List("data")
	must(t, err)
	files := image{}
	for _, name := range names {
		file, err := disk.Open("data/" + name)
		must(t, err)
		files[name], err = io.ReadAll(file)
		must(t, errors.Join(err, file.Close()))
	}
	return files
}

func (files image) disk(t *testing.T) vfs.FS {
	disk := vfs.NewMem()
	must(t, disk.MkdirAll("data", 0o700))
	for name, content := range files {
		file, err := disk.Create("data/"+name, vfs.WriteCategoryUnspecified)
		must(t, err)
		_, err = file.Write(bytes.Clone(content))
		must(t, errors.Join(err, file.Close()))
	}
	return disk
}

// data is the files that a refusal must leave for whoever will salvage them.
func (files image) data() image {
	files = maps.Clone(files)
	delete(files, "LOCK")
	delete(files, "WAYBILL_SYNCED")
	return files
}

const usedRows = 60

// rowSize takes turns between values that stay in tables, and that go to blob and to bulk files.
func rowSize(i int) int { return []int{100, blobSize, 20_000}[i%3] }

// usedDirectory has every kind of file: it has been restarted, flushed and written to since.
func usedDirectory(t *testing.T, killed bool) image {
	disk := vfs.NewCrashableMem()
	for i := 0; ; {
		db, s := open(t, "data", pebble.Options{FS: disk, MemTableBytes: 1 << 20})
		for end := i + usedRows/2; i < end; i++ {
			must(t, put(t, s, i, rowSize(i)))
			if i%25 == 0 {
				must(t, db.Reclaim(t.Context()))
			}
		}
		if i == usedRows && killed {
			return imageOf(t, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))}))
		}
		if must(t, db.Close()); i == usedRows {
			return imageOf(t, disk)
		}
	}
}

// harms returns ways to damage a file, by name. Nil is the file removed.
func harms(content []byte, random *rand.Rand) map[string][]byte {
	harmed := map[string][]byte{"removed": nil}
	if len(content) == 0 {
		return harmed
	}
	places := []int{0, len(content) - 1, max(0, len(content)-30)}
	for range 4 {
		places = append(places, random.IntN(len(content)))
	}
	for _, at := range places {
		harmed[fmt.Sprint("cut at ", at)] = content[:at]
		flipped, bit := bytes.Clone(content), random.IntN(8)
		flipped[at] ^= 1 << bit
		harmed[fmt.Sprintf("bit %d of byte %d flipped", bit, at)] = flipped
	}
	return harmed
}

// readAll returns how many rows it read, all of which were right.
func readAll(t *testing.T, disk vfs.FS) (count int, opened bool, _ error) {
	db, err := pebble.Open("data", pebble.Options{FS: disk, MemTableBytes: 1 << 18})
	if err != nil {
		return 0, false, err
	}
	defer db.Close()
	s, err := db.Opener("n")(t.Context())
	if err != nil {
		return 0, true, err
	}
	err = store.Walk(t.Context(), s, func(rows []store.Row) error {
		for _, row := range rows {
			if !bytes.Equal(row.Key, key(count)) || !bytes.Equal(row.Value, bytes.Repeat([]byte{'v'}, rowSize(count))) {
				return fmt.Errorf("row %s is wrong, or stands where %s should", row.Key, key(count))
			}
			count++
		}
		return nil
	})
	return count, true, err
}

// mention is what an error must say of a damaged file: its number, or else its name.
func mention(name string) string {
	if strings.HasPrefix(name, "marker.") {
		return "marker." + strings.Split(name, ".")[1]
	}
	return strings.TrimSuffix(name, path.Ext(name))
}

func TestDamageToAnyFileIsHarmlessOrNamed(t *testing.T) {
	for _, killed := range []bool{false, true} {
		sound, random := usedDirectory(t, killed), rand.New(rand.NewPCG(1, 2))
		names := slices.Sorted(maps.Keys(sound))
		for _, kind := range []string{".log", ".sst", ".blob", ".bulk", "MANIFEST", "OPTIONS", "marker.manifest", "marker.format", "WAYBILL_FORMAT"} {
			if !strings.Contains(strings.Join(names, " "), kind) {
				t.Fatalf("no %s among %v", kind, names)
			}
		}
		cases, refused := 0, 0
		for _, name := range names {
			for harm, content := range harms(sound[name], random) {
				files := maps.Clone(sound)
				if files[name] = content; content == nil {
					delete(files, name)
				}
				disk := files.disk(t)
				count, opened, err := readAll(t, disk)
				what := fmt.Sprintf("killed %v, %s %s", killed, name, harm)
				if cases++; err != nil {
					refused++
				}
				switch {
				case err == nil && count != usedRows:
					t.Errorf("%s: %d rows of %d are left, and no error", what, count, usedRows)
				case err == nil:
				case !errors.Is(err, store.ErrCorrupt) && !errors.Is(err, store.ErrNewerFormat), !strings.Contains(err.Error(), mention(name)):
					t.Errorf("%s: the damage is not named: %.300v", what, err)
				case !opened && path.Ext(name) != ".blob" && !maps.EqualFunc(imageOf(t, disk).data(), files.data(), bytes.Equal):
					// A missing blob file shows only once the log has been replayed.
					t.Errorf("%s: the refused directory was changed", what)
				}
			}
		}
		t.Logf("killed %v: %d cases, %d named, the rest harmless", killed, cases, refused)
	}
}

func TestRemovingTheWatermarksAcceptsALoss(t *testing.T) {
	files := usedDirectory(t, true)
	for name, content := range files {
		if strings.HasSuffix(name, ".log") {
			files[name] = content[:len(content)/2]
		}
	}
	if _, _, err := readAll(t, files.disk(t)); !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), "remove WAYBILL_SYNCED") {
		t.Fatalf("got %v", err)
	}
	delete(files, "WAYBILL_SYNCED")
	if count, _, err := readAll(t, files.disk(t)); err != nil || count <= usedRows/2 || count >= usedRows {
		t.Fatalf("%d rows, %v", count, err)
	}
}

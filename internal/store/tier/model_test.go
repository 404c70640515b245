package tier_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/event/pack"
	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
	"waybill/internal/store/pebble"
	"waybill/internal/store/tier"
)

var errInjected = errors.New("injected")

// bucket is in memory, so that a test can act in the middle of a put.
type bucket struct {
	mu        sync.Mutex
	objects   map[string][]byte
	duringPut func() error
}

func (*bucket) ReadOnly() bool { return false }
func (*bucket) String() string { return "memory/" }

func (b *bucket) Get(_ context.Context, name string, _ int64, _ func([]byte) bool) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if content, found := b.objects[name]; found {
		return content, nil
	}
	return nil, fs.ErrNotExist
}

func (b *bucket) ReadAt(ctx context.Context, name string, offset int64, into []byte, intact func([]byte) bool) error {
	content, err := b.Get(ctx, name, 0, nil)
	if err != nil {
		return err
	}
	if copy(into, content[offset:]); intact != nil && !intact(into) {
		return errors.New("the piece fails its hash")
	}
	return nil
}

func (b *bucket) ReadParts(ctx context.Context, name string, offset int64, parts [][]byte, accept func(int) bool) error {
	for i, part := range parts {
		if err := b.ReadAt(ctx, name, offset, part, func([]byte) bool { return accept(i) }); err != nil {
			return err
		}
		offset += int64(len(part))
	}
	return nil
}

func (b *bucket) Put(_ context.Context, name string, content []byte) error {
	b.mu.Lock()
	b.objects[name] = bytes.Clone(content)
	b.mu.Unlock()
	return b.duringPut()
}

func (b *bucket) Delete(_ context.Context, name string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.objects, name)
	return nil
}

// failing fails commits when told to, before or after they happen.
type failing struct {
	store.Store
	m *model
}

func (failing) Scrub(context.Context) error { return nil }

func (f failing) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	found, err := f.Store.Scan(ctx, r)
	if bytes.HasPrefix(r.From, []byte("c")) && r.MaxRows > 1 && f.m.afterRead != nil {
		f.m.afterRead()
	}
	return found, err
}

func (f failing) Commit(ctx context.Context, batch *store.Batch) error {
	fails := f.m.faulty && f.m.random.IntN(25) == 0
	if fails && f.m.random.IntN(2) == 0 {
		return errInjected
	}
	if err := f.Store.Commit(ctx, batch); err != nil || !fails {
		return err
	}
	return errInjected
}

// model holds a store with a tier to a map. Each value has its time and a number that no other has.
// Some lack a checksum, and so are mended from their copies whenever that is allowed.
type model struct {
	*testing.T
	random    *rand.Rand
	db        store.Database
	bucket    *bucket
	archive   *tier.Archive
	store     *tier.Store
	progress  tier.Progress
	now       atomic.Int64
	faulty    bool
	afterRead func()

	rows         map[string][]byte
	end, written int64
	values       int
	gone         [][]byte
}

func key(n int64) []byte { return binary.BigEndian.AppendUint64([]byte("cpartitio"), uint64(n)) }

func (m *model) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m *model) open() {
	inner, err := m.db.Opener("default")(m.Context())
	m.must(err)
	m.store, err = m.archive.Open(m.Context(), "default", failing{inner, m})
	m.must(err)
	m.progress = tier.Progress{}
}

// write appends, replaces or deletes some rows. Only the tier's own commits fail, so the outcome is known.
func (m *model) write() {
	defer func(was bool) { m.faulty = was }(m.faulty)
	m.faulty = false
	var batch store.Batch
	remove := func(n int64) {
		if old, found := m.rows[string(key(n))]; found {
			m.gone = append(m.gone, old[8:24])
			delete(m.rows, string(key(n)))
		}
	}
	set := func(n int64) {
		remove(n)
		m.values++
		value := fmt.Appendf(binary.BigEndian.AppendUint64(nil, uint64(m.now.Load())), "<value %08d>%*s", m.values, m.random.IntN(900), "")
		if m.values%4 != 0 {
			value = pack.AppendChecksum(value, 0)
		}
		batch.Set(key(n), value)
		m.rows[string(key(n))], m.written = value, m.written+int64(len(value))
	}
	at := max(m.end-1-m.random.Int64N(1+m.random.Int64N(m.end+1)), 0)
	switch choice := m.random.IntN(10); {
	case choice < 5 || m.end == 0:
		for range 1 + m.random.IntN(12) {
			set(m.end)
			m.end++
		}
	case choice < 8:
		set(at)
	case choice == 8:
		remove(at)
		batch.Delete(key(at))
	default:
		to := at + m.random.Int64N(20)
		for n := at; n < to; n++ {
			remove(n)
		}
		batch.DeleteRange(key(at), key(to))
	}
	m.must(m.store.Commit(m.Context(), &batch))
}

func (m *model) work() (more bool, _ error) {
	more, err := m.store.Collect(m.Context(), false)
	if err != nil {
		return false, err
	}
	advanced, err := m.store.Advance(m.Context(), tier.Plan{
		End: key(m.end), Written: m.written, Due: m.now.Load() - 60_000, Slack: 10_000, Early: true,
		TimeOf: func(value []byte) int64 { return int64(binary.BigEndian.Uint64(value)) },
	}, &m.progress)
	return more || advanced, err
}

func (m *model) settle() {
	for range 3 {
		m.now.Add(time.Hour.Milliseconds())
		for more := true; more; {
			var err error
			more, err = m.work()
			m.must(err)
		}
	}
}

func (m *model) verify() {
	m.Helper()
	snapshot, err := m.archive.Snapshots(m.db).Snapshot(m.Context(), "default")
	m.must(err)
	defer snapshot.Close()
	got := map[string][]byte{}
	m.must(store.Walk(m.Context(), snapshot, func(rows []store.Row) error {
		for _, row := range rows {
			got[string(row.Key)] = row.Value
		}
		return nil
	}))
	if !maps.EqualFunc(got, m.rows, bytes.Equal) {
		m.Fatalf("the store has %d rows, which differ from the model's %d", len(got), len(m.rows))
	}
}

func (m *model) archived() (all []byte) {
	m.bucket.mu.Lock()
	defer m.bucket.mu.Unlock()
	for name, content := range m.bucket.objects {
		if !strings.HasSuffix(name, claim.TokenName) {
			all = append(all, content...)
		}
	}
	return all
}

func (m *model) step() {
	m.now.Add(m.random.Int64N(6000))
	var err error
	switch choice := m.random.IntN(40); {
	case choice < 20:
		m.write()
	case choice < 38:
		_, err = m.work()
	case choice == 38:
		m.verify()
	default:
		gone := m.gone
		if err = m.store.Scrub(m.Context()); err == nil {
			if all := m.archived(); slices.ContainsFunc(gone, func(value []byte) bool { return bytes.Contains(all, value) }) {
				m.Fatal("an object holds a value that was deleted before a scrub")
			}
			m.gone = m.gone[len(gone):]
		}
	}
	if err != nil && !errors.Is(err, errInjected) {
		m.Fatal(err)
	} else if err != nil {
		m.must(m.store.Close())
		m.open()
	}
}

func newModel(t *testing.T, seed uint64) *model {
	db, err := pebble.Open("data", pebble.Options{FS: vfs.NewMem()})
	m := &model{T: t, random: rand.New(rand.NewPCG(seed, 0)), db: db, rows: map[string][]byte{}, faulty: true}
	m.must(err)
	t.Cleanup(func() { m.must(db.Close()) })
	var oneAtATime sync.Mutex
	m.bucket = &bucket{objects: map[string][]byte{}, duringPut: func() error {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		if m.faulty && m.random.IntN(2) == 0 {
			m.write()
		}
		if m.faulty && m.random.IntN(15) == 0 {
			return errInjected
		}
		return nil
	}}
	m.now.Store(1e12)
	m.archive = tier.New(m.bucket, 20<<10)
	m.archive.StoreID, m.archive.Now = "one", func() time.Time { return time.UnixMilli(m.now.Load()) }
	m.open()
	return m
}

func TestRowsSurviveMovesAmidWritesAndFailures(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newModel(t, seed)
			for range 500 {
				m.step()
			}
			m.faulty = false
			m.settle()
			m.verify()
			for k := range m.rows {
				if moved, err := m.store.Moved(t.Context(), []byte(k)); !moved {
					t.Fatalf("row %x is still local: %v", k, err)
				}
			}

			var all store.Batch
			all.DeleteRange([]byte("c"), []byte("d"))
			m.must(m.store.Commit(t.Context(), &all))
			if m.settle(); len(m.archived()) > 0 {
				t.Errorf("%d bytes of objects outlive their rows", len(m.archived()))
			}
			m.must(tier.RequireLocal(t.Context(), m.store))
			m.must(m.store.Close())
		})
	}
}

func TestARowThatIsReplacedWhileTheFirstObjectIsReadStaysReplaced(t *testing.T) {
	m := newModel(t, 1)
	m.faulty = false
	m.write()
	m.afterRead = func() {
		m.afterRead = nil
		replaced := append(m.rows[string(key(0))][:8:8], "replaced"...)
		var batch store.Batch
		batch.Set(key(0), replaced)
		m.rows[string(key(0))] = replaced
		m.must(m.store.Commit(t.Context(), &batch))
	}
	if m.settle(); m.afterRead != nil {
		t.Fatal("no row was read")
	}
	m.verify()
	m.must(m.store.Close())
}

func TestABacklogIsUploadedTwoObjectsAtATime(t *testing.T) {
	m := newModel(t, 1)
	m.faulty = false
	m.write()
	m.settle()
	for start := m.written; m.written-start < 60<<10; {
		m.write()
	}
	var puts atomic.Int32
	both := make(chan struct{})
	m.bucket.duringPut = func() error {
		if puts.Add(1) == 2 {
			close(both)
		}
		select {
		case <-both:
		case <-time.After(10 * time.Second):
			t.Error("one object was uploaded alone")
		}
		if held := m.archive.MemoryBytes(); held > 20<<10 {
			t.Errorf("the archive holds %d bytes", held)
		}
		return nil
	}
	_, err := m.work()
	m.must(err)
	m.bucket.duringPut = func() error { return nil }
	if m.verify(); puts.Load() != 2 {
		t.Errorf("%d objects were put", puts.Load())
	}
	m.must(m.store.Close())
}

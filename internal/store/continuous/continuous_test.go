package continuous_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/store"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/archive/claim"
	"waybill/internal/store/archive/faulty"
	"waybill/internal/store/backup"
	"waybill/internal/store/continuous"
	"waybill/internal/store/pebble"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never came true that", what)
		}
	}
}

// site is a store with a shipper.
type site struct {
	*continuous.Shipper
	t      *testing.T
	s3     *archivetest.Server
	config continuous.Config
}

func newSite(t *testing.T, s3 *archivetest.Server) *site {
	db, err := pebble.Open("data", pebble.Options{FS: vfs.NewMem(), MemTableBytes: 1 << 20})
	must(t, err)
	s := &site{t: t, s3: s3, config: continuous.Config{
		Bucket: s3.Open(), Database: db, StoreID: claim.RandomName(), Dir: t.TempDir(),
		Interval: 10 * time.Millisecond, Heartbeat: 100 * time.Millisecond, MemoryBytes: 256 << 10,
	}}
	t.Cleanup(func() { s.crash(); _ = db.Close() })
	return s
}

func (s *site) start() *site {
	var err error
	s.Shipper, err = continuous.Start(s.config)
	must(s.t, err)
	return s
}

func (s *site) crash() {
	if s.Shipper != nil {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		s.Stop(ctx)
		s.Shipper = nil
	}
}

func (s *site) with(namespace string, use func(store.Store) error) error {
	opened, err := s.Opener(namespace)(s.t.Context())
	if err != nil {
		return err
	}
	return errors.Join(use(opened), opened.Close())
}

func (s *site) set(key, value string) {
	s.t.Helper()
	var batch store.Batch
	batch.Set([]byte(key), []byte(value))
	must(s.t, s.with("a", func(opened store.Store) error { return opened.Commit(s.t.Context(), &batch) }))
}

func (s *site) scrub() error {
	return s.with("a", func(opened store.Store) error { return opened.Scrub(s.t.Context()) })
}

func (s *site) catchUp() {
	s.t.Helper()
	eventually(s.t, "the backup caught up", func() bool { status := s.Status(); return status.Lag() == 0 && !status.Oldest.IsZero() })
}

func (s *site) rows() map[string]string {
	names, err := s.config.Database.Namespaces()
	must(s.t, err)
	all := map[string]string{}
	for _, name := range names {
		view, err := s.config.Database.Snapshot(s.t.Context(), name)
		must(s.t, err)
		must(s.t, errors.Join(store.Walk(s.t.Context(), view, func(rows []store.Row) error {
			for _, row := range rows {
				all[name+"/"+string(row.Key)] = string(row.Value)
			}
			return nil
		}), view.Close()))
	}
	return all
}

// restore returns a site that has not been started.
func restore(t *testing.T, s3 *archivetest.Server, at time.Time) (*site, error) {
	s := newSite(t, s3)
	point, err := continuous.Find(t.Context(), s.config.Bucket, "", at)
	if err != nil {
		return nil, err
	}
	_, err = point.Restore(t.Context(), s.config.Database, "", func(int64) {})
	return s, errors.Join(err, point.Bequeath(s.config.Dir))
}

func wantRestored(t *testing.T, s3 *archivetest.Server, at time.Time, want map[string]string) *site {
	t.Helper()
	restored, err := restore(t, s3, at)
	must(t, err)
	if got := restored.rows(); !maps.Equal(got, want) {
		t.Fatalf("restored %d rows, want %d:\n%.300q\n%.300q", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
	return restored
}

func named(s3 *archivetest.Server, part string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s3.Objects())), func(name string) bool { return !strings.Contains(name, part) })
}

func holds(s3 *archivetest.Server, text string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s3.Objects())), func(content []byte) bool { return bytes.Contains(content, []byte(text)) })
}

// moment is apart from every commit, since restore points are whole milliseconds.
func moment() time.Time {
	time.Sleep(2 * time.Millisecond)
	defer time.Sleep(2 * time.Millisecond)
	return time.Now()
}

// churn makes commits of every shape.
func (s *site) churn(namespace string, random *rand.Rand, commits int) error {
	key := func() []byte { return fmt.Appendf(nil, "%03d", random.IntN(400)) }
	return s.with(namespace, func(opened store.Store) (err error) {
		for i := 0; i < commits && err == nil; i++ {
			var batch store.Batch
			if from := key(); random.IntN(10) == 0 {
				batch.DeleteRange(from, []byte{from[0], from[1] + 1})
			} else if random.IntN(300) == 0 {
				batch.DeleteRange(nil, nil)
			}
			for range 4 {
				batch.Set(key(), bytes.Repeat(key(), random.IntN(200)))
			}
			batch.Delete(key())
			err = opened.Commit(s.t.Context(), &batch)
			time.Sleep(time.Millisecond)
		}
		return err
	})
}

func TestSnapshotsTakenDuringCommitsRestoreExactly(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	s := newSite(t, s3).start()
	s3.Delay(3 * time.Millisecond)
	for seed := range uint64(3) {
		var writers sync.WaitGroup
		for i, namespace := range []string{"a", "b", store.GlobalNamespace} {
			writers.Go(func() {
				if err := s.churn(namespace, rand.New(rand.NewPCG(seed, uint64(i))), 200); err != nil {
					t.Error(err)
				}
			})
		}
		must(t, s.scrub())
		writers.Wait()
		s.catchUp()
		wantRestored(t, s3, time.Time{}, s.rows())
	}
}

func TestARestoreGoesToATimeAcrossRestarts(t *testing.T) {
	t.Parallel()
	s3, early := archivetest.Start(t), moment()
	s := newSite(t, s3).start()
	times := map[string]time.Time{}
	for _, value := range []string{"1", "2", "3", "4"} {
		s.catchUp()
		s.set("k", value)
		if times[value] = moment(); value == "2" {
			s.Stop(t.Context())
			s.start()
		}
	}
	s.Stop(t.Context())
	for value, at := range times {
		wantRestored(t, s3, at, map[string]string{"a/k": value})
	}
	if _, err := restore(t, s3, early); !errors.Is(err, continuous.ErrNoPoint) {
		t.Errorf("a time before the first snapshot gives %v", err)
	}
}

func TestARestartNeedsASnapshotOnlyIfTheArchiveMayLackACommit(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	s := newSite(t, s3).start()
	s.catchUp()
	restart := func(how string, wantSnapshots int) {
		t.Helper()
		s.start().set(how, "after")
		s.catchUp()
		if wantRestored(t, s3, time.Time{}, s.rows()); len(named(s3, "/snapshots/")) != wantSnapshots {
			t.Errorf("after %s, the snapshots are %q", how, named(s3, "/snapshots/"))
		}
	}
	s.set("k", "just before the stop")
	s.Stop(t.Context())
	restart("a clean stop", 1)

	s3.Set(faulty.Down)
	s.set("k", "not shipped")
	s.crash()
	s3.Set(faulty.None)
	restart("a crash", 2)

	s.Stop(t.Context())
	suspended, err := continuous.Suspended(s.config.Database, s.config.Dir)
	must(t, err)
	opened, err := suspended.Opener("a")(t.Context())
	must(t, err)
	must(t, errors.Join(opened.Commit(t.Context(), &store.Batch{Writes: []store.Write{{Key: []byte("unseen")}}}), opened.Close()))
	restart("a run with no backup", 3)

	s.Stop(t.Context())
	s3 = archivetest.Start(t)
	s.config.Bucket = s3.Open()
	restart("a move to another archive", 1)
}

func TestAFaultShowsAsLagAndPasses(t *testing.T) {
	for _, fault := range faulty.Faults {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			s3 := archivetest.Start(t)
			s := newSite(t, s3).start()
			s.catchUp()
			s3.Set(fault)
			before := moment()
			s.set("first", "1")
			after := moment()
			for i := range 60 {
				eventually(t, "the commits moved to disk", func() bool { return s.Status().MemoryBytes < s.config.MemoryBytes*3/4 })
				s.set(fmt.Sprint(i), strings.Repeat("x", 10_000))
			}
			if status := s.Status(); status.BehindSince.Before(before) || status.BehindSince.After(after) || status.DiskBytes == 0 {
				t.Errorf("the first commit was at %v, and the status is %+v", after, status)
			}
			s3.Set(faulty.None)
			s.catchUp()
			wantRestored(t, s3, time.Time{}, s.rows())
			if snapshots := named(s3, "/snapshots/"); len(snapshots) != 1 {
				t.Errorf("a short fault left the snapshots %q", snapshots)
			}
		})
	}
}

func TestACommitLargerThanTheQueueBreaksNoChain(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	s := newSite(t, s3).start()
	s.catchUp()
	s3.Set(faulty.Down)
	s.set("large", strings.Repeat("x", 2*s.config.MemoryBytes))
	s.set("next", "1")
	s3.Set(faulty.None)
	s.catchUp()
	wantRestored(t, s3, time.Time{}, s.rows())
	if snapshots := named(s3, "/snapshots/"); len(snapshots) != 1 {
		t.Errorf("it left the snapshots %q", snapshots)
	}
}

func TestALongOutageHoldsNothingAndItsLagOutlivesARestart(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	s := newSite(t, s3)
	s.config.HasRoom = func() bool { return false }
	s.start().catchUp()
	s3.Set(faulty.Down)
	s.set("first", "1")
	since := s.Status().BehindSince
	for i := range 100 {
		s.set(fmt.Sprint(i), strings.Repeat("x", 10_000))
	}
	if status := s.Status(); !status.NeedsSnapshot || status.MemoryBytes+status.DiskBytes > 0 || !status.BehindSince.Equal(since) {
		t.Errorf("the status is %+v", status)
	}
	s3.Set(faulty.None)
	s.catchUp()
	wantRestored(t, s3, time.Time{}, s.rows())

	s3.Set(faulty.Down)
	s.set("last", "1")
	since = s.Status().BehindSince
	s.crash()
	if status := s.start().Status(); !status.BehindSince.Equal(since) {
		t.Errorf("behind since %v, and after a restart since %v", since, status.BehindSince)
	}
	if err := s.scrub(); err == nil {
		t.Error("a scrub succeeded while the archive was down")
	}
}

func TestOldRestorePointsAreLetGo(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	s := newSite(t, s3)
	s.config.Retention = 400 * time.Millisecond
	s.start().catchUp()
	s.set("k", "the first value")
	first := moment()
	s.catchUp()
	eventually(t, "the first value went", func() bool {
		s.set("k", "another")
		return s.Status().Oldest.After(first) && !holds(s3, "the first value")
	})
	if age := time.Since(s.Status().Oldest); age < s.config.Retention {
		t.Errorf("the restore points reach back only %v", age)
	}
	s.Stop(t.Context())
	wantRestored(t, s3, time.Time{}, s.rows())
}

func TestAScrubEndsOnlyAStoresOwnRestorePointsAndAMarkGuardsTheOrigins(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	lost := newSite(t, s3).start()
	lost.set("k", "a secret")
	lost.catchUp()
	before := moment()
	lost.crash()
	s := wantRestored(t, s3, time.Time{}, map[string]string{"a/k": "a secret"})

	suspended, err := continuous.Suspended(s.config.Database, s.config.Dir)
	must(t, err)
	idle, err := suspended.Opener("a")(t.Context())
	must(t, err)
	if err := idle.Scrub(t.Context()); err == nil || idle.Close() != nil {
		t.Error("a store that is not backed up says that its restore points have ended")
	}

	s.start().set("k", "nothing")
	s.catchUp()
	wantRestored(t, s3, before, map[string]string{"a/k": "a secret"})
	objects := named(s3, lost.config.StoreID)
	if must(t, s.scrub()); !slices.Equal(named(s3, lost.config.StoreID), objects) {
		t.Errorf("the silent origin had %q, and has %q", objects, named(s3, lost.config.StoreID))
	}

	origin := continuous.Origin{Bucket: s3.Direct, ID: lost.config.StoreID}
	must(t, origin.MarkErased(t.Context(), s.config.StoreID, moment()))
	if _, err := restore(t, s3, before); !errors.Is(err, continuous.ErrNoPoint) {
		t.Errorf("a restore to before the erasure gives %v", err)
	}
	if point, err := continuous.Find(t.Context(), s3.Direct, origin.ID, before); err != nil || point.ErasedAt.IsZero() {
		t.Errorf("a restore of the origin by name gives %+v, %v", point, err)
	}
	must(t, origin.Delete(t.Context()))
	if exists, err := origin.Exists(t.Context()); exists || err != nil || holds(s3, "a secret") {
		t.Errorf("the archive has %q, %v", named(s3, ""), err)
	}
	wantRestored(t, s3, time.Time{}, map[string]string{"a/k": "nothing"})
}

func TestACopyLeavesARunningOriginalAlone(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	original := newSite(t, s3).start()
	original.set("k", "original")
	original.catchUp()
	before, objects := moment(), named(s3, original.config.StoreID)
	trial := wantRestored(t, s3, time.Time{}, original.rows())
	trial.start().set("k", "trial")
	must(t, trial.scrub())
	if after := named(s3, original.config.StoreID); !slices.Equal(after, objects) {
		t.Errorf("the original had %q, and has %q", objects, after)
	}
	born := moment()
	eventually(t, "the original has been seen since the trial began", func() bool {
		servers, _ := continuous.Servers(t.Context(), original.config.Bucket)
		return slices.ContainsFunc(servers, func(s continuous.Server) bool { return s.ID == original.config.StoreID && s.LastSeen.After(born) })
	})
	original.crash()
	moment()
	trial.set("k", "the trial goes on")
	trial.catchUp()
	if _, err := restore(t, s3, time.Time{}); err == nil || !strings.Contains(err.Error(), "--from") {
		t.Errorf("with two servers, a restore gives %v", err)
	}
	trial.crash()
	moment()
	original.start().catchUp()
	wantRestored(t, s3, before, map[string]string{"a/k": "original"})
}

func TestAServerOnAnEmptyDiskIsNotTakenForTheOneThatWasLost(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	lost := newSite(t, s3).start()
	lost.set("k", "v")
	lost.catchUp()
	lost.crash()
	moment()
	newSite(t, s3).start().catchUp()
	if _, err := restore(t, s3, time.Time{}); err == nil || !strings.Contains(err.Error(), "--from") {
		t.Errorf("a restore gives %v", err)
	}
	servers, err := continuous.Servers(t.Context(), s3.Direct)
	must(t, err)
	point, err := continuous.Find(t.Context(), s3.Direct, servers[1].ID, time.Time{})
	must(t, err)
	restored := newSite(t, s3)
	_, err = point.Restore(t.Context(), restored.config.Database, "a", func(int64) {})
	if must(t, err); !maps.Equal(restored.rows(), lost.rows()) {
		t.Errorf("the server that was chosen has %q", restored.rows())
	}
}

func TestANamespaceThatIsNotInARestorePointIsRefused(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	s := newSite(t, s3).start()
	s.catchUp()
	s.set("k", "v")
	var wipe store.Batch
	wipe.DeleteRange(nil, []byte{0xff})
	must(t, s.with("a", func(opened store.Store) error { return opened.Commit(t.Context(), &wipe) }))
	s.catchUp()
	point, err := continuous.Find(t.Context(), s3.Direct, "", time.Time{})
	must(t, err)
	target := newSite(t, s3).config.Database
	for name, want := range map[string]string{"a": "earlier --at", "typo": "not in the backup"} {
		_, dryErr := point.Verify(t.Context(), name, func(int64) {})
		_, err := point.Restore(t.Context(), target, name, func(int64) {})
		if !strings.Contains(fmt.Sprint(dryErr), want) || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: a dry run gives %v, and a restore %v", name, dryErr, err)
		}
	}
}

func TestABackupThatWasDeletedIsMadeAgain(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	s := newSite(t, s3).start()
	s.set("k", "v")
	s.catchUp()
	for name := range s3.Objects() {
		must(t, s3.Direct.Delete(t.Context(), name))
	}
	eventually(t, "there was a snapshot again", func() bool { return len(named(s3, "/snapshots/")) > 0 })
	wantRestored(t, s3, time.Time{}, s.rows())
}

func TestARestoreOutlastsBadRepliesAndRefusesBadObjects(t *testing.T) {
	t.Parallel()
	s3 := archivetest.Start(t)
	s := newSite(t, s3).start()
	s.catchUp()
	for i := range 6 {
		s.set("k", fmt.Sprint(i))
		s.catchUp()
	}
	s.crash()
	for _, fault := range []faulty.Fault{faulty.CutReplies, faulty.WrongBytes} {
		var seen sync.Map
		var spoiled atomic.Int32
		s3.Choose(func(r *http.Request) faulty.Fault {
			if _, isRepeat := seen.LoadOrStore(r.URL.Path, true); isRepeat {
				return faulty.None
			}
			spoiled.Add(1)
			return fault
		})
		if wantRestored(t, s3, time.Time{}, s.rows()); spoiled.Load() < 6 {
			t.Errorf("only %d replies were spoiled", spoiled.Load())
		}
	}
	s3.Set(faulty.None)

	segments := named(s3, "/commits/")
	must(t, s3.Direct.Delete(t.Context(), segments[1]))
	if _, err := restore(t, s3, time.Time{}); err == nil || !strings.Contains(err.Error(), "segment 1 is missing") {
		t.Errorf("with a segment missing, a restore gives %v", err)
	}
	must(t, s3.Direct.Put(t.Context(), segments[1], s3.Objects()[segments[2]]))
	half, err := restore(t, s3, time.Time{})
	if err == nil {
		t.Fatal("one segment passed for another")
	}
	if _, err := backup.Guard(half.config.Database.Opener("a"))(t.Context()); !errors.Is(err, backup.ErrInterrupted) {
		t.Errorf("what a failed restore left opens with %v", err)
	}
}

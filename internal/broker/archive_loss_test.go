package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/observe/alert"
	"waybill/internal/store"
	"waybill/internal/store/archive"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/archive/faulty"
	"waybill/internal/store/tier"
)

// objectOf returns the object that has an event.
func (f *archived) objectOf(n int) (name string, content []byte) {
	for name, content := range f.objects("") {
		if bytes.Contains(content, archivedBody(n)) {
			return name, content
		}
	}
	f.Fatalf("no object has event %d", n)
	return "", nil
}

func (f *archived) writeOff(name string, force bool) (log.ObjectLoss, error) {
	return f.ns.Logs.WriteOffObject(f.Context(), tier.WriteOff{URL: archivetest.URL + "/" + name, Force: force})
}

func (f *archived) wantUnreadable(want ...string) {
	f.Helper()
	status, _ := f.ns.Logs.Archive()
	equal(f.fixture, "the unreadable objects", strings.ReplaceAll(fmt.Sprint(status.Unreadable), archivetest.URL+"/", ""), fmt.Sprint(want))
}

func TestALostObjectCostsOnlyWhatItHeld(t *testing.T) {
	for _, how := range []string{"missing", "wrong"} {
		t.Run(how, func(t *testing.T) {
			f := startArchived(t)
			f.subscribe("s", func(s *catalog.Subscription) { s.HoldOnDeadLetter = false })
			f.fillAndMove()
			name, content := f.objectOf(500)
			held := bytes.Count(content, []byte("<event "))
			if content[bytes.Index(content, archivedBody(500))]++; how == "wrong" {
				f.ok(f.s3.Direct.Put(t.Context(), name, content))
			} else {
				f.ok(f.s3.Direct.Delete(t.Context(), name))
			}
			_, _, err := f.ns.Logs.Read(t.Context(), "t", 0, 500, 1)
			f.fails(err, errs.ErrUnavailable)
			f.wantUnreadable(name)
			f.wantLosses()

			loss, err := f.writeOff(name, false)
			f.ok(err)
			lost := 20 * loss.Chunks
			if lost == 0 || (how == "missing") != (lost == held) {
				t.Fatalf("%d of the object's %d events are lost", lost, held)
			}
			f.wantUnreadable()
			f.wantLosses(name + " was written off")
			_, err = f.writeOff(name, false)
			f.fails(err, errs.ErrNotFound) // What was left of it has moved to another.
			equal(f.fixture, "the events checked", f.check().Events, int64(archivedEvents-lost))
			equal(f.fixture, "deliveries", len(f.drainPastReloads("s")), archivedEvents-lost)
			f.erase(f.erasureOf("k470"))
			f.ok(f.ns.Scrub(t.Context()))
			equal(f.fixture, "having the object", f.objects("")[name] != nil, false)
		})
	}
}

func TestAMistakeOrAPassingFaultWritesNothingOff(t *testing.T) {
	f := startArchived(t)
	f.fillAndMove()
	name, content := f.objectOf(990)
	_, err := f.writeOff(name, true)
	f.fails(err, errs.ErrConflict)
	_, err = f.writeOff("other", true)
	f.fails(err, errs.ErrNotFound)
	for _, fault := range []faulty.Fault{faulty.Down, faulty.WrongBytes} {
		f.s3.Set(fault)
		_, err = f.writeOff(name, true)
		f.fails(err, errs.ErrUnavailable)
	}
	f.s3.Set(faulty.None)

	right := f.opts.Archive
	for url, want := range map[string]error{"s3://waybill/other": errs.ErrConflict, "s3://other/test": errs.ErrUnavailable} {
		bucket, err := archive.Open(t.Context(), url, f.s3.Access)
		f.ok(err)
		f.opts.Archive = tier.New(bucket, 640<<10)
		f.crash()
		_, err = f.ns.Logs.WriteOffObject(t.Context(), tier.WriteOff{URL: url + "/" + name})
		f.fails(err, want)
	}
	f.opts.Archive = right
	f.crash()

	f.ok(f.s3.Direct.Delete(t.Context(), name))
	_, _, err = f.ns.Logs.Read(t.Context(), "t", 0, 990, 1)
	f.fails(err, errs.ErrUnavailable)
	f.advance(time.Hour)
	conditions, err := alert.Archive(t.Context(), f.ns)
	if f.ok(err); !strings.Contains(fmt.Sprint(conditions), "waybill archive write-off --namespace default "+archivetest.URL+"/"+name) {
		t.Errorf("the alert is %v", conditions)
	}
	f.ok(f.s3.Direct.Put(t.Context(), name, content))
	f.advance(time.Minute)
	f.wantUnreadable()
	f.wantWholeLog()
	f.wantLosses()
}

func TestALostPartOfTheKeyIndexIsBuiltAgain(t *testing.T) {
	f := startArchived(t)
	placed := f.fillAndMove()
	lost := 0
	for name := range f.objects("") {
		if strings.HasPrefix(path.Base(name), fmt.Sprintf("%x", rows.IndexBlock)) {
			f.ok(f.s3.Direct.Delete(t.Context(), name))
			_, err := f.writeOff(name, true)
			if lost++; !errors.Is(err, errs.ErrNotFound) { // It may have been retired.
				f.ok(err)
			}
		}
	}
	equal(f.fixture, "having lost any", lost > 0, true)
	f.advance(indexAge)
	equal(f.fixture, "the events checked", f.check().Events, archivedEvents)
	f.wantFound(byKey("k7"), placed[7])
	f.wantLosses()
}

func TestADamagedChunkThatNobodyHasReadOutlivesAChangeToItsNeighbour(t *testing.T) {
	f := startArchived(t)
	f.fill()
	f.spoil(rows.Chunk, 3)
	f.erase(f.erasureOf("k130"))
	f.ok(f.ns.Scrub(t.Context()))
	equal(f.fixture, "having the erased event", f.inArchive("<event 130>"), false)
	equal(f.fixture, "the events checked", f.check().Events, archivedEvents-1)
	f.wantLosses()
}

func TestACopyOfAStoreMendsItsChunksBeforeItForgetsTheOriginsObjects(t *testing.T) {
	f := startArchived(t)
	f.fill()
	f.spoil(rows.Chunk, 3)
	other := f.copyAs("two")
	other.open()
	other.advance(0)
	other.advance(time.Minute)
	other.wantWholeLog()
	other.wantLosses()
}

func TestWritingOffTheCopyOfADamagedChunkCountsThatChunk(t *testing.T) {
	f := startArchived(t)
	f.fill()
	f.spoil(rows.Chunk, 3)
	name, _ := f.objectOf(60)
	f.ok(f.s3.Direct.Delete(t.Context(), name))
	for _, dryRun := range []bool{true, false} {
		loss, err := f.ns.Logs.WriteOffObject(t.Context(), tier.WriteOff{URL: archivetest.URL + "/" + name, Force: true, DryRun: dryRun})
		f.ok(err)
		equal(f.fixture, "chunks lost", loss.Chunks, 1)
	}
	f.wantLosses("offsets 60 to 79")
}

// badBlock cannot read some keys, until a range that has them is deleted.
type badBlock struct {
	store.Store
	first, last []byte
	hidden      *atomic.Bool
}

func (s badBlock) has(key []byte) bool {
	return !s.hidden.Load() && bytes.Compare(s.first, key) <= 0 && bytes.Compare(key, s.last) <= 0
}

func (s badBlock) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	if slices.ContainsFunc(keys, s.has) {
		return nil, store.ErrCorrupt
	}
	return s.Store.Get(ctx, keys...)
}

func (s badBlock) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	found, err := s.Store.Scan(ctx, r)
	if slices.ContainsFunc(found, func(row store.Row) bool { return s.has(row.Key) }) {
		return nil, store.ErrCorrupt
	}
	return found, err
}

func (s badBlock) Commit(ctx context.Context, batch *store.Batch) error {
	err := s.Store.Commit(ctx, batch)
	for _, r := range batch.RangeDeletes {
		if bytes.Compare(r.From, s.first) <= 0 && bytes.Compare(s.last, r.To) < 0 {
			s.hidden.Store(true)
		}
	}
	return err
}

func TestABadBlockOfChunksIsPassedUnlessItHidesStubs(t *testing.T) {
	for _, where := range []string{"local", "copied", "moved"} {
		t.Run(where, func(t *testing.T) {
			f := startArchived(t)
			if where == "local" {
				f.topic("t", func(t *catalog.Topic) { t.LocalRetention = new(catalog.Forever) })
			}
			if f.fill(); where == "moved" {
				f.advance(3 * time.Hour)
			}
			block, disk := badBlock{hidden: new(atomic.Bool)}, f.disk
			f.offline(func(s store.Store) {
				all := f.rowsOf(s, rows.Chunk)
				block.first, block.last = all[3].Key, all[4].Key
			})
			f.disk = brokertest.Reopening(func(ctx context.Context) (_ store.Store, err error) {
				opened := block
				opened.Store, err = disk.Open(ctx)
				return opened, err
			})
			f.open()
			_, _, err := f.ns.Logs.Read(t.Context(), "t", 0, 60, 1)
			equal(f.fixture, "passing the block", err == nil && block.hidden.Load(), where != "moved")
			switch where {
			case "local":
				f.wantLosses("offsets 60 to 99")
			case "copied":
				f.wantLosses()
				f.wantWholeLog()
			case "moved":
				f.wantLosses("--salvage")
				f.ok(f.ns.Logs.DeleteTopic(t.Context(), "t", false, nil))
				f.advance(time.Minute)
				f.wantLosses()
			}
		})
	}
}

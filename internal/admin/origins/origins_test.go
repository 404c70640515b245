package origins_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/admin/audit"
	"waybill/internal/admin/origins"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/global"
	"waybill/internal/store/pebble"
)

// site is a copy of the server "old", and stands in for the archive, where only that one has objects.
type site struct {
	*testing.T
	docs                           *global.Documents
	isRunning, isDeleted, isMarked bool
	isBeingRead                    bool
	heard, quietUntil, oldestPoint time.Time
	neededBytes                    int64
	looks                          chan struct{}
}

func newSite(t *testing.T) *site {
	db, err := pebble.Open("data", pebble.Options{FS: vfs.NewMem(), MemTableBytes: 1 << 20})
	s := &site{T: t}
	s.must(err)
	t.Cleanup(func() { _ = db.Close() })
	s.docs, err = global.Open(t.Context(), global.Config{Database: db})
	s.must(err)
	s.open("old", time.Hour)
	return s
}

func (s *site) must(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

func (s *site) open(id string, retention time.Duration) *origins.Registry {
	r, err := origins.Open(s.Context(), origins.Config{ID: id, Documents: s.docs, Archive: s, Retention: retention, Logger: slog.New(slog.DiscardHandler)})
	s.must(err)
	return r
}

func (s *site) replace(r *origins.Registry) error {
	_, err := r.Replace(s.Context(), "old", "ann", audit.ViaAPI)
	return err
}

// tendOnce ends Run in its first round, which it finishes.
func (s *site) tendOnce(r *origins.Registry) {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	s.looks = make(chan struct{}, 1)
	go func(looks chan struct{}) { <-looks; cancel() }(s.looks)
	r.Run(ctx)
}

func (s *site) Twins() []string {
	select {
	case s.looks <- struct{}{}:
	default:
	}
	return nil
}

func (s *site) Exists(_ context.Context, id string) (bool, error) {
	return id == "old" && !s.isDeleted, nil
}
func (s *site) Needed(context.Context, string) (int64, []string, error) {
	return s.neededBytes, nil, nil
}
func (s *site) MarkErased(context.Context, string, time.Time) error { s.isMarked = true; return nil }
func (s *site) Delete(context.Context, string) error                { s.isDeleted = true; return nil }
func (s *site) IsBeingRead() bool                                   { return s.isBeingRead }
func (s *site) ReachesBack(to time.Time) bool                       { return !s.oldestPoint.After(to) }
func (s *site) Cut(context.Context) error                           { s.oldestPoint = time.Now(); return nil }

func (s *site) LastHeard(context.Context, string) (at, quietUntil time.Time, _ error) {
	if s.isRunning {
		s.heard = s.heard.Add(time.Second)
	}
	return s.heard, s.quietUntil, nil
}

func TestSilenceDeletesNothingAndAnErasureSaysSo(t *testing.T) {
	s := newSite(t)
	earlier := time.Now().Add(-time.Second)
	r := s.open("new", 0)
	s.must(r.Reach(t.Context()))
	if notes := r.Unreached(time.Now()); s.isDeleted || !s.isMarked || len(notes) != 1 || !strings.Contains(notes[0], "origin replace old") {
		t.Errorf("deleted: %v, marked: %v, and the erasure says %q", s.isDeleted, s.isMarked, notes)
	}
	if notes := r.Unreached(earlier); len(notes) > 0 {
		t.Errorf("an erasure that the origin did itself says %q", notes)
	}
	s.must(s.replace(r))
	if s.tendOnce(r); !s.isDeleted || len(r.Unreached(time.Now())) > 0 || len(r.List()) > 0 {
		t.Errorf("replacing it did not finish the erasure: %+v", r.List())
	}
	if actions := audit.Global(s.docs.View(), func(string) bool { return true }); len(actions) != 2 || !strings.Contains(string(actions[1].Value), `"ann"`) {
		t.Errorf("the actions are %s", actions)
	}
}

func TestAnErasureWithoutTheArchiveSaysSoAndIsMarkedLater(t *testing.T) {
	s := newSite(t)
	r := origins.Unreachable("new", s.docs)
	s.must(r.Reach(t.Context()))
	doneAt := time.Now()
	if notes := r.Unreached(doneAt); len(notes) != 1 || !strings.Contains(notes[0], "--archive") || !errors.Is(s.replace(r), errs.ErrConflict) {
		t.Errorf("the erasure says %q", notes)
	}
	r = s.open("new", 0)
	if s.tendOnce(r); !s.isMarked || len(r.Unreached(doneAt)) != 1 {
		t.Errorf("marked: %v, and the erasure says %q", s.isMarked, r.Unreached(doneAt))
	}
}

func TestOnlyAnOriginThatStaysStoppedIsReplacedAndOnlyByTheServerThatWasTold(t *testing.T) {
	s := newSite(t)
	r := s.open("new", 0)
	if _, err := r.Replace(t.Context(), "new", "", ""); !errors.Is(err, errs.ErrNotFound) {
		t.Errorf("replacing itself gives %v", err)
	}
	s.isRunning = true
	if err := s.replace(r); !errors.Is(err, errs.ErrConflict) {
		t.Errorf("replacing one that runs gives %v", err)
	}
	s.isRunning, s.quietUntil = false, time.Now().Add(time.Hour)
	if err := s.replace(r); !errors.Is(err, errs.ErrConflict) {
		t.Errorf("replacing one that is seldom heard gives %v", err)
	}
	s.quietUntil = time.Time{}
	s.must(s.replace(r))
	s.heard = s.heard.Add(time.Second)
	if s.must(r.Reach(t.Context())); s.isDeleted || r.List()[0].Replaced {
		t.Error("an origin that ran again still counts as replaced")
	}
	s.must(s.replace(r))
	if s.must(s.open("a copy of the new", 0).Reach(t.Context())); s.isDeleted {
		t.Error("a copy of the replacement deleted the origin")
	}
}

func TestAReplacedOriginStaysWhileAnythingNeedsIt(t *testing.T) {
	s := newSite(t)
	r := s.open("new", time.Hour)
	s.must(s.replace(r))
	wantKept := func(why string) {
		t.Helper()
		if s.tendOnce(r); s.isDeleted || !strings.Contains(r.List()[0].Waiting, why) {
			t.Fatalf("it should wait for %q: %+v", why, r.List())
		}
	}
	s.neededBytes = 1
	wantKept("still copying")
	s.neededBytes = 0
	wantKept("kept until")
	r = s.open("new", 0)
	wantKept("older restore points")
	s.oldestPoint, s.isBeingRead = time.Now().Add(time.Second), true
	wantKept("running backup")
	s.isBeingRead = false
	if s.tendOnce(r); !s.isDeleted {
		t.Errorf("nothing needs it: %+v", r.List())
	}
}

func TestAnErasureWaitsForTheObjectsOfAReplacedOrigin(t *testing.T) {
	s := newSite(t)
	r := s.open("new", time.Hour)
	s.must(s.replace(r))
	s.neededBytes = 1
	if err := r.Reach(t.Context()); err == nil || s.isDeleted {
		t.Errorf("while the log is being copied it gives %v", err)
	}
	s.neededBytes = 0
	if s.must(r.Reach(t.Context())); !s.isDeleted || s.oldestPoint.IsZero() {
		t.Errorf("deleted: %v, and the restore points reach back to %v", s.isDeleted, s.oldestPoint)
	}
}

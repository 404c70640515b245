package server

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"waybill/internal/store/archive"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/archive/faulty"
	"waybill/internal/store/continuous"
)

func TestAStoreKeepsToItsArchiveUnlessThatHasMovedOrItIsTold(t *testing.T) {
	t.Parallel()
	ctx, s3, dir := t.Context(), archivetest.Start(t), t.TempDir()
	// run starts and stops a server, once it has a restore point.
	run := func(prefix string, edits ...func(*Settings)) error {
		settings := backedUpSettings(t, s3)
		settings.Data, settings.Archive = dir, archivetest.URL+"/"+prefix
		for _, edit := range edits {
			edit(settings)
		}
		s, err := Start(ctx, settings)
		if err != nil {
			return err
		}
		for deadline := time.Now().Add(time.Minute); s.backup != nil && s.backup.Status().Oldest.IsZero(); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Errorf("no restore point came in %s", prefix)
				break
			}
		}
		return s.Close()
	}
	leaving := func(prefix string) func(*Settings) {
		return func(s *Settings) { s.PreviousArchive = archivetest.URL + "/" + prefix }
	}
	wantOneServer := func(prefix string) {
		t.Helper()
		bucket, err := archive.Open(ctx, archivetest.URL+"/"+prefix, s3.Access)
		succeed(t, err)
		if servers, err := continuous.Servers(ctx, bucket); err != nil || len(servers) != 1 {
			t.Errorf("%s has the servers %+v, %v", prefix, servers, err)
		}
	}
	succeed(t, run("right"))
	before := slices.Sorted(maps.Keys(s3.Objects()))

	err := run("typo")
	wantError(t, err, "has none of its objects")
	wantError(t, err, "--previous-archive "+archivetest.URL+"/right/")
	wantError(t, err, "keeps whatever is later erased")
	wantError(t, run("typo", leaving("other")), "has none of its objects")
	s3.Set(faulty.Down)
	wantError(t, run("typo"), "cannot be read")
	s3.Set(faulty.None)
	succeed(t, run("typo", func(s *Settings) { s.NoOutbound = true }))
	if after := slices.Sorted(maps.Keys(s3.Objects())); !slices.Equal(before, after) {
		t.Errorf("the objects were %q, and are %q", before, after)
	}
	succeed(t, run("right/"))
	wantOneServer("right")

	for name, content := range s3.Objects() {
		succeed(t, s3.Direct.Put(ctx, strings.Replace(name, "right/", "moved/", 1), content))
	}
	succeed(t, run("moved"))
	wantOneServer("moved")
	wantError(t, run("right"), "it has left")

	succeed(t, run("new", leaving("moved")))
	wantError(t, run("typo", leaving("moved")), "has none of its objects")
}

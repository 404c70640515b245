package backup_test

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"waybill/client"
)

// lost is a server that was killed with some of its log in the archive.
func lost(t *testing.T, prepare func(*site)) (_ *site, published []string) {
	s := start(t)
	published = s.publish("order", 1000)
	s.awaitArchived()
	prepare(s)
	s.catchUp()
	s.server.Kill()
	return s, published
}

func (s *site) run(args ...string) string {
	s.Helper()
	out, err := s.server.Run(s.Context(), args...)
	s.must(err)
	s.Logf("waybill %s\n%s", strings.Join(args, " "), out)
	return out
}

func (s *site) wantRefusal(words string, args ...string) (out string) {
	s.Helper()
	cmd, err := s.server.Command(s.Context(), args...)
	s.must(err)
	printed, err := cmd.CombinedOutput()
	out = string(printed)
	if s.Logf("waybill %s\n%s", strings.Join(args, " "), out); err == nil || !strings.Contains(out, words) {
		s.Fatalf("it should have failed with %q", words)
	}
	return out
}

func (s *site) origin() client.Origin {
	s.Helper()
	origins, err := s.client.Origins(s.Context())
	if s.must(err); len(origins) != 1 {
		s.Fatalf("the origins are %+v", origins)
	}
	return origins[0]
}

// eraseAndReplace erases an event on a copy whose origin is lost, and then has the erasure reach that too.
func (s *site) eraseAndReplace(published []string, before string) {
	erased, id := published[7], s.origin().ID
	objects := s.objects(id + "/")
	erasure := s.erase(erased)
	if out := s.run("erase", "--id", erasure.ID); !strings.Contains(out, "waybill origin replace "+id) {
		s.Error("the erasure does not say how to finish it")
	}
	if left := s.objects(id + "/"); len(objects) == 0 || !slices.Equal(left, objects) {
		s.Fatalf("the silent origin had %q, and has %q", objects, left)
	}
	s.wantRefusal("a copy of that server erased", "restore", "--dry-run", "--at", before)
	if out := s.run("restore", "--dry-run", "--from", id, "--json"); !strings.Contains(out, "erased_at") {
		s.Error("a restore of the origin by name does not tell of the erasure")
	}

	s.run("origin", "list")
	s.run("origin", "replace", id, "--yes")
	s.eventually("the erasure reached the origin", func() bool {
		erasure, err := s.client.Erasure(s.Context(), erasure.ID)
		s.must(err)
		return len(erasure.Unreached) == 0
	})
	if holders, left := s.holders(erased), s.objects(id+"/"); len(holders)+len(left) > 0 {
		s.Errorf("the event is still in %q, and the origin has %q", holders, left)
	}
	if out := s.run("actions"); !strings.Contains(out, "replace") {
		s.Error("the replacement is not recorded")
	}
	s.wantLog(slices.Delete(slices.Clone(published), 7, 8))
}

func TestAnErasureReachesALostOriginOnlyOnceThatIsReplaced(t *testing.T) {
	t.Parallel()
	s, published := lost(t, func(*site) {})
	before := now()
	replacement := s.restored(asReplacement)
	replacement.eraseAndReplace(published, before)
	replacement.server.Kill()
	s.restored(asTrial).wantLog(slices.Delete(published, 7, 8))
}

func TestASalvagedDirectoryIsACopyLikeAnyOther(t *testing.T) {
	t.Parallel()
	s, published := lost(t, func(*site) {})
	before, dir := now(), filepath.Join(t.TempDir(), "salvaged")
	s.run("check", "--salvage", dir)
	salvaged, options := *s, s.server.Options
	options.Flags = []string{"--data", dir}
	salvaged.serve(options)
	salvaged.eraseAndReplace(published, before)
}

func TestTheArchiveRestoresIntoPostgreSQL(t *testing.T) {
	t.Parallel()
	s, published := lost(t, func(*site) {})
	before := now()
	url, err := postgres.NewDatabase(t.Context())
	s.must(err)
	s.server.Options.Store = url
	s.run("restore")
	s.run("check")
	restored := *s
	restored.serve(s.server.Options)
	restored.wantLog(published)
	restored.eraseAndReplace(published, before)
	s.run("check")
}

func TestStoredUsersAreRestoredIntoEitherStore(t *testing.T) {
	t.Parallel()
	var admin client.User
	s, published := lost(t, func(s *site) {
		var err error
		admin, err = s.client.PutUser(t.Context(), client.User{Name: "ann", Namespace: "*", Roles: []string{"admin"}})
		s.must(err)
		s.logIn(admin)
	})
	wantUser := func(restored *site) {
		t.Helper()
		if _, err := restored.client.Topic(t.Context(), topic); client.StatusOf(err) != http.StatusUnauthorized {
			t.Errorf("a stranger gets %v", err)
		}
		restored.logIn(admin)
		restored.wantLog(published)
	}
	wantUser(s.restored(asTrial))

	url, err := postgres.NewDatabase(t.Context())
	s.must(err)
	s.server.Options.Store = url
	s.run("restore")
	s.serve(s.server.Options)
	wantUser(s)
}

func TestOneRestoredNamespaceRemembersItsOrigin(t *testing.T) {
	t.Parallel()
	s, published := lost(t, func(*site) {})
	part := s.restored(asReplacement, "--namespace", "default")
	id := part.origin().ID
	if erasure := part.erase(published[7]); len(erasure.Unreached) != 1 {
		t.Errorf("the erasure is %+v", erasure)
	}
	part.wantRefusal("only some namespaces", "origin", "replace", id, "--yes")
}

func TestALostObjectOfTheLogIsNamedByARestoreAndByTheCopy(t *testing.T) {
	t.Parallel()
	s, _ := lost(t, func(*site) {})
	s.run("restore", "--list")
	s.run("restore", "--dry-run")
	object := s.objects("/log/")[0]
	s.must(s.bucket.Put(t.Context(), object, []byte("cut short")))
	s.wantRefusal("lacks 1 of", "restore", "--dry-run")
	s.must(s.bucket.Delete(t.Context(), object))
	dir := filepath.Join(t.TempDir(), "restored")
	if out := s.wantRefusal("was restored, but it lacks 1 of", "restore", "--data", dir); !strings.Contains(out, object) {
		t.Errorf("the restore does not name %s", object)
	}

	options := s.server.Options
	options.Flags = []string{"--data", dir, asTrial}
	s.serve(options)
	s.eventually("the copy raised an alert", func() bool {
		alerts, err := s.client.Alerts(t.Context())
		s.must(err)
		return slices.ContainsFunc(alerts, func(a client.Alert) bool { return a.Subject == "origin "+s.origin().ID })
	})
}

package backup_test

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"waybill/client"
)

// spoil changes an event's bytes in the bulk files, and reports whether they had it.
func (s *site) spoil(name string) (found bool) {
	paths, err := filepath.Glob(filepath.Join(s.server.DataDir, "*.bulk"))
	s.must(err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		s.must(err)
		if at := bytes.Index(content, bodyOf(name)); at >= 0 {
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			s.must(err)
			_, err = file.WriteAt([]byte("!"), int64(at))
			s.must(errors.Join(err, file.Close()))
			found = true
		}
	}
	return found
}

func (s *site) hasDamageAlert(words string) bool {
	alerts, err := s.client.Alerts(s.Context())
	s.must(err)
	return slices.ContainsFunc(alerts, func(a client.Alert) bool { return a.Kind == "backup_failing" && strings.Contains(a.Detail, words) })
}

// damaged is a server with a chunk on its disk that no read has yet found to be damaged. Its last event is in another.
func damaged(t *testing.T) (_ *site, published []string) {
	s := start(t)
	s.must(s.client.Do(t.Context(), http.MethodPut, "/v1/topics/"+topic, map[string]any{"local_retention": "forever"}, nil))
	published = s.publish("order", 300)
	// An erasure has the key index read the log, and then takes a snapshot.
	s.erase("nobody")
	if !slices.ContainsFunc(published, s.spoil) {
		t.Fatal("no event is in a bulk file")
	}
	return s, published
}

func TestASnapshotTakesADamagedChunkFromTheOneBefore(t *testing.T) {
	t.Parallel()
	s, published := damaged(t)
	last := len(published) - 1
	s.erase(published[last])
	s.eventually("the damage was an alert", func() bool { return s.hasDamageAlert("has them whole") })
	s.server.Kill()
	if holders := s.holders(published[last]); len(holders) > 0 {
		t.Errorf("the erased event is still in %q", holders)
	}
	s.restored(asTrial).wantLog(published[:last])
}

func TestASnapshotThatLacksAChunkSaysSo(t *testing.T) {
	t.Parallel()
	s, _ := damaged(t)
	for _, part := range s.objects("/parts/") {
		s.must(s.bucket.Delete(t.Context(), part))
	}
	s.erase("nobody")
	s.eventually("the damage was an alert", func() bool { return s.hasDamageAlert("lacks them") })
	s.server.Kill()
	dir := filepath.Join(t.TempDir(), "restored")
	s.wantRefusal("damaged on the server's disk", "restore", "--data", dir)
	if out := s.run("check", "--data", dir, "--salvage", dir+"-salvaged"); !strings.Contains(out, "The events at offsets") {
		t.Error("a salvage does not name the lost events")
	}
}

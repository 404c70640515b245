package backup_test

import (
	"bytes"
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
			content[at], found = '!', true
			s.must(os.WriteFile(path, content, 0o600))
		}
	}
	return found
}

func (s *site) awaitDamageAlert(words string) {
	s.Helper()
	s.eventually("an alert said: "+words, func() bool {
		alerts, err := s.client.Alerts(s.Context())
		s.must(err)
		return slices.ContainsFunc(alerts, func(a client.Alert) bool { return a.Kind == "backup_failing" && strings.Contains(a.Detail, words) })
	})
}

func TestSnapshotsGetPastADamagedChunk(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.must(s.client.Do(t.Context(), http.MethodPut, "/v1/topics/"+topic, map[string]any{"local_retention": "forever"}, nil))
	published := s.publish("order", 300)
	s.catchUp()
	s.must(s.server.Stop())
	if !slices.ContainsFunc(published, s.spoil) {
		t.Fatal("no event is in a bulk file")
	}
	s.server.Options.Settings = strings.Replace(s.server.Options.Settings, "backup: {", "backup: {retention: 8s, ", 1)
	s.must(s.server.Restart(t.Context()))
	s.awaitDamageAlert("has them whole")
	s.server.Kill()
	s.restored(asTrial).wantLog(published)

	s.must(s.server.Restart(t.Context()))
	s.awaitDamageAlert("lacks them")
	s.server.Kill()
	dir := filepath.Join(t.TempDir(), "restored")
	s.wantRefusal("damaged on the server's disk", "restore", "--data", dir)
	if out := s.run("check", "--data", dir, "--salvage", dir+"-salvaged"); !strings.Contains(out, "The events at offsets") {
		t.Error("a salvage does not name the lost events")
	}
}

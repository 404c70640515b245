package archive_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

func (s *site) run(args ...string) string {
	s.Helper()
	out, err := s.server.Run(s.Context(), args...)
	s.must(err)
	return out
}

func (s *site) wantRefusal(saying string, args ...string) {
	s.Helper()
	if _, err := s.server.Run(s.Context(), args...); err == nil || !strings.Contains(err.Error(), saying) {
		s.Fatalf("%q gives %v, want a refusal that says %q", args, err, saying)
	}
}

func (s *site) archiveURL() string { return strings.TrimSuffix(s.bucket.String(), "/") }

// lose deletes the object that has an event, and returns its URL and how many events it had.
func (s *site) lose(n int) (url string, events int) {
	for _, name := range s.objects() {
		if content, _ := s.bucket.Get(s.Context(), name, 32<<20, nil); bytes.Contains(content, body(n)) {
			s.must(s.bucket.Delete(s.Context(), name))
			return s.bucket.String() + name, bytes.Count(content, []byte("<event ")) / 256
		}
	}
	s.Fatalf("no object has event %d", n)
	return "", 0
}

// spoil flips a bit of an event in the store of a stopped server.
func (s *site) spoil(n int) {
	mark, flipped := body(n)[:64], int64(0)
	if url := s.server.Options.Store; url != "" {
		conn, err := pgx.Connect(s.Context(), url)
		s.must(err)
		defer conn.Close(s.Context())
		result, err := conn.Exec(s.Context(), "UPDATE waybill_rows SET value = set_byte(value, position($1::bytea in value), 0) WHERE position($1::bytea in value) > 0", mark)
		s.must(err)
		flipped = result.RowsAffected()
	}
	paths, _ := filepath.Glob(filepath.Join(s.server.DataDir, "*.bulk"))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		s.must(err)
		if at := bytes.Index(content, mark); at >= 0 {
			content[at] ^= 4
			s.must(os.WriteFile(path, content, 0o600))
			flipped++
		}
	}
	if flipped != 1 {
		s.Fatalf("event %d is stored %d times", n, flipped)
	}
}

// wantEvents stops the server, whose store must pass its check. It may also hold the events of alerts.
func (s *site) wantEvents(count int) {
	s.Helper()
	s.must(s.server.Stop())
	var report struct{ Namespaces []struct{ Events int } }
	s.must(json.Unmarshal([]byte(s.run("check", "--json")), &report))
	const mostAlerts = 8 // fewer than any chunk's events
	got := 0
	for _, namespace := range report.Namespaces {
		got += namespace.Events
	}
	if got < count || got > count+mostAlerts {
		s.Fatalf("the store has %d events, want %d", got, count)
	}
}

func (s *site) awaitAlert(pattern string) (match []string) {
	s.Helper()
	s.eventually("an alert says "+pattern, func() bool {
		alerts, _ := s.client.Alerts(s.Context())
		match = regexp.MustCompile(pattern).FindStringSubmatch(fmt.Sprint(alerts))
		return match != nil
	})
	return match
}

func TestALostObjectIsWrittenOffOnlyByAnOperator(t *testing.T) {
	onBothStores(t, func(s *site) {
		s.publish()
		s.publish()
		s.awaitArchived()
		s.must(s.server.Stop())
		url, lost := s.lose(400)
		s.restart()
		s.beginReplay()
		s.eventually("the archive is said to fail", func() bool { return s.metric("archive_up") == 0 })
		s.wantLiveTraffic()

		s.wantRefusal("--yes", "archive", "write-off", url)
		if out := s.run("archive", "write-off", url, "--dry-run"); !strings.Contains(out, "topic log, partition 0") || s.metric("archive_up") != 0 {
			s.Fatalf("a dry run says %s", out)
		}
		s.run("archive", "write-off", url, "--yes")
		if out := s.run("actions", "--json"); strings.Count(out, url) != 1 {
			s.Errorf("the actions are %s", out)
		}
		s.awaitAlert("was written off")
		s.eventually("the replay has passed the gap", func() bool {
			sub, err := s.client.Subscription(s.Context(), "replayed")
			return err == nil && sub.Stats.Pending == int64(s.events-lost)
		})
		s.run("backup", filepath.Join(s.TempDir(), "backup"))
		s.wantEvents(s.events - lost + 5)
	})
}

func TestADamagedChunkIsMendedFromItsCopyOrWrittenOff(t *testing.T) {
	onBothStores(t, func(s *site) {
		s.retainLocally(time.Hour)
		s.publish()
		s.awaitArchived()
		s.must(s.server.Stop())
		s.spoil(100)
		s.restart()
		s.wantWholeLog()
		s.must(s.server.AwaitLog(s.Context(), "written again from its copy"))
		s.wantEvents(s.events)

		s.spoil(400) // It is in no object yet.
		s.restart()
		s.beginReplay()
		offsets := s.awaitAlert(`offsets (\d+) to (\d+) of topic log`)
		first, _ := strconv.Atoi(offsets[1])
		last, _ := strconv.Atoi(offsets[2])
		if first > 400 || last < 400 || last-first > 64 {
			s.Errorf("offsets %d to %d are lost", first, last)
		}
		s.wantEvents(s.events - (last - first + 1))
	})
}

func TestASalvageReadsTheArchiveAndPassesALostObjectOnlyIfTold(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	s.publish()
	s.publish()
	s.awaitArchived()
	s.must(s.server.Stop())
	original := s.server.DataDir
	salvage := func(archive string, flags ...string) []string {
		s.server.DataDir = filepath.Join(t.TempDir(), "salvaged")
		return append([]string{"check", "--data", original, "--salvage", s.server.DataDir, "--archive", archive}, flags...)
	}
	s.wantRefusal("--write-off", salvage(s.archiveURL()+"-mistaken")...)
	s.wantRefusal("wrong bucket or prefix", salvage(s.archiveURL()+"-mistaken", "--write-off")...)
	if out := s.run(salvage(s.archiveURL())...); !strings.Contains(out, "Nothing was lost") {
		t.Errorf("the salvage says %s", out)
	}
	whole := s.server.DataDir

	url, lost := s.lose(400)
	s.wantRefusal(url, salvage(s.archiveURL())...)
	if out := s.run(salvage(s.archiveURL(), "--write-off")...); !strings.Contains(out, url) || !strings.Contains(out, "of topic log, partition 0 are lost") {
		t.Errorf("the salvage says %s", out)
	}
	s.wantEvents(s.events - lost)

	s.server.DataDir = whole
	s.restart()
	s.wantWholeLog()
}

func TestASalvageTakesADamagedChunkFromItsCopy(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	s.retainLocally(time.Hour)
	s.publish()
	s.awaitArchived()
	s.must(s.server.Stop())
	s.spoil(100)
	target := filepath.Join(t.TempDir(), "salvaged")
	if out := s.run("check", "--salvage", target, "--archive", s.archiveURL()); !strings.Contains(out, "Nothing was lost") {
		t.Errorf("the salvage says %s", out)
	}
	s.server.DataDir = target
	s.restart()
	s.wantWholeLog()
}

package archive_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/internal/store/archive/faulty"
	"waybill/interop/harness"
)

func TestAMisbehavingArchiveLosesNothingAndHoldsUpNoLiveTraffic(t *testing.T) {
	onBothStores(t, func(s *site) {
		s.publish()
		s.awaitArchived()
		s.restart() // The caches are now empty.
		for _, fault := range faulty.Faults {
			s.front.Set(fault)
			s.publish()
			if fault == faulty.Down {
				s.beginReplay()
			}
			if got := s.fetch(time.Second); got > 0 && fault != faulty.WrongWrites {
				s.Fatalf("%d events were read from an archive that is %s", got, fault)
			}
			s.wantLiveTraffic()
		}
		s.front.Set(faulty.None)
		s.front.Delay(200 * time.Millisecond)
		s.wantLiveTraffic()
		s.finishReplay()
		s.front.Delay(0)
		s.awaitArchived()
		s.restart()
		s.wantWholeLog()
		s.check()
	})
}

// killAt kills the server when it makes such a request about an object, which is then served or not.
func (s *site) killAt(method string, ranged bool, fault faulty.Fault, provoke func()) {
	armed, killed := make(chan struct{}), make(chan struct{})
	kill := sync.OnceFunc(func() { <-armed; s.server.Kill(); close(killed) })
	s.front.Choose(func(r *http.Request) faulty.Fault {
		if r.Method != method || !isLogObject(r.URL.Path) || ranged != (r.Header.Get("Range") != "") {
			return faulty.None
		}
		kill()
		return fault
	})
	provoke()
	close(armed)
	select {
	case <-killed:
	case <-time.After(patience):
		s.Fatalf("the server made no %s request", method)
	}
	s.front.Set(faulty.None)
}

func TestAKillAtEachStepOfAMoveLosesNothingAndLeavesNoOrphan(t *testing.T) {
	onBothStores(t, func(s *site) {
		s.killAt(http.MethodPut, false, faulty.Down, s.publish) // noted, and not stored
		s.restart()
		s.awaitArchived()
		s.killAt(http.MethodGet, false, faulty.None, s.publish)    // stored, and not verified
		s.killAt(http.MethodDelete, false, faulty.Down, s.restart) // that one's orphan, not yet deleted
		s.restart()
		s.awaitArchived()
		s.retainLocally(time.Hour)
		s.publish()
		s.awaitArchived()
		s.killAt(http.MethodGet, true, faulty.None, func() { s.retainLocally(0) }) // verified, and still local
		s.restart()
		s.awaitArchived()
		s.eventually("no object is an orphan", func() bool { return float64(len(s.objects())) == s.metric("archive_objects") })
		s.restart() // moved
		s.wantWholeLog()
		s.check()
	})
}

func TestErasureReachesObjectsAndABackupNeedsNone(t *testing.T) {
	onBothStores(t, func(s *site) {
		s.publish()
		s.awaitArchived()
		file := filepath.Join(s.TempDir(), "backup")
		_, err := s.server.Run(s.Context(), "backup", file)
		s.must(err)

		archived := func(n int) bool {
			return slices.ContainsFunc(s.objects(), func(name string) bool {
				content, _ := s.bucket.Get(s.Context(), name, 32<<20, nil)
				return bytes.Contains(content, body(n))
			})
		}
		if !archived(7) {
			s.Fatal("the event is not in the archive")
		}
		erasure, err := s.client.Erase(s.Context(), client.ErasureRequest{Key: "7"})
		s.must(err)
		s.eventually("the erasure is done", func() bool {
			now, err := s.client.Erasure(s.Context(), erasure.ID)
			return err == nil && now.State == "done"
		})
		if erased, other := archived(7), archived(100); erased || !other {
			s.Errorf("the archive has the erased event: %v; another of the same object: %v", erased, other)
		}

		restored := harness.StartForTest(s, harness.Options{})
		s.must(restored.Stop())
		s.must(os.RemoveAll(restored.DataDir))
		_, err = restored.Run(s.Context(), "restore", file)
		s.must(err)
		s.must(restored.Restart(s.Context()))
		s.attach(restored)
		s.wantWholeLog()
	})
}

func TestACopiedDirectoryLeavesTheOriginalsObjectsAlone(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	s.publish()
	s.awaitArchived()
	s.must(s.server.Stop())
	original, before := s.server, s.objects()
	options := original.Options
	options.Flags = []string{"--data", filepath.Join(t.TempDir(), "copy")}
	s.must(os.CopyFS(options.Flags[1], os.DirFS(original.DataDir)))
	s.attach(harness.StartForTest(t, options))
	s.awaitArchived()
	s.wantWholeLog()
	erasure, err := s.client.Erase(s.Context(), client.ErasureRequest{Key: "7"})
	s.must(err)
	s.eventually("the copy has erased a key", func() bool {
		now, err := s.client.Erasure(s.Context(), erasure.ID)
		return err == nil && now.State == "done"
	})
	if after := s.objects(); slices.ContainsFunc(before, func(name string) bool { return !slices.Contains(after, name) }) {
		t.Errorf("the original had %q, and the bucket has %q", before, after)
	}
	s.attach(original)
	s.restart()
	s.wantWholeLog()
}

func TestKafkasLocalRetentionCountsOnlyWithRemoteStorage(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	conn, err := kgo.NewClient(kgo.SeedBrokers(s.server.Kafka), kgo.DisableClientMetrics())
	s.must(err)
	defer conn.Close()
	admin := kadm.NewClient(conn)
	_, err = admin.CreateTopic(t.Context(), 1, 1, map[string]*string{"local.retention.ms": new("60000")}, "k")
	s.must(err)
	for _, step := range []struct{ set, want string }{
		{"segment.ms=1000", "none"}, {"remote.storage.enable=true", "1m0s"}, {"local.retention.ms=5000", "5s"}, {"remote.storage.enable=false", "none"},
	} {
		name, value, _ := strings.Cut(step.set, "=")
		altered, err := admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, "k")
		s.must(err)
		s.must(altered[0].Err)
		topic, err := s.client.Topic(t.Context(), "k")
		s.must(err)
		got := "none"
		if topic.LocalRetention != nil {
			got = time.Duration(*topic.LocalRetention).String()
		}
		if got != step.want {
			t.Errorf("after %s, local_retention is %s, want %s", step.set, got, step.want)
		}
	}
}

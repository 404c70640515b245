package backup_test

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/store/archive/faulty"
)

func TestARestoreAtATimeUndoesADeletion(t *testing.T) {
	t.Parallel()
	s := start(t)
	published := s.publish("early", 1000)
	s.awaitArchived()
	at := now()
	s.publish("late", 10)
	s.must(s.client.Do(t.Context(), http.MethodDelete, "/v1/topics/"+topic, nil, nil))
	// But for the restore points, the topic's objects would be deleted in this time.
	time.Sleep(20 * time.Second)
	s.server.Kill()

	objects := s.objects("")
	trial := s.restored(asTrial, "--at", at)
	trial.wantLog(published)
	if status, err := trial.server.Run(t.Context(), "status"); err != nil || !strings.Contains(status, "Outbound traffic is off") {
		t.Errorf("the status is %q, %v", status, err)
	}
	if s.must(trial.server.Stop()); !slices.Equal(s.objects(""), objects) {
		t.Error("a server with --no-outbound changed the archive")
	}
	if _, err := s.restored(asTrial).client.Topic(t.Context(), topic); client.StatusOf(err) != http.StatusNotFound {
		t.Errorf("at the latest moment, the deleted topic gives %v", err)
	}
	for _, flags := range [][]string{{"--list"}, {"--dry-run", "--at", "1s"}} {
		out, err := s.server.Run(t.Context(), append([]string{"restore"}, flags...)...)
		s.must(err)
		t.Log(out)
	}
}

func (s *site) holders(name string) []string {
	return slices.DeleteFunc(s.objects(""), func(object string) bool {
		content, _ := s.bucket.Get(s.Context(), object, 64<<20, nil) // It may have been deleted since the list.
		return !bytes.Contains(content, []byte("<"+name+">"))
	})
}

func TestNoRestoreBringsBackWhatWasErased(t *testing.T) {
	t.Parallel()
	s := start(t)
	published := s.publish("order", 1000)
	s.awaitArchived()
	at, erased := now(), published[7]
	if s.catchUp(); len(s.holders(erased)) < 2 {
		t.Fatalf("the event should be in the log's objects and in the backup, and is in %q", s.holders(erased))
	}
	s.erase(erased)
	s.server.Kill()

	if holders := s.holders(erased); len(holders) > 0 {
		t.Errorf("the event is still in %q", holders)
	}
	if _, err := s.restore("--at", at); err == nil || !strings.Contains(err.Error(), "no restore point") {
		t.Errorf("a restore to before the erasure gives %v", err)
	}
	s.restored(asTrial).wantLog(slices.Delete(published, 7, 8))
}

func TestACopyOnTheSamePrefixLeavesTheOriginalWhole(t *testing.T) {
	t.Parallel()
	s := start(t)
	published := s.publish("order", 1000)
	s.awaitArchived()
	s.catchUp()
	at, objects := now(), s.objects("")
	careless := s.restored(asReplacement)
	careless.erase(published[7])
	careless.wantRefusal("is running", "origin", "replace", careless.origin().ID, "--yes")
	s.must(careless.server.Stop())

	left := s.objects("")
	if lost := slices.DeleteFunc(objects, func(name string) bool { return slices.Contains(left, name) }); len(lost) > 0 {
		t.Errorf("the original lost %q", lost)
	}
	s.publish("later", 1)
	s.catchUp()
	s.restored(asTrial, "--at", at).wantLog(published)
}

func TestAMisbehavingArchiveShowsAsLagAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := start(t)
	var published []string
	isAlerting := func() bool {
		alerts, err := s.client.Alerts(t.Context())
		s.must(err)
		return slices.ContainsFunc(alerts, func(a client.Alert) bool { return a.Kind == "backup_lag" })
	}
	for _, fault := range faulty.Faults {
		s.front.Set(fault)
		published = append(published, s.publish(string(fault), 1)...)
		confirmed := time.Now()
		// This is more than memory holds.
		published = append(published, s.publish(string(fault)+" and more", 800)...)
		if fault == faulty.Down {
			s.eventually("the lag was an alert", isAlerting)
		}
		if least := time.Since(confirmed); s.lag() < least {
			t.Errorf("%s: the lag is %v, and nothing has been stored for %v", fault, s.lag(), least)
		}
		s.front.Set(faulty.None)
		s.catchUp()
	}
	s.front.Delay(500 * time.Millisecond)
	published = append(published, s.publish("slow", 200)...)
	s.catchUp()
	s.front.Delay(0)
	s.eventually("the alert resolved", func() bool { return !isAlerting() })
	s.server.Kill()

	var requests atomic.Int64
	s.front.Choose(func(r *http.Request) faulty.Fault {
		if n := requests.Add(1); n%7 == 0 && !r.URL.Query().Has("list-type") {
			return []faulty.Fault{faulty.Down, faulty.Throttling, faulty.CutReplies, faulty.WrongBytes}[n/7%4]
		}
		return faulty.None
	})
	s.restored(asTrial).wantLog(published)
}

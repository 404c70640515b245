package release

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/harness"
)

var pagesToLoadSeries = regexp.MustCompile(`\nwaybill_pages_to_load\{namespace="default"\} (\d+)\n`)

func (s *site) pagesToLoad() int {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.server.URL()+"/metrics", nil)
	must(s.t, err)
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(s.t, err)
	found := pagesToLoadSeries.FindSubmatch(text)
	if found == nil {
		s.t.Fatalf("no series of the pages to load in:\n%s", text)
	}
	left, err := strconv.Atoi(string(found[1]))
	must(s.t, err)
	return left
}

func TestADeepBacklogOfTheReleaseIsParkedThroughCrashes(t *testing.T) {
	t.Parallel()
	const records, keys, batch, pageRecords, crashes = 400_000, 3001, 5000, 128, 4
	ctx, deadline := t.Context(), time.Now().Add(5*time.Minute)
	w := harness.StartForTest(t, harness.Options{Program: released(t).Program})
	s := newSite(t, w)
	s.do(http.MethodPut, "topics/parcels", object{"partitions": 4})
	s.do(http.MethodPut, "subscriptions/warehouse", object{"bindings": []object{{"topic": "parcels"}}, "lease": "1h"})
	for first := 0; first < records; first += batch {
		events := make([]client.Event, batch)
		for i := range events {
			events[i] = client.Event{Key: strconv.Itoa((first + i) % keys), Body: fmt.Append(nil, first+i)}
		}
		_, err := s.api.PublishBatch(ctx, "parcels", events)
		must(t, err)
	}
	dead, err := s.api.Receive(ctx, "warehouse", client.ReceiveOptions{Max: 1})
	must(t, err)
	_, err = s.api.Nack(ctx, "warehouse", client.Failure{Class: client.InvalidPayload}, dead[0].Receipt)
	must(t, err)
	w.Kill()

	w.Options.Program, w.Options.Settings = "", "window: 2000\n"
	awaitFewerThan := func(pages int) int {
		for ; time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if left := s.pagesToLoad(); left < pages {
				return left
			}
		}
		t.Fatalf("%d pages or more are still to load", pages)
		return 0
	}
	left := records / pageRecords
	for crash := range crashes {
		must(t, w.Restart(ctx))
		// More than a window's worth, so that each life parks some.
		left = awaitFewerThan(left - 100)
		w.Kill()
		if t.Logf("crash %d came with %d pages to load", crash, left); left == 0 && crash == 0 {
			t.Fatal("the migration was over before the first crash")
		}
		if s.run("check"); left <= 100 {
			break
		}
	}
	must(t, w.Restart(ctx))
	awaitFewerThan(1)

	const behind = (records - 1) / keys
	backlog, err := s.api.Backlog(ctx, "warehouse")
	must(t, err)
	want(t, "the waits", backlog.ByWait, map[string]int64{"worker": keys - 1, "key": records - keys})
	want(t, "the blocked key", []any{backlog.BlockedKeys[0].Head.Key, backlog.BlockedKeys[0].Waiting}, []any{"0", int64(behind)})

	s.run("dead", "redrive", "warehouse", "--all")
	var delivered [keys]int
	for total := 0; total < records; {
		got, err := s.api.Receive(ctx, "warehouse", client.ReceiveOptions{Max: 1000, Wait: client.Duration(20 * time.Second)})
		if err != nil || len(got) == 0 || time.Now().After(deadline) {
			t.Fatalf("deliveries ended after %d: %v", total, err)
		}
		receipts := make([]string, len(got))
		for i, d := range got {
			key, _ := strconv.Atoi(d.Key)
			if next := strconv.Itoa(delivered[key]*keys + key); string(d.Body) != next {
				t.Fatalf("key %d gave %s, want %s", key, d.Body, next)
			}
			delivered[key]++
			receipts[i] = d.Receipt
		}
		_, err = s.api.Ack(ctx, "warehouse", receipts...)
		must(t, err)
		total += len(got)
	}
	s.receive("warehouse", 0)
	must(t, w.Stop())
	s.run("check")
}

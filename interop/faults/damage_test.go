package faults_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/interop/harness"
)

// rotting is a server whose one subscription has a backlog of numbered events.
type rotting struct {
	*testing.T
	*harness.Waybill
	client *client.Client
	events int
}

func startRotting(t *testing.T, settings string, batches, each, bodyBytes int) *rotting {
	t.Parallel()
	r := &rotting{T: t, Waybill: harness.StartForTest(t, harness.Options{Settings: "alerts: {interval: 100ms}\n" + settings})}
	var err error
	r.client, err = client.New(r.URL(), client.Options{RetryFor: 20 * time.Second})
	must(t, err)
	_, err = r.client.PutTopic(t.Context(), client.Topic{Name: "t"})
	must(t, err)
	_, err = r.client.PutSubscription(t.Context(), client.Subscription{Name: "s", Bindings: []client.Binding{{Topic: "t"}}})
	must(t, err)
	r.publish(batches, each, bodyBytes)
	return r
}

func (r *rotting) publish(batches, each, bodyBytes int) {
	r.events = batches * each
	for b := range batches {
		events := make([]client.Event, each)
		for i := range events {
			events[i].Body = fmt.Appendf(nil, "event-%06d%s", b*each+i, strings.Repeat(".", bodyBytes))
		}
		_, err := r.client.PublishBatch(r.Context(), "t", events)
		must(r.T, err)
	}
}

// flip changes one bit in the first file of a kind in which place finds one.
func (r *rotting) flip(pattern string, place func(content []byte) int) {
	paths, _ := filepath.Glob(filepath.Join(r.DataDir, pattern))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		must(r.T, err)
		if at := place(content); at >= 0 {
			content[at] ^= 4
			must(r.T, os.WriteFile(path, content, 0o600))
			return
		}
	}
	r.Fatalf("nothing to flip in %v", paths)
}

func inEvent(n int) func([]byte) int {
	return func(content []byte) int { return bytes.Index(content, fmt.Appendf(nil, "event-%06d", n)) }
}

func numberOf(body []byte) int {
	n, _ := strconv.Atoi(string(body[6:12]))
	return n
}

// drain acks until nothing is pending, and returns the events' numbers in order.
func (r *rotting) drain() (numbers []int) {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	for {
		got, err := r.client.Receive(ctx, "s", client.ReceiveOptions{Max: 500, Lease: client.Duration(5 * time.Second)})
		if client.IsRetryable(err) && ctx.Err() == nil { // The namespace is reloading.
			continue
		}
		must(r.T, err)
		var receipts []string
		for _, d := range got {
			numbers, receipts = append(numbers, numberOf(d.Body)), append(receipts, d.Receipt)
		}
		if len(got) > 0 {
			_, err = r.client.Ack(ctx, "s", receipts...)
			must(r.T, err)
			continue
		}
		sub, err := r.client.Subscription(ctx, "s")
		if must(r.T, err); sub.Stats.Pending == 0 {
			slices.Sort(numbers)
			return slices.Compact(numbers)
		}
	}
}

func (r *rotting) wantDeadLetters(count int, saying string) {
	r.Helper()
	found := 0
	for cursor := ""; ; {
		page, err := r.client.Records(r.Context(), "s", client.Filter{State: "dead_lettered"}, cursor, 500)
		must(r.T, err)
		for _, record := range page.Deliveries {
			if found++; !strings.Contains(fmt.Sprint(record.Attempts), saying) {
				r.Fatalf("a dead letter says %+v", record.Attempts)
			}
		}
		if cursor = page.Next; cursor == "" {
			break
		}
	}
	if found != count || count == 0 || count > r.events/4 {
		r.Fatalf("%d dead letters for %d missing deliveries of %d", found, count, r.events)
	}
}

func (r *rotting) wantAlert(saying string) {
	r.Helper()
	must(r.T, r.AwaitLog(r.Context(), "kind=data_damaged"))
	ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
	defer cancel()
	must(r.T, r.Await(ctx, func() error {
		alerts, err := r.client.Alerts(ctx)
		if !strings.Contains(fmt.Sprint(alerts), saying) {
			return fmt.Errorf("the alerts are %v (%w), want %q", alerts, err, saying)
		}
		return nil
	}))
}

// fetchAll reads the topic with a Kafka consumer, which must meet no error.
func (r *rotting) fetchAll() (numbers []int) {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(r.Kafka), kgo.ConsumeTopics("t"), kgo.DisableClientMetrics())
	must(r.T, err)
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	for len(numbers) == 0 || numbers[len(numbers)-1] < r.events-1 {
		fetches := consumer.PollFetches(ctx)
		must(r.T, fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { numbers = append(numbers, numberOf(record.Value)) })
	}
	return numbers
}

// missingRange fails unless the numbers lack exactly one run.
func (r *rotting) missingRange(numbers []int) (first, last int) {
	r.Helper()
	for first < len(numbers) && numbers[first] == first {
		first++
	}
	if last = first + r.events - len(numbers) - 1; last < first || first < len(numbers) && numbers[first] != last+1 {
		r.Fatalf("%d of %d events came, with the first gap at %d", len(numbers), r.events, first)
	}
	return first, last
}

func (r *rotting) digests() map[string][32]byte {
	files, err := os.ReadDir(r.DataDir)
	must(r.T, err)
	digests := map[string][32]byte{}
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(r.DataDir, file.Name()))
		must(r.T, err)
		digests[file.Name()] = sha256.Sum256(content)
	}
	return digests
}

// salvage serves a salvaged copy in place of the original, and returns what is listed as lost.
func (r *rotting) salvage() string {
	before, target := r.digests(), r.DataDir+".salvaged"
	out, err := r.Waybill.Run(r.Context(), "check", "--salvage", target, "--json")
	if err != nil {
		r.Fatalf("%v\n%s", err, out)
	}
	if !maps.Equal(before, r.digests()) {
		r.Error("the original has changed")
	}
	if _, err := r.Waybill.Run(r.Context(), "check", "--salvage", target); err == nil {
		r.Error("a salvage wrote over a directory")
	}
	var report struct{ Lost []struct{ Detail string } }
	must(r.T, json.Unmarshal([]byte(out), &report))
	r.DataDir = target
	_, err = r.Waybill.Run(r.Context(), "check")
	must(r.T, err)
	must(r.T, r.Restart(r.Context()))
	r.Logf("lost: %v", report.Lost)
	return fmt.Sprint(report.Lost)
}

func TestAFlippedBitInAChunkCostsOnlyItsBlock(t *testing.T) {
	for pattern, c := range map[string]struct{ batches, each, bodyBytes int }{"*.blob": {40, 50, 200}, "*.bulk": {12, 400, 1000}, "*.sst": {400, 1, 200}} {
		for _, how := range []string{"served", "salvaged"} {
			t.Run(pattern[2:]+" "+how, func(t *testing.T) {
				r := startRotting(t, "", c.batches, c.each, c.bodyBytes)
				must(t, r.Stop())
				r.flip(pattern, inEvent(r.events/2))
				listed := ""
				if how == "salvaged" {
					listed = r.salvage()
				} else {
					must(t, r.Restart(t.Context()))
				}
				fetched := r.fetchAll()
				first, last := r.missingRange(fetched)
				lost := fmt.Sprintf("offsets %d to %d of topic t, partition 0", first, last)
				if how == "salvaged" && !strings.Contains(listed, lost) {
					t.Errorf("the list lacks %s", lost)
				}
				if !slices.Equal(r.drain(), fetched) {
					t.Error("the subscription got other events than Kafka")
				}
				r.wantDeadLetters(last-first+1, "the event is lost")
				r.wantAlert(lost)
				_, err := r.client.Replay(t.Context(), "s", "earliest", false)
				if must(t, err); !slices.Equal(r.drain(), fetched) {
					t.Error("a replay got other events than Kafka")
				}
				must(t, r.Stop())
				_, err = r.Waybill.Run(t.Context(), "check")
				must(t, err)
			})
		}
	}
}

func TestAFlippedBitInAPageCostsOnlyItsBlock(t *testing.T) {
	for _, how := range []string{"served", "salvaged"} {
		t.Run(how, func(t *testing.T) {
			r := startRotting(t, "window: 500\n", 40, 256, 0)
			must(t, r.Stop())
			// Pages sort after chunks, and take about 900 bytes each here.
			r.flip("*.blob", func(content []byte) int { return bytes.LastIndex(content, []byte("event-")) + 30_000 })
			if how == "served" {
				must(t, r.Restart(t.Context()))
			} else if listed := r.salvage(); !strings.Contains(listed, "are now dead letters") {
				t.Error("the list lacks the records")
			}
			first, last := r.missingRange(r.drain())
			r.wantDeadLetters(last-first+1, "record was damaged")
			r.wantAlert(fmt.Sprint(last-first+1, " are now dead letters"))
			_, err := r.client.Redrive(t.Context(), "s", client.Selection{All: true})
			must(t, err)
			if again := r.drain(); len(again) != last-first+1 || again[0] != first {
				t.Errorf("the redrive gave %d events, want those from %d to %d", len(again), first, last)
			}
			must(t, r.Stop())
			_, err = r.Waybill.Run(t.Context(), "check")
			must(t, err)
		})
	}
}

func TestSalvageKeepsTheCommitsBeforeTheDamageInALog(t *testing.T) {
	for _, log := range []string{"first", "later"} { // They have different forms.
		t.Run(log, func(t *testing.T) {
			r := startRotting(t, "", 0, 0, 0)
			if log == "later" {
				must(t, r.Restart(t.Context()))
			}
			r.publish(20, 10, 500)
			r.Kill()
			r.flip("*.log", inEvent(150))
			if listed := r.salvage(); !strings.Contains(listed, "Every commit from there on is lost") {
				t.Error("the list lacks the log")
			}
			if first, last := r.missingRange(r.drain()); first != 150 || last != 199 {
				t.Errorf("events %d to %d are missing", first, last)
			}
		})
	}
}

func TestSalvageKeepsTheEventsWhenABlockOfSettingsIsLost(t *testing.T) {
	r := startRotting(t, "", 400, 1, 200)
	must(t, r.Stop())
	r.flip("*.sst", func(content []byte) int { return bytes.Index(content, []byte(`"name":"t"`)) })
	if listed := r.salvage(); !strings.Contains(listed, "settings of a topic are lost") {
		t.Error("the list lacks the topic")
	}
	topics, err := r.client.Topics(t.Context())
	must(t, err)
	i := slices.IndexFunc(topics, func(topic client.Topic) bool { return strings.HasPrefix(topic.Name, "salvaged-") })
	if i < 0 {
		t.Fatalf("the topics are %v", topics)
	}
	if placed, err := r.client.Publish(t.Context(), topics[i].Name, client.Event{}); err != nil || placed.Offset != 400 {
		t.Errorf("the next event is at %+v: %v", placed, err)
	}
}

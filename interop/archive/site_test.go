// Package archive_test runs the real program, on both stores, with SeaweedFS as its archive.
package archive_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/internal/store/archive"
	"waybill/internal/store/archive/claim"
	"waybill/internal/store/archive/faulty"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

// patience bounds every wait. It is never what a test asserts.
const patience = 90 * time.Second

var (
	seaweed  *peers.Seaweed
	postgres *peers.Postgres
)

func TestMain(m *testing.M) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	var err error
	if seaweed, err = peers.StartSeaweed(ctx); err != nil {
		log.Fatal(err)
	}
	if postgres, err = peers.StartPostgres(ctx); err != nil {
		log.Fatal(errors.Join(err, seaweed.Close()))
	}
	cancel()
	code := m.Run()
	if err := errors.Join(seaweed.Close(), postgres.Close()); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

// site is a server with objects of about 1.3 MiB, whose topic "log" keeps nothing locally that fills one.
type site struct {
	*testing.T
	server *harness.Waybill
	client *client.Client
	front  *faulty.Front
	bucket *archive.Bucket
	// events counts those that have been confirmed.
	events int
}

func onBothStores(t *testing.T, test func(*site)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { t.Parallel(); test(start(t, "")) })
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		url, err := postgres.NewDatabase(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		test(start(t, url))
	})
}

func start(t *testing.T, store string) *site {
	url := peers.SeaweedURL + "/" + rand.Text()
	front, endpoint, stop := seaweed.Front()
	t.Cleanup(stop)
	s := &site{T: t, front: front}
	var err error
	s.bucket, err = seaweed.Bucket(t.Context(), url, seaweed.Endpoint)
	s.must(err)
	options := harness.Options{Settings: "memory: 96MiB\nalerts: {interval: 200ms}\n", Store: store, Env: append(seaweed.Env(endpoint), "WAYBILL_ARCHIVE="+url)}
	if store != "" {
		options.Settings += "cluster: {lease: 3s}\n"
	}
	s.attach(harness.StartForTest(t, options))
	s.retainLocally(0)
	_, err = s.client.PutSubscription(t.Context(), client.Subscription{Name: "live"})
	s.must(err)
	return s
}

func (s *site) attach(server *harness.Waybill) {
	c, err := client.New(server.URL(), client.Options{})
	s.must(err)
	s.server, s.client = server, c
}

func (s *site) retainLocally(d time.Duration) {
	s.eventually("the topic is set", func() bool {
		_, err := s.client.PutTopic(s.Context(), client.Topic{Name: "log", LocalRetention: new(client.Duration(d))})
		return err == nil
	})
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) eventually(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s *site) restart() {
	s.must(s.server.Restart(s.Context()))
	s.eventually("the namespace is served", func() bool { _, err := s.client.Topic(s.Context(), "log"); return err == nil })
}

func body(n int) []byte { return bytes.Repeat(fmt.Appendf(nil, "<event %08d>", n), 256) }

// publish adds two megabytes in one commit, which is more than an object.
func (s *site) publish() {
	events := make([]client.Event, 480)
	for i := range events {
		events[i] = client.Event{Key: strconv.Itoa(s.events + i), Body: body(s.events + i)}
	}
	_, err := s.client.PublishBatch(s.Context(), "log", events)
	s.must(err)
	s.events += len(events)
}

func (s *site) metric(name string) float64 {
	reply, err := s.client.Open(s.Context(), http.MethodGet, "/metrics", nil, nil)
	s.must(err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	s.must(err)
	if found := regexp.MustCompile(`(?m)^waybill_` + name + `\{namespace="default"} (.*)$`).FindSubmatch(text); found != nil {
		value, _ := strconv.ParseFloat(string(found[1]), 64)
		return value
	}
	return -1
}

// awaitArchived waits until less than an object is left.
func (s *site) awaitArchived() {
	s.Helper()
	s.eventually("the log is archived", func() bool { return s.metric("archive_bytes") > float64(s.events*len(body(0))-1500<<10) })
}

func isLogObject(name string) bool {
	return strings.Contains(name, "/log/") && !strings.HasSuffix(name, claim.TokenName)
}

func (s *site) objects() (names []string) {
	s.must(s.bucket.List(s.Context(), "", func(o archive.Object) error {
		if isLogObject(o.Name) {
			names = append(names, o.Name)
		}
		return nil
	}))
	return names
}

// fetch reads the log from its start as a Kafka consumer, and returns how far it got in that time. Each event must be the right one.
func (s *site) fetch(within time.Duration) (count int) {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(s.server.Kafka), kgo.ConsumeTopics("log"), kgo.DisableClientMetrics())
	s.must(err)
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(s.Context(), within)
	defer cancel()
	for count < s.events && ctx.Err() == nil {
		for record := range consumer.PollFetches(ctx).RecordsAll() {
			if !bytes.Equal(record.Value, body(count)) {
				s.Fatalf("offset %d has %.20q, where event %d belongs", record.Offset, record.Value, count)
			}
			count++
		}
	}
	return count
}

func (s *site) wantWholeLog() {
	s.Helper()
	if count := s.fetch(patience); count != s.events {
		s.Fatalf("a Kafka consumer read %d of %d events", count, s.events)
	}
}

func (s *site) beginReplay() {
	_, err := s.client.PutSubscription(s.Context(), client.Subscription{Name: "replayed", Bindings: []client.Binding{{Topic: "log"}}})
	s.must(err)
	_, err = s.client.Replay(s.Context(), "replayed", "earliest", false)
	s.must(err)
}

func (s *site) finishReplay() {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	seen := map[string]bool{}
	s.must(s.client.Consume(ctx, "replayed", func(_ context.Context, d *client.Delivery) error {
		if n, _ := strconv.Atoi(d.Key); bytes.Equal(d.Body, body(n)) {
			seen[d.Key] = true
		}
		return nil
	}, client.MaxDeliveries(s.events), client.Prefetch(256)))
	if len(seen) != s.events {
		s.Fatalf("the replay gave %d of %d events", len(seen), s.events)
	}
}

func (s *site) wantLiveTraffic() {
	s.Helper()
	_, err := s.client.PutTopic(s.Context(), client.Topic{Name: "now"})
	s.must(err)
	_, err = s.client.PutSubscription(s.Context(), client.Subscription{Name: "live", Bindings: []client.Binding{{Topic: "now"}}})
	s.must(err)
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	for range 5 {
		_, err = s.client.Publish(ctx, "now", client.Event{Body: []byte("live")})
		s.must(err)
		s.must(s.client.Consume(ctx, "live", func(context.Context, *client.Delivery) error { return nil }, client.MaxDeliveries(1)))
		s.must(ctx.Err())
	}
}

func (s *site) check() {
	s.Helper()
	s.must(s.server.Stop())
	_, err := s.server.Run(s.Context(), "check")
	s.must(err)
}

// Package backup_test loses and restores the real program's data directory, with SeaweedFS as its archive.
package backup_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/store/archive"
	"waybill/internal/store/archive/claim"
	"waybill/internal/store/archive/faulty"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

const (
	// patience bounds every wait. It is never what a test asserts.
	patience = 90 * time.Second
	topic    = "orders"
)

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

// site is a server with little memory, and so small objects, whose topic moves to the archive at once.
type site struct {
	*testing.T
	server *harness.Waybill
	client *client.Client
	front  *faulty.Front
	bucket *archive.Bucket
}

func start(t *testing.T) *site {
	url := peers.SeaweedURL + "/" + rand.Text()
	front, endpoint, stop := seaweed.Front()
	t.Cleanup(stop)
	s := &site{T: t, front: front}
	var err error
	s.bucket, err = seaweed.Bucket(t.Context(), url, seaweed.Endpoint)
	s.must(err)
	s.serve(harness.Options{
		Settings: "memory: 128MiB\nbackup: {max_lag: 2s}\nalerts: {interval: 200ms}\n",
		Env:      append(seaweed.Env(endpoint), "WAYBILL_ARCHIVE="+url),
	})
	s.must(s.client.Do(t.Context(), http.MethodPut, "/v1/topics/"+topic, map[string]any{"local_retention": "0s"}, nil))
	began := time.Now()
	s.catchUp()
	s.Log("the first snapshot took", time.Since(began))
	return s
}

func (s *site) serve(options harness.Options) {
	s.server = harness.StartForTest(s.T, options)
	var err error
	s.client, err = client.New(s.server.URL(), client.Options{RetryFor: -1})
	s.must(err)
}

func (s *site) logIn(user client.User) {
	var err error
	s.client, err = client.New(s.server.URL(), client.Options{RetryFor: -1, Secret: user.Secret})
	s.must(err)
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("it never came true that", what)
		}
	}
}

func (s *site) lag() time.Duration {
	status, err := s.client.Status(s.Context())
	s.must(err)
	return time.Duration(status.Backup.LagSeconds * float64(time.Second))
}

// catchUp returns once all that was confirmed before it is backed up.
func (s *site) catchUp() {
	s.Helper()
	began := time.Now()
	s.eventually("the backup caught up", func() bool { elapsed := time.Since(began); return s.lag() < elapsed })
}

// restore returns a directory that has passed check.
func (s *site) restore(flags ...string) (dir string, _ error) {
	dir = filepath.Join(s.TempDir(), "restored")
	if _, err := s.server.Run(s.Context(), append([]string{"restore", "--data", dir}, flags...)...); err != nil {
		return "", err
	}
	_, err := s.server.Run(s.Context(), "check", "--data", dir)
	return dir, err
}

// restored serves a restored copy on the same archive.
func (s *site) restored(serveFlag string, restoreFlags ...string) *site {
	s.Helper()
	dir, err := s.restore(restoreFlags...)
	s.must(err)
	restored, options := *s, s.server.Options
	options.Flags = []string{"--data", dir, serveFlag}
	restored.serve(options)
	return &restored
}

const (
	asTrial       = "--no-outbound"
	asReplacement = "--no-outbound=false"
)

// bodyOf repeats the name, so that any changed byte shows.
func bodyOf(name string) []byte { return []byte(strings.Repeat("<"+name+">", 8000/(len(name)+2))) }

func nameOf(body []byte) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(string(body), "<"), ">")
	if !bytes.Equal(bodyOf(name), body) {
		return fmt.Sprintf("garbled: %.60q", body)
	}
	return name
}

// publish uses each name as a key too.
func (s *site) publish(prefix string, count int) (names []string) {
	publisher := s.client.NewPublisher(topic, client.PublisherOptions{})
	var err error
	for n := 0; n < count && err == nil; n++ {
		names = append(names, fmt.Sprint(prefix, "-", n))
		_, err = publisher.Send(s.Context(), client.Event{Key: names[n], Body: bodyOf(names[n])})
	}
	s.must(errors.Join(err, publisher.Close(s.Context())))
	return names
}

func (s *site) eachEvent(visit func(name string, partition int32, offset int64)) {
	s.Helper()
	for query := (client.EventQuery{Limit: 1000}); ; {
		page, err := s.client.Events(s.Context(), topic, query)
		s.must(err)
		for _, e := range page.Events {
			visit(nameOf(e.Body), e.Partition, e.Offset)
		}
		if query.Cursor = page.Next; !page.More {
			return
		}
	}
}

func (s *site) wantLog(want []string) {
	s.Helper()
	var got []string
	s.eachEvent(func(name string, _ int32, _ int64) { got = append(got, name) })
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.Fatalf("the log has %d events, and not the %d that were published", len(got), len(want))
	}
}

func (s *site) objects(part string) (names []string) {
	s.must(s.bucket.List(s.Context(), "", func(o archive.Object) error {
		if strings.Contains(o.Name, part) && !strings.HasSuffix(o.Name, claim.TokenName) {
			names = append(names, o.Name)
		}
		return nil
	}))
	return names
}

// awaitArchived waits for a third object. Two go at a time, so it is begun only when the first has replaced its rows.
func (s *site) awaitArchived() {
	s.Helper()
	s.eventually("some of the log moved to the archive", func() bool { return len(s.objects("/log/")) > 2 })
}

func (s *site) erase(key string) client.Erasure {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	erasure, err := s.client.Erase(ctx, client.ErasureRequest{Key: key})
	s.must(err)
	erasure, err = s.client.AwaitErasure(ctx, erasure.ID, nil)
	if err != nil {
		s.Fatalf("%v: %+v", err, erasure)
	}
	return erasure
}

// now is apart from every commit, since restore points are whole milliseconds.
func now() string {
	time.Sleep(2 * time.Millisecond)
	defer time.Sleep(2 * time.Millisecond)
	return time.Now().Format(time.RFC3339Nano)
}

package erasure_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/erasure"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/store"
)

const key = "ann@example.org"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fused fails the commit at which its fuse runs out, before or after that is stored.
type fused struct {
	store.Store
	fuse   *atomic.Int64
	stores bool
}

func (s fused) Commit(ctx context.Context, batch *store.Batch) error {
	if s.fuse.Add(-1) != 0 {
		return s.Store.Commit(ctx, batch)
	}
	if s.stores {
		_ = s.Store.Commit(ctx, batch)
	}
	return errors.New("the fuse has blown")
}

type site struct {
	*testing.T
	admin.Operator
	disk vfs.FS
	fuse atomic.Int64
}

// newSite has two pending events of the key in the topic "t", and one of another.
func newSite(t *testing.T, stores bool) *site {
	t.Parallel()
	s := &site{T: t, disk: vfs.NewMem()}
	db := brokertest.OpenDB(t, s.disk)
	ns, err := broker.Open(t.Context(), "default", func(ctx context.Context) (store.Store, error) {
		opened, err := db.Opener("default")(ctx)
		return fused{opened, &s.fuse, stores}, err
	}, broker.Options{})
	must(t, err)
	t.Cleanup(func() { _ = ns.Close() })
	s.Operator = admin.Operator{Namespace: ns, Via: audit.ViaAPI, Logger: slog.New(slog.DiscardHandler)}
	s.publish("t", event.Event{Key: []byte("bob")})
	_, err = ns.Subscriptions.Put(t.Context(), "s", func(s *catalog.Subscription, _ bool) error {
		s.Bindings = []route.Binding{{Topic: "t"}}
		return nil
	})
	must(t, err)
	s.publish("t", event.Event{Key: []byte(key)}, event.Event{Key: []byte("bob")}, event.Event{Key: []byte(key)})
	return s
}

func (s *site) publish(topic string, events ...event.Event) {
	_, err := s.Namespace.Topics.Put(s.Context(), topic, func(*catalog.Topic, bool) error { return nil })
	must(s.T, err)
	_, err = s.Namespace.Publish(s.Context(), broker.Publication{Topic: topic, Events: events})
	must(s.T, err)
}

func (s *site) begin(key string) client.Erasure {
	e, err := erasure.Begin(s.Context(), s.Operator, []byte(key), nil, admin.Terms{})
	must(s.T, err)
	return e
}

// finish runs the worker as a server does.
func (s *site) finish(id string) client.Erasure {
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		erasure.Worker{Logger: s.Logger, Wrapped: bridge.SetAsideWithKey}.Run(ctx, s.Namespace)
	}()
	defer func() { cancel(); <-stopped }()
	for ; ; time.Sleep(10 * time.Millisecond) {
		e, err := erasure.Get(ctx, s.Namespace, id)
		if err == nil && e.State == client.ErasureDone {
			return e
		} else if ctx.Err() != nil {
			s.Fatalf("the erasure stands at %+v, %v", e, err)
		}
	}
}

func (s *site) filesHold(text string) bool {
	names, err := s.disk.List("data")
	must(s.T, err)
	for _, name := range names {
		if file, err := s.disk.Open("data/" + name); err == nil { // One that is out of use may have gone.
			content, err := io.ReadAll(file)
			must(s.T, errors.Join(err, file.Close()))
			if bytes.Contains(content, []byte(text)) {
				return true
			}
		}
	}
	return false
}

func TestAnErasureResumesAfterAFailureOfAnyCommit(t *testing.T) {
	for i := range 24 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			s := newSite(t, i%2 == 0)
			_, err := s.Repair(t.Context(), audit.Redrive, "s", delivery.Filter{Key: []byte(key)}, admin.Terms{})
			must(t, err)
			begun, encoded := s.begin(key), base64.StdEncoding.EncodeToString([]byte(key))
			if !s.filesHold(key) || !s.filesHold(encoded) {
				t.Fatal("the files do not hold the key, or the job's copy of it")
			}
			s.fuse.Store(int64(i/2 + 1))
			if done := s.finish(begun.ID); done.Count != 2 || done.Discarded != 2 {
				t.Errorf("it is %+v", done)
			}
			if s.filesHold(key) || s.filesHold(encoded) {
				t.Error("a file still holds the key")
			}
		})
	}
}

func TestTheActionLogKnowsAnErasedKeyOnlyByItsDigest(t *testing.T) {
	s, long := newSite(t, false), strings.Repeat("long", 100)
	for _, named := range []string{key, key + "x", long} {
		_, err := s.Repair(t.Context(), audit.Redrive, "s", delivery.Filter{Key: []byte(named)}, admin.Terms{})
		must(t, err)
	}
	first, again, other := s.begin(key), s.begin(key), s.begin(long)
	s.finish(other.ID)
	if first.Digest != again.Digest || first.Digest == other.Digest {
		t.Errorf("the digests are %s, %s and %s", first.Digest, again.Digest, other.Digest)
	}
	actions, _, err := audit.List(t.Context(), s.Namespace, audit.Query{})
	must(t, err)
	var got []string
	for _, a := range actions {
		got = append(got, fmt.Sprint(a.Verb, " ", a.Count, " ", a.Detail))
	}
	want := fmt.Sprintf(`erase 0 %[2]s|erase 2 %[1]s|erase 2 %[1]s|redrive 0 %[2]s|redrive 0 key "%[3]sx"|redrive 0 %[1]s`,
		audit.ErasedKey(first.Digest), audit.ErasedKey(other.Digest), key)
	if strings.Join(got, "|") != want {
		t.Errorf("the actions are %q", got)
	}
}

func TestEveryPartOfASetAsideMessageIsErased(t *testing.T) {
	s := newSite(t, false)
	part := func(dedupKey, body string) event.Event {
		return event.Event{Key: []byte("source"), DedupKey: dedupKey, Body: []byte(body)}
	}
	s.publish(bridge.SetAsideTopic,
		part("aa:1/2", `{"key_base64":"`+base64.StdEncoding.EncodeToString([]byte(key))+`","body_base64":"first`),
		part("bb:1/1", `{"key_base64":"Ym9i","body_base64":"neighbour"}`), part("aa:2/2", `second"}`))
	s.finish(s.begin(key).ID)
	if s.filesHold(`"first`) || s.filesHold(`second"`) || !s.filesHold("neighbour") {
		t.Error("the wrong parts are left")
	}
}

func TestARefusedErasureAndADryRunChangeNothing(t *testing.T) {
	s := newSite(t, false)
	for _, c := range []struct {
		key    string
		topics []string
		terms  admin.Terms
		want   error
	}{
		{want: errs.ErrInvalid},
		{key: key, topics: []string{"t", "typo"}, want: errs.ErrNotFound},
		{key: key, terms: admin.Terms{Expect: new(int64(1))}, want: errs.ErrMoreThanExpected},
		{key: key, terms: admin.Terms{DryRun: true}},
	} {
		if e, err := erasure.Begin(t.Context(), s.Operator, []byte(c.key), c.topics, c.terms); !errors.Is(err, c.want) || e.ID != "" {
			t.Errorf("%+v gave %+v, %v", c, e, err)
		}
	}
	must(t, erasure.Worker{}.Finish(t.Context(), s.Namespace))
	if stats, err := s.Namespace.Subscriptions.Stats("s"); err != nil || stats.Pending != 3 {
		t.Errorf("%d records are pending, %v", stats.Pending, err)
	}
}

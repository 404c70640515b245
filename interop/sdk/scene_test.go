package sdk

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"testing"

	"waybill/client"
	"waybill/interop/harness"
)

const (
	adminSecret = "a-secret-for-the-scenarios"
	pushSecret  = "whsec_c2lnbnMgdGhlIHB1c2hlcyBvZiB0aGUgdGVzdHM="
)

// A fault answers a request in place of its destination, to which it may pass it on.
type fault func(w http.ResponseWriter, r *http.Request, destination http.Handler)

// A proxy counts requests by the last word of their path, and spoils those that it is told to.
type proxy struct {
	url    string
	mu     sync.Mutex
	counts map[string]int
	faults map[string]fault
}

func startProxy(t *testing.T, to string) *proxy {
	target, err := url.Parse(to)
	check(t, err)
	destination := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	p := &proxy{counts: map[string]int{}, faults: map[string]fault{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		verb := path.Base(r.URL.Path)
		p.mu.Lock()
		p.counts[verb]++
		spoil := p.faults[verb]
		delete(p.faults, verb)
		p.mu.Unlock()
		if spoil == nil {
			destination.ServeHTTP(w, r)
		} else {
			spoil(w, r, destination)
		}
	}))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	p.url = server.URL
	return p
}

func (p *proxy) spoilNext(verb string, f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults[verb] = f
}

func (p *proxy) count(verb string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[verb]
}

func loseTheAnswer(_ http.ResponseWriter, r *http.Request, destination http.Handler) {
	destination.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

func refuseWith(status int, retryAfter string) fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(status)
	}
}

// A scene is a real server with the topics "parcels" and "results" and the subscription "work", and
// one client that reaches it through a proxy.
type scene struct {
	*testing.T
	*proxy
	server *harness.Waybill
	api    *client.Client
	drive  driver

	seenMu sync.Mutex
	seen   []event
}

func newScene(t *testing.T, drive driver) *scene {
	server := harness.StartForTest(t, harness.Options{Env: []string{"WAYBILL_ADMIN_SECRET=" + adminSecret}})
	api, err := client.New(server.URL(), client.Options{Secret: adminSecret})
	check(t, err)
	t.Cleanup(api.Close)
	s := &scene{T: t, proxy: startProxy(t, server.URL()), server: server, api: api, drive: drive}
	s.call(http.MethodPut, "/v1/topics/parcels", `{}`)
	s.call(http.MethodPut, "/v1/topics/results", `{}`)
	s.call(http.MethodPut, "/v1/subscriptions/work", `{"bindings": [{"topic": "parcels"}], "retry": {"initial": "50ms", "max": "200ms"}}`)
	return s
}

func (s *scene) call(method, route, body string) {
	s.Helper()
	check(s.T, s.api.Do(s.Context(), method, route, json.RawMessage(body), nil))
}

type running struct {
	s       *scene
	stop    context.CancelFunc
	ended   chan struct{}
	outcome outcome
	err     error
}

// start begins a job, whose handler does what decide says. With no decide it succeeds.
func (s *scene) start(j job, decide func(event) order) *running {
	control := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var e event
		if err := json.NewDecoder(r.Body).Decode(&e); err != nil {
			s.Error(err)
		}
		s.seenMu.Lock()
		s.seen = append(s.seen, e)
		s.seenMu.Unlock()
		var o order
		if decide != nil {
			o = decide(e)
		}
		_ = json.NewEncoder(w).Encode(o)
	}))
	if j.Server, j.Control = s.url, control.URL; j.Secret == "" {
		j.Secret = adminSecret
	}
	ctx, stop := context.WithTimeout(s.Context(), patience)
	r := &running{s: s, stop: stop, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.outcome, r.err = s.drive(ctx, j)
	}()
	s.Cleanup(func() {
		stop()
		<-r.ended
		control.Close()
		if s.Failed() {
			s.Logf("%s ended with %q, %v", j.Op, r.outcome.Error, r.err)
		}
	})
	return r
}

func (r *running) wait() outcome {
	r.s.Helper()
	<-r.ended
	check(r.s.T, r.err)
	return r.outcome
}

func (r *running) succeed() outcome {
	r.s.Helper()
	o := r.wait()
	r.s.want("the client's error", o.Error, "")
	return o
}

// takePushes makes "work" a push subscription to the client.
func (s *scene) takePushes(decide func(event) order) {
	address := harness.FreeAddr()
	s.start(job{Op: "serve", Name: address, Secret: pushSecret}, decide)
	awaitEndpoint(s.T, "http://"+address+"/hook")
	s.pushTo("http://" + address + "/hook")
}

func (s *scene) pushTo(endpoint string) {
	s.call(http.MethodPatch, "/v1/subscriptions/work", `{"push": {"url": "`+endpoint+`", "secret": "`+pushSecret+`", "breaker_failures": -1}}`)
}

func awaitEndpoint(t *testing.T, endpoint string) {
	eventually(t, "the endpoint refuses what is not signed", func() bool {
		resp, err := http.Post(endpoint, "text/plain", nil)
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		return resp.StatusCode == http.StatusUnauthorized
	})
}

func (s *scene) want(what string, got, want any) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// numbered makes events whose bodies count from 0, over that many keys.
func numbered(count, keys int) (events []event) {
	for i := range count {
		events = append(events, event{Key: []byte("key-" + strconv.Itoa(i%keys)), Body: []byte(strconv.Itoa(i))})
	}
	return events
}

func bodies(events []event) (texts []string) {
	for _, e := range events {
		texts = append(texts, string(e.Body))
	}
	return texts
}

func byKey(events []event) map[string][]string {
	keys := map[string][]string{}
	for _, e := range events {
		keys[string(e.Key)] = append(keys[string(e.Key)], string(e.Body))
	}
	return keys
}

func (s *scene) publish(events ...event) []client.Placement {
	placed, err := s.api.PublishBatch(s.Context(), "parcels", forClient(events))
	check(s.T, err)
	return placed
}

func (s *scene) handled() []event {
	s.seenMu.Lock()
	defer s.seenMu.Unlock()
	return slices.Clone(s.seen)
}

func (s *scene) log(topic string) (events []event) {
	page, err := s.api.Events(s.Context(), topic, client.EventQuery{Limit: 1000})
	for ; err == nil; page, err = s.api.Events(s.Context(), topic, client.EventQuery{Limit: 1000, Cursor: page.Next}) {
		for _, stored := range page.Events {
			e := event{
				Key: []byte(stored.Key), Body: stored.Body, Headers: map[string][]byte{}, Type: stored.Type, Version: stored.Version,
				ContentType: stored.ContentType, Tombstone: stored.Tombstone, DedupKey: stored.DedupKey, Priority: stored.Priority,
				DelayMillis: int(stored.Delay / client.Duration(millis(1))), ID: stored.ID, TimeMillis: stored.Time.UnixMilli(),
			}
			for name, value := range stored.Headers {
				e.Headers[name] = []byte(value)
			}
			if stored.TTL != nil {
				e.TTLMillis = int(*stored.TTL / client.Duration(millis(1)))
			}
			events = append(events, e)
		}
		if !page.More {
			break
		}
	}
	check(s.T, err)
	return events
}

// wantSame compares events as JSON, in which what is empty equals what is missing.
func (s *scene) wantSame(what string, got, want event) {
	s.Helper()
	a, _ := json.Marshal(got)
	b, _ := json.Marshal(want)
	s.want(what, string(a), string(b))
}

func (s *scene) stats() *client.Stats {
	sub, err := s.api.Subscription(s.Context(), "work")
	check(s.T, err)
	return sub.Stats
}

func (s *scene) awaitDelivered(count int) {
	s.Helper()
	eventually(s.T, strconv.Itoa(count)+" are delivered", func() bool { return s.stats().Delivered == int64(count) })
}

func (s *scene) record(eventID string) client.Record {
	records, err := s.api.Trace(s.Context(), eventID)
	check(s.T, err)
	return records[0]
}

// gate holds handlers until it is opened, or the test ends.
func (s *scene) gate() (pass func(event) order, open func()) {
	opened, open := context.WithCancel(s.Context())
	return func(event) order { <-opened.Done(); return order{} }, open
}

package sqs_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	door "waybill/internal/door/sqs"
	"waybill/internal/door/sqs/sqstest"
)

// fixture is the door on the real engine, with a clock that moves only by Pass.
type fixture struct {
	*sqstest.Session
	url       string
	directory broker.Directory
	ns        *broker.Namespace
}

func start(t *testing.T, cfg door.Config) *fixture { return startWith(t, cfg, broker.Options{}) }

func startWith(t *testing.T, cfg door.Config, opts broker.Options) *fixture {
	t.Helper()
	clock := brokertest.NewClock()
	opts.Now = clock.Now
	cfg.Directory = brokertest.NewRegistry(t, opts)
	f := &fixture{Session: &sqstest.Session{T: t}, directory: cfg.Directory}
	var err error
	f.ns, err = cfg.Directory.Namespace(t.Context(), broker.DefaultNamespace)
	f.OK(err)

	handler := door.New(cfg)
	var moves sync.WaitGroup
	moves.Go(func() { handler.RunMoves(t.Context(), f.ns) })
	t.Cleanup(moves.Wait)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)

	f.url, f.Client = server.URL, sqstest.NewClient(server.URL, "any", "any")
	f.Pass = func(d time.Duration) {
		clock.Advance(d)
		f.OK(f.ns.Tick(context.Background()))
	}
	return f
}

func (f *fixture) request(method, path, body string, header ...string) *http.Request {
	r, err := http.NewRequestWithContext(f.Context(), method, f.url+path, strings.NewReader(body))
	f.OK(err)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	return r
}

// want checks an answer's status and some parts of its body, and returns its header.
func (f *fixture) want(r *http.Request, status int, parts ...string) http.Header {
	f.Helper()
	response, err := http.DefaultClient.Do(r)
	f.OK(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	f.OK(err)
	f.Equal("the status of "+string(body), response.StatusCode, status)
	for _, part := range parts {
		if !strings.Contains(string(body), part) {
			f.Fatalf("%s\nlacks %s", body, part)
		}
	}
	return response.Header
}

func (f *fixture) form(body string) *http.Request { return f.request(http.MethodPost, "/", body) }

func (f *fixture) json(action, body string) *http.Request {
	return f.request(http.MethodPost, "/", body, "X-Amz-Target", "AmazonSQS."+action)
}

func TestScenarios(t *testing.T) {
	for _, scenario := range sqstest.Scenarios() {
		t.Run(scenario.Name, func(t *testing.T) {
			t.Parallel()
			scenario.Run(start(t, door.Config{}).Session)
		})
	}
}

// Package faulty stands in front of an S3 server in tests and benchmarks, and makes it misbehave.
package faulty

import (
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"waybill/internal/base/wait"
)

// Fault is what happens to a request.
type Fault string

// The faults. Those of replies touch only the successful ones that have a body.
const (
	None       Fault = ""
	Down       Fault = "down"
	Silent     Fault = "silent" // holds the request until the fault is changed
	Throttling Fault = "throttling"
	CutReplies Fault = "cut replies"
	WrongBytes Fault = "wrong bytes"
	// WrongWrites changes a byte of what a put stores.
	WrongWrites Fault = "wrong writes"
)

// Faults lists them all.
var Faults = []Fault{Down, Silent, Throttling, CutReplies, WrongBytes, WrongWrites}

// Front is an http.Handler whose methods may be called while it serves.
type Front struct {
	behind http.Handler

	mu       sync.Mutex
	choose   func(*http.Request) Fault
	changed  chan struct{}
	delay    time.Duration
	requests map[string]int
}

// New has no fault yet.
func New(behind http.Handler) *Front {
	return &Front{behind: behind, changed: make(chan struct{}), requests: map[string]int{}}
}

// Proxy is New for a server at a URL.
func Proxy(server *url.URL) *Front {
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 64}
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return New(proxy)
}

// Set gives every request a fault.
func (f *Front) Set(fault Fault) { f.Choose(func(*http.Request) Fault { return fault }) }

// Choose has a function decide as each request arrives. It may block, and runs for several at once.
func (f *Front) Choose(choose func(*http.Request) Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.choose, f.changed = choose, make(chan struct{})
}

// Delay adds that much to each request.
func (f *Front) Delay(delay time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.delay = delay
}

// Requests counts those of an HTTP method that have arrived.
func (f *Front) Requests(method string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.requests[method]
}

func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	f.requests[r.Method]++
	choose, changed, delay := f.choose, f.changed, f.delay
	f.mu.Unlock()
	fault := None
	if choose != nil {
		fault = choose(r)
	}
	wait.Sleep(r.Context(), delay)
	switch fault {
	case Silent:
		wait.For(r.Context(), changed)
		panic(http.ErrAbortHandler)
	case Down:
		panic(http.ErrAbortHandler)
	case Throttling:
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = io.WriteString(w, "<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>")
		return
	case CutReplies, WrongBytes:
		w = &spoiledReply{ResponseWriter: w, fault: fault}
	case WrongWrites:
		r.Body = &spoiledBody{ReadCloser: r.Body}
	}
	f.behind.ServeHTTP(w, r)
}

type spoiledReply struct {
	http.ResponseWriter
	fault Fault
}

func (w *spoiledReply) WriteHeader(status int) {
	if status >= http.StatusMultipleChoices {
		w.fault = None
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *spoiledReply) Write(b []byte) (int, error) {
	if len(b) == 0 || w.fault == None {
		return w.ResponseWriter.Write(b)
	}
	if w.fault == CutReplies {
		_, _ = w.ResponseWriter.Write(b[:len(b)/2])
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	w.fault = None
	return w.ResponseWriter.Write(append([]byte{^b[0]}, b[1:]...))
}

type spoiledBody struct {
	io.ReadCloser
	done bool
}

func (r *spoiledBody) Read(b []byte) (int, error) {
	n, err := r.ReadCloser.Read(b)
	if n > 0 && !r.done {
		b[0], r.done = ^b[0], true
	}
	return n, err
}

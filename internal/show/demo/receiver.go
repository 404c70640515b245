package demo

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"waybill/internal/base/lists"
	"waybill/internal/protocol/webhook"
)

// result is what a receiver did with a request.
type result int

const (
	applied result = iota
	suppressed
	refusedWhileDown
	refusedAsMalformed
	refusedAsForged
)

// call is one request, as its receiver saw it.
type call struct {
	at             time.Time
	eventID        string
	idempotencyKey string
	attempt        int
	body           string
	result         result
}

// receiver is a subscriber's service, written the way a real one should be: it checks the
// signature, and applies each idempotency key once.
type receiver struct {
	name     string
	url      string
	verifier *standardwebhooks.Webhook
	server   *http.Server

	mu    sync.Mutex
	calls []call
	done  map[string]bool
	down  bool
	// stallOn is a body that it applies and then never answers.
	stallOn string
}

func startReceiver(name, secret string) (*receiver, error) {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &receiver{name: name, url: "http://" + listener.Addr().String(), verifier: verifier, done: map[string]bool{}}
	r.server = &http.Server{Handler: r, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = r.server.Serve(listener) }() // it ends with Close
	return r, nil
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		http.Error(w, "the body broke off", http.StatusRequestTimeout)
		return
	}
	switch result, stall := r.handle(request.Header, body); {
	case stall:
		<-request.Context().Done()
	case result == suppressed:
		w.Header().Set(webhook.HeaderDuplicate, "true")
	case result == refusedWhileDown:
		http.Error(w, "the "+r.name+" is down", http.StatusServiceUnavailable)
	case result == refusedAsMalformed:
		http.Error(w, "the body is not JSON", http.StatusBadRequest)
	case result == refusedAsForged:
		http.Error(w, "the signature is wrong", http.StatusUnauthorized)
	}
}

func (r *receiver) handle(header http.Header, body []byte) (_ result, stall bool) {
	attempt, _ := strconv.Atoi(header.Get("Waybill-Attempt"))
	c := call{eventID: header.Get("Waybill-Event-Id"), idempotencyKey: header.Get("Idempotency-Key"), attempt: attempt, body: string(body)}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.verifier.Verify(body, header) != nil:
		c.result = refusedAsForged
	case r.down:
		c.result = refusedWhileDown
	case !json.Valid(body):
		c.result = refusedAsMalformed
	case r.done[c.idempotencyKey]:
		c.result = suppressed
	default:
		r.done[c.idempotencyKey] = true
		c.result, stall = applied, c.body == r.stallOn
	}
	c.at = time.Now()
	r.calls = append(r.calls, c)
	return c.result, stall
}

func (r *receiver) setDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
}

func (r *receiver) stallAfterApplying(body string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stallOn = body
}

func (r *receiver) seen() []call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

func only(calls []call, wanted result) []call {
	return lists.Filter(calls, func(c call) bool { return c.result == wanted })
}

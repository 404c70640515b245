package kafkaapps

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"time"

	"waybill/client"
)

// endpoint takes a subscription's pushes. It refuses some, so that order has to survive retries.
type endpoint struct {
	mu       sync.Mutex
	requests int
	taken    map[string]bool
	received histories
}

// subscribe pushes a topic of Waybill's to a new endpoint.
func (b *broker) subscribe(topic string) *endpoint {
	e := &endpoint{taken: map[string]bool{}, received: histories{}}
	server := httptest.NewServer(e)
	b.t.Cleanup(server.Close)
	c, err := client.New(b.waybill.URL(), client.Options{})
	check(b.t, err)
	defer c.Close()
	soon := new(client.Duration(10 * time.Millisecond))
	_, err = c.PutSubscription(b.t.Context(), client.Subscription{
		Name: "pushed", Bindings: []client.Binding{{Topic: topic}}, Order: "key",
		Push: &client.Push{URL: server.URL}, Retry: client.Retry{Initial: soon, Max: soon},
	})
	check(b.t, err)
	return e
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const refuseEvery = 17
	body, bodyErr := io.ReadAll(r.Body)
	key, keyErr := url.PathUnescape(r.Header.Get("Waybill-Key"))
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.requests++; e.requests%refuseEvery == 0 || bodyErr != nil || keyErr != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	// A push that was in flight when the server was killed comes again under the same key.
	if id := r.Header.Get("Idempotency-Key"); !e.taken[id] {
		e.taken[id] = true
		e.received.add(key, body, r.Header.Get("Waybill-Tombstone") == "true")
	}
}

// atLeast returns what has been received, or an error while that is fewer than n events.
func (e *endpoint) atLeast(n int) (histories, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if got := e.received.count(); got < n {
		return nil, fmt.Errorf("%d of %d events have been pushed", got, n)
	}
	return maps.Clone(e.received), nil
}

package push

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"waybill/internal/broker/catalog"
	"waybill/internal/buffers"
	"waybill/internal/event"
)

func TestLargeBodiesWaitForMemoryAndSmallOnesDoNot(t *testing.T) {
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer endpoint.Close()
	r, budget := newRig(t), buffers.New(buffers.Config{})
	r.reconfigure(func(c *Config) { c.Buffers = budget })
	r.subscribe("s", catalog.Push{URL: endpoint.URL})
	otherPush := budget.Share()
	r.must(otherPush.ReserveForPush(t.Context(), buffers.DefaultBytes))

	r.publish(withBody("small"))
	r.await("s", delivered(1))
	large := event.Event{Body: make([]byte, 1<<20)}
	r.publish(large, large, large)
	eventually(t, "a push that waits", func() bool { return budget.Use().Waiting == 1 })
	otherPush.Release()
	r.await("s", delivered(4))
	eventually(t, "an empty budget", func() bool { return budget.Use() == buffers.Use{} })
}

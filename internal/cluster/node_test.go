package cluster

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/store/postgres"
)

func TestAThawedNodeServesNothingEvenBeforeItsTimerFires(t *testing.T) {
	n := &Node{
		config: Config{Lease: time.Minute}, id: 1, renewedAt: time.Now(),
		view:      view{[]postgres.Member{{ID: 1}}, []postgres.Assignment{{Namespace: "shop", Node: 1}}},
		tenancies: map[string]*tenancy{"shop": {wanted: t.Context(), ns: &broker.Namespace{}}},
	}
	if ns, err := n.Namespace(t.Context(), "shop"); ns == nil {
		t.Fatalf("within its lease: %v", err)
	}
	n.renewedAt = n.renewedAt.Add(-time.Minute)
	if _, err := n.Namespace(t.Context(), "shop"); !errors.Is(err, errs.ErrUnavailable) {
		t.Fatalf("after its lease: %v", err)
	}
}

func TestAFirstUseIsForwardedWholeOrRefusedForNow(t *testing.T) {
	n := &Node{keptRoom: semaphore.NewWeighted(8)}
	door := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		noteElsewhere(r.Context())
	})
	for _, body := range []string{"8 bytes.", "more than there is room for", "8 again."} {
		var refusal error
		front := Frontage{WriteError: func(_ http.ResponseWriter, _ *http.Request, err error) { refusal = err }}
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
		answered := n.serveFirstUse(front, door, httptest.NewRecorder(), r)
		forwarded, _ := io.ReadAll(r.Body)
		if fits := len(body) <= 8; answered == fits || fits && string(forwarded) != body || !fits && !errors.Is(refusal, errs.ErrUnavailable) {
			t.Errorf("%q: answered %t with %v, and left %q to forward", body, answered, refusal, forwarded)
		}
	}
}

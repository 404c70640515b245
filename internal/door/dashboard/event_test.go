package dashboard

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"waybill/internal/event"
)

func TestAnEventSaysWhereItCameFrom(t *testing.T) {
	s := newSite(t)
	for origin, words := range map[event.Protocol]string{event.HTTP: "published over HTTP", event.Server: "published by the server itself"} {
		s.get("event?id="+s.publishEvents(event.Event{Origin: origin, Body: []byte("x")}).String()).says(http.StatusOK, words)
	}
}

type timedRecorder struct {
	*httptest.ResponseRecorder
	writeBy time.Time
}

func (w *timedRecorder) SetWriteDeadline(at time.Time) error { w.writeBy = at; return nil }

func TestPagesAndDownloadsMustBeReadInTime(t *testing.T) {
	s := newSite(t)
	id := s.publish("parcel-7").String()
	for _, page := range []string{"event", "body"} {
		w := &timedRecorder{ResponseRecorder: httptest.NewRecorder()}
		s.pages.ServeHTTP(w, newRequest(http.MethodGet, page+"?id="+id, nil))
		if w.Code != http.StatusOK || w.writeBy.IsZero() {
			t.Errorf("%s got %d, with the deadline %v", page, w.Code, w.writeBy)
		}
	}
}

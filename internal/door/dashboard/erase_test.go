package dashboard

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"waybill/internal/admin/erasure"
)

func TestAKeyIsErasedFromItsPageAfterACount(t *testing.T) {
	s := newSite(t)
	s.subscribe("audit")
	s.publish("ann", "bob", "ann")
	s.get("events?key=ann").says(http.StatusOK, "Erase this key")
	s.get("erase?key_base64=YW5u").says(http.StatusOK, "Erase the key ann?", "2 events")

	s.post("erase", url.Values{"key_base64": {"YW5u"}, "count": {"1"}}).says(http.StatusConflict, "Nothing was erased")
	begun := s.send(newRequest(http.MethodPost, "erase", url.Values{"key_base64": {"YW5u"}, "count": {"2"}}))
	progress := strings.TrimPrefix(begun.Header().Get("Location"), "./")
	s.get(progress).says(http.StatusOK, "The erasure is running")
	if err := (erasure.Worker{}).Finish(t.Context(), s.ns); err != nil {
		t.Fatal(err)
	}
	s.get(progress).says(http.StatusOK, "The erasure is done", "2 unsettled records")
	s.get("events?key=ann").says(http.StatusOK, "Nothing found")
	s.get("events?key=bob").says(http.StatusOK, "audit Pending")
}

package dashboard

import (
	"html"
	"net/http"
	"regexp"
	"slices"
	"testing"

	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

func TestTheKeyPageShowsEachEventWithItsOutcomes(t *testing.T) {
	s := newSite(t)
	s.subscribe("audit")
	s.subscribe("warehouse")
	s.publishEvents(event.Event{Key: []byte("parcel"), Type: "packed", DedupKey: "first"})
	s.answer("audit", 1, ledger.NoClass)
	s.answer("warehouse", 1, ledger.InvalidPayload)
	s.publishEvents(event.Event{Key: []byte("parcel"), Type: "sent"})

	s.get("events?key=parcel").says(http.StatusOK, "Key parcel", "sent", "warehouse Pending waits on its key",
		"packed", "warehouse Dead letter", "invalid_payload", "Redrive", "audit Delivered")
	for _, address := range []string{"events?dedup_key=first", "events?kind=dedup_key&key=first"} {
		s.get(address).says(http.StatusOK, "Dedup key first", "packed").omits("Pending")
	}
	s.get("events?key=parcel&to=1h").says(http.StatusOK, "Nothing found")
	s.get("events").says(http.StatusOK, "What to search for")
	s.get("events?key=parcel&topic=nowhere").says(http.StatusNotFound, "nowhere").omits("Nothing found")
	s.get("events?key=parcel&from=noon").says(http.StatusUnprocessableEntity, "noon")
}

func TestTheKeyPageKeepsABinaryKeyThroughItsPagesAndItsForm(t *testing.T) {
	s := newSite(t)
	s.publish(slices.Repeat([]string{"\xff\n"}, keyPageEvents+1)...)
	older, ok := s.get("events?key=%FF%0A").next()
	if !ok {
		t.Fatal("there is no second page")
	}
	older.says(http.StatusOK, "No subscription has a record", "Newer").omits("Older")
	typed := regexp.MustCompile(`name="key" value="([^"]*)"`).FindStringSubmatch(older.Body.String())[1]
	s.get(link("events", "kind", "key", "key", html.UnescapeString(typed))).says(http.StatusOK, "Older")
}

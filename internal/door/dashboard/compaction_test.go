package dashboard

import (
	"net/http"
	"testing"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

func TestTheLatestEventsOfACompactedTopicReachBackPastGaps(t *testing.T) {
	s := newSite(t)
	sure(s.ns.Topics.Put(t.Context(), "shipments", func(t *catalog.Topic, _ bool) error { t.Compact = true; return nil }))
	events := []event.Event{{Key: []byte("cold"), Body: []byte("long ago")}}
	for range 300 {
		events = append(events, event.Event{Key: []byte("hot")})
	}
	s.publishEvents(events...)
	s.advance(time.Minute)
	s.get("topic?name=shipments").says(http.StatusOK, "2 events", "compacted", "hot", "tombstone", "cold", "long ago")
}

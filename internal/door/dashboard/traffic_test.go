package dashboard

import (
	"net/http"
	"net/url"
	"testing"

	"waybill/internal/access/connections"
)

func TestTrafficShowsTopicsAndClosesAConnection(t *testing.T) {
	s := newSite(t)
	s.publish("a", "b", "c")
	s.get("traffic").says(http.StatusOK, "Published", "shipments", "3 3", "Nobody else is connected")

	registry := s.pages.config.Connections
	var c *connections.Connection
	c = registry.Add(connections.Info{Door: "amqp", Namespace: "default", User: "ann", Remote: "127.0.0.1:1", Client: "<i>invoicer"}, func(string) { c.Remove() })
	c.StartConsuming("billing")
	registry.Add(connections.Info{Door: "kafka", Namespace: "other", User: "stranger"}, nil)
	page := s.get("traffic").says(http.StatusOK, "amqp 1", "127.0.0.1:1", "<i>invoicer", "ann", "billing", "Close")
	page.omits("<i>")
	page.omits("stranger")
	s.get("traffic?filter=BILL").says(http.StatusOK, "No topic matches", "invoicer")

	for range 2 {
		s.post("close-connection", url.Values{"id": {c.ID}}).says(http.StatusOK, "Nobody else is connected")
	}
	s.get("activity").says(http.StatusOK, "connection "+c.ID, "user ann")
}

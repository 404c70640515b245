package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/protocol/wire"
)

type findQuery struct {
	PageQuery
	KeyQuery
	DedupKey string `query:"dedup_key" doc:"A producer's dedup key, in place of key."`
	Topic    string `query:"topic" doc:"All of them by default."`
	From     string `query:"from" doc:"Only events published at this RFC 3339 time or later."`
	To       string `query:"to" doc:"Only events published before this RFC 3339 time."`
}

// foundEventShape is what a client.FoundEvent marshals to.
type foundEventShape struct {
	wire.Exact
	client.FoundEvent
}

// findPatience is how long a search goes on where the key index is not built yet.
const findPatience = 5 * time.Second

func findRoute(s *Server) {
	handle(s, Route{Method: http.MethodGet, Path: "/v1/events", ID: "find-events",
		Summary: "Find the events of a key in all topics, with their deliveries", Role: auth.View}, findEvents)
}

func findEvents(ctx context.Context, c *Caller, in *findQuery) (client.FoundEvents, error) {
	key, keyErr := in.key()
	from, fromErr := parsePoint("from", in.From)
	to, toErr := parsePoint("to", in.To)
	if err := cmp.Or(keyErr, fromErr, toErr); err != nil {
		return client.FoundEvents{}, err
	}
	if (len(key) == 0) == (in.DedupKey == "") {
		return client.FoundEvents{}, invalid("give one of key, key_base64 and dedup_key")
	}
	if strings.EqualFold(in.From, client.Latest) {
		from = c.Namespace.Now()
	}
	found, next, err := admin.FindEventsFor(ctx, c.Namespace.whole, c.User, admin.Search{
		Key: key, DedupKey: in.DedupKey, Topic: in.Topic, From: from, To: to, Cursor: in.Cursor, Limit: in.Limit,
		Patience: findPatience, BeforeRead: c.reserveReply(jsonCopies),
	})
	return client.FoundEvents{Next: next, Events: lists.Map(found, func(e admin.FoundEvent) client.FoundEvent {
		return client.FoundEvent{StoredEvent: storedEventOf(e.Event, e.Topic), Deliveries: lists.Map(e.Records, c.showRecord)}
	})}, err
}

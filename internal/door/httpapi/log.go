package httpapi

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker/log"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

// KeyQuery is embedded in the input of a route that searches by key.
type KeyQuery struct {
	Key       string `query:"key"`
	KeyBase64 string `query:"key_base64" doc:"Stands in for a key that is not UTF-8."`
}

func (q KeyQuery) key() ([]byte, error) {
	raw, err := base64.StdEncoding.DecodeString(q.KeyBase64)
	if err != nil {
		return nil, invalid("key_base64 is not base64")
	}
	return keyOf(q.Key, raw)
}

func keyOf(text string, raw []byte) ([]byte, error) {
	key, err := wire.Join("key", text, raw)
	if err != nil {
		return nil, invalid("%v", err)
	}
	return bytesOrNil(key), nil
}

// queryDuration parses here what huma would take for a plain number.
func queryDuration(name, text string) (client.Duration, error) {
	d, err := client.ParseDuration(cmp.Or(text, "0"))
	if err != nil {
		return 0, invalid("%s: %v", name, err)
	}
	return d, nil
}

type logQuery struct {
	PageQuery
	KeyQuery
	Partition int32  `query:"partition" default:"-1" minimum:"-1" doc:"All of them by default."`
	Offset    int64  `query:"offset" minimum:"0" doc:"Where to start, unless there is a cursor or from."`
	From      string `query:"from" doc:"earliest, latest or an RFC 3339 time."`
	DedupKey  string `query:"dedup_key"`
	Wait      string `query:"wait" doc:"How long to wait at the end of the log for a first event."`
}

// eventID answers 404 for a malformed id: ids are opaque, so to a caller it is one that does not exist.
func (c *Caller) eventID() (event.ID, error) {
	id, err := event.ParseID(c.name)
	if err != nil {
		return id, refuse(http.StatusNotFound, "event %q not found: it is %v", c.name, err)
	}
	return id, nil
}

func logRoutes(s *Server) {
	const readers = auth.View | auth.Consume
	findRoute(s)
	erasureRoutes(s)
	handle(s, Route{Method: http.MethodGet, Path: topicPath + "/events", ID: "read-log", Summary: "Read or search a topic's log", Role: readers}, s.readLog)
	handle(s, Route{Method: http.MethodGet, Path: "/v1/events/{id}", ID: "get-event", Summary: "Look an event up", Role: readers},
		func(ctx context.Context, c *Caller, _ *struct{}) (client.StoredEvent, error) {
			id, err := c.eventID()
			if err != nil {
				return client.StoredEvent{}, err
			}
			if err := c.reserveReply(jsonCopies)(ctx, 1, c.Namespace.Logs.EventBytesNear(id)); err != nil {
				return client.StoredEvent{}, err
			}
			e, topic, err := c.Namespace.Logs.Event(ctx, id)
			if err != nil {
				return client.StoredEvent{}, err
			}
			return storedEventOf(e, topic), nil
		})
}

func (s *Server) readLog(ctx context.Context, c *Caller, in *logQuery) (client.EventPage, error) {
	key, keyErr := in.key()
	from, fromErr := parsePoint("from", in.From)
	wait, waitErr := queryDuration("wait", in.Wait)
	if err := cmp.Or(keyErr, fromErr, waitErr, checkWait(wait)); err != nil {
		return client.EventPage{}, err
	}
	page, err := s.pollLog(ctx, c.Namespace, c.name, log.Query{
		Partition: max(in.Partition, 0), HasPartition: in.Partition >= 0,
		Cursor: in.Cursor, Latest: strings.EqualFold(in.From, client.Latest), From: from, Offset: in.Offset,
		Key: key, DedupKey: in.DedupKey, Limit: in.Limit, Wait: time.Duration(wait), BeforeRead: c.reserveReply(jsonCopies),
	})
	return client.EventPage{
		Events: lists.Map(page.Events, func(e *event.Event) client.StoredEvent { return storedEventOf(e, c.name) }),
		Next:   page.Next, More: page.More,
	}, err
}

// standInPatience is how long a poll waits in a stand-in before it looks for the real namespace.
const standInPatience = time.Second

// pollLog carries a wait that began in a stand-in over to the namespace, once that is made.
func (s *Server) pollLog(ctx context.Context, ns *namespace, topic string, q log.Query) (log.Page, error) {
	for deadline := time.Now().Add(q.Wait); ns.IsStandIn() && q.Wait > standInPatience && q.DedupKey == ""; q.Wait = time.Until(deadline) {
		q.Wait = standInPatience
		page, err := ns.Logs.Events(ctx, topic, q)
		if err != nil {
			return page, err
		}
		q.Cursor = page.Next
		if made, err := s.guard.Made(ctx, ns.Name()); err != nil {
			// Another node may have made it, and the caller's next poll is sent there.
			return page, nil
		} else if made != nil {
			// A namespace is listed a moment before it has the topics that it starts with.
			if _, err := made.Topics.Settings(topic); err == nil {
				ns = partsOf(made)
			}
		}
	}
	return ns.Logs.Events(ctx, topic, q)
}

func storedEventOf(e *event.Event, topic string) client.StoredEvent {
	shape := client.StoredEvent{
		ID: e.ID.String(), Topic: topic, Partition: e.ID.Partition, Offset: e.ID.Offset, Time: timeOf(e.Time),
		Key: string(e.Key), Type: e.Type, Version: e.Version, ContentType: e.ContentType, Headers: headerMap(e), Body: e.Body,
		DedupKey: e.DedupKey, Priority: e.Priority, Delay: client.Duration(e.Delay), FromServer: e.Origin == event.Server,
		Tombstone: e.Tombstone(),
	}
	if e.HasTTL {
		shape.TTL = showDuration(e.TTL)
	}
	return shape
}

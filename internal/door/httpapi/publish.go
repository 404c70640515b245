package httpapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/door/common/jsoncheck"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

const eventHeaderPrefix = "Waybill-Header-"

// noDelay is the Delay of a client.Event until a request gives one, which may be zero. No text is read as it.
const noDelay = client.Forever - 1

// singleEventHeaders are spelt as net/http does.
var singleEventHeaders = []string{"Waybill-Key", "Waybill-Type", "Waybill-Version", "Waybill-Priority", "Waybill-Delay", "Waybill-Ttl", "Waybill-Tombstone"}

var errQuery = invalid("a publish takes no query, but for a batch's after: the key and the type go in the headers Waybill-Key and Waybill-Type")

type (
	batch struct {
		Events []client.Event `json:"events" required:"true"`
	}
	placements struct {
		Events []client.Placement `json:"events"`
	}
)

func publishRoutes(s *Server) {
	for _, to := range []struct{ path, id, name string }{
		{topicPath, "publish", "to a topic"},
		{subscriptionPath, "enqueue", "straight to a subscription"},
	} {
		op := handleRaw(s, Route{Method: http.MethodPost, Path: to.path + "/events", ID: to.id,
			Summary: "Send the body, or CloudEvents in any mode, " + to.name, Role: auth.Publish}, withinQuota(s.publishBody))
		documentPublish(op, &huma.Schema{AnyOf: []*huma.Schema{schemaOf[client.Placement](s), schemaOf[placements](s)}}, map[string]*huma.MediaType{
			"*/*":          {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}},
			structuredMode: {Schema: &huma.Schema{Type: huma.TypeObject}},
			batchMode:      {Schema: &huma.Schema{Type: huma.TypeArray, Items: &huma.Schema{Type: huma.TypeObject}}},
		})
		for _, name := range []string{"Key", "Type", "Version", "Priority", "Delay", "TTL"} {
			op.Parameters = append(op.Parameters, textParameter("header", "Waybill-"+name, "The event's "+strings.ToLower(name)+"."))
		}
		op.Parameters = append(op.Parameters, textParameter("header", "Waybill-Tombstone", "true makes the event, which has no body, a deletion of its key."))
		op = handleRaw(s, Route{Method: http.MethodPost, Path: to.path + "/batch", ID: to.id + "-batch",
			Summary: "Send several events " + to.name + ", all or none", Role: auth.Publish}, withinQuota(s.publishBatch))
		documentPublish(op, schemaOf[placements](s), map[string]*huma.MediaType{"application/json": {Schema: schemaOf[batch](s)}})
		op.Parameters = append(op.Parameters, textParameter("query", wire.AfterParameter,
			"The idempotency key of a batch that may still be on its way. This one is stored after it, or gets 409."))
	}
}

func documentPublish(op *huma.Operation, answer *huma.Schema, bodies map[string]*huma.MediaType) {
	op.RequestBody = &huma.RequestBody{Content: bodies}
	op.Responses["200"].Content = map[string]*huma.MediaType{"application/json": {Schema: answer}}
	op.Parameters = append(op.Parameters,
		textParameter("header", wire.IdempotencyHeader, "A repeat within the dedup window stores nothing and gets the first answer."),
		textParameter("header", "Waybill-Partition", "Overrides the choice of partition by key."),
		textParameter("header", "traceparent", "Kept as a header of each event, as are tracestate and baggage."))
}

// publishBody takes one event as the request's body, or CloudEvents.
func (s *Server) publishBody(w http.ResponseWriter, r *http.Request, c *Caller) error {
	if r.URL.RawQuery != "" {
		return errQuery
	}
	template, err := eventFromHeaders(r.Header)
	if err != nil {
		return err
	}
	mode, limit := mediaType(r), event.MaxBodyBytes
	enveloped := strings.HasPrefix(mode, cloudEventsPrefix)
	cost := func(body []byte) int { return c.publishCost(r, binaryCopies*len(body), 1) }
	if enveloped {
		limit, cost = maxBatchBytes, func(body []byte) int { return c.jsonPublishCost(r, body) }
	}
	body, err := c.readBody(w, r, limit, cost)
	if err != nil {
		return err
	}

	pub := broker.Publication{DedupKey: r.Header.Get(wire.IdempotencyHeader)}
	switch {
	case enveloped:
		pub.Events, err = readEnvelopes(mode, body, template)
	case isBinaryCloudEvent(r.Header):
		pub.Events, err = readBinaryCloudEvent(r.Header, body, template)
	default:
		// As the event's own key, it can be searched for.
		template.Body, template.DedupKey = body, pub.DedupKey
		pub = broker.Publication{Events: []event.Event{template}}
	}
	if err == nil {
		err = markTombstones(r.Header, pub.Events)
	}
	if err != nil {
		return err
	}
	placed, err := s.publish(r, c, pub)
	if err != nil {
		return err
	}
	if mode == batchMode {
		return writeJSON(w, placements{lists.Map(placed, placementShape)})
	}
	return writeJSON(w, placementShape(placed[0]))
}

func refuseSingleEventHeaders(header http.Header) error {
	for name := range header {
		if strings.HasPrefix(name, eventHeaderPrefix) || slices.Contains(singleEventHeaders, name) {
			return invalid("%s is for a single event: in a batch, each event has its own fields", name)
		}
	}
	return nil
}

func (s *Server) publishBatch(w http.ResponseWriter, r *http.Request, c *Caller) error {
	if err := refuseSingleEventHeaders(r.Header); err != nil {
		return err
	}
	query := r.URL.Query()
	pub := broker.Publication{DedupKey: r.Header.Get(wire.IdempotencyHeader), FollowsKey: query.Get(wire.AfterParameter)}
	if pub.FollowsKey != "" && len(query) == 1 {
		c.Namespace.AwaitTurn(r.Context(), c.addressed(r, pub))
	} else if r.URL.RawQuery != "" {
		return errQuery
	}
	body, err := c.readBody(w, r, maxBatchBytes, func(body []byte) int {
		if sendsBinary(r) {
			return c.binaryPublishCost(r, body)
		}
		return c.jsonPublishCost(r, body)
	})
	if err != nil {
		return err
	}
	if sendsBinary(r) {
		pub.Events, err = wire.ReadEvents(body, broker.MaxPublishEvents)
	} else {
		pub.Events, err = readJSONBatch(body)
	}
	if err != nil {
		return err
	}
	placed, err := s.publish(r, c, pub)
	if err != nil {
		return err
	}
	if !acceptsBinary(r) {
		return writeJSON(w, placements{lists.Map(placed, placementShape)})
	}
	c.reply.writeBinary(func(b []byte) []byte {
		b = wire.Begin(b, len(placed))
		for i := range placed {
			b = wire.AppendPlacement(b, placed[i].ID, placed[i].Duplicate, placed[i].Overflowed)
		}
		return b
	})
	return nil
}

// addressed gives a publication the topic or subscription that the request's path names.
func (c *Caller) addressed(r *http.Request, pub broker.Publication) broker.Publication {
	if pub.Topic = c.name; r.PathValue("subscription") != "" {
		pub.Topic, pub.Subscription = "", c.name
	}
	return pub
}

// publish completes a publication from what every form of request has in common.
func (s *Server) publish(r *http.Request, c *Caller, pub broker.Publication) (placed []broker.Placement, err error) {
	pub = c.addressed(r, pub)
	if text := r.Header.Get("Waybill-Partition"); text != "" {
		partition, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return nil, invalid("Waybill-Partition must be a number from 0")
		}
		pub.Partition, pub.HasPartition = int32(partition), true
	}
	if len(pub.DedupKey) > event.MaxLabelBytes {
		return nil, event.TooLarge("bytes of "+wire.IdempotencyHeader, len(pub.DedupKey), event.MaxLabelBytes)
	}
	keepTrace(r.Header, pub.Events)
	err = s.change(r.Context(), c, func() (err error) {
		placed, err = c.Namespace.Publish(r.Context(), pub)
		return err
	})
	return placed, err
}

// keepTrace gives the request's trace context and baggage to the events that have no trace of their own.
func keepTrace(header http.Header, events []event.Event) {
	var trace []event.Header
	if parent := header.Get("Traceparent"); parent != "" {
		trace = append([]event.Header{{Name: "traceparent", Value: []byte(parent)}}, listHeader(header, "Tracestate", "tracestate")...)
	}
	baggage := listHeader(header, "Baggage", "baggage")
	if trace == nil && baggage == nil {
		return
	}
	for i := range events {
		e := &events[i]
		if _, traced := e.Header("traceparent"); traced {
			continue
		}
		if _, own := e.Header("baggage"); own {
			e.Headers = slices.Concat(e.Headers, trace)
		} else {
			e.Headers = slices.Concat(e.Headers, trace, baggage)
		}
	}
}

// listHeader joins the lines of a request's header into one of an event. It is nil if there are none.
func listHeader(header http.Header, canonical, name string) []event.Header {
	if list := strings.Join(header[canonical], ","); list != "" {
		return []event.Header{{Name: name, Value: []byte(list)}}
	}
	return nil
}

// eventFromHeaders reads everything of an event but its body and dedup key.
func eventFromHeaders(header http.Header) (event.Event, error) {
	shape := client.Event{
		Key: header.Get("Waybill-Key"), Type: header.Get("Waybill-Type"), Version: header.Get("Waybill-Version"),
		ContentType: header.Get("Content-Type"), Headers: map[string]string{}, Delay: noDelay,
	}
	if !utf8.ValidString(shape.Type) || !utf8.ValidString(shape.Version) || !utf8.ValidString(shape.ContentType) {
		return event.Event{}, invalid("Waybill-Type, Waybill-Version and Content-Type must be UTF-8")
	}
	for name, values := range header {
		if own, ok := strings.CutPrefix(name, eventHeaderPrefix); ok {
			shape.Headers[strings.ToLower(own)] = strings.Join(values, ", ")
		}
	}
	if text := header.Get("Waybill-Priority"); text != "" {
		priority, err := strconv.ParseUint(text, 10, 8)
		if err != nil {
			return event.Event{}, invalid("Waybill-Priority must be from 0 to 255")
		}
		shape.Priority = uint8(priority)
	}
	if text := header.Get("Waybill-Delay"); text != "" {
		if err := shape.Delay.Set(text); err != nil {
			return event.Event{}, invalid("Waybill-Delay: %v", err)
		}
	}
	if text := header.Get("Waybill-TTL"); text != "" {
		shape.TTL = new(client.Duration)
		if err := shape.TTL.Set(text); err != nil {
			return event.Event{}, invalid("Waybill-TTL: %v", err)
		}
	}
	e, err := eventOf(shape)
	e.CaselessHeaders = true
	return e, err
}

// markTombstones makes the events of a request tombstones if its header says so, and otherwise gives each a body.
func markTombstones(header http.Header, events []event.Event) (err error) {
	text := cmp.Or(strings.ToLower(header.Get("Waybill-Tombstone")), "false")
	if text != "true" && text != "false" {
		return invalid("Waybill-Tombstone must be true or false")
	}
	for i := 0; i < len(events) && err == nil; i++ {
		events[i].Body, err = wire.Body(events[i].Body, text == "true")
	}
	return err
}

func readJSONBatch(body []byte) ([]event.Event, error) {
	body, err := cleanBatch(body)
	if err != nil {
		return nil, err
	}
	var in struct {
		Events []json.RawMessage `json:"events"`
	}
	if err := decodeStrictly(body, &in); err != nil {
		return nil, err
	}
	if in.Events == nil {
		return nil, invalid(`a batch is {"events": [...]}`)
	}
	return readEach(in.Events, readJSONEvent)
}

func readJSONEvent(item []byte) (event.Event, error) {
	if err := checkEventValues(jsoncheck.Measure(item, maxEventValues).Values); err != nil {
		return event.Event{}, err
	}
	shape := client.Event{Delay: noDelay}
	if err := decodeStrictly(item, &shape); err != nil {
		return event.Event{}, err
	}
	return eventOf(shape)
}

// readEach counts a batch's events before it makes them, and says which one is wrong.
func readEach(items []json.RawMessage, read func([]byte) (event.Event, error)) (_ []event.Event, err error) {
	if len(items) > broker.MaxPublishEvents {
		return nil, event.TooLarge("events", len(items), broker.MaxPublishEvents)
	}
	events, headers := make([]event.Event, len(items)), 0
	for i, item := range items {
		if item[0] != '{' {
			return nil, invalid("events[%d] is not an object", i)
		}
		if events[i], err = read(item); err != nil {
			return nil, fmt.Errorf("events[%d]: %w", i, err)
		}
		// The request's size is no bound: each CloudEvent gets a copy of the request's own headers.
		if headers += len(events[i].Headers); headers > wire.MaxBatchHeaders {
			return nil, event.TooLarge("headers in one batch", headers, wire.MaxBatchHeaders)
		}
	}
	return events, nil
}

func eventOf(shape client.Event) (e event.Event, err error) {
	e = event.Event{
		Key: bytesOrNil(shape.Key), Type: shape.Type, Version: shape.Version, ContentType: shape.ContentType,
		DedupKey: shape.DedupKey, Priority: shape.Priority, HasDelay: shape.Delay != noDelay, HasTTL: shape.TTL != nil,
	}
	if e.Body, err = wire.Body(shape.Body, shape.Tombstone); err != nil {
		return e, err
	}
	for _, name := range slices.Sorted(maps.Keys(shape.Headers)) {
		e.Headers = append(e.Headers, event.Header{Name: name, Value: []byte(shape.Headers[name])})
	}
	if e.HasDelay {
		e.Delay, err = finite("delay", shape.Delay)
	}
	if err == nil && e.HasTTL {
		e.TTL, err = finite("ttl", *shape.TTL)
	}
	return e, cmp.Or(err, e.CheckLimits())
}

func placementShape(p broker.Placement) client.Placement {
	return client.Placement{ID: p.ID.String(), Partition: p.ID.Partition, Offset: p.ID.Offset, Duplicate: p.Duplicate, Overflowed: p.Overflowed}
}

package httpapi

import (
	"bytes"
	"context"
	"net/http"

	"waybill/internal/broker/log"
	"waybill/internal/buffers"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

// reply keeps an answer until its handler has returned. By then the request's share of the budget
// and all that the answer was built from are let go, so a caller that reads slowly holds neither.
type reply struct {
	http.ResponseWriter
	budget *buffers.Budget
	body   *buffers.Spool
}

func (r *reply) Write(p []byte) (int, error) {
	if r.body == nil {
		r.body = r.budget.Outgoing(nil)
	}
	return r.body.Write(p)
}

// Unwrap is for http.ResponseController, and for an answer that is streamed.
func (r *reply) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *reply) send() {
	if r.body != nil {
		defer r.body.Close()
		limitWrite(r.ResponseWriter)
		_, _ = r.body.WriteTo(r.ResponseWriter) // A failure means that the caller has gone.
	}
}

// How many times over a body is in memory while it is stored or sent. JSON is decoded or encoded in
// steps, each of which makes a copy.
const (
	binaryCopies = 2
	jsonCopies   = 5
)

// shapeBytes is about what the ids, receipt and field names of one event or delivery take in an answer.
const shapeBytes = 256

// reserveReply returns what waits for room for an answer with so many events and bytes of content.
func (c *Caller) reserveReply(copies int) func(ctx context.Context, count, bytes int) error {
	return func(ctx context.Context, count, bytes int) error {
		return c.share.Reserve(ctx, log.ReadFootprint(count)+copies*(bytes+count*shapeBytes))
	}
}

// jsonCost is about what a JSON text takes once decoded. Each value but the first follows a comma.
func jsonCost(body []byte) int {
	const valueBytes = 64
	return jsonCopies*len(body) + valueBytes*min(bytes.Count(body, []byte(",")), maxJSONValues, len(body)/2)
}

// publishCost is about what a publish takes, from its body to its answer.
func (c *Caller) publishCost(r *http.Request, contentBytes, events int) int {
	topic := c.name
	if r.PathValue("subscription") != "" {
		topic = ""
	}
	return contentBytes + c.Namespace.whole.PublishFootprint(topic, events) + events*shapeBytes
}

func (c *Caller) jsonPublishCost(r *http.Request, body []byte) int {
	return c.publishCost(r, jsonCost(body), min(bytes.Count(body, []byte("{")), len(body)/3))
}

func (c *Caller) binaryPublishCost(r *http.Request, body []byte) int {
	events, headers := wire.CountEvents(body)
	return c.publishCost(r, binaryCopies*len(body)+headers*event.HeaderBytes, events)
}

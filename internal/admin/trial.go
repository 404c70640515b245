package admin

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// What a test push sends unless it is told otherwise.
const (
	TestType = "waybill.test"
	TestBody = `{"test":true}`
)

// Pusher makes one attempt at a push, within the guard on addresses. Package push lies above this one.
type Pusher func(context.Context, *broker.Namespace, catalog.Subscription, *event.Event) ledger.Outcome

// TestPush sends an event that is in no log and has no record. The subscription need not be stored
// as it is given, so new settings can be tried before they are saved.
func (o Operator) TestPush(ctx context.Context, push Pusher, s catalog.Subscription, typed client.TestEvent) (client.PushResult, error) {
	if s.Push == nil {
		return client.PushResult{}, errs.Conflict("subscription %q is pulled by workers, so there is nowhere to push to", s.Name)
	}
	if push == nil {
		return client.PushResult{}, errs.Conflict("this server sends no pushes")
	}
	if typed.Body == "" {
		typed.Body, typed.ContentType = TestBody, cmp.Or(typed.ContentType, "application/json")
	}
	typed.Type = cmp.Or(typed.Type, TestType)
	e := eventOf(typed)
	e.Headers = slices.Insert(e.Headers, 0, event.Header{Name: "test", Value: []byte("true")})
	if err := e.CheckLimits(); err != nil {
		return client.PushResult{}, err
	}
	// An id of its own keeps a receiver from taking it for an event that it has handled.
	e.ID, e.Time = event.ID{Nonce: rand.Uint64()}, o.Namespace.Now().UnixMilli()

	began := time.Now()
	outcome := push(ctx, o.Namespace, s, &e)
	result := client.PushResult{
		Accepted: outcome.Action == ledger.Ack, Status: outcome.Status, Class: client.Class(outcome.Class.String()),
		Reply: outcome.Excerpt, Took: client.Duration(time.Since(began).Round(time.Millisecond)),
	}
	detail := cmp.Or(string(result.Class), "accepted")
	if ctx.Err() != nil {
		detail = "given up before the answer"
	}
	o.Record(ctx, audit.Action{Verb: audit.TestPush, Subscription: s.Name, Detail: detail})
	return result, ctx.Err()
}

// Publish is for an event that an operator wrote by hand. It is like any other, but is recorded as an action.
func (o Operator) Publish(ctx context.Context, topic string, typed client.TestEvent) (event.ID, error) {
	placed, err := o.Namespace.Publish(context.WithoutCancel(ctx), broker.Publication{Topic: topic, Events: []event.Event{eventOf(typed)}})
	if err != nil {
		return event.ID{}, err
	}
	action := audit.On(audit.Publish, "topic", topic)
	action.Detail = "event " + placed[0].ID.String()
	o.Record(ctx, action)
	return placed[0].ID, nil
}

func eventOf(typed client.TestEvent) event.Event {
	e := event.Event{Type: typed.Type, Version: typed.Version, ContentType: typed.ContentType, Body: []byte(typed.Body)}
	if typed.Key != "" {
		e.Key = []byte(typed.Key)
	}
	for _, name := range slices.Sorted(maps.Keys(typed.Headers)) {
		e.Headers = append(e.Headers, event.Header{Name: name, Value: []byte(typed.Headers[name])})
	}
	return e
}

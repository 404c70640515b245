package sqs_test

import (
	"encoding/base64"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/core/route"
	door "waybill/internal/door/sqs"
	"waybill/internal/door/sqs/sqstest"
	"waybill/internal/event"
)

func (f *fixture) edit(name string, change func(*catalog.Subscription)) {
	f.Must(f.ns.Subscriptions.Put(f.Context(), name, func(s *catalog.Subscription, _ bool) error {
		change(s)
		return nil
	}))
}

func (f *fixture) bind(name string) {
	f.Must(f.ns.Topics.Put(f.Context(), "orders", func(*catalog.Topic, bool) error { return nil }))
	f.edit(name, func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "orders"}} })
}

func (f *fixture) publish(events ...event.Event) event.ID {
	placed, err := f.ns.Publish(f.Context(), broker.Publication{Topic: "orders", Events: events})
	f.OK(err)
	return placed[0].ID
}

func TestBoundQueuesEachGetATopicsEvents(t *testing.T) {
	f := start(t, door.Config{})
	queues := []sqstest.Queue{f.Standard(), f.FIFO()}
	for _, q := range queues {
		f.bind(q.Name())
	}
	id := f.publish(event.Event{
		Key: []byte("customer-7"), Type: "order.paid", Version: "2", ContentType: "application/json", Body: []byte("{}"), Origin: event.AMQP,
		Headers: []event.Header{{Name: "n", Value: []byte("1")}, {Name: "n", Value: []byte("2"), Type: "I"}, {Name: "raw", Value: []byte{0}}},
	})
	for _, q := range queues {
		m := q.Take("{}")[0]
		f.Equal("id and group", []string{*m.MessageId, m.Attributes["MessageGroupId"]}, []string{id.String(), "customer-7"})
		f.Equal("attributes", m.MessageAttributes, sqstest.MessageAttributes{
			"waybill-type": sqstest.Text("String", "order.paid"), "waybill-version": sqstest.Text("String", "2"),
			"content-type": sqstest.Text("String", "application/json"), "n": sqstest.Text("String", "2"), "raw": sqstest.Binary(0),
			"waybill-idempotency-key": sqstest.Text("String", event.IdempotencyKey(id, q.Name())),
		})
	}
}

func TestWhatSQSCannotCarryIsEncodedAndMarked(t *testing.T) {
	f := start(t, door.Config{})
	q := f.FIFO()
	f.bind(q.Name())
	raw := []byte{0xff, 0, 1}
	f.publish(event.Event{Key: raw, Body: raw}, event.Event{Headers: []event.Header{{Name: "waybill-body-encoding", Value: []byte("base64")}}})

	got := q.TakeWith(sqs.ReceiveMessageInput{MessageAttributeNames: []string{"waybill-key"}, MaxNumberOfMessages: 1}, base64.StdEncoding.EncodeToString(raw))[0]
	f.Equal("attributes", got.MessageAttributes, sqstest.MessageAttributes{
		"waybill-body-encoding": sqstest.Text("String", "base64"), "waybill-key": sqstest.Binary(raw...),
	})
	f.Equal("length of the group id", len(got.Attributes["MessageGroupId"]), 64)

	empty := q.Take("")[0]
	f.Equal("group of an event with no key", empty.Attributes["MessageGroupId"], *empty.MessageId)
	f.Equal("a header cannot pose as the mark", empty.MessageAttributes["waybill-body-encoding"].DataType, (*string)(nil))
}

func TestMessageBecomesAnEvent(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Standard()
	f.Must(q.TrySend(sqs.SendMessageInput{MessageGroupId: new("k"), MessageAttributes: sqstest.MessageAttributes{
		"waybill-type": sqstest.Text("String", "t"), "waybill-version": sqstest.Text("String", "v"),
		"content-type": sqstest.Text("String", "c"), "n": sqstest.Text("Number", "1"),
	}}))
	got, err := f.ns.Workers.Receive(f.Context(), q.Name(), delivery.ReceiveOptions{Max: 1})
	f.OK(err)
	e := got[0].Event
	f.Equal("fields", []string{string(e.Key), e.Type, e.Version, e.ContentType, string(e.Body)}, []string{"k", "t", "v", "c", "x"})
	f.Equal("headers", e.Headers, []event.Header{{Name: "n", Value: []byte("1"), Type: "Number"}})
}

func TestSubscriptionMadeElsewhereIsAQueue(t *testing.T) {
	f := start(t, door.Config{})
	const name = "billing/eu é"
	f.bind(name)
	f.edit(name, func(s *catalog.Subscription) { s.Lease = 45 * time.Second })
	q := f.Open(name)
	f.Equal("visibility", q.Attributes()["VisibilityTimeout"], "45")
	f.publish(event.Event{Key: []byte("k"), Body: []byte("1")}, event.Event{Key: []byte("k"), Body: []byte("2")})
	f.OK(q.Delete(q.Take("1")[0]))
	q.Take("2")
}

func TestRefusedChangeLeavesTheQueueAsItWas(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Standard()
	f.OK(q.Set("DelaySeconds", "1"))
	before := q.Attributes()
	_, err := f.Client.SetQueueAttributes(f.Context(),
		&sqs.SetQueueAttributesInput{QueueUrl: q.URL, Attributes: sqstest.Attributes{"DelaySeconds": "5", "VisibilityTimeout": "-1"}})
	f.Refused(err, "InvalidAttributeValue")
	f.Equal("attributes", q.Attributes(), before)
}

func TestFullSubscriptionRefusesASend(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Standard()
	f.edit(q.Name(), func(s *catalog.Subscription) {
		s.Limit = &catalog.LengthLimit{Count: 1, Bytes: -1, Overflow: catalog.RejectNew}
	})
	q.Send("a")
	f.Refused(sqstest.Err(q.TrySend(sqs.SendMessageInput{})), "OverLimit")
}

func TestInFlightLimit(t *testing.T) {
	f := start(t, door.Config{MaxInFlight: 2})
	standard, fifo := f.Standard(), f.FIFO()
	for _, q := range []sqstest.Queue{standard, fifo} {
		q.Send("a", "b")
		held := q.Take("a", "b")
		q.Send("c")
		if q == fifo {
			q.TakeNone()
		} else {
			f.Refused(sqstest.Err(q.TryReceive(sqs.ReceiveMessageInput{})), "OverLimit")
		}
		f.OK(q.Delete(held[0]))
		q.Take("c")
	}
}

func TestShortDiskRefusesSendsAndKeepsDraining(t *testing.T) {
	var short atomic.Bool
	f := startWith(t, door.Config{}, broker.Options{DiskShort: short.Load})
	q := f.Create("q", nil)
	q.Send("a")
	short.Store(true)
	header := f.want(f.json("SendMessage", `{"QueueUrl":"q","MessageBody":"b"}`), 503, "disk")
	f.Equal("code", header.Get("X-Amzn-Query-Error"), "ServiceUnavailable;Receiver")
	f.OK(q.Delete(q.Take("a")[0]))
}

func TestMoveTaskFailsIfTheSourceIsGoneAndLeavesNothingBehind(t *testing.T) {
	f := start(t, door.Config{})
	q, dead := f.Standard(), f.Standard()
	f.OK(f.Standard().RedriveTo(dead, 1))
	q.DeadLetter(dead, "a")
	dead.AwaitVisible(1)
	f.OK(q.Remove())
	f.Must(dead.StartMove(sqs.StartMessageMoveTaskInput{}))
	f.Equal("reason", *dead.AwaitMove("FAILED").FailureReason, sqstest.NoQueue)
	dead.WantCounts(1, 0, 0)

	f.OK(dead.Remove())
	f.Eventually("the history's removal", func() bool {
		histories, err := f.ns.Documents.List(f.Context(), documents.Query{Kind: "sqs.moves"})
		return err == nil && len(histories) == 0
	})
}

func TestAQueuesDelayAppliesToEventsFromATopic(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Create("q", sqstest.Attributes{"DelaySeconds": "60"})
	f.bind(q.Name())
	f.publish(event.Event{Body: []byte("routed")})
	// The SDK leaves out a delay of zero.
	f.want(f.json("SendMessage", `{"QueueUrl":"q","MessageBody":"at once","DelaySeconds":0}`), 200)
	f.OK(q.Delete(q.Take("at once")[0]))
	f.Pass(59 * time.Second)
	q.TakeNone()
	f.Pass(time.Second)
	q.Take("routed")
}

func TestNoReceiveTakesMoreThanTheInFlightLimitLeaves(t *testing.T) {
	f := start(t, door.Config{MaxInFlight: 2})
	for _, q := range []sqstest.Queue{f.Standard(), f.FIFO()} {
		q.Send("a1", "a2", "a3")
		q.Take("a1", "a2")
		q.WantCounts(1, 2, 0)
	}
}

func TestAnotherDoorsExclusiveQueueCannotBeReceivedFrom(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Standard()
	f.edit(q.Name(), func(s *catalog.Subscription) { s.Owner = "a connection" })
	q.Send("a")
	f.Refused(sqstest.Err(q.TryReceive(sqs.ReceiveMessageInput{})), "AccessDenied")
}

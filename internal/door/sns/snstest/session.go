package snstest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// T is the part of testing.T that a session uses.
type T interface {
	Context() context.Context
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Session is a test and its endpoint. Its helpers end the test on any error.
type Session struct {
	T
	Client Client
	// Patience is how long it waits for what should happen at once.
	Patience time.Duration
}

// OK wants no error.
func (s *Session) OK(err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("%v", err)
	}
}

// Equal compares two values as JSON.
func (s *Session) Equal(what string, got, want any) {
	s.Helper()
	if g, w := JSON(got), JSON(want); g != w {
		s.Fatalf("%s: got %.400s, want %.400s", what, g, w)
	}
}

// JSON is for values that always have an encoding.
func JSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// SNS makes a call that has to succeed.
func (s *Session) SNS(action string, in Object) Object { s.Helper(); return s.call("sns", action, in) }

// SQS makes a call that has to succeed.
func (s *Session) SQS(action string, in Object) Object { s.Helper(); return s.call("sqs", action, in) }

func (s *Session) call(service, action string, in Object) Object {
	s.Helper()
	out, err := s.Client(s.Context(), service, action, in)
	if err != nil {
		s.Fatalf("%s: %v", action, err)
	}
	return out
}

// Refused wants a call to SNS to fail with AWS's code, and returns the message.
func (s *Session) Refused(code, action string, in Object) string {
	s.Helper()
	_, err := s.Client(s.Context(), "sns", action, in)
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok || refusal.Code != code {
		s.Fatalf("%s: got %.300v, want the error %s", action, err, code)
	}
	return refusal.Message
}

// With returns the parameters of both.
func With(base Object, more ...Object) Object {
	all := Object{}
	for _, part := range append([]Object{base}, more...) {
		maps.Copy(all, part)
	}
	return all
}

// Attribute is a message attribute whose value is text.
func Attribute(dataType, value string) Object {
	return Object{"DataType": dataType, "StringValue": value}
}

// Raw is the attributes of a subscription that wants no envelope.
var Raw = Object{"RawMessageDelivery": "true"}

// Topic is a topic of a session.
type Topic struct {
	*Session
	ARN string
}

// Topic makes a new standard topic.
func (s *Session) Topic() Topic {
	s.Helper()
	return Topic{s, s.SNS("CreateTopic", Object{"Name": rand.Text()}).Text("TopicArn")}
}

// FIFOTopic makes one that deduplicates by content, unless attributes say otherwise.
func (s *Session) FIFOTopic(attributes ...Object) Topic {
	s.Helper()
	in := Object{"Name": rand.Text() + ".fifo", "Attributes": With(Object{"FifoTopic": "true", "ContentBasedDeduplication": "true"}, attributes...)}
	return Topic{s, s.SNS("CreateTopic", in).Text("TopicArn")}
}

// Name is the last part of the ARN.
func (t Topic) Name() string { return t.ARN[strings.LastIndexByte(t.ARN, ':')+1:] }

// And returns parameters that name the topic.
func (t Topic) And(more ...Object) Object { return With(Object{"TopicArn": t.ARN}, more...) }

// Publish publishes a message, with any further parameters.
func (t Topic) Publish(message string, more ...Object) Object {
	t.Helper()
	return t.SNS("Publish", With(t.And(more...), Object{"Message": message}))
}

// Set changes one attribute.
func (t Topic) Set(name, value string) {
	t.Helper()
	t.SNS("SetTopicAttributes", t.And(Object{"AttributeName": name, "AttributeValue": value}))
}

// Attribute returns one.
func (t Topic) Attribute(name string) string {
	t.Helper()
	return t.SNS("GetTopicAttributes", t.And()).Text("Attributes." + name)
}

// Subscription is one of a session.
type Subscription struct {
	*Session
	ARN string
}

func (t Topic) subscribing(protocol, endpoint string, attributes ...Object) Object {
	return t.And(Object{"Protocol": protocol, "Endpoint": endpoint, "Attributes": With(nil, attributes...), "ReturnSubscriptionArn": true})
}

// Subscribe subscribes a queue.
func (t Topic) Subscribe(q Queue, attributes ...Object) Subscription {
	t.Helper()
	return Subscription{t.Session, t.SNS("Subscribe", t.subscribing("sqs", q.ARN, attributes...)).Text("SubscriptionArn")}
}

// Set changes one attribute.
func (s Subscription) Set(name, value string) {
	s.Helper()
	s.SNS("SetSubscriptionAttributes", Object{"SubscriptionArn": s.ARN, "AttributeName": name, "AttributeValue": value})
}

// Attribute returns one.
func (s Subscription) Attribute(name string) string {
	s.Helper()
	return s.SNS("GetSubscriptionAttributes", Object{"SubscriptionArn": s.ARN}).Text("Attributes." + name)
}

// End unsubscribes.
func (s Subscription) End() { s.Helper(); s.SNS("Unsubscribe", Object{"SubscriptionArn": s.ARN}) }

// Queue is a queue of a session.
type Queue struct {
	*Session
	Name, URL, ARN string
}

// Queue makes a new standard queue.
func (s *Session) Queue(attributes ...Object) Queue {
	s.Helper()
	return s.QueueNamed(rand.Text(), attributes...)
}

// FIFOQueue makes a new FIFO queue.
func (s *Session) FIFOQueue(attributes ...Object) Queue {
	s.Helper()
	return s.QueueNamed(rand.Text()+".fifo", With(Object{"FifoQueue": "true", "ContentBasedDeduplication": "true"}, attributes...))
}

// QueueNamed makes a queue whose visibility outlasts any test.
func (s *Session) QueueNamed(name string, attributes ...Object) Queue {
	s.Helper()
	url := s.SQS("CreateQueue", Object{"QueueName": name, "Attributes": With(Object{"VisibilityTimeout": "600"}, attributes...)}).Text("QueueUrl")
	return Queue{s, name, url, s.SQS("GetQueueAttributes", Object{"QueueUrl": url, "AttributeNames": []string{"QueueArn"}}).Text("Attributes.QueueArn")}
}

// AsDeadLetterQueue is the attributes of an SNS subscription whose dead letters the queue takes.
func (q Queue) AsDeadLetterQueue() Object {
	return Object{"RedrivePolicy": JSON(Object{"deadLetterTargetArn": q.ARN})}
}

// AfterOneReceive is the attributes of a queue whose dead letters this one takes.
func (q Queue) AfterOneReceive() Object {
	return Object{"RedrivePolicy": JSON(Object{"deadLetterTargetArn": q.ARN, "maxReceiveCount": 1})}
}

// Take wants one receive to give that many messages.
func (q Queue) Take(count int) []Object {
	q.Helper()
	in := Object{"QueueUrl": q.URL, "MaxNumberOfMessages": 10, "MessageAttributeNames": []string{"All"}, "MessageSystemAttributeNames": []string{"All"}}
	if count > 0 {
		in["WaitTimeSeconds"] = int(q.Patience.Seconds())
	}
	messages := q.SQS("ReceiveMessage", in).List("Messages")
	if len(messages) != count {
		q.Fatalf("got %d messages, want %d: %.400s", len(messages), count, JSON(messages))
	}
	return messages
}

// Want wants one receive to give these bodies.
func (q Queue) Want(bodies ...string) []Object {
	q.Helper()
	messages := q.Take(len(bodies))
	for i, m := range messages {
		q.Equal("body", m.Text("Body"), bodies[i])
	}
	return messages
}

// Release makes a message visible again, which counts as a failed receive.
func (q Queue) Release(m Object) {
	q.Helper()
	q.SQS("ChangeMessageVisibility", Object{"QueueUrl": q.URL, "ReceiptHandle": m.Text("ReceiptHandle"), "VisibilityTimeout": 0})
}

// Envelope parses a message's body, and wants it to be a notification of that text.
func (s *Session) Envelope(m Object, message string) (envelope Object) {
	s.Helper()
	if err := json.Unmarshal([]byte(m.Text("Body")), &envelope); err != nil {
		s.Fatalf("%.200q is no envelope: %v", m.Text("Body"), err)
	}
	s.Equal("type and message", []any{envelope["Type"], envelope["Message"]}, []any{"Notification", message})
	return envelope
}

// Endpoint is an HTTP subscriber on loopback.
type Endpoint struct {
	*Session
	URL string
	// Status, if set, is what notifications are answered with.
	Status   *atomic.Int32
	requests chan Object
}

// Endpoint starts one.
func (s *Session) Endpoint() Endpoint {
	e := Endpoint{Session: s, Status: &atomic.Int32{}, requests: make(chan Object, 100)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request := Object{"Body": string(body)}
		for name := range r.Header {
			request[strings.ToLower(name)] = r.Header.Get(name)
		}
		if status := e.Status.Load(); status != 0 && request["x-amz-sns-message-type"] != "SubscriptionConfirmation" {
			w.WriteHeader(int(status))
			_, _ = w.Write(body)
		}
		e.requests <- request
	}))
	s.Cleanup(server.Close)
	e.URL = server.URL + "/hook"
	return e
}

// Next waits for a request. It has the Body, and each header under its name in lower case.
func (e Endpoint) Next() Object {
	e.Helper()
	select {
	case request := <-e.requests:
		return request
	case <-time.After(e.Patience):
		e.Fatalf("the endpoint was sent nothing")
		return nil
	}
}

// Ask subscribes the endpoint, and returns the request to confirm that.
func (e Endpoint) Ask(t Topic, attributes ...Object) (_ Subscription, confirmation Object) {
	e.Helper()
	arn := t.SNS("Subscribe", t.subscribing("http", e.URL, attributes...)).Text("SubscriptionArn")
	return Subscription{t.Session, arn}, e.confirmation()
}

func (e Endpoint) confirmation() (confirmation Object) {
	e.Helper()
	request := e.Next()
	e.OK(json.Unmarshal([]byte(request.Text("Body")), &confirmation))
	e.Equal("the types", []any{request["x-amz-sns-message-type"], confirmation["Type"]}, slices.Repeat([]any{"SubscriptionConfirmation"}, 2))
	return confirmation
}

// Join subscribes the endpoint, and confirms by a signed request.
func (e Endpoint) Join(t Topic, attributes ...Object) Subscription {
	e.Helper()
	s, confirmation := e.Ask(t, attributes...)
	e.Equal("the confirmed ARN", t.SNS("ConfirmSubscription", t.And(Object{"Token": confirmation["Token"]}))["SubscriptionArn"], s.ARN)
	return s
}

// Visit fetches a link with no credentials. It follows none that leaves loopback, as an imitation of AWS may give.
func (s *Session) Visit(link string, wantStatus int) string {
	s.Helper()
	if !strings.HasPrefix(link, "http://127.0.0.1:") {
		s.Fatalf("the link %q is not on loopback", link)
	}
	request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, link, nil)
	s.OK(err)
	response, err := http.DefaultClient.Do(request)
	s.OK(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.OK(err)
	s.Equal(fmt.Sprintf("the status of %.300s", body), response.StatusCode, wantStatus)
	return string(body)
}

package server

import (
	"compress/gzip"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	rabbit "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"waybill/client"
	"waybill/internal/base/lists"
)

// spanCollector takes OTLP over HTTP.
type spanCollector struct {
	mu    sync.Mutex
	spans []*otlp.Span
}

func (c *spanCollector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body := r.Body
	if r.Header.Get("Content-Encoding") == "gzip" {
		body = checked(gzip.NewReader(body))
	}
	var request otlp.TracesData
	if r.URL.Path != "/v1/traces" || r.Header.Get("Content-Type") != "application/x-protobuf" || proto.Unmarshal(checked(io.ReadAll(body)), &request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			c.spans = append(c.spans, scope.Spans...)
		}
	}
}

func attributeOf(span *otlp.Span, key string) string {
	for _, a := range span.Attributes {
		if a.Key == key && a.Value.GetStringValue() != "" {
			return a.Value.GetStringValue()
		} else if a.Key == key {
			return fmt.Sprint(a.Value.GetIntValue())
		}
	}
	return ""
}

// describe gives a line, with those of the attributes that it has, for each span of a trace, or of every trace.
func (c *spanCollector) describe(traceparent string, attributes ...string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var lines []string
	for _, span := range c.spans {
		if traceparent != "" && !strings.Contains(traceparent, hex.EncodeToString(span.TraceId)) {
			continue
		}
		line := append([]string{span.Name}, lists.Map(attributes, func(key string) string { return attributeOf(span, key) })...)
		linked := len(span.Links) == 1 && slices.Equal(span.Links[0].SpanId, span.ParentSpanId) && slices.Equal(span.Links[0].TraceId, span.TraceId)
		if traceparent != "" && (!linked || traceparent != fmt.Sprintf("00-%x-%x-01", span.TraceId, span.ParentSpanId)) {
			line = append(line, "UNLINKED")
		}
		if failed := span.Status.GetCode() == otlp.Status_STATUS_CODE_ERROR; failed != (attributeOf(span, "error.type") != "") {
			line = append(line, "WRONG STATUS")
		}
		lines = append(lines, strings.Join(strings.Fields(strings.Join(line, " ")), " "))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// startTraced starts a server that sends its spans to handler, with a topic named orders.
func startTraced(t *testing.T, handler http.Handler, variables ...string) (*Server, *client.Client) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	collector := httptest.NewServer(handler)
	t.Cleanup(collector.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	settings := LocalSettings(t.TempDir())
	settings.TraceByEnvironment = true
	s, c := startLocal(t, settings)
	checked(c.PutTopic(t.Context(), client.Topic{Name: "orders"}))
	return s, c
}

func traceparent(n int) string { return fmt.Sprintf("00-%032x-%016x-01", 0xabc000+n, 0xdef000+n) }

func tracedEvent(n int) client.Event {
	return client.Event{Headers: map[string]string{"traceparent": traceparent(n)}}
}

var toOrders = []client.Binding{{Topic: "orders"}}

func TestEveryDoorsPublishesAndAttemptsJoinTheProducersTrace(t *testing.T) {
	const state, baggage = "vendor=1", "tenant=acme,note=50%25"
	ctx, collector := t.Context(), &spanCollector{}
	s, c := startTraced(t, collector, "OTEL_EXPORTER_OTLP_COMPRESSION=gzip")
	q, queue := sqsClient(t, s, "mail")
	checked(c.PatchSubscription(ctx, "mail", map[string]any{"bindings": toOrders}))
	pushed := make(chan http.Header, 4)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { pushed <- r.Header }))
	defer endpoint.Close()
	checked(c.PutSubscription(ctx, client.Subscription{Name: "hook", Bindings: toOrders, Push: &client.Push{URL: endpoint.URL}}))
	checked(c.PutSubscription(ctx, client.Subscription{Name: "pull", Bindings: toOrders}))
	checked(c.PutSubscription(ctx, client.Subscription{Name: "queue", Bindings: toOrders}))
	_, channel := amqpClient(t, s)
	consumed := checked(channel.Consume("queue", "", false, false, false, false, nil))
	k := kafkaClient(t, s, kgo.ConsumeTopics("orders"))

	wantContext := func(by, parent string, header func(name string) any) {
		t.Helper()
		if got := fmt.Sprintf("%s %s %s", header("traceparent"), header("tracestate"), header("baggage")); got != parent+" "+state+" "+baggage {
			t.Errorf("%s got the context %s", by, got)
		}
	}
	receiveBySQS := func(parent string) {
		m := checked(q.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: queue, WaitTimeSeconds: 20, MessageAttributeNames: []string{"All"}})).Messages[0]
		wantContext("SQS", parent, func(name string) any { return *m.MessageAttributes[name].StringValue })
		checked(q.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: queue, ReceiptHandle: m.ReceiptHandle}))
	}
	for n, publish := range []func(parent string){
		func(parent string) {
			header := http.Header{"Traceparent": {parent}, "Tracestate": {state}, "Baggage": strings.Split(baggage, ",")}
			request := checked(http.NewRequestWithContext(ctx, http.MethodPost, s.URL()+"/v1/topics/orders/events", strings.NewReader("x")))
			request.Header = header
			response, err := http.DefaultClient.Do(request)
			succeed(t, err)
			response.Body.Close()
		},
		func(parent string) {
			headers := rabbit.Table{"traceparent": parent, "tracestate": state, "baggage": baggage}
			succeed(t, channel.PublishWithContext(ctx, "orders", "paid", false, false, rabbit.Publishing{Headers: headers, Body: []byte("x")}))
		},
		func(parent string) {
			headers := []kgo.RecordHeader{{Key: "traceparent", Value: []byte(parent)}, {Key: "tracestate", Value: []byte(state)}, {Key: "baggage", Value: []byte(baggage)}}
			succeed(t, k.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("x"), Headers: headers}).FirstErr())
		},
	} {
		parent := traceparent(n)
		publish(parent)
		push := <-pushed
		wantContext("the push", parent, func(name string) any { return push.Get(name) })
		message := <-consumed
		wantContext("AMQP", parent, func(name string) any { return message.Headers[name] })
		succeed(t, message.Ack(false))
		pulled := checked(c.Receive(ctx, "pull", client.ReceiveOptions{}))[0]
		wantContext("the pull", parent, func(name string) any { return pulled.Headers[name] })
		checked(c.Ack(ctx, "pull", pulled.Receipt))
		receiveBySQS(parent)
		record := k.PollRecords(ctx, 1).Records()[0]
		wantContext("Kafka", parent, func(name string) any {
			return record.Headers[slices.IndexFunc(record.Headers, func(h kgo.RecordHeader) bool { return h.Key == name })].Value
		})

		want := strings.ReplaceAll(`process orders waybill process mail ID delivered
process orders waybill process pull ID delivered
process orders waybill process queue ID delivered
publish orders waybill send ID
push orders waybill process hook ID delivered`, "ID", pulled.EventID)
		settlesAt(t, want, func() string {
			return collector.describe(parent, "messaging.system", "messaging.operation.type", "messaging.destination.subscription.name", "messaging.message.id", "waybill.state")
		})
	}

	text := func(value string) types.MessageAttributeValue {
		return types.MessageAttributeValue{DataType: new("String"), StringValue: &value}
	}
	checked(q.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: queue, MessageBody: new("x"), MessageAttributes: map[string]types.MessageAttributeValue{
		"traceparent": text(traceparent(9)), "tracestate": text(state), "baggage": text(baggage),
	}}))
	receiveBySQS(traceparent(9))
	settlesAt(t, "process mail\npublish mail", func() string { return collector.describe(traceparent(9)) })
}

func TestEachAttemptsSpanSaysHowItEnded(t *testing.T) {
	ctx, collector := t.Context(), &spanCollector{}
	s, c := startTraced(t, collector)
	var pushes atomic.Int32
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if pushes.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer endpoint.Close()
	quickly := client.Retry{Initial: new(client.Duration(time.Millisecond))}
	checked(c.PutSubscription(ctx, client.Subscription{Name: "hook", Retry: quickly, Push: &client.Push{URL: endpoint.URL}}))
	checked(c.PutSubscription(ctx, client.Subscription{Name: "pull", Retry: quickly}))
	ends := func(n int) func() string {
		return func() string {
			return collector.describe(traceparent(n), "waybill.attempt", "waybill.state", "error.type", "http.response.status_code")
		}
	}

	checked(c.Enqueue(ctx, "hook", tracedEvent(1)))
	settlesAt(t, "publish hook\npush hook 1 pending unavailable 503\npush hook 2 delivered 200", ends(1))

	receive := func() string {
		return checked(c.Receive(ctx, "pull", client.ReceiveOptions{Wait: client.Duration(time.Minute)}))[0].Receipt
	}
	checked(c.Enqueue(ctx, "pull", tracedEvent(2)))
	checked(c.Release(ctx, "pull", receive()))
	checked(c.Extend(ctx, "pull", 0, receive()))
	checked(c.Nack(ctx, "pull", client.Failure{Class: "invalid_payload", Excerpt: "private"}, receive()))
	settlesAt(t, "process pull 1 pending worker_lost\nprocess pull 2 dead_lettered invalid_payload\npublish pull", ends(2))

	_, err := c.Publish(ctx, "missing", tracedEvent(3))
	wantError(t, err, "missing")
	settlesAt(t, "publish missing not_found", ends(3))

	// The last spans are sent as the server stops. A name that is not UTF-8 must not lose its batch.
	unsampled := client.Event{Headers: map[string]string{"traceparent": strings.TrimSuffix(traceparent(5), "1") + "0"}}
	checked(c.PublishBatch(ctx, "orders", []client.Event{tracedEvent(4), tracedEvent(4), unsampled, {Headers: map[string]string{"traceparent": "malformed"}}}))
	_, err = c.Publish(ctx, "\xff", tracedEvent(6))
	wantError(t, err, "")
	succeed(t, s.Close())
	if got := collector.describe(traceparent(4), "messaging.batch.message_count", "waybill.unrouted"); got != "publish orders 2 2" {
		t.Errorf("the batch's span is %q", got)
	}
	if all := collector.describe(""); collector.describe(traceparent(5)) != "" || strings.Count(all, "publish orders") != 2 || strings.Contains(fmt.Sprint(collector.spans), "private") {
		t.Errorf("the spans are:\n%s", all)
	}
}

func TestACollectorThatNeverAnswersHoldsUpNothing(t *testing.T) {
	ctx, reached := t.Context(), make(chan struct{})
	note := sync.OnceFunc(func() { close(reached) })
	// Were anything to wait for this collector, it would wait for an hour.
	s, c := startTraced(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		note()
		<-r.Context().Done()
	}), "OTEL_EXPORTER_OTLP_TIMEOUT=3600000", "OTEL_BSP_EXPORT_TIMEOUT=3600000", "OTEL_BSP_MAX_QUEUE_SIZE=16", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=4")
	checked(c.PutSubscription(ctx, client.Subscription{Name: "pull", Bindings: toOrders}))
	checked(c.Publish(ctx, "orders", tracedEvent(0)))
	<-reached

	events := make([]client.Event, 500)
	for i := range events {
		events[i] = tracedEvent(i)
	}
	checked(c.PublishBatch(ctx, "orders", events))
	got := checked(c.Receive(ctx, "pull", client.ReceiveOptions{Max: 1000}))
	checked(c.Ack(ctx, "pull", lists.Map(got, func(d client.Delivery) string { return d.Receipt })...))
	if len(got) != 501 {
		t.Errorf("received %d", len(got))
	}
	succeed(t, s.Close())
}

func TestVariablesThatCannotBeFollowedLeaveTracingOffAndTheServerUp(t *testing.T) {
	if s, _ := startTraced(t, http.NotFoundHandler(), "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"); s.tracerOf("default") != nil {
		t.Error("tracing is on")
	}
}

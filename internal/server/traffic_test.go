package server

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	rabbit "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
)

func checked[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// settlesAt polls for what the server does just after a client's call has returned.
func settlesAt(t *testing.T, want string, look func() string) {
	t.Helper()
	got := look()
	for deadline := time.Now().Add(30 * time.Second); got != want && time.Now().Before(deadline); got = look() {
		time.Sleep(5 * time.Millisecond)
	}
	if got != want {
		t.Fatalf("got:\n%s\nwant:\n%s", got, want)
	}
}

func amqpClient(t *testing.T, s *Server) (*rabbit.Connection, *rabbit.Channel) {
	conn := checked(rabbit.DialConfig("amqp://ann:any@"+s.Addr(broker.DoorAMQP), rabbit.Config{Properties: rabbit.Table{"connection_name": "invoicer"}}))
	t.Cleanup(func() { _ = conn.Close() })
	return conn, checked(conn.Channel())
}

func kafkaClient(t *testing.T, s *Server, opts ...kgo.Opt) *kgo.Client {
	k := checked(kgo.NewClient(append(opts, kgo.SeedBrokers(s.Addr(broker.DoorKafka)), kgo.ClientID("reporter"), kgo.DisableClientMetrics())...))
	t.Cleanup(k.Close)
	return k
}

func sqsClient(t *testing.T, s *Server, queue string) (_ *sqs.Client, queueURL *string) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	q := sqs.New(sqs.Options{
		Region: "us-east-1", BaseEndpoint: new("http://" + s.Addr(broker.DoorSQS)), Credentials: credentials.NewStaticCredentialsProvider("sam", "dummy", ""),
	})
	return q, checked(q.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: &queue})).QueueUrl
}

func wantSeries(t *testing.T, c *client.Client, lines ...string) {
	t.Helper()
	response, err := c.Open(t.Context(), http.MethodGet, "/metrics", nil, nil)
	succeed(t, err)
	defer response.Body.Close()
	text := string(checked(io.ReadAll(response.Body)))
	for _, line := range lines {
		if !strings.Contains(text, "\nwaybill_"+line+"\n") {
			t.Errorf("the metrics lack %s", line)
		}
	}
}

func TestTrafficCountsWhatIsPublishedToEachTopic(t *testing.T) {
	ctx, clock, settings := t.Context(), brokertest.NewClock(), LocalSettings(t.TempDir())
	settings.Clock = clock.Now
	s, c := startLocal(t, settings)
	checked(c.PutTopic(ctx, client.Topic{Name: "orders", Partitions: 3}))
	checked(c.PutSubscription(ctx, client.Subscription{Name: "billing", Bindings: []client.Binding{{Topic: "orders", Pattern: "paid"}}}))
	body := make([]byte, 1000)
	for range 2 {
		checked(c.PublishBatch(ctx, "orders", []client.Event{{Type: "paid", Body: body, DedupKey: "a"}, {Type: "lost", Body: body, DedupKey: "b"}}))
	}
	checked(c.Enqueue(ctx, "billing", client.Event{Body: body}))

	// The marker that ends a transaction is in the log, and is no event.
	k := kafkaClient(t, s, kgo.TransactionalID("once"))
	succeed(t, k.BeginTransaction())
	succeed(t, k.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("x")}).FirstErr())
	succeed(t, k.EndTransaction(ctx, kgo.TryCommit))

	clock.Advance(30 * time.Second)
	busiest := checked(c.Traffic(ctx, client.TrafficQuery{Limit: 2}))
	orders, direct := busiest.Topics[0], busiest.Topics[1]
	if orders.Topic != "orders" || orders.Events != 3 || orders.Unrouted != 2 || orders.EventsPerSecond != 0.1 ||
		orders.Bytes < 2000 || orders.Bytes > 2500 || orders.StoredBytes < orders.Bytes || busiest.Omitted == 0 {
		t.Errorf("the traffic is %+v", busiest)
	}
	if direct.Subscription != "billing" || direct.Events != 1 || direct.StoredBytes != direct.Bytes || direct.Bytes < 1000 {
		t.Errorf("what was sent straight to the subscription is %+v", direct)
	}
	wantSeries(t, c,
		`topic_published_events_total{namespace="default",topic="orders"} 3`,
		`topic_unrouted_events_total{namespace="default",topic="orders"} 2`,
		fmt.Sprintf(`topic_published_bytes_total{namespace="default",topic="orders"} %d`, orders.Bytes),
		`direct_published_events_total{namespace="default",subscription="billing"} 1`,
		`connections{door="amqp",namespace="default"} 0`)

	clock.Advance(time.Minute)
	if later := checked(c.Traffic(ctx, client.TrafficQuery{Topic: "orders"})).Topics; len(later) != 1 || later[0].EventsPerSecond != 0 || later[0].Events != 3 {
		t.Errorf("a minute later the traffic is %+v", later)
	}
	_, err := c.Traffic(ctx, client.TrafficQuery{Topic: "missing"})
	wantError(t, err, `"missing"`)
}

func TestClientsOfEveryDoorAreListedAndCanBeClosed(t *testing.T) {
	ctx := t.Context()
	s, c := startLocal(t, LocalSettings(t.TempDir()))
	checked(c.PutTopic(ctx, client.Topic{Name: "orders"}))
	checked(c.PutSubscription(ctx, client.Subscription{Name: "billing"}))
	list := func() string {
		lines := lists.Map(checked(c.Connections(ctx)), func(k client.Connection) string {
			name, _, _ := strings.Cut(k.Client, "/")
			if k.Door == broker.DoorHTTP {
				name = "-"
			}
			return fmt.Sprint(k.Door, " ", k.User, " ", name, " ", k.Consumes)
		})
		// A Kafka client has other connections beside that on which it fetches.
		lines = slices.DeleteFunc(lines, func(line string) bool { return line == "kafka anonymous reporter []" })
		slices.Sort(lines)
		return strings.Join(lines, "\n")
	}
	settlesAt(t, "", list)

	conn, channel := amqpClient(t, s)
	closed := conn.NotifyClose(make(chan *rabbit.Error, 1))
	checked(channel.Consume("billing", "first", false, false, false, false, nil))
	k := kafkaClient(t, s, kgo.ConsumeTopics("orders"))
	q, queue := sqsClient(t, s, "mail")
	checked(q.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: queue}))
	worker, polled := checked(client.New(s.URL(), client.Options{RetryFor: -1})), make(chan error, 1)
	go func() {
		_, err := worker.Receive(ctx, "billing", client.ReceiveOptions{Wait: client.Duration(time.Minute)})
		polled <- err
	}()
	const others = "\nhttp anonymous - [billing]\nkafka anonymous reporter [orders]\nsqs sam aws-sdk-go-v2 [mail]"
	settlesAt(t, "amqp ann invoicer [billing]"+others, list)
	succeed(t, channel.Cancel("first", false))
	settlesAt(t, "amqp ann invoicer []"+others, list)
	wantSeries(t, c, `connections{door="amqp",namespace="default"} 1`, `connections{door="sqs",namespace="default"} 1`)

	before := lists.Map(checked(c.Connections(ctx)), func(k client.Connection) string { return k.ID })
	for _, id := range before {
		succeed(t, c.CloseConnection(ctx, id, "maintenance"))
	}
	if told := <-closed; told.Code != rabbit.ConnectionForced || !strings.Contains(told.Reason, "maintenance") {
		t.Errorf("the AMQP client was told %v", told)
	}
	if err := <-polled; err == nil {
		t.Error("the long poll outlived its connection")
	}
	settlesAt(t, "[]", func() string {
		return fmt.Sprint(lists.Filter(checked(c.Connections(ctx)), func(k client.Connection) bool { return slices.Contains(before, k.ID) }))
	})
	k.Close()
	settlesAt(t, "map[]", func() string { return fmt.Sprint(checked(c.Traffic(ctx, client.TrafficQuery{})).Connections) })

	var log struct {
		Actions []struct{ Action, Detail string }
	}
	succeed(t, c.Do(ctx, http.MethodGet, "/v1/actions", nil, &log))
	if text := fmt.Sprint(log); strings.Count(text, "{close ") != len(before) || !strings.Contains(text, "amqp, user ann, from "+conn.LocalAddr().String()) {
		t.Errorf("the action log has %s", text)
	}
	wantError(t, c.CloseConnection(ctx, before[0], ""), "not found")
}

func TestConnectionsStayInTheirNamespace(t *testing.T) {
	const adminSecret, northSecret = "the admin's secret", "the northerner's secret"
	ctx, settings := t.Context(), LocalSettings(t.TempDir())
	settings.AdminSecret = adminSecret
	settings.Users = []UserSettings{{Name: "nora", Secret: northSecret, Namespace: "north", Roles: []auth.Role{auth.Admin}}}
	s, stranger := startLocal(t, settings)
	as := func(secret string) *client.Client {
		return checked(client.New(s.URL(), client.Options{Secret: secret, RetryFor: -1}))
	}
	admin, nora, noraAgain := as(adminSecret), as(northSecret), as(northSecret)
	_, err := stranger.Topics(ctx)
	wantError(t, err, "credentials")
	checked(as(adminSecret).Topics(ctx))
	checked(noraAgain.Topics(ctx))

	inDefault, inNorth := checked(admin.Connections(ctx)), checked(nora.Connections(ctx))
	if len(inDefault) != 1 || inDefault[0].User != "admin" || len(inNorth) != 1 || inNorth[0].User != "nora" {
		t.Fatalf("the default namespace has %+v, and north %+v", inDefault, inNorth)
	}
	wantError(t, nora.CloseConnection(ctx, inDefault[0].ID, ""), "not found")

	// North has not been made yet, and the action must be recorded all the same.
	succeed(t, nora.CloseConnection(ctx, inNorth[0].ID, ""))
	var log struct {
		Actions []struct{ User, Action string }
	}
	if succeed(t, nora.Do(ctx, http.MethodGet, "/v1/actions", nil, &log)); fmt.Sprint(log.Actions) != "[{nora close}]" {
		t.Errorf("north's action log has %v", log.Actions)
	}
}

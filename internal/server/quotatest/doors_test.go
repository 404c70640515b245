package quotatest

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/internal/broker"
)

func TestHTTPAnswers429AndTheGoClientWaitsItOut(t *testing.T) {
	s, ctx := start(t, client.Quota{PublishBytesPerSecond: limit(1000)}), t.Context()
	s.check(s.publish(s.owner, 4500))
	if header := s.call("owner", "POST /v1/topics/orders/events", strings.Repeat("x", 8<<20), 429, "publish_bytes_per_second is 1000"); header.Get("Retry-After") != "4" {
		t.Errorf("got %v", header)
	}
	s.call("owner", "POST /api/exchanges/shop/orders/publish", `{"routing_key": "", "properties": {}, "payload": "p", "payload_encoding": "string"}`, 429)
	if got := sure(s.owner.Receive(ctx, "jobs", client.ReceiveOptions{})); len(got) != 1 {
		t.Errorf("received %d", len(got))
	}

	// The alert's own event gets past the quota.
	s.eventually("the alert is announced", func() bool { return sure(s.owner.Topic(ctx, "waybill.alerts")).Stats.Events > 0 })
	s.call("owner", "GET /v1/alerts", "", 200, `"kind":"quota_reached"`, "slowed down")
	s.call("owner", "GET /metrics", "", 200, `waybill_quota_limit{namespace="shop",quota="publish_bytes_per_second"} 1000`)

	refusals := func() int64 { return sure(s.owner.Status(ctx)).Quotas[0].Refusals }
	s.clock.Advance(3 * time.Second)
	before, published := refusals(), make(chan error, 1)
	go func() { published <- s.publish(s.clientOf("owner", time.Millisecond), 1) }()
	s.eventually("the client has gone on past RetryFor", func() bool { return refusals() >= before+2 })
	s.clock.Advance(4 * time.Second)
	s.check(receive(s, published))
	if n := s.shop(); n.Usage.Events != 2 || !slices.Equal(n.Refusing, []string{"publish_bytes_per_second"}) {
		t.Errorf("got %+v, %+v", n, n.Usage)
	}
}

func TestAFullNamespaceStillDrainsAndForwardsAndThenTakesMore(t *testing.T) {
	s, ctx := start(t, client.Quota{StoredBytes: limit(10_000)}), t.Context()
	s.call("owner", "PUT /v1/topics/orders", `{"retention": "0s"}`, 200)
	s.call("owner", "PUT /v1/subscriptions/dead", `{}`, 200)
	s.call("owner", "PATCH /v1/subscriptions/jobs", `{"forward": {"subscription": "dead"}}`, 200)
	s.check(s.publish(s.owner, 20_000))
	s.restart()
	s.wantStatus(s.publish(s.owner, 1), http.StatusTooManyRequests, "stored_bytes is 10000")
	sure(s.root.PutTopic(ctx, client.Topic{Name: "orders"}))
	s.check(s.publish(s.root, 20_000))

	ch := sure(sure(s.dialAMQP("worker")).Channel())
	s.check(receive(s, sure(ch.Consume("jobs", "", false, false, false, false, nil))).Reject(false))
	s.check(receive(s, sure(ch.Consume("dead", "", false, false, false, false, nil))).Ack(false))
	s.eventually("there is room again", func() bool { return s.publish(s.owner, 1) == nil })
}

func TestTopicsAndSubscriptionsAreCountedInEveryDoor(t *testing.T) {
	s, ctx := start(t, client.Quota{Topics: limit(1), Subscriptions: limit(1)}), t.Context()
	s.call("owner", "PUT /v1/topics/more", "{}", 429, "topics is 1")
	s.call("owner", "PUT /v1/subscriptions/more", "{}", 429, "subscriptions is 1")
	s.call("owner", "PUT /v1/topics/orders", `{"partitions": 2}`, 200)
	s.call("owner", "PUT /v1/topics/waybill.set-aside", "{}", 200)
	if _, err := kadm.NewClient(s.kafka()).CreateTopic(ctx, 1, 1, nil, "more"); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("Kafka: %v", err)
	}
	_, err := sure(sure(s.dialAMQP("owner")).Channel()).QueueDeclare("more", true, false, false, false, nil)
	s.wantText(err, "(406)", "subscriptions is 1")
	queues, topics := s.aws()
	_, err = queues.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new("more")})
	s.wantText(err, "OverLimit")
	_, err = topics.CreateTopic(ctx, &sns.CreateTopicInput{Name: new("more")})
	s.wantText(err, "TopicLimitExceeded")
	s.call("owner", "DELETE /v1/subscriptions/jobs", "", 204)
	s.call("owner", "PUT /v1/subscriptions/more", "{}", 200)
}

func (s *site) wantText(err error, pieces ...string) {
	s.Helper()
	for _, piece := range pieces {
		if err == nil || !strings.Contains(err.Error(), piece) {
			s.Errorf("got %v, want an error with %q", err, piece)
		}
	}
}

func (s *site) aws() (*sqs.Client, *sns.Client) {
	endpoint, keys := new("http://"+s.Addr(broker.DoorSQS)), credentials.NewStaticCredentialsProvider("owner", secretOf("owner"), "")
	return sqs.New(sqs.Options{Region: "us-east-1", BaseEndpoint: endpoint, Credentials: keys, Retryer: aws.NopRetryer{}}),
		sns.New(sns.Options{Region: "us-east-1", BaseEndpoint: endpoint, Credentials: keys, Retryer: aws.NopRetryer{}})
}

func TestTheAWSClientsKnowARefusalForThrottling(t *testing.T) {
	s, ctx := start(t, client.Quota{PublishBytesPerSecond: limit(100)}), t.Context()
	queues, topics := s.aws()
	url := sure(queues.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new("mail")})).QueueUrl
	arn := sure(topics.CreateTopic(ctx, &sns.CreateTopicInput{Name: new("news")})).TopicArn
	send := &sqs.SendMessageInput{QueueUrl: url, MessageBody: new(strings.Repeat("x", 500))}
	sure(queues.SendMessage(ctx, send))
	_, sendErr := queues.SendMessage(ctx, send)
	_, publishErr := topics.Publish(ctx, &sns.PublishInput{TopicArn: arn, Message: new("m")})
	for _, err := range []error{sendErr, publishErr} {
		if !retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool() {
			t.Errorf("the SDK does not take this for throttling: %v", err)
		}
	}
	got := sure(queues.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: url})).Messages
	sure(queues.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: url, ReceiptHandle: got[0].ReceiptHandle}))
}

func TestAtItsLimitOfConnectionsANamespaceAdmitsConsumersAndOperators(t *testing.T) {
	s := start(t, client.Quota{Connections: limit(1)})
	first := sure(s.dialAMQP("sender"))
	_, err := s.dialAMQP("sender")
	s.wantText(err, "(530)", "connection limit (1) is reached")
	s.wantStatus(s.publish(s.owner, 1), http.StatusTooManyRequests, "connections is 1")
	s.call("owner", "POST /v1/transact", `{"publishes": [{"topic": "orders", "events": [{"body": "b"}]}]}`, 429, "connections is 1")
	s.call("owner", "POST /v1/transact", `{"acks": []}`, 200)
	s.call("owner", "POST /api/exchanges/shop/orders/publish", `{"routing_key": "", "properties": {}, "payload": "p", "payload_encoding": "string"}`, 429)
	sure(s.dialAMQP("worker"))
	sure(s.dialAMQP("root"))
	sure(s.owner.Receive(t.Context(), "jobs", client.ReceiveOptions{}))
	if used := s.shop().Usage.Connections; used != 1 {
		t.Errorf("%d are counted", used)
	}
	s.check(first.Close())
	s.check(s.publish(s.owner, 1))
	_, err = s.dialAMQP("sender")
	s.wantText(err, "(530)", "connection limit (1) is reached")
}

func TestAtItsLimitOfConnectionsAnAMQPUserWhoMayDoBothConsumesAndWaitsToPublish(t *testing.T) {
	s := start(t, client.Quota{Connections: limit(1)})
	s.call("owner", "POST /v1/topics/orders/events", "job", 200)
	s.eventually("that connection has gone", func() bool { return s.shop().Usage.Connections == 0 })
	first := sure(s.dialAMQP("sender"))
	conn := sure(s.dialAMQP("owner"))
	blocked, ch := conn.NotifyBlocked(make(chan amqp.Blocking, 10)), sure(conn.Channel())
	s.check(ch.Confirm(false))
	held := sure(ch.PublishWithDeferredConfirm("orders", "", false, false, amqp.Publishing{}))
	if b := receive(s, blocked); !strings.Contains(b.Reason, "connections is 1") {
		t.Fatalf("got %+v", b)
	}
	if job := receive(s, sure(ch.Consume("jobs", "", false, false, false, false, nil))); string(job.Body) != "job" || s.shop().Usage.Events != 1 {
		t.Errorf("it consumed %q, and the usage is %+v", job.Body, s.shop().Usage)
	}
	s.check(first.Close())
	if receive(s, held.Done()); !held.Acked() || s.shop().Usage.Connections != 1 {
		t.Errorf("acked: %v, and the usage is %+v", held.Acked(), s.shop().Usage)
	}
}

func TestABlockedAMQPConnectionGoesOnConsumingAndLosesNothing(t *testing.T) {
	s, ctx := start(t, client.Quota{PublishBytesPerSecond: limit(1000)}), t.Context()
	s.call("owner", "PUT /v1/subscriptions/out", `{}`, 200)
	conn := sure(s.dialAMQP("owner"))
	blocked, ch := conn.NotifyBlocked(make(chan amqp.Blocking, 100)), sure(conn.Channel())
	s.check(ch.Confirm(false))
	send := func(queue string, bytes int) *amqp.DeferredConfirmation {
		return sure(ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{Body: make([]byte, bytes)}))
	}
	pending := func(name string) int64 { return sure(s.owner.Subscription(ctx, name)).Stats.Pending }
	receive(s, send("jobs", 1500).Done())
	held := []*amqp.DeferredConfirmation{send("out", 1500), send("out", 200<<10), send("out", 1)}
	if b := receive(s, blocked); !b.Active || !strings.Contains(b.Reason, "quota") {
		t.Fatalf("got %+v", b)
	}
	s.check(receive(s, sure(ch.Consume("jobs", "", false, false, false, false, nil))).Ack(false))
	s.eventually("the ack has counted", func() bool { return pending("jobs") == 0 })

	// Each turn takes only what the rate has room for.
	s.clock.Advance(time.Second)
	if receive(s, held[0].Done()); pending("out") != 1 {
		t.Errorf("%d went at once", pending("out"))
	}
	held = append(held, send("out", 2<<20))
	s.setQuota(client.Quota{PublishBytesPerSecond: limit(0)})
	for _, confirm := range held {
		if receive(s, confirm.Done()); !confirm.Acked() {
			t.Error("a publish was nacked")
		}
	}
	if b := receive(s, blocked); b.Active || pending("out") != 4 {
		t.Errorf("got %+v, and %d are stored", b, pending("out"))
	}
}

func TestAPublishThatAnAckOvertookIsStoredWhenItsConnectionEnds(t *testing.T) {
	s, ctx := start(t, client.Quota{StoredBytes: limit(100)}), t.Context()
	s.check(s.publish(s.owner, 1000))
	ch := sure(sure(s.dialAMQP("owner")).Channel())
	job := receive(s, sure(ch.Consume("jobs", "", false, false, false, false, nil)))
	s.check(ch.Publish("orders", "", false, false, amqp.Publishing{Body: []byte("result")}))
	s.check(job.Ack(false))
	s.eventually("the ack has counted", func() bool { return sure(s.owner.Subscription(ctx, "jobs")).Stats.Pending == 0 })
	s.restart()
	if events := s.shop().Usage.Events; events != 2 {
		t.Errorf("the log has %d events", events)
	}
}

type throttles chan time.Duration

func (t throttles) OnBrokerThrottle(_ kgo.BrokerMetadata, pause time.Duration, _ bool) {
	select {
	case t <- pause:
	default:
	}
}

func TestKafkaThrottlesProducersAndShowsTheRate(t *testing.T) {
	s, ctx := start(t, client.Quota{PublishBytesPerSecond: limit(10_000)}), t.Context()
	told := make(throttles, 1)
	k := s.kafka(kgo.WithHooks(told))
	s.check(k.ProduceSync(ctx, &kgo.Record{Value: make([]byte, 11_000)}).FirstErr())
	if pause := receive(s, told); pause < 100*time.Millisecond || pause > 120*time.Millisecond {
		t.Errorf("it was told to wait %v", pause)
	}

	// A new client has not been told, and is held all the same.
	produced := make(chan error, 1)
	s.kafka().Produce(ctx, &kgo.Record{Value: []byte("late")}, func(_ *kgo.Record, err error) { produced <- err })
	if got := s.kafka(kgo.ConsumeTopics("orders")).PollFetches(ctx).Records(); len(got) != 1 {
		t.Errorf("fetched %d", len(got))
	}
	select {
	case err := <-produced:
		t.Fatalf("it was not held: %v", err)
	case <-time.After(300 * time.Millisecond):
	}
	s.clock.Advance(time.Second)
	s.check(receive(s, produced))

	described := sure(kadm.NewClient(k).DescribeClientQuotas(ctx, false, []kadm.DescribeClientQuotaComponent{{Type: "user", MatchName: new("worker")}}))
	if len(described) != 1 || described[0].Values[0] != (kadm.ClientQuotaValue{Key: "producer_byte_rate", Value: 10_000}) {
		t.Errorf("described %+v", described)
	}

	s.setQuota(client.Quota{StoredBytes: limit(1)})
	k.Produce(ctx, &kgo.Record{Value: []byte("full")}, func(_ *kgo.Record, err error) { produced <- err })
	s.eventually("the produce is refused", func() bool { return slices.Contains(s.shop().Refusing, "stored_bytes") })
	if events := s.shop().Usage.Events; events != 2 {
		t.Errorf("the log has %d events", events)
	}
	s.setQuota(client.Quota{StoredBytes: limit(0)})
	s.check(receive(s, produced))
}

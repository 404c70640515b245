package main

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"waybill/client"
	"waybill/internal/base/lists"
)

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// useEveryDoor has real clients make topics and subscriptions, and bind some to the topic orders.
func (s *site) useEveryDoor() {
	ctx := s.Context()
	conn := must(amqp.Dial("amqp://admin:" + siteSecret + "@" + s.server.Addr("amqp")))
	s.Cleanup(func() { _ = conn.Close() })
	ch := must(conn.Channel())
	s.check(ch.ExchangeDeclare("exchange", "direct", true, false, false, false, nil))
	must(ch.QueueDeclare("queue", true, false, false, false, nil))
	must(ch.QueueDeclare("expiring", true, false, false, false, amqp.Table{"x-message-ttl": 5000}))
	must(ch.QueueDeclare("stream", true, false, false, false, amqp.Table{"x-queue-type": "stream"}))
	must(ch.QueueDeclare("exclusive", false, false, true, false, nil))
	s.check(ch.QueueBind("queue", "a", "amq.topic", false, nil))
	s.check(ch.QueueBind("exclusive", "#", "orders", false, nil))

	login := []kgo.Opt{
		kgo.SeedBrokers(s.server.Addr("kafka")), kgo.DisableClientMetrics(), kgo.AllowAutoTopicCreation(),
		kgo.SASL(scram.Auth{User: "admin", Pass: siteSecret}.AsSha256Mechanism()),
	}
	kafka := must(kgo.NewClient(login...))
	defer kafka.Close()
	must(kadm.NewClient(kafka).CreateTopic(ctx, 2, 1, map[string]*string{"max.message.bytes": new("5000")}, "created"))
	s.check(kafka.ProduceSync(ctx, &kgo.Record{Topic: "produced"}).FirstErr())
	sharing := must(kgo.NewClient(append(login, kgo.ShareGroup("sharers"), kgo.ConsumeTopics("produced"))...))
	defer sharing.Close()
	s.await("the share group", func() bool {
		group, err := s.client.Subscription(ctx, "sharers")
		return err == nil && len(group.Bindings) > 0
	})

	endpoint, keys := new("http://"+s.server.Addr("sqs")), credentials.NewStaticCredentialsProvider("admin", siteSecret, "")
	queues := sqs.New(sqs.Options{BaseEndpoint: endpoint, Region: "us-east-1", Credentials: keys})
	must(queues.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new("plain")}))
	must(queues.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new("delayed"), Attributes: map[string]string{"DelaySeconds": "5"}}))
	topics := sns.New(sns.Options{BaseEndpoint: endpoint, Region: "us-east-1", Credentials: keys})
	news := must(topics.CreateTopic(ctx, &sns.CreateTopicInput{Name: new("news")})).TopicArn
	reader := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	s.Cleanup(reader.Close)
	for protocol, to := range map[string]string{"http": reader.URL, "sqs": "arn:aws:sqs:us-east-1:000000000000:billing"} {
		must(topics.Subscribe(ctx, &sns.SubscribeInput{TopicArn: news, Protocol: &protocol, Endpoint: &to}))
	}
}

func (s *site) await(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting for %s", what)
		}
	}
}

// wantOnly leaves out the server's own topic, and the ids of SNS's endpoints.
func (s *site) wantOnly(want string) {
	s.Helper()
	names := slices.Concat(
		lists.Map(must(s.client.Topics(s.Context())), func(t client.Topic) string { return t.Name }),
		lists.Map(must(s.client.Subscriptions(s.Context())), func(sub client.Subscription) string {
			if sub.MadeBy == client.SNS {
				return "endpoint"
			}
			return sub.Name
		}))
	names = slices.DeleteFunc(names, func(name string) bool { return name == "waybill.alerts" })
	if slices.Sort(names); strings.Join(names, " ") != want {
		s.Errorf("the server has %q, and should have %q", names, want)
	}
}

func TestExportAndPruneWithWhatTheDoorsMade(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	s := newSite(t)
	s.apply("{topics: [{name: orders}, {name: old}], subscriptions: [{name: billing}]}")
	s.useEveryDoor()

	file, warnings := s.run("", "export")
	s.wantMatch(warnings, `expiring is left out.*amqp.x-message-ttl`, `exclusive is left out.*temporary`, `amq.stream.stream is left out`,
		`sharers is left out.*share group`, `sns.news.\S+ is left out`, `billing: its SNS subscriptions are left out`,
		`created is written without kafka.max.message.bytes`, `delayed is written without sqs.DelaySeconds`)
	s.wantNoChange(file)
	copied := newSite(t)
	copied.apply(file)
	copied.wantOnly("amq.topic billing created delayed exchange news old orders plain produced queue")
	if again := copied.export(); again != file {
		t.Errorf("the second export differs:\n%s\nfrom the first:\n%s", again, file)
	}

	const onlyBilling = "subscriptions: [{name: billing}]"
	s.wantMatch(s.apply(onlyBilling, "--prune", "--yes"), `billing +unchanged`, `^topic +old +deleted: 0 events`,
		`^topic +orders +spared: subscription exclusive uses it`, `Spared 3 items of the kafka door`)
	s.wantOnly("amq.stream.stream amq.topic billing created delayed endpoint exchange exclusive expiring news orders plain produced queue sharers")
	s.apply(onlyBilling, "--prune", "--yes", "--also-made-by", "kafka,sqs")
	s.wantOnly("amq.stream.stream amq.topic billing endpoint exchange exclusive expiring news orders queue")
	s.wantMatch(s.apply(onlyBilling, "--prune", "--yes", "--also-made-by", "all"), `^topic +news +spared: subscription billing uses it`)
	s.wantOnly("billing news")
}

// scriptLate is "late TOPIC": it sets $PROXY to a way to the server. Before the first put that goes that
// way, which is after apply's question, an event is published to the topic, and the topic "unseen" is made.
func scriptLate(ts *testscript.TestScript, _ bool, args []string) {
	server := &url.URL{Scheme: "http", Host: ts.Getenv("ADDRESS")}
	c, proxy := must(client.New(server.String(), client.Options{})), httputil.NewSingleHostReverseProxy(server)
	var once sync.Once
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			once.Do(func() {
				must(c.PutTopic(r.Context(), client.Topic{Name: "unseen"}))
				must(c.Publish(r.Context(), args[0], client.Event{}))
			})
		}
		proxy.ServeHTTP(w, r)
	}))
	ts.Defer(front.Close)
	ts.Defer(c.Close)
	ts.Setenv("PROXY", front.URL)
}

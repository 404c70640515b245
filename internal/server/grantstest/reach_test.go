package grantstest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/door/kafka/kafkatest"
	"waybill/internal/server"
	"waybill/internal/text/yamlfile"
)

// The table shows that nothing of others' is told. This shows that one's own is.
func TestACustomerSeesTheirOwnSubscriptionEverywhere(t *testing.T) {
	w := start(t, map[string]probe{"customer": {{auth.MayManage, auth.Subscription, "mine-s"}}})
	for _, path := range []string{
		"/", "/activity", "/search?q=mine", "/events?key=k", "/event?id=$EVENT", "/subscription?name=mine-s",
		"/v1/status", "/v1/subscriptions", "/v1/actions", "/v1/events?key=k", "/v1/events/$EVENT/deliveries", "/metrics",
		"/api/queues", "/api/bindings",
	} {
		status, answer := w.call("customer", "GET "+path, "")
		if status != http.StatusOK || !strings.Contains(answer, "mine-s") {
			t.Errorf("%s lacks their subscription: %d %.300s", path, status, answer)
		}
		for _, other := range []string{"theirs", "mine-u", "mine-d", "mine-q", "mine-g", "waybill.alerts", `href="./sources"`, `href="./topics"`, "go_goroutines"} {
			if strings.Contains(answer, other) {
				t.Errorf("%s has %s", path, other)
			}
		}
	}
	if _, page := w.call("customer", "GET /subscription?name=mine-s", ""); !strings.Contains(page, "edit-subscription") {
		t.Error("they are not offered the buttons of what they manage")
	}
	if status, answer := w.call("customer", "POST /sign-in", "user=customer&secret="+secretOf("customer")); status != http.StatusSeeOther {
		t.Errorf("they cannot sign in: %d %.300s", status, answer)
	}
}

func TestASearchDoesNotTellThatOthersHaveTheKey(t *testing.T) {
	w := start(t, map[string]probe{"customer": {{auth.MayView, auth.Subscription, "mine-d"}}})
	var page struct {
		Events []any
		Next   string
	}
	_, answer := w.call("customer", "GET /v1/events?key=k&limit=1", "")
	if w.check(json.Unmarshal([]byte(answer), &page)); len(page.Events) > 0 || page.Next != "" {
		t.Errorf("got %s", answer)
	}
}

func TestOpenConnectionsFollowAChangeOfGrants(t *testing.T) {
	w := start(t, map[string]probe{"app": {{auth.MayPublish, auth.Topic, "mine-t"}}})
	publishes := func(topic string) (overKafka, overAMQP bool) {
		refusal, _ := errors.AsType[*amqp091.Error](publishAMQP(w.amqpOf("app"), topic, "x", ""))
		return w.kafkaOf("app").Produced(kafkatest.Produce(topic, 0, kafkatest.Batch(nil, "x"))).ErrorCode == 0, refusal == nil
	}
	if overKafka, overAMQP := publishes("mine-u"); overKafka || overAMQP {
		t.Fatalf("with no grant: %v over Kafka, %v over AMQP", overKafka, overAMQP)
	}
	wider, err := auth.NewUsers(auth.User{Name: owner, Secret: secretOf(owner), Roles: auth.Admin},
		auth.User{Name: "app", Secret: secretOf("app"), Grants: []auth.Grant{{May: []auth.Right{auth.MayPublish}, Topics: []string{"mine-t", "mine-u"}}}})
	w.check(errors.Join(err, w.server.Users.Replace(wider)))
	if overKafka, overAMQP := publishes("mine-u"); !overKafka || !overAMQP {
		t.Errorf("with the grant: %v over Kafka, %v over AMQP", overKafka, overAMQP)
	}
}

func TestATransactionalBatchNeedsItsTransactionalID(t *testing.T) {
	w := start(t, map[string]probe{"app": {{auth.MayPublish, auth.Topic, "mine-t"}}})
	const transactional = 0x10
	req := kafkatest.Produce("mine-t", 0, kafkatest.Batch(func(b *kmsg.RecordBatch) {
		kafkatest.From(1, 0, 0)(b)
		b.Attributes |= transactional
	}, "x"))
	req.TransactionID = new("theirs-x")
	if code := kafkatest.Code(w.kafkaOf("app").Produced(req).ErrorCode); code != "TRANSACTIONAL_ID_AUTHORIZATION_FAILED" {
		t.Errorf("got %s", code)
	}
}

func TestKafkasACLsAreTheGrants(t *testing.T) {
	w := start(t, map[string]probe{"app": {
		{auth.MayPublish, auth.Topic, "orders.*"}, {auth.MayManage, auth.Topic, "own"}, {auth.MayConsume, auth.Group, "app-?"},
	}})
	describe := func(name *string, pattern kmsg.ACLResourcePatternType) (lines []string) {
		for _, r := range kafkatest.Do[*kmsg.DescribeACLsResponse](w.kafkaOf(owner), &kmsg.DescribeACLsRequest{
			Version: 3, ResourceType: kmsg.ACLResourceTypeAny, ResourceName: name, ResourcePatternType: pattern,
			Principal: new("User:app"), Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
		}).Resources {
			line := fmt.Sprint(r.ResourceType, " ", r.ResourcePatternType, " ", r.ResourceName)
			for _, acl := range r.ACLs {
				line += " " + acl.Operation.String()
			}
			lines = append(lines, line)
		}
		return lines
	}
	want := []string{"TOPIC PREFIXED orders. WRITE DESCRIBE DESCRIBE_CONFIGS", "TOPIC LITERAL own ALL", "GROUP LITERAL app-? READ DESCRIBE DESCRIBE_CONFIGS"}
	if got := describe(nil, kmsg.ACLResourcePatternTypeAny); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := describe(new("orders.eu"), kmsg.ACLResourcePatternTypeMatch); !slices.Equal(got, want[:1]) {
		t.Errorf("for orders.eu, got %q", got)
	}
}

func TestARealKafkaClientConsumesAndProducesInATransactionByGrantsAlone(t *testing.T) {
	w := start(t, map[string]probe{"app": {
		{auth.MayConsume, auth.Topic, "mine-t"}, {auth.MayPublish, auth.Topic, "mine-u"},
		{auth.MayConsume, auth.Group, "app"}, {auth.MayPublish, auth.Group, "app-*"},
	}})
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(w.server.Addr(broker.DoorKafka)), kgo.DisableClientMetrics(),
		kgo.SASL(plain.Auth{User: "app", Pass: secretOf("app")}.AsMechanism()),
		kgo.TransactionalID("app-1"), kgo.ConsumerGroup("app"), kgo.ConsumeTopics("mine-t"), kgo.FetchMaxWait(50*time.Millisecond))
	w.check(err)
	defer session.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	fetched := session.PollRecords(ctx, 1)
	w.check(errors.Join(fetched.Err(), session.Begin()))
	w.check(session.ProduceSync(ctx, &kgo.Record{Topic: "mine-u", Value: fetched.Records()[0].Value}).FirstErr())
	if committed, err := session.End(ctx, kgo.TryCommit); !committed {
		t.Fatalf("the transaction did not commit: %v", err)
	}
	if events := w.must("GET /v1/topics/mine-u/events?from=earliest", ""); !strings.Contains(events, "body of mine-t") {
		t.Errorf("the output is %s", events)
	}
}

func TestARegularExpressionMustStayWithinAGrant(t *testing.T) {
	w := start(t, map[string]probe{"app": {{auth.MayConsume, auth.Topic, "mine-*"}, {auth.MayConsume, auth.Group, "app"}}})
	for pattern, refused := range map[string]bool{"mine-.*": false, "^mine-[tu]": false, ".*": true, "mine-?.*": true, "mine-t|theirs-t": true, "(?i)mine-.*": true} {
		answer := w.askKafka("app", "ConsumerGroupHeartbeat", `{"Group":"app","MemberID":"m","MemberEpoch":7,"SubscribedTopicRegex":"`+pattern+`"}`)
		if kafkaRefusal.MatchString(answer) != refused {
			t.Errorf("%s: %s", pattern, answer)
		}
	}
}

func TestTheSettingsFileGivesGrants(t *testing.T) {
	path := filepath.Join(t.TempDir(), "waybill.yaml")
	read := func(grant string) (settings server.Settings, err error) {
		if err = os.WriteFile(path, []byte("users:\n  - name: app\n    secret: s\n    grants:\n      - "+grant+"\n"), 0o600); err == nil {
			_, err = yamlfile.Read(path, &settings)
		}
		return settings, err
	}
	settings, err := read(`{may: [Publish, view], topics: ["orders.*"]}`)
	if want := []auth.Grant{{May: []auth.Right{auth.MayPublish, auth.MayView}, Topics: []string{"orders.*"}}}; err != nil || !reflect.DeepEqual(settings.Users[0].Grants, want) {
		t.Errorf("got %+v, %v", settings.Users, err)
	}
	for grant, want := range map[string]string{`{may: [admin], topics: [a]}`: "unknown right", `{may: [view], queues: [a]}`: "queues"} {
		if _, err := read(grant); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", grant, err)
		}
	}
}

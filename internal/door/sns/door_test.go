package sns_test

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"encoding/xml"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	door "waybill/internal/door/sns"
	"waybill/internal/door/sns/snstest"
	"waybill/internal/server"
)

type object = snstest.Object

// fixture is a whole server, since the door works through the SQS door and push.
type fixture struct {
	*snstest.Session
	server *server.Server
	url    string
	api    *client.Client
}

const secret = "0123456789abcdef-"

// start makes a user for each role that it is given, and is the first of them.
func start(t *testing.T, dir string, roles ...auth.Role) *fixture {
	settings, user := server.LocalSettings(dir), "any"
	settings.DiskReserve = 0
	var options client.Options
	for i, role := range roles {
		settings.Users = append(settings.Users, server.UserSettings{Name: role.String(), Secret: secret + role.String(), Roles: []auth.Role{role}})
		if i == 0 {
			user, options.Secret = role.String(), secret+role.String()
		}
	}
	s, err := server.Start(t.Context(), settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	f := &fixture{server: s, url: "http://" + s.Addr(broker.DoorSQS)}
	f.Session = f.as(t, user)
	f.api, err = client.New(s.URL(), options)
	f.OK(err)
	return f
}

func (f *fixture) as(t *testing.T, user string) *snstest.Session {
	return &snstest.Session{T: t, Client: snstest.GoSDK(f.url, user, secret+user, nil), Patience: 20 * time.Second}
}

func (f *fixture) do(method, path string, in any) (out object) {
	f.Helper()
	f.OK(f.api.Do(f.Context(), method, "/v1/"+path, in, &out))
	return out
}

// holder finds the push subscription of an endpoint's.
func holder(t snstest.Topic, s snstest.Subscription) string {
	return "sns." + t.Name() + "." + strings.TrimPrefix(s.ARN, t.ARN+":")
}

func (f *fixture) verify(n object, algorithm x509.SignatureAlgorithm) {
	f.Helper()
	served := f.Visit(n.Text("SigningCertURL"), http.StatusOK)
	block, rest := pem.Decode([]byte(served))
	f.Equal("what follows the certificate", string(rest), "")
	certificate, err := x509.ParseCertificate(block.Bytes)
	f.OK(err)
	var text string
	for _, name := range strings.Fields("Message MessageId Subject SubscribeURL Timestamp Token TopicArn Type") {
		if n[name] != nil {
			text += name + "\n" + n.Text(name) + "\n"
		}
	}
	signature, err := base64.StdEncoding.DecodeString(n.Text("Signature"))
	f.OK(err)
	f.OK(certificate.CheckSignature(algorithm, []byte(text), signature))
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), auth.Admin)
	for _, scenario := range snstest.Scenarios() {
		t.Run(scenario.Name, func(t *testing.T) { scenario.Run(f.as(t, "admin")) })
	}
}

func TestTheKeyAndTheSubscriptionsOutlastARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := start(t, dir)
	topic, q := f.Topic(), f.Queue()
	topic.Subscribe(q, object{"FilterPolicy": `{"a": [1]}`, "FilterPolicyScope": "MessageBody"})
	topic.Publish(`{"a": 1}`, object{"Subject": "é"})
	first := f.Envelope(q.Take(1)[0], `{"a": 1}`)
	f.verify(first, x509.SHA1WithRSA)
	certificate := f.Visit(first.Text("SigningCertURL"), http.StatusOK)
	f.Visit(strings.Replace(first.Text("SigningCertURL"), ".pem", "0.pem", 1), http.StatusNotFound)
	f.Visit(strings.Replace(first.Text("SigningCertURL"), "/default/", "/other/", 1), http.StatusNotFound)
	f.OK(f.server.Close())

	f = start(t, dir)
	topic.Session, q.Session = f.Session, f.Session
	topic.Set("SignatureVersion", "2")
	topic.Publish(`{"a": 2}`)
	topic.Publish(`{"a": [1]}`)
	second := f.Envelope(q.Take(1)[0], `{"a": [1]}`)
	f.verify(second, x509.SHA256WithRSA)
	f.Equal("the certificate", f.Visit(second.Text("SigningCertURL"), http.StatusOK), certificate)
}

func TestOtherDoorsShareTheTopic(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic, q, raw := f.Topic(), f.Queue(), f.Queue()
	topic.Set("ArchivePolicy", `{"MessageRetentionPeriod": "1"}`)
	topic.Subscribe(q, object{"FilterPolicy": `{"waybill-type": [{"prefix": "order."}], "size": [{"numeric": [">", 1]}]}`})
	subscription := topic.Subscribe(raw, snstest.Raw, object{"FilterPolicy": `{"a": [1]}`, "FilterPolicyScope": "MessageBody"})
	_, err := f.api.PublishBatch(t.Context(), topic.Name(), []client.Event{
		{Type: "order.paid", Headers: map[string]string{"size": "2"}, Body: []byte{0xff}},
		{Type: "order.paid", Headers: map[string]string{"size": "1"}, Body: []byte(`{"a": 1}`)},
	})
	f.OK(err)
	n := f.Envelope(q.Take(1)[0], "/w==")
	f.verify(n, x509.SHA1WithRSA)
	f.Equal("attributes", []any{n.At("MessageAttributes.waybill-body-encoding.Value"), n.At("MessageAttributes.waybill-type.Value")}, []any{"base64", "order.paid"})
	raw.Want(`{"a": 1}`)
	f.Equal("failures", f.do("GET", "subscriptions/"+raw.Name, nil).At("stats.filter_failures"), object{"the body is not JSON": 1})
	f.Equal("the diagnosis has the reason", strings.Contains(snstest.JSON(f.do("GET", "status", nil)), "did not match: the body is not JSON"), true)

	const odd = "\x01\uFFFF"
	sent := topic.Publish(odd, object{"MessageAttributes": object{"waybill-type": snstest.Attribute("String", "order.odd"), "size": snstest.Attribute("Number", "9")}})
	f.verify(f.Envelope(q.Take(1)[0], odd), x509.SHA1WithRSA)
	logged := f.do("GET", "topics/"+topic.Name()+"/events?from=earliest", nil).List("events")
	f.Equal("each is in the log once, as it was published", []any{len(logged), logged[2]["body"], logged[2]["id"]}, []any{3, odd, sent["MessageId"]})

	late := f.Queue()
	topic.Subscribe(late, object{"FilterPolicy": `{"size": [1]}`})
	f.do("POST", "subscriptions/"+late.Name+"/replay", object{"from": "earliest"})
	f.Envelope(late.Take(1)[0], `{"a": 1}`)

	subscription.Set("RawMessageDelivery", "false")
	f.do("PATCH", "subscriptions/"+raw.Name, object{"bindings": []object{{"topic": topic.Name()}}})
	topic.Publish("by an ordinary binding")
	raw.Want("by an ordinary binding")
}

func TestAPutFromAReleasedClientKeepsTheSubscription(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic, q, e := f.Topic(), f.Queue(), f.Endpoint()
	policy := object{"FilterPolicy": `{"a": [1]}`, "FilterPolicyScope": "MessageBody"}
	topic.Subscribe(q, policy)
	f.do("PUT", "topics/other", object{})
	for _, name := range []string{q.Name, holder(topic, e.Join(topic, policy))} {
		got := f.do("GET", "subscriptions/"+name, nil)
		f.Equal("the policy that is shown", got.At("bindings.0.sns.filter_policy"), policy["FilterPolicy"])
		delete(got.List("bindings")[0], "sns")
		got["bindings"] = append(got["bindings"].([]any), object{"topic": "other"})
		f.do("PUT", "subscriptions/"+name, got)
	}
	page := f.Visit(f.server.URL()+"/subscription?name="+q.Name, http.StatusOK)
	f.Equal("the dashboard shows the filter", strings.Contains(page, "if the body passes the SNS filter policy"), true)
	topic.Publish(`{"a": 2}`)
	topic.Publish(`{"a": 1}`)
	f.Envelope(q.Take(1)[0], `{"a": 1}`)
	f.verify(f.Envelope(e.Next(), `{"a": 1}`), x509.SHA1WithRSA)
}

func TestAnOperatorsEditsCannotOutliveAnUnsubscribe(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic, q := f.Topic(), f.Queue()
	subscription, path := topic.Subscribe(q), "subscriptions/"+q.Name
	got := f.do("GET", path, nil)
	got.List("bindings")[0]["pattern"] = "#"
	f.do("PUT", path, got)
	subscription.End()
	f.Equal("bindings", len(f.do("GET", path, nil).List("bindings")), 0)
	err := f.api.Do(t.Context(), "PUT", "/v1/"+path, got, nil)
	f.Equal("a stale get is refused", err != nil && strings.Contains(err.Error(), "no such SNS subscription"), true)
	delete(got.List("bindings")[0], "sns")
	f.Equal("a released client is warned", strings.Contains(f.do("PUT", path, got).Text("warnings.0"), "names no SNS subscription"), true)
}

func TestOnlyTheEndpointLearnsItsToken(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), auth.Admin, auth.View)
	topic, e := f.Topic(), f.Endpoint()
	e.Status.Store(http.StatusBadRequest)
	subscription, confirmation := e.Ask(topic, object{"DeliveryPolicy": `{"healthyRetryPolicy": {"numRetries": 0}}`})
	f.verify(confirmation, x509.SHA1WithRSA)
	name, token, link := holder(topic, subscription), confirmation.Text("Token"), confirmation.Text("SubscribeURL")
	awaitDead := func(count float64) {
		for deadline := time.Now().Add(f.Patience); f.do("GET", "subscriptions/"+name, nil).At("stats.dead_lettered") != count; time.Sleep(10 * time.Millisecond) {
			f.Equal("time is left", time.Now().Before(deadline), true)
		}
	}
	_, err := f.api.Enqueue(t.Context(), name, client.Event{Body: []byte("round the binding")})
	f.OK(err)
	awaitDead(1)
	tried, err := f.api.TestPush(t.Context(), name, client.TestEvent{})
	f.OK(err)
	f.Equal("a test push is held back: "+tried.Reply, strings.Contains(tried.Reply, "has not confirmed"), true)

	f.Visit(link[:len(link)-8]+"00000000", http.StatusBadRequest)
	f.Visit(strings.Replace(link, "ConfirmSubscription", "DeleteTopic", 1), http.StatusBadRequest)
	f.Visit(link+"&AuthenticateOnUnsubscribe=true", http.StatusForbidden)
	f.Equal("pending", subscription.Attribute("PendingConfirmation"), "true")
	f.Visit(link, http.StatusOK)
	topic.Publish("echoed")
	leave := f.Envelope(e.Next(), "echoed").Text("UnsubscribeURL")
	awaitDead(2)
	for _, path := range []string{"subscriptions/" + name, "subscriptions/" + name + "/deliveries", "actions"} {
		f.Equal("the token is in "+path, strings.Contains(snstest.JSON(f.do("GET", path, nil)), token[len(token)-64:][:16]), false)
	}

	viewer := f.as(t, "view")
	f.Equal("the endpoint, to a viewer", viewer.SNS("ListSubscriptions", nil).At("Subscriptions.0.Endpoint"), strings.Replace(e.URL, "/hook", "/****", 1))
	f.SNS("ConfirmSubscription", topic.And(object{"Token": token, "AuthenticateOnUnsubscribe": "true"}))
	f.Visit(leave, http.StatusForbidden)
	f.SNS("DeleteTopic", topic.And())
	actions := f.do("GET", "actions", nil)
	f.Equal("actions", []any{actions.At("actions.0.subject"), actions.At("actions.1.subscription"), actions.At("actions.1.count"), actions.At("actions.1.via")},
		[]any{"topic " + topic.Name(), name, 2, "sns"})
}

func TestRoles(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir(), auth.Admin, auth.View, auth.Publish)
	topic, q := f.Topic(), f.Queue()
	subscription := topic.Subscribe(q, snstest.Raw)
	viewer, set := f.as(t, "view"), object{"AttributeName": "DisplayName", "AttributeValue": "x"}
	for action, in := range map[string]object{
		"CreateTopic": {"Name": "new"}, "DeleteTopic": topic.And(), "SetTopicAttributes": topic.And(set), "Publish": topic.And(object{"Message": "m"}),
		"PublishBatch":  topic.And(object{"PublishBatchRequestEntries": []object{}}),
		"Subscribe":     topic.And(object{"Protocol": "sqs", "Endpoint": f.Queue().ARN}),
		"TagResource":   {"ResourceArn": topic.ARN, "Tags": []object{}},
		"UntagResource": {"ResourceArn": topic.ARN, "TagKeys": []string{}},
		"Unsubscribe":   {"SubscriptionArn": subscription.ARN}, "SetSubscriptionAttributes": snstest.With(set, object{"SubscriptionArn": subscription.ARN}),
	} {
		viewer.Refused("AuthorizationError", action, in)
	}
	viewer.Refused("AuthorizationError", "Subscribe", topic.And(object{"Protocol": "http", "Endpoint": f.Endpoint().URL}))
	f.as(t, "stranger").Refused("InvalidClientTokenId", "ListTopics", nil)
	forger := &snstest.Session{T: t, Client: snstest.GoSDK(f.url, "admin", "wrong", nil)}
	forger.Refused("SignatureDoesNotMatch", "ListTopics", nil)
	f.Visit(f.url+"/?Action=Unsubscribe&Version=2010-03-31&SubscriptionArn="+subscription.ARN, http.StatusForbidden)

	// A program that declares what it needs at each start runs without the role admin.
	topic.Session = f.as(t, "publish")
	topic.SNS("CreateTopic", object{"Name": topic.Name()})
	f.Equal("the ARN", topic.Subscribe(q, snstest.Raw).ARN, subscription.ARN)
	topic.Publish("m")
	q.Want("m")
}

func TestWhatIsMissingIsRefusedByName(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic := f.Topic()
	for protocol, name := range map[string]string{"email": "email", "email-json": "email", "sms": "SMS", "lambda": "Lambda"} {
		message := f.Refused("InvalidParameter", "Subscribe", topic.And(object{"Protocol": protocol, "Endpoint": "x"}))
		f.Equal(message, strings.Contains(message, name), true)
	}
	f.Equal("a text", strings.Contains(f.Refused("InvalidParameter", "Publish", object{"PhoneNumber": "+15555550100", "Message": "m"}), "SMS"), true)
	f.Equal("an action", strings.Contains(f.Refused("InvalidAction", "GetSMSAttributes", nil), "does not send SMS"), true)
}

func TestPagesAndTheLimitOnFilters(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic, policy := f.Topic(), object{"FilterPolicy": `{"a": [1]}`}
	for i := range 200 {
		topic.Subscribe(f.QueueNamed(strconv.Itoa(i)), policy)
	}
	last := topic.Subscribe(f.Queue())
	f.Refused("FilterPolicyLimitExceeded", "SetSubscriptionAttributes", object{"SubscriptionArn": last.ARN, "AttributeName": "FilterPolicy", "AttributeValue": `{"a": [1]}`})
	seen, pages := map[string]bool{}, 0
	for in := topic.And(); pages == 0 || in["NextToken"] != nil; pages++ {
		out := f.SNS("ListSubscriptionsByTopic", in)
		for _, s := range out.List("Subscriptions") {
			seen[s.Text("SubscriptionArn")] = true
		}
		in["NextToken"] = out["NextToken"]
	}
	f.Equal("subscriptions and pages", []int{len(seen), pages}, []int{201, 3})
}

func TestAQueueThatComesBackTakesItsSubscriptionBack(t *testing.T) {
	t.Parallel()
	f := start(t, t.TempDir())
	topic, q, dead := f.Topic(), f.Queue(), f.Queue()
	subscription := topic.Subscribe(q, snstest.Raw, dead.AsDeadLetterQueue())
	f.SQS("DeleteQueue", object{"QueueUrl": q.URL})
	topic.Publish("while it is gone")
	f.do("PUT", "subscriptions/"+q.Name, object{})
	f.Equal("the ARN", topic.Subscribe(q).ARN, subscription.ARN)
	topic.Publish("once it is back")
	dead.Want("while it is gone")
	q.Want("once it is back")
}

// FuzzRequest wants a well-formed answer that blames the sender, whatever is sent. Nothing pushes here.
func FuzzRequest(f *testing.F) {
	const arn = "TopicArn=arn:aws:sns:r:0:t"
	f.Add("/", "Action=CreateTopic&Name=t&Tags.member.1.Key=k&Attributes.entry.1.key=ArchivePolicy&Attributes.entry.1.value={\"MessageRetentionPeriod\":3}")
	f.Add("/", "Action=SetTopicAttributes&"+arn+`&AttributeName=DeliveryPolicy&AttributeValue={"http":{"defaultHealthyRetryPolicy":{"numRetries":1}}}`)
	f.Add("/", "Action=Subscribe&"+arn+`&Protocol=http&Endpoint=http://127.0.0.1/&Attributes.entry.1.key=DeliveryPolicy&Attributes.entry.1.value={"requestPolicy":{}}`)
	f.Add("/", "Action=Subscribe&"+arn+`&Protocol=http&Endpoint=http://127.0.0.1/b&Attributes.entry.1.key=RedrivePolicy&Attributes.entry.1.value={"deadLetterTargetArn":"arn:aws:sqs:r:0:q"}`)
	f.Add("/", "Action=Publish&"+arn+`&MessageStructure=json&Message={"default":"a","http":"b"}&Subject=s`)
	f.Add("/", "Action=PublishBatch&"+arn+"&PublishBatchRequestEntries.member.1.Id=a&PublishBatchRequestEntries.member.1.Message=m"+
		"&PublishBatchRequestEntries.member.1.MessageAttributes.entry.1.Name=n&PublishBatchRequestEntries.member.1.MessageAttributes.entry.1.Value.DataType=Number")
	f.Add("/", "Action=ListSubscriptions&NextToken=dA")
	f.Add("/_sns/default/", "Action=ConfirmSubscription&"+arn+"&Token="+strings.Repeat("ab", 68))
	f.Add("/_sns/default/a.pem", "")
	handler := door.New(door.Config{Directory: brokertest.NewRegistry(f, broker.Options{})})
	f.Fuzz(func(t *testing.T, path, form string) {
		r, w := httptest.NewRequestWithContext(t.Context(), "POST", "/", nil), httptest.NewRecorder()
		r.URL.Path, r.URL.RawQuery = path, form
		handler.ServeHTTP(w, r)
		if err := xml.Unmarshal(w.Body.Bytes(), &struct{}{}); err != nil || w.Code >= 500 {
			t.Fatalf("status %d, %v: %s", w.Code, err, w.Body)
		}
	})
}

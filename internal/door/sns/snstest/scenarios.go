package snstest

import (
	"crypto/rand"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Scenario is one behaviour.
type Scenario struct {
	Name string
	Run  func(*Session)
}

// Scenarios is the whole table.
func Scenarios() []Scenario {
	return slices.Concat(topicScenarios, queueScenarios, fifoScenarios, endpointScenarios, filterScenarios(), refusalScenarios())
}

var topicScenarios = []Scenario{
	{"a topic is made once, listed and deleted", func(s *Session) {
		t := s.Topic()
		listed := func() (found bool) {
			for in := (Object{}); ; {
				out := s.SNS("ListTopics", in)
				found = found || strings.Contains(JSON(out["Topics"]), t.ARN)
				if in["NextToken"] = out.Text("NextToken"); in["NextToken"] == "" {
					return found
				}
			}
		}
		s.Equal("made again", s.SNS("CreateTopic", Object{"Name": t.Name()})["TopicArn"], t.ARN)
		s.Equal("listed", listed(), true)
		s.SNS("DeleteTopic", t.And())
		s.SNS("DeleteTopic", t.And())
		s.Equal("listed once deleted", listed(), false)
		s.Refused("NotFound", "GetTopicAttributes", t.And())
	}},
	{"a topic keeps its attributes", func(s *Session) {
		t := s.Topic()
		t.Set("DisplayName", "Orders <é>")
		s.Equal("attributes", []string{t.Attribute("DisplayName"), t.Attribute("TopicArn"), t.Attribute("FifoTopic")}, []string{"Orders <é>", t.ARN, ""})
		fifo := s.FIFOTopic()
		s.Equal("FIFO attributes", []string{fifo.Attribute("FifoTopic"), fifo.Attribute("ContentBasedDeduplication")}, []string{"true", "true"})
	}},
	{"a topic counts its subscriptions", func(s *Session) {
		t := s.Topic()
		t.Subscribe(s.Queue())
		s.Equal("confirmed", t.Attribute("SubscriptionsConfirmed"), "1")
	}},
	{"tags are added, changed and removed", func(s *Session) {
		tag := func(key, value string) Object { return Object{"Key": key, "Value": value} }
		on := Object{"ResourceArn": s.SNS("CreateTopic", Object{"Name": rand.Text(), "Tags": []Object{tag("a", "1"), tag("b", "2")}})["TopicArn"]}
		s.SNS("TagResource", With(on, Object{"Tags": []Object{tag("b", "x y"), tag("c", "")}}))
		s.SNS("UntagResource", With(on, Object{"TagKeys": []string{"a", "absent"}}))
		s.Equal("tags", s.SNS("ListTagsForResource", on)["Tags"], []Object{tag("b", "x y"), tag("c", "")})
	}},
}

var someAttributes = Object{"MessageAttributes": Object{
	"colour": Attribute("String", "red"), "size": Attribute("Number", "3"), "list": Attribute("String.Array", `["a", 1]`),
}}

const awkwardText = "é 🚚 <&> \"+\\\r\n"

var queueScenarios = []Scenario{
	{"each queue gets the envelope", func(s *Session) {
		t, queues := s.Topic(), []Queue{s.Queue(), s.Queue()}
		for _, q := range queues {
			t.Subscribe(q)
		}
		sent := t.Publish(awkwardText, Object{"Subject": "Hello"})
		for _, q := range queues {
			n := s.Envelope(q.Take(1)[0], awkwardText)
			s.Equal("fields", []any{n["MessageId"], n["TopicArn"], n["Subject"], n["MessageAttributes"]}, []any{sent["MessageId"], t.ARN, "Hello", nil})
			_, err := time.Parse("2006-01-02T15:04:05.000Z", n.Text("Timestamp"))
			s.OK(err)
			s.Equal("signed", n.Text("Signature") != "" && strings.HasSuffix(n.Text("SigningCertURL"), ".pem"), true)
		}
	}},
	{"attributes are inside the envelope", func(s *Session) {
		t, q := s.Topic(), s.Queue()
		t.Subscribe(q)
		t.Publish("m", someAttributes)
		m := q.Take(1)[0]
		s.Equal("outside", m.At("MessageAttributes.colour"), nil)
		s.Equal("inside", s.Envelope(m, "m")["MessageAttributes"], Object{
			"colour": Object{"Type": "String", "Value": "red"}, "size": Object{"Type": "Number", "Value": "3"},
			"list": Object{"Type": "String.Array", "Value": `["a", 1]`},
		})
	}},
	{"raw delivery gives the body and the attributes", func(s *Session) {
		t, q := s.Topic(), s.Queue()
		t.Subscribe(q, Raw)
		t.Publish(awkwardText, someAttributes)
		m := q.Want(awkwardText)[0]
		s.Equal("attributes", []any{m.At("MessageAttributes.colour.StringValue"), m.At("MessageAttributes.size.DataType"),
			m.At("MessageAttributes.list.DataType")}, []any{"red", "Number", "String.Array"})
	}},
	{"a binary attribute keeps its bytes", func(s *Session) {
		t, raw, wrapped := s.Topic(), s.Queue(), s.Queue()
		t.Subscribe(raw, Raw)
		t.Subscribe(wrapped)
		t.Publish("m", Object{"MessageAttributes": Object{"bytes": Object{"DataType": "Binary", "BinaryValue": "AP8="}}})
		s.Equal("wrapped", s.Envelope(wrapped.Take(1)[0], "m").At("MessageAttributes.bytes"), Object{"Type": "Binary", "Value": "AP8="})
		s.Equal("raw", raw.Want("m")[0].At("MessageAttributes.bytes.BinaryValue"), "AP8=")
	}},
	{"one queue takes one topic raw, another wrapped, and direct sends", func(s *Session) {
		raw, wrapped, q := s.Topic(), s.Topic(), s.Queue()
		raw.Subscribe(q, Raw)
		wrapped.Subscribe(q)
		raw.Publish("raw")
		wrapped.Publish("wrapped")
		s.SQS("SendMessage", Object{"QueueUrl": q.URL, "MessageBody": "direct"})
		got := q.Take(3)
		s.Equal("bodies", []any{got[0]["Body"], s.Envelope(got[1], "wrapped")["TopicArn"], got[2]["Body"]}, []any{"raw", wrapped.ARN, "direct"})
	}},
	{"a waiting message keeps its form", func(s *Session) {
		t, q := s.Topic(), s.Queue()
		subscription := t.Subscribe(q)
		t.Publish("before")
		subscription.Set("RawMessageDelivery", "true")
		t.Publish("after")
		subscription.End()
		t.Publish("never")
		s.SNS("DeleteTopic", t.And())
		got := q.Take(2)
		s.Envelope(got[0], "before")
		s.Equal("the later body", got[1]["Body"], "after")
	}},
	{"subscribing twice makes one subscription", func(s *Session) {
		t, q := s.Topic(), s.Queue()
		first := t.Subscribe(q, Raw)
		s.Equal("the second ARN", t.Subscribe(q, Raw).ARN, first.ARN)
		listed := s.SNS("ListSubscriptionsByTopic", t.And()).List("Subscriptions")
		s.Equal("listed", len(listed), 1)
		s.Equal("fields", []any{listed[0]["SubscriptionArn"], listed[0]["Protocol"], listed[0]["Endpoint"], listed[0]["TopicArn"]}, []any{first.ARN, "sqs", q.ARN, t.ARN})
		s.Equal("attributes", []string{first.Attribute("RawMessageDelivery"), first.Attribute("PendingConfirmation")}, []string{"true", "false"})
		t.Publish("once")
		q.Want("once")
		first.End()
		first.End()
		s.Refused("NotFound", "GetSubscriptionAttributes", Object{"SubscriptionArn": first.ARN})
	}},
	{"a batch is published in order", func(s *Session) {
		t, q := s.Topic(), s.Queue()
		t.Subscribe(q)
		out := s.SNS("PublishBatch", t.And(Object{"PublishBatchRequestEntries": []Object{
			{"Id": "a", "Message": "first", "Subject": "One"}, With(someAttributes, Object{"Id": "b", "Message": "second"}),
		}}))
		got := q.Take(2)
		first, second := s.Envelope(got[0], "first"), s.Envelope(got[1], "second")
		s.Equal("results", []any{out.At("Successful.0.Id"), out.At("Successful.1.MessageId"), len(out.List("Failed"))}, []any{"a", second["MessageId"], 0})
		s.Equal("contents", []any{first["Subject"], second.At("MessageAttributes.colour.Value")}, []any{"One", "red"})
	}},
	{"a structured message has a text for each protocol", func(s *Session) {
		t, raw, wrapped := s.Topic(), s.Queue(), s.Queue()
		t.Subscribe(raw, Raw)
		t.Subscribe(wrapped)
		t.Publish(`{"default": "any", "sqs": "for queues", "email": "unused"}`, Object{"MessageStructure": "json"})
		t.Publish(`{"default": "any", "http": "for endpoints"}`, Object{"MessageStructure": "json"})
		raw.Want("for queues", "any")
		s.Envelope(wrapped.Take(2)[0], "for queues")
	}},
	{"a queue's dead letter keeps its envelope", func(s *Session) {
		t, dead := s.Topic(), s.Queue()
		q := s.Queue(dead.AfterOneReceive())
		t.Subscribe(q)
		t.Publish("poison")
		m := q.Take(1)[0]
		q.Release(m)
		q.Take(0)
		dead.Release(dead.Want(m.Text("Body"))[0])
		s.SQS("DeleteQueue", Object{"QueueUrl": q.URL})
		dead.Want(m.Text("Body"))
	}},
	{"a move task brings the envelope back", func(s *Session) {
		t, dead := s.Topic(), s.Queue()
		q := s.Queue(dead.AfterOneReceive())
		t.Subscribe(q)
		t.Publish("poison", someAttributes)
		m := q.Take(1)[0]
		q.Release(m)
		q.Take(0)
		dead.Release(dead.Take(1)[0])
		s.SQS("StartMessageMoveTask", Object{"SourceArn": dead.ARN})
		moved := q.Want(m.Text("Body"))[0]
		s.Equal("attributes outside it", moved.At("MessageAttributes.colour"), nil)
		q.Release(moved)
		dead.Want(m.Text("Body"))
	}},
	{"a deleted queue's messages go by the redrive policy", func(s *Session) {
		t, q, dead := s.Topic(), s.Queue(), s.Queue()
		subscription := t.Subscribe(q, dead.AsDeadLetterQueue())
		t.Publish("delivered")
		s.SQS("DeleteQueue", Object{"QueueUrl": q.URL})
		t.Publish("undeliverable")
		s.Envelope(dead.Take(1)[0], "undeliverable")
		s.Equal("the endpoint", subscription.Attribute("Endpoint"), q.ARN)
	}},
}

func inGroup(group string, dedupID ...string) Object {
	in := Object{"MessageGroupId": group}
	for _, id := range dedupID {
		in["MessageDeduplicationId"] = id
	}
	return in
}

var fifoScenarios = []Scenario{
	{"a FIFO topic passes on groups and order", func(s *Session) {
		t, q := s.FIFOTopic(), s.FIFOQueue()
		t.Subscribe(q, Raw)
		t.Publish("a1", inGroup("a", "d1"))
		t.Publish("a2", inGroup("a", "d2"))
		m := q.Want("a1", "a2")[1]
		s.Equal("ids", []any{m.At("Attributes.MessageGroupId"), m.At("Attributes.MessageDeduplicationId")}, []any{"a", "d2"})
		t.Publish("a3", inGroup("a"))
		t.Publish("b1", inGroup("b"))
		q.Want("b1")
	}},
	{"a FIFO topic drops a repeat", func(s *Session) {
		t, q := s.FIFOTopic(), s.FIFOQueue()
		t.Subscribe(q, Raw)
		t.Publish("first", inGroup("a", "same"))
		t.Publish("second", inGroup("a", "same"))
		t.Publish("by content", inGroup("a"))
		t.Publish("by content", inGroup("a"))
		q.Want("first", "by content")
	}},
	{"a FIFO envelope has a sequence number, and a repeat the first id", func(s *Session) {
		t, q := s.FIFOTopic(), s.FIFOQueue()
		t.Subscribe(q)
		first, repeat := t.Publish("m", inGroup("a")), t.Publish("m", inGroup("a"))
		n := s.Envelope(q.Take(1)[0], "m")
		s.Equal("digits", len(first.Text("SequenceNumber")), 20)
		s.Equal("fields", []any{n["SequenceNumber"], n["MessageId"], n["Signature"]}, []any{first["SequenceNumber"], repeat["MessageId"], nil})
	}},
	{"deduplication can be for each group", func(s *Session) {
		t, q := s.FIFOTopic(Object{"FifoThroughputScope": "MessageGroup"}), s.FIFOQueue(Object{"DeduplicationScope": "messageGroup"})
		t.Subscribe(q, Raw)
		t.Publish("a", inGroup("a", "same"))
		t.Publish("b", inGroup("b", "same"))
		t.Publish("again", inGroup("b", "same"))
		q.Want("a", "b")
	}},
	{"a FIFO topic feeds a standard queue", func(s *Session) {
		t, q := s.FIFOTopic(), s.Queue()
		t.Subscribe(q, Raw)
		t.Publish("m", inGroup("a"))
		q.Want("m")
	}},
}

var endpointScenarios = []Scenario{
	{"an endpoint is sent the envelope", func(s *Session) {
		t, e := s.Topic(), s.Endpoint()
		s.SNS("Subscribe", t.subscribing("http", e.URL))
		if t.Attribute("SubscriptionsPending") == "1" { // An imitation may leave the handshake out.
			s.Visit(e.confirmation().Text("SubscribeURL"), http.StatusOK)
		}
		sent := t.Publish(awkwardText, Object{"Subject": "Hello"})
		request := e.Next()
		n := s.Envelope(request, awkwardText)
		s.Equal("fields", []any{n["MessageId"], n["Subject"], request["content-type"]}, []any{sent["MessageId"], "Hello", "text/plain; charset=UTF-8"})
	}},
	{"an endpoint gets nothing until it confirms, and can leave by a link", func(s *Session) {
		t, e := s.Topic(), s.Endpoint()
		subscription, confirmation := e.Ask(t)
		s.Equal("pending", []any{subscription.Attribute("PendingConfirmation"), s.SNS("ListSubscriptionsByTopic", t.And()).At("Subscriptions.0.SubscriptionArn")},
			[]any{"true", "PendingConfirmation"})
		t.Publish("too early")
		s.Equal("the answer has the ARN", strings.Contains(s.Visit(confirmation.Text("SubscribeURL"), http.StatusOK), subscription.ARN), true)
		sent := t.Publish("in time")
		request := e.Next()
		s.Equal("headers", []any{request["x-amz-sns-message-type"], request["x-amz-sns-message-id"], request["x-amz-sns-topic-arn"], request["x-amz-sns-subscription-arn"]},
			[]any{"Notification", sent["MessageId"], t.ARN, subscription.ARN})
		s.Visit(s.Envelope(request, "in time").Text("UnsubscribeURL"), http.StatusOK)
		s.Refused("NotFound", "GetSubscriptionAttributes", Object{"SubscriptionArn": subscription.ARN})
	}},
	{"an endpoint can take filtered messages raw", func(s *Session) {
		t, e := s.Topic(), s.Endpoint()
		e.Join(t, Raw, Object{"FilterPolicy": `{"colour": ["red"]}`})
		t.Publish("plain")
		t.Publish(awkwardText, someAttributes)
		request := e.Next()
		s.Equal("request", []any{request["Body"], request["x-amz-sns-rawdelivery"]}, []any{awkwardText, "true"})
	}},
	{"an endpoint's failures are retried, and then go by the redrive policy", func(s *Session) {
		t, e, dead := s.Topic(), s.Endpoint(), s.Queue()
		e.Status.Store(http.StatusServiceUnavailable)
		e.Join(t, dead.AsDeadLetterQueue(), Object{"DeliveryPolicy": `{"healthyRetryPolicy": {"numRetries": 1, "minDelayTarget": 1, "maxDelayTarget": 1}}`})
		sent := t.Publish("unwanted")
		s.Equal("the second attempt", e.Next()["Body"], e.Next()["Body"])
		s.Equal("the dead letter's id", s.Envelope(dead.Take(1)[0], "unwanted")["MessageId"], sent["MessageId"])
	}},
}

// filterScenarios each have a policy, a message that it takes and one that it does not.
func filterScenarios() (all []Scenario) {
	text, number := func(v string) Object { return Attribute("String", v) }, func(v string) Object { return Attribute("Number", v) }
	add := func(name, scope, policy string, taken, left Object) {
		all = append(all, Scenario{"filters " + name, func(s *Session) {
			t, q, other := s.Topic(), s.Queue(), s.Queue()
			t.Subscribe(q, Raw, Object{"FilterPolicyScope": scope, "FilterPolicy": policy})
			t.Subscribe(other, Raw)
			s.SNS("Publish", t.And(left))
			s.SNS("Publish", t.And(taken))
			q.Want(taken.Text("Message"))
			other.Take(2)
		}})
	}
	onAttribute := func(name, policy string, taken, left Object) {
		add("attributes by "+name, "MessageAttributes", policy,
			Object{"Message": "taken", "MessageAttributes": Object{"a": taken}}, Object{"Message": "left", "MessageAttributes": Object{"a": left}})
	}
	onBody := func(name, policy, taken, left string) {
		add("the body by "+name, "MessageBody", policy, Object{"Message": taken}, Object{"Message": left})
	}
	onAttribute("value", `{"a": ["x", "y"]}`, text("y"), text("z"))
	onAttribute("number", `{"a": [5]}`, number("5.0"), text("5"))
	onAttribute("an array's member", `{"a": ["x"]}`, Attribute("String.Array", `["w", "x"]`), Attribute("String.Array", `["w"]`))
	onAttribute("prefix", `{"a": [{"prefix": "ba"}]}`, text("ball"), text("aba"))
	onAttribute("suffix", `{"a": [{"suffix": "ll"}]}`, text("ball"), text("lla"))
	onAttribute("equals-ignore-case", `{"a": [{"equals-ignore-case": "ball"}]}`, text("BALL"), text("BELL"))
	onAttribute("wildcard", `{"a": [{"wildcard": "b*l"}]}`, text("ball"), text("bale"))
	onAttribute("anything-but", `{"a": [{"anything-but": ["x", "y"]}]}`, text("z"), text("y"))
	onAttribute("anything-but a prefix", `{"a": [{"anything-but": {"prefix": "x"}}]}`, text("yx"), text("xy"))
	onAttribute("anything-but a suffix", `{"a": [{"anything-but": {"suffix": "x"}}]}`, text("xy"), text("yx"))
	onAttribute("a numeric range", `{"a": [{"numeric": [">", 0, "<=", 150]}]}`, number("150"), number("0"))
	onAttribute("cidr", `{"a": [{"cidr": "10.0.0.0/24"}]}`, text("10.0.0.9"), text("10.0.1.9"))
	onAttribute("$or", `{"$or": [{"b": ["x"]}, {"a": ["y"]}]}`, text("y"), text("x"))
	add("attributes by existence", "MessageAttributes", `{"a": [{"exists": true}], "b": [{"exists": false}]}`,
		Object{"Message": "taken", "MessageAttributes": Object{"a": text("x")}}, Object{"Message": "left", "MessageAttributes": Object{"a": text("x"), "b": text("x")}})
	onBody("a nested value", `{"a": {"b": ["x"]}}`, `{"a": {"b": "x"}}`, `{"b": "x"}`)
	onBody("an array of objects", `{"a": {"b": [{"prefix": "x"}]}}`, `{"a": [{"b": "y"}, {"b": "xy"}]}`, `{"a": [{"b": "y"}]}`)
	onBody("a numeric bound", `{"a": [{"numeric": [">=", 10]}]}`, `{"a": 10}`, `{"a": 9.5}`)
	onBody("null", `{"a": [null]}`, `{"a": null}`, `{"a": false}`)
	onBody("$or", `{"$or": [{"a": ["x"]}, {"b": ["y"]}]}`, `{"b": "y"}`, `{"b": "x"}`)
	onBody("absence, if it is JSON", `{"a": [{"exists": false}]}`, `{"b": 1}`, `not JSON`)
	return append(all, Scenario{"a filter policy is set, shown and removed", func(s *Session) {
		t, q := s.Topic(), s.Queue()
		subscription := t.Subscribe(q, Raw)
		subscription.Set("FilterPolicy", `{"colour": ["blue"]}`)
		s.Equal("the policy", subscription.Attribute("FilterPolicy"), `{"colour": ["blue"]}`)
		t.Publish("left", someAttributes)
		subscription.Set("FilterPolicy", "{}")
		t.Publish("taken", someAttributes)
		q.Want("taken")
	}})
}

func refusalScenarios() (all []Scenario) {
	refuses := func(what, code, action string, in func(*Session) Object) {
		all = append(all, Scenario{"refuses " + what, func(s *Session) { s.Refused(code, action, in(s)) }})
	}
	onTopic := func(in Object) func(*Session) Object { return func(s *Session) Object { return s.Topic().And(in) } }
	onFIFO := func(in Object) func(*Session) Object {
		return func(s *Session) Object { return s.FIFOTopic(Object{"ContentBasedDeduplication": "false"}).And(in) }
	}
	subscribing := func(attributes Object) func(*Session) Object {
		return func(s *Session) Object { return s.Topic().subscribing("sqs", s.Queue().ARN, attributes) }
	}
	deleted := func(in Object) func(*Session) Object {
		return func(s *Session) Object {
			t := s.Topic()
			s.SNS("DeleteTopic", t.And())
			return t.And(in)
		}
	}
	batch := func(message string, ids ...string) Object {
		entries := []Object{}
		for _, id := range ids {
			entries = append(entries, Object{"Id": id, "Message": message})
		}
		return Object{"PublishBatchRequestEntries": entries}
	}
	const invalid = "InvalidParameter"

	refuses("a topic name with a space", invalid, "CreateTopic", func(*Session) Object { return Object{"Name": "a b"} })
	refuses("a FIFO name with no attribute", invalid, "CreateTopic", func(*Session) Object { return Object{"Name": "a.fifo"} })
	refuses("a topic again with other attributes", invalid, "CreateTopic", func(s *Session) Object {
		return Object{"Name": s.Topic().Name(), "Attributes": Object{"DisplayName": "other"}}
	})
	refuses("an unknown topic attribute", invalid, "SetTopicAttributes", onTopic(Object{"AttributeName": "Colour", "AttributeValue": "red"}))
	refuses("51 tags", "TagLimitExceeded", "TagResource", func(s *Session) Object {
		var tags []Object
		for i := range 51 {
			tags = append(tags, Object{"Key": strconv.Itoa(i), "Value": "v"})
		}
		return Object{"ResourceArn": s.Topic().ARN, "Tags": tags}
	})
	refuses("the tags of a missing topic", "ResourceNotFound", "ListTagsForResource", func(s *Session) Object { return Object{"ResourceArn": s.Topic().ARN + "x"} })

	refuses("to publish to a missing topic", "NotFound", "Publish", deleted(Object{"Message": "m"}))
	refuses("an empty message", invalid, "Publish", onTopic(Object{"Message": ""}))
	refuses("a message over 256 KiB", invalid, "Publish", onTopic(Object{"Message": strings.Repeat("x", 256<<10+1)}))
	refuses("a subject of 101 characters", invalid, "Publish", onTopic(Object{"Message": "m", "Subject": strings.Repeat("x", 101)}))
	refuses("a number that is not one", "ParameterValueInvalid", "Publish", onTopic(Object{"Message": "m", "MessageAttributes": Object{"n": Attribute("Number", "x")}}))
	refuses("a structure with no default", invalid, "Publish", onTopic(Object{"Message": `{"sqs": "m"}`, "MessageStructure": "json"}))
	refuses("a deduplication id on a standard topic", invalid, "Publish", onTopic(Object{"Message": "m", "MessageDeduplicationId": "d"}))
	refuses("a FIFO message with no group", invalid, "Publish", onFIFO(Object{"Message": "m", "MessageDeduplicationId": "d"}))
	refuses("a FIFO message with no deduplication id", invalid, "Publish", onFIFO(Object{"Message": "m", "MessageGroupId": "g"}))
	refuses("a FIFO batch with no group", invalid, "PublishBatch", onFIFO(batch("m", "a")))
	refuses("an empty batch", "EmptyBatchRequest", "PublishBatch", onTopic(batch("m")))
	refuses("a batch of 11", "TooManyEntriesInBatchRequest", "PublishBatch", onTopic(batch("m", strings.Split("abcdefghijk", "")...)))
	refuses("a batch id twice", "BatchEntryIdsNotDistinct", "PublishBatch", onTopic(batch("m", "a", "a")))
	refuses("a batch id with a space", "InvalidBatchEntryId", "PublishBatch", onTopic(batch("m", "a b")))
	refuses("a batch over 256 KiB", "BatchRequestTooLong", "PublishBatch", onTopic(batch(strings.Repeat("x", 130<<10), "a", "b")))

	refuses("to subscribe to a missing topic", "NotFound", "Subscribe", deleted(Object{"Protocol": "sqs", "Endpoint": "arn:aws:sqs:us-east-1:000000000000:q"}))
	refuses("an unknown protocol", invalid, "Subscribe", onTopic(Object{"Protocol": "pigeon", "Endpoint": "loft"}))
	refuses("a queue's name for its ARN", invalid, "Subscribe", onTopic(Object{"Protocol": "sqs", "Endpoint": "q"}))
	refuses("an endpoint of the other scheme", invalid, "Subscribe", onTopic(Object{"Protocol": "https", "Endpoint": "http://127.0.0.1/"}))
	refuses("a FIFO queue on a standard topic", invalid, "Subscribe", func(s *Session) Object { return s.Topic().subscribing("sqs", s.FIFOQueue().ARN) })
	refuses("an endpoint on a FIFO topic", invalid, "Subscribe", func(s *Session) Object { return s.FIFOTopic().subscribing("http", s.Endpoint().URL) })
	refuses("a subscription again with other attributes", invalid, "Subscribe", func(s *Session) Object {
		t, q := s.Topic(), s.Queue()
		t.Subscribe(q)
		return t.subscribing("sqs", q.ARN, Raw)
	})
	refuses("an unknown subscription attribute", invalid, "Subscribe", subscribing(Object{"Colour": "red"}))
	refuses("a redrive policy with no queue", invalid, "Subscribe", subscribing(Object{"RedrivePolicy": `{"deadLetterTargetArn": "q"}`}))
	refuses("a nested policy on attributes", invalid, "Subscribe", subscribing(Object{"FilterPolicy": `{"a": {"b": ["x"]}}`}))
	refuses("a policy of six keys", invalid, "Subscribe", subscribing(Object{"FilterPolicy": `{"a":[1],"b":[1],"c":[1],"d":[1],"e":[1],"f":[1]}`}))
	refuses("a policy of 216 combinations", invalid, "Subscribe", subscribing(Object{"FilterPolicy": `{"a":[1,2,3,4,5,6],"b":[1,2,3,4,5,6],"c":[1,2,3,4,5,6]}`}))
	refuses("an unknown operator", invalid, "Subscribe", subscribing(Object{"FilterPolicy": `{"a": [{"like": "x"}]}`}))
	refuses("a wrong token", invalid, "ConfirmSubscription", onTopic(Object{"Token": strings.Repeat("ab", 68)}))
	return all
}

//go:build linux

package limits

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

const formType = "Content-Type: application/x-www-form-urlencoded"

// sqs calls an action on the queue "q" with more members of its JSON. An SDK would add only a signature, which a server with no users does not read.
func (s *site) sqs(action, members string) error {
	return request(s.SQS, "POST /", `{"QueueUrl": "http://`+s.SQS+`/000000000000/q", `+members+"}", "X-Amz-Target: AmazonSQS."+action, "Content-Type: application/x-amz-json-1.0")
}

const topicARN = "arn:aws:sns:us-east-1:000000000000:t"

// sns calls an action on the topic "t". The scope of the signature tells it from SQS.
func (s *site) sns(action, parameters string) error {
	const signed = "Authorization: AWS4-HMAC-SHA256 Credential=any/20260101/us-east-1/sns/aws4_request, SignedHeaders=host, Signature=0"
	return request(s.SQS, "POST /", "Version=2010-03-31&Action="+action+"&TopicArn="+topicARN+"&"+parameters, formType, signed)
}

// action is a limit on a call of SQS or SNS whose input is a format with one verb.
func action[T any](do func(*site, string, string) error, name string, at, far int, says, action, format string, value func(int) T) limit {
	return limit{name: name, at: at, far: far, says: says, stores: strings.HasPrefix(action, "Send") || strings.HasPrefix(action, "Publish"), try: func(s *site, n int) error {
		return do(s, action, fmt.Sprintf(format, value(n)))
	}}
}

func TestSQS(t *testing.T) {
	const invalid = "InvalidParameterValue"
	sqs := (*site).sqs
	tryLimits(t, []limit{
		action(sqs, "message", MiB, 7*MiB, invalid, "SendMessage", `"MessageBody": "%s"`, text),
		action(sqs, "attributes", 10, 600, invalid, "SendMessage", `"MessageBody": "m", "MessageAttributes": {%s}`, listOf(`"a#": {"DataType": "String", "StringValue": "v"}`)),
		action(sqs, "entries in a batch", 10, 600, "TooManyEntriesInBatchRequest", "SendMessageBatch", `"Entries": [%s]`, listOf(`{"Id": "#", "MessageBody": "m"}`)),
		action(sqs, "bytes in a batch", MiB, 2*MiB, "BatchRequestTooLong", "SendMessageBatch", `"Entries": [%s]`, func(n int) string {
			return `{"Id": "1", "MessageBody": "` + text(n/2) + `"}, {"Id": "2", "MessageBody": "` + text(n-n/2) + `"}`
		}),
		action(sqs, "delay", 15*60, GiB, invalid, "SendMessage", `"MessageBody": "m", "DelaySeconds": %d`, number),
		action(sqs, "group id", 128, MiB, invalid, "SendMessage", `"MessageBody": "m", "MessageGroupId": "%s"`, text),
		action(sqs, "visibility", 12*3600, GiB, "InvalidAttributeValue", "SetQueueAttributes", `"Attributes": {"VisibilityTimeout": "%d"}`, number),
		action(sqs, "wait", 20, GiB, "InvalidAttributeValue", "SetQueueAttributes", `"Attributes": {"ReceiveMessageWaitTimeSeconds": "%d"}`, number),
		action(sqs, "retention", 14*24*3600, GiB, "InvalidAttributeValue", "SetQueueAttributes", `"Attributes": {"MessageRetentionPeriod": "%d"}`, number),
		action(sqs, "queue name", 80, MiB, invalid, "CreateQueue", `"QueueName": "%s"`, text),
		action(sqs, "tags", 50, 1900, invalid, "TagQueue", `"Tags": {%s}`, listOf(`"k#": "v"`)),
		{name: "request", at: 8*MiB - KiB, past: 8 * MiB, far: 64 * MiB, says: "413", stores: true, try: func(s *site, n int) error {
			return s.sqs("SendMessage", padded(`"MessageBody": "m"`, n))
		}},
	})
}

func TestSNS(t *testing.T) {
	const invalid = "InvalidParameter"
	sns := (*site).sns
	parameters := func(item string) func(int) string { return func(n int) string { return list(n, item, "&") } }
	policy := func(name string, at, far int, policy func(int) string) limit {
		const subscribe = "Protocol=sqs&Endpoint=arn:aws:sqs:us-east-1:000000000000:s&Attributes.entry.1.key=FilterPolicyScope&Attributes.entry.1.value=MessageBody"
		return limit{name: name, at: at, far: far, says: "FilterPolicy", try: func(s *site, n int) error {
			_ = s.http("DELETE /v1/subscriptions/s", "") // A second subscription of the queue would be refused anyway.
			s.must(s.http("PUT /v1/subscriptions/s", ""))
			return s.sns("Subscribe", subscribe+"&Attributes.entry.2.key=FilterPolicy&Attributes.entry.2.value="+url.QueryEscape(policy(n)))
		}}
	}
	tryLimits(t, []limit{
		action(sns, "message", 256*KiB, 3*MiB, invalid, "Publish", "Message=%s", text),
		action(sns, "entries in a batch", 10, 900, "TooManyEntriesInBatchRequest", "PublishBatch", "%s",
			parameters("PublishBatchRequestEntries.member.#.Id=#&PublishBatchRequestEntries.member.#.Message=m")),
		action(sns, "attributes", 100, 600, "ParameterValueInvalid", "Publish", "Message=m&%s",
			parameters("MessageAttributes.entry.#.Name=a#&MessageAttributes.entry.#.Value.DataType=String&MessageAttributes.entry.#.Value.StringValue=v")),
		action(sns, "subject", 100, MiB, invalid, "Publish", "Message=m&Subject=%s", text),
		action(sns, "topic name", 255, MiB, invalid, "CreateTopic", "Name=%s", text),
		action(sns, "tags", 50, 900, "TagLimitExceeded", "TagResource", "ResourceArn="+topicARN+"&%s", parameters("Tags.member.#.Key=k#&Tags.member.#.Value=v")),
		{name: "parameters", at: 1990, past: 2000, far: 300_000, says: "2000", stores: true, try: func(s *site, n int) error { return s.sns("Publish", "Message=m&"+list(n, "p#=", "&")) }},
		{name: "request", at: 4*MiB - KiB, past: 4 * MiB, far: 64 * MiB, says: "413", stores: true, try: func(s *site, n int) error { return s.sns("Publish", "Message=m&Padding="+text(n)) }},
		policy("bytes in a filter policy", 256*KiB, 3*MiB, func(n int) string { return `{"a": ["` + text(n-len(`{"a": [""]}`)) + `"]}` }),
		policy("keys in a filter policy", 5, 10_000, func(n int) string { return "{" + list(n, `"k#": [1]`, ",") + "}" }),
		policy("combinations in a filter policy", 150, 30_000, func(n int) string { return `{"a": [` + list(n, "#", ",") + "]}" }),
		policy("levels in a filter policy", 32, 30_000, func(n int) string { return strings.Repeat(`{"a":`, n) + "[1]" + strings.Repeat("}", n) }),
	})
}

func TestAWSBombs(t *testing.T) {
	tryBombs(t, []bomb{
		{name: "values", says: "2000", crowd: 8, prepare: func(s *site) func() error {
			entries := `"Entries": [` + list(2_500_000, "{}", ",") + "]"
			return func() error { return s.sqs("SendMessageBatch", entries) }
		}},
		{name: "values in a message's structure", says: "InvalidParameter", crowd: 8, prepare: func(s *site) func() error {
			message := `MessageStructure=json&Message={"default":"m","a":[` + list(80_000, "{}", ",") + "]}"
			return func() error { return s.sns("Publish", message) }
		}},
		{name: "a body with no end", says: "413", crowd: 8, prepare: func(s *site) func() error {
			return func() error { return endless(s.SQS, "POST /", formType) }
		}},
	})
}

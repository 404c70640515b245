package sqstest

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// Error codes.
const (
	NoQueue      = legacy + "NonExistentQueue"
	BadParameter = "InvalidParameterValue"

	legacy       = "AWS.SimpleQueueService."
	unsupported  = legacy + "UnsupportedOperation"
	notFound     = "ResourceNotFoundException"
	badAttribute = "InvalidAttributeValue"
	badHandle    = "ReceiptHandleIsInvalid"
)

// attempt is a request that should be refused, made on a new queue.
type attempt func(q Queue) error

type refusal struct {
	name, code string
	try        attempt
}

func refusalScenarios() (all []Scenario) {
	add := func(newQueue func(*Session) Queue, refusals []refusal) {
		for _, r := range refusals {
			all = append(all, Scenario{"refuses " + r.name, func(s *Session) { s.Refused(r.try(newQueue(s)), r.code) }})
		}
	}
	add((*Session).Standard, queueRefusals)
	add((*Session).Standard, messageRefusals)
	add((*Session).FIFO, fifoRefusals)
	return all
}

var queueRefusals = []refusal{
	{"a name of 81 characters", BadParameter, create(strings.Repeat("n", 81), nil)},
	{"a name with a space", BadParameter, create("a b", nil)},
	{"a FIFO name with no attribute", BadParameter, create("plain.fifo", nil)},
	{"a FIFO attribute with no suffix", BadParameter, create("plain", Attributes{"FifoQueue": "true"})},
	{"a name that was just deleted", legacy + "QueueDeletedRecently", func(q Queue) error {
		q.OK(q.Remove())
		return q.tryCreate(q.Name(), nil)
	}},
	{"a second purge", legacy + "PurgeQueueInProgress", func(q Queue) error {
		q.OK(q.Purge())
		return q.Purge()
	}},
	{"to read an unknown attribute", "InvalidAttributeName", func(q Queue) error {
		return Err(q.Client.GetQueueAttributes(q.Context(), &sqs.GetQueueAttributesInput{QueueUrl: q.URL, AttributeNames: []types.QueueAttributeName{"Colour"}}))
	}},
	{"to set an unknown attribute", "InvalidAttributeName", set("Colour", "red")},
	{"a FIFO attribute on a standard queue", "InvalidAttributeName", set("ContentBasedDeduplication", "true")},
	{"a queue visibility over 12 hours", badAttribute, set("VisibilityTimeout", "43201")},
	{"a queue delay over 15 minutes", badAttribute, set("DelaySeconds", "901")},
	{"a queue wait over 20 seconds", badAttribute, set("ReceiveMessageWaitTimeSeconds", "21")},
	{"a retention under a minute", badAttribute, set("MessageRetentionPeriod", "59")},
	{"a retention over 14 days", badAttribute, set("MessageRetentionPeriod", "1209601")},
	{"a maximum size under 1 KiB", badAttribute, set("MaximumMessageSize", "1023")},
	{"a maximum size over 1 MiB", badAttribute, set("MaximumMessageSize", "1048577")},
	{"51 tags", BadParameter, func(q Queue) error {
		tags := map[string]string{}
		for _, key := range Numbered("k", 51) {
			tags[key] = "v"
		}
		return Err(q.Client.TagQueue(q.Context(), &sqs.TagQueueInput{QueueUrl: q.URL, Tags: tags}))
	}},
	{"a redrive policy that is not JSON", BadParameter, set("RedrivePolicy", "{")},
	{"a missing dead-letter queue", BadParameter, func(q Queue) error {
		return q.Set("RedrivePolicy", fmt.Sprintf(`{"deadLetterTargetArn":"%sx","maxReceiveCount":1}`, *q.ARN()))
	}},
	{"a receive count over 1000", BadParameter, func(q Queue) error { return q.RedriveTo(q.Standard(), 1001) }},
	{"a dead-letter queue that allows others", BadParameter, func(q Queue) error {
		dead, allowed := q.Standard(), q.Standard()
		q.OK(dead.Set("RedriveAllowPolicy", fmt.Sprintf(`{"redrivePermission":"byQueue","sourceQueueArns":[%q]}`, *allowed.ARN())))
		q.OK(allowed.RedriveTo(dead, 1))
		return q.RedriveTo(dead, 1)
	}},
	{"a move task from an ordinary queue", BadParameter, func(q Queue) error { return Err(q.StartMove(sqs.StartMessageMoveTaskInput{})) }},
	{"a move task to a missing queue", notFound, move(sqs.StartMessageMoveTaskInput{DestinationArn: new("arn:aws:sqs:us-east-1:000000000000:" + rand.Text())})},
	{"a move task of over 500 a second", BadParameter, move(sqs.StartMessageMoveTaskInput{MaxNumberOfMessagesPerSecond: new(int32(501))})},
}

var messageRefusals = []refusal{
	{"an empty body", "MissingParameter", send(sqs.SendMessageInput{MessageBody: new("")})},
	{"a control character", "InvalidMessageContents", send(sqs.SendMessageInput{MessageBody: new("a\x01")})},
	{"a body over 1 MiB", BadParameter, sendSized(mebibyte+1, nil)},
	{"attributes that take a message over 1 MiB", BadParameter, sendSized(mebibyte, MessageAttributes{"a": Binary(1)})},
	{"a body over the queue's maximum", BadParameter, func(q Queue) error {
		q.OK(q.Set("MaximumMessageSize", "1024"))
		q.OK(sendSized(1024, nil)(q))
		return sendSized(1025, nil)(q)
	}},
	{"a message delay over 15 minutes", BadParameter, send(sqs.SendMessageInput{DelaySeconds: 901})},
	{"a deduplication id on a standard queue", BadParameter, send(sqs.SendMessageInput{MessageDeduplicationId: new("d")})},
	{"11 attributes", BadParameter, func(q Queue) error {
		attributes := MessageAttributes{}
		for _, name := range Numbered("a", 11) {
			attributes[name] = Binary(1)
		}
		return sendSized(1, attributes)(q)
	}},
	{"a reserved attribute name", BadParameter, sendSized(1, MessageAttributes{"aWs.x": Binary(1)})},
	{"an attribute name with two periods together", BadParameter, sendSized(1, MessageAttributes{"a..b": Binary(1)})},
	{"an unknown attribute type", BadParameter, sendSized(1, MessageAttributes{"a": Text("Date", "1")})},
	{"an empty attribute", BadParameter, sendSized(1, MessageAttributes{"a": Text("String", "")})},
	{"a number that is not one", BadParameter, sendSized(1, MessageAttributes{"a": Text("Number", "1x")})},
	{"a number of 39 digits", BadParameter, sendSized(1, MessageAttributes{"a": Text("Number", strings.Repeat("1", 39))})},

	{"an empty batch", legacy + "EmptyBatchRequest", batch(1)},
	{"a batch of 11", legacy + "TooManyEntriesInBatchRequest", batch(1, Numbered("m", 11)...)},
	{"a repeated entry id", legacy + "BatchEntryIdsNotDistinct", batch(1, "a", "a")},
	{"a bad entry id", legacy + "InvalidBatchEntryId", batch(1, "a.b")},
	{"a batch over 1 MiB", legacy + "BatchRequestTooLong", batch(mebibyte/2+1, "a", "b")},

	{"a receive of 11", BadParameter, receive(sqs.ReceiveMessageInput{MaxNumberOfMessages: 11})},
	{"a wait over 20 seconds", BadParameter, receive(sqs.ReceiveMessageInput{WaitTimeSeconds: 21})},
	{"a receive that hides for over 12 hours", BadParameter, receive(sqs.ReceiveMessageInput{VisibilityTimeout: 43201})},
	{"to hide for over 12 hours", BadParameter, withMessage(func(q Queue, m types.Message) error { return q.Hide(m, 43201) })},
	{"a handle that is not one", badHandle, func(q Queue) error { return q.Delete(types.Message{ReceiptHandle: new("nonsense")}) }},
	{"another queue's handle", badHandle, withMessage(func(q Queue, m types.Message) error { return q.Standard().Delete(m) })},
	{"to hide a deleted message", legacy + "MessageNotInflight", withMessage(func(q Queue, m types.Message) error {
		q.OK(q.Delete(m))
		return q.Hide(m, 30)
	})},
	{"to hide by a stale handle", BadParameter, func(q Queue) error {
		stale, _ := q.receiveTwice()
		return q.Hide(stale, 30)
	}},
}

var fifoRefusals = []refusal{
	{"a FIFO message with no group", "MissingParameter", send(sqs.SendMessageInput{})},
	{"a FIFO batch in which one entry has no group", "MissingParameter", fifoBatchEndingIn(types.SendMessageBatchRequestEntry{MessageDeduplicationId: new("2")})},
	{"a FIFO batch in which one entry has no deduplication id", BadParameter, fifoBatchEndingIn(types.SendMessageBatchRequestEntry{MessageGroupId: new("g")})},
	{"a group id of 129 characters", BadParameter, send(sqs.SendMessageInput{MessageGroupId: new(strings.Repeat("g", 129))})},
	{"a deduplication id with a space", BadParameter, send(sqs.SendMessageInput{MessageGroupId: new("g"), MessageDeduplicationId: new("a b")})},
	{"a delay on a FIFO message", BadParameter, send(sqs.SendMessageInput{MessageGroupId: new("g"), DelaySeconds: 1})},
	{"a FIFO message with no way to deduplicate", BadParameter, func(q Queue) error {
		q.OK(q.Set("ContentBasedDeduplication", "false"))
		return send(sqs.SendMessageInput{MessageGroupId: new("g")})(q)
	}},
	{"throughput by group with deduplication by queue", badAttribute, set("FifoThroughputLimit", "perMessageGroupId")},
	{"a dead-letter queue of the other type", BadParameter, func(q Queue) error { return q.RedriveTo(q.Standard(), 1) }},
	{"an expired FIFO handle", BadParameter, withMessage(func(q Queue, m types.Message) error {
		q.OK(q.Hide(m, 0))
		return q.Delete(m)
	})},
}

func create(name string, attributes Attributes) attempt {
	return func(q Queue) error { return q.tryCreate(name, attributes) }
}

func set(name, value string) attempt { return func(q Queue) error { return q.Set(name, value) } }

func send(in sqs.SendMessageInput) attempt { return func(q Queue) error { return Err(q.TrySend(in)) } }

func sendSized(bodyBytes int, attributes MessageAttributes) attempt {
	return func(q Queue) error {
		return Err(q.TrySend(sqs.SendMessageInput{MessageBody: new(strings.Repeat("x", bodyBytes)), MessageAttributes: attributes}))
	}
}

func batch(bodyBytes int, ids ...string) attempt {
	return func(q Queue) error {
		bodies := make([]string, len(ids))
		for i := range bodies {
			bodies[i] = strings.Repeat("x", bodyBytes)
		}
		return Err(q.sendBatch(ids, bodies))
	}
}

func receive(in sqs.ReceiveMessageInput) attempt {
	return func(q Queue) error { return Err(q.TryReceive(in)) }
}

func withMessage(try func(Queue, types.Message) error) attempt {
	return func(q Queue) error {
		q.Send("a")
		return try(q, q.Take("a")[0])
	}
}

func move(in sqs.StartMessageMoveTaskInput) attempt {
	return func(dead Queue) error {
		dead.OK(dead.Standard().RedriveTo(dead, 1))
		return Err(dead.StartMove(in))
	}
}

// fifoBatchEndingIn sends a good entry and then last, to a queue that deduplicates only by id.
func fifoBatchEndingIn(last types.SendMessageBatchRequestEntry) func(Queue) error {
	return func(q Queue) error {
		q.OK(q.Set("ContentBasedDeduplication", "false"))
		first := types.SendMessageBatchRequestEntry{Id: new("1"), MessageBody: new("first"), MessageGroupId: new("g"), MessageDeduplicationId: new("1")}
		last.Id, last.MessageBody = new("2"), new("last")
		return Err(q.Client.SendMessageBatch(q.Context(), &sqs.SendMessageBatchInput{QueueUrl: q.URL, Entries: []types.SendMessageBatchRequestEntry{first, last}}))
	}
}

package sqstest

import (
	"crypto/rand"
	"fmt"
	"path"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// Queue is a queue of a session.
type Queue struct {
	*Session
	URL *string
}

// Create makes a queue.
func (s *Session) Create(name string, attributes Attributes) Queue {
	s.Helper()
	out, err := s.Client.CreateQueue(s.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes})
	s.OK(err)
	return Queue{s, out.QueueUrl}
}

// Open finds a queue.
func (s *Session) Open(name string) Queue {
	s.Helper()
	out, err := s.Client.GetQueueUrl(s.Context(), &sqs.GetQueueUrlInput{QueueName: &name})
	s.OK(err)
	return Queue{s, out.QueueUrl}
}

// Standard makes a new queue whose visibility outlasts any test.
func (s *Session) Standard() Queue {
	s.Helper()
	return s.Create(rand.Text(), Attributes{"VisibilityTimeout": "600"})
}

// FIFO is Standard for a FIFO queue that deduplicates by content.
func (s *Session) FIFO() Queue {
	s.Helper()
	return s.Create(rand.Text()+".fifo", Attributes{"VisibilityTimeout": "600", "FifoQueue": "true", "ContentBasedDeduplication": "true"})
}

// Name is the last part of the URL.
func (q Queue) Name() string { return path.Base(*q.URL) }

// Attributes returns all of them.
func (q Queue) Attributes() Attributes {
	q.Helper()
	out, err := q.Client.GetQueueAttributes(q.Context(), &sqs.GetQueueAttributesInput{QueueUrl: q.URL, AttributeNames: []types.QueueAttributeName{"All"}})
	q.OK(err)
	return out.Attributes
}

// ARN asks for it.
func (q Queue) ARN() *string { return new(q.Attributes()["QueueArn"]) }

// Set changes one attribute.
func (q Queue) Set(name, value string) error {
	return Err(q.Client.SetQueueAttributes(q.Context(), &sqs.SetQueueAttributesInput{QueueUrl: q.URL, Attributes: Attributes{name: value}}))
}

// RedriveTo sets a redrive policy.
func (q Queue) RedriveTo(target Queue, receives int) error {
	return q.Set("RedrivePolicy", fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":"%d"}`, *target.ARN(), receives))
}

// WantCounts checks the numbers of visible, in-flight and delayed messages.
func (q Queue) WantCounts(visible, inFlight, delayed int) {
	q.Helper()
	a := q.Attributes()
	q.Equal("visible, in flight and delayed",
		[]string{a["ApproximateNumberOfMessages"], a["ApproximateNumberOfMessagesNotVisible"], a["ApproximateNumberOfMessagesDelayed"]},
		[]string{strconv.Itoa(visible), strconv.Itoa(inFlight), strconv.Itoa(delayed)})
}

// Purge empties the queue.
func (q Queue) Purge() error {
	return Err(q.Client.PurgeQueue(q.Context(), &sqs.PurgeQueueInput{QueueUrl: q.URL}))
}

// Remove deletes the queue.
func (q Queue) Remove() error {
	return Err(q.Client.DeleteQueue(q.Context(), &sqs.DeleteQueueInput{QueueUrl: q.URL}))
}

// TrySend sends a message, whose body is "x" unless it has one.
func (q Queue) TrySend(in sqs.SendMessageInput) (*sqs.SendMessageOutput, error) {
	if in.QueueUrl = q.URL; in.MessageBody == nil {
		in.MessageBody = new("x")
	}
	return q.Client.SendMessage(q.Context(), &in)
}

// Send sends each body and returns the last answer. In a FIFO queue, a body's first letter is its group.
func (q Queue) Send(bodies ...string) (out *sqs.SendMessageOutput) {
	q.Helper()
	for _, body := range bodies {
		in := sqs.SendMessageInput{MessageBody: &body}
		if path.Ext(*q.URL) == ".fifo" {
			in.MessageGroupId = new(body[:1])
		}
		var err error
		out, err = q.TrySend(in)
		q.OK(err)
	}
	return out
}

// TryReceive makes one receive.
func (q Queue) TryReceive(in sqs.ReceiveMessageInput) ([]types.Message, error) {
	in.QueueUrl = q.URL
	out, err := q.Client.ReceiveMessage(q.Context(), &in)
	if err != nil {
		return nil, err
	}
	return out.Messages, nil
}

// Take wants one receive to give these bodies, and returns the messages with all their attributes.
func (q Queue) Take(bodies ...string) []types.Message {
	q.Helper()
	return q.TakeWith(sqs.ReceiveMessageInput{}, bodies...)
}

// TakeWith is Take with further parameters.
func (q Queue) TakeWith(in sqs.ReceiveMessageInput, bodies ...string) []types.Message {
	q.Helper()
	if in.MaxNumberOfMessages == 0 {
		in.MaxNumberOfMessages = 10
	}
	if in.MessageAttributeNames == nil {
		in.MessageAttributeNames = []string{"All"}
	}
	if in.MessageSystemAttributeNames == nil {
		in.MessageSystemAttributeNames = AllSystemAttributes
	}
	if len(bodies) > 0 {
		in.WaitTimeSeconds = int32(Patience.Seconds())
	}
	messages, err := q.TryReceive(in)
	q.OK(err)
	var got []string
	for _, m := range messages {
		got = append(got, *m.Body)
	}
	q.Equal("bodies received", got, bodies)
	return messages
}

// TakeNone wants nothing to be visible.
func (q Queue) TakeNone() {
	q.Helper()
	q.Take()
}

// Delete deletes a message.
func (q Queue) Delete(m types.Message) error {
	return Err(q.Client.DeleteMessage(q.Context(), &sqs.DeleteMessageInput{QueueUrl: q.URL, ReceiptHandle: m.ReceiptHandle}))
}

// Hide changes a message's visibility; zero releases it.
func (q Queue) Hide(m types.Message, seconds int32) error {
	return Err(q.Client.ChangeMessageVisibility(q.Context(),
		&sqs.ChangeMessageVisibilityInput{QueueUrl: q.URL, ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: seconds}))
}

// Fail receives the bodies and releases them.
func (q Queue) Fail(bodies ...string) {
	q.Helper()
	for _, m := range q.Take(bodies...) {
		q.OK(q.Hide(m, 0))
	}
}

// StartMove starts a move task out of the queue.
func (q Queue) StartMove(in sqs.StartMessageMoveTaskInput) (handle *string, err error) {
	in.SourceArn = q.ARN()
	out, err := q.Client.StartMessageMoveTask(q.Context(), &in)
	if err != nil {
		return nil, err
	}
	return out.TaskHandle, nil
}

// AwaitMove waits until the queue's latest move task has a status.
func (q Queue) AwaitMove(status string) (task types.ListMessageMoveTasksResultEntry) {
	q.Helper()
	q.Eventually("a move task that is "+status, func() bool {
		out, err := q.Client.ListMessageMoveTasks(q.Context(), &sqs.ListMessageMoveTasksInput{SourceArn: q.ARN()})
		q.OK(err)
		q.Equal("tasks listed", len(out.Results), 1)
		task = out.Results[0]
		return *task.Status == status
	})
	return task
}

// AwaitVisible waits until the queue has that many visible messages.
func (q Queue) AwaitVisible(n int) {
	q.Helper()
	q.Eventually(fmt.Sprint(n, " visible messages"), func() bool { return q.Attributes()["ApproximateNumberOfMessages"] == strconv.Itoa(n) })
}

// AllSystemAttributes is for a receive to ask for.
var AllSystemAttributes = []types.MessageSystemAttributeName{"All"}

// MessageAttributes are a message's.
type MessageAttributes = map[string]types.MessageAttributeValue

// Text is an attribute of type String or Number.
func Text(dataType, value string) types.MessageAttributeValue {
	return types.MessageAttributeValue{DataType: &dataType, StringValue: &value}
}

// Binary is an attribute of type Binary.
func Binary(value ...byte) types.MessageAttributeValue {
	return types.MessageAttributeValue{DataType: new("Binary"), BinaryValue: value}
}

// Numbered returns prefix0, prefix1 and so on.
func Numbered(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = prefix + strconv.Itoa(i)
	}
	return all
}

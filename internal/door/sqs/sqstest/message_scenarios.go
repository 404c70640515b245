package sqstest

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

const mebibyte = 1 << 20

var messageScenarios = []Scenario{
	{"a message is sent, received and deleted", func(s *Session) {
		q, body := s.Standard(), "<a b=\"c\">&amp;\t\r\n é 🚚 \\ud800 \uFFFD"
		sent := q.Send(body)
		m := q.Take(body)[0]
		s.Equal("id", m.MessageId, sent.MessageId)
		s.Equal("digest", m.MD5OfBody, sent.MD5OfMessageBody)
		q.TakeNone()
		q.WantCounts(0, 1, 0)
		s.OK(q.Delete(m))
		s.OK(q.Delete(m))
		q.WantCounts(0, 0, 0)
	}},
	{"a body of exactly 1 MiB is carried", func(s *Session) {
		q, body := s.Standard(), strings.Repeat("é", mebibyte/2)
		q.Send(body)
		q.Take(body)
	}},
	{"message attributes keep their types", func(s *Session) {
		q := s.Standard()
		attributes := MessageAttributes{
			"text": Text("String", "é"), "price": Text("Number.float", "-1.50e3"), "raw": Binary(0, 255),
			"content-type": Text("String", "text/plain"), "waybill-type": Text("String.custom", "a.b"),
		}
		sent, err := q.TrySend(sqs.SendMessageInput{MessageAttributes: attributes})
		s.OK(err)
		m := q.Take("x")[0]
		s.Equal("attributes", m.MessageAttributes, attributes)
		s.Equal("digest", m.MD5OfMessageAttributes, sent.MD5OfMessageAttributes)
	}},
	{"a receive gives and digests only the attributes it names", func(s *Session) {
		q := s.Standard()
		s.Must(q.TrySend(sqs.SendMessageInput{MessageAttributes: MessageAttributes{"timestamp": Text("Number", "1493147359900"), "other": Binary(1)}}))
		m := q.TakeWith(sqs.ReceiveMessageInput{
			MessageAttributeNames: []string{"timestamp"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{"ApproximateReceiveCount"},
		}, "x")[0]
		s.Equal("system attributes", m.Attributes, Attributes{"ApproximateReceiveCount": "1"})
		s.Equal("digest", m.MD5OfMessageAttributes, new("235c5c510d26fb653d073faed50ae77c"))
	}},
	{"attributes are chosen by prefix", func(s *Session) {
		q := s.Standard()
		s.Must(q.TrySend(sqs.SendMessageInput{MessageAttributes: MessageAttributes{"bar.a": Binary(1), "bar.b": Binary(2), "foo": Binary(3)}}))
		m := q.TakeWith(sqs.ReceiveMessageInput{MessageAttributeNames: []string{"bar.*"}}, "x")[0]
		s.Equal("names", slices.Sorted(maps.Keys(m.MessageAttributes)), []string{"bar.a", "bar.b"})
	}},
	{"the trace header is carried", func(s *Session) {
		q, trace := s.Standard(), "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1"
		s.Must(q.TrySend(sqs.SendMessageInput{MessageSystemAttributes: map[string]types.MessageSystemAttributeValue{
			"AWSTraceHeader": {DataType: new("String"), StringValue: &trace},
		}}))
		s.Equal("trace", q.Take("x")[0].Attributes["AWSTraceHeader"], trace)
	}},
	{"a message comes back when its visibility ends", func(s *Session) {
		q := s.Standard()
		q.Send("a")
		first := q.TakeWith(sqs.ReceiveMessageInput{VisibilityTimeout: 1}, "a")[0]
		s.Pass(time.Second)
		second := q.Take("a")[0]
		s.Equal("receive count", second.Attributes["ApproximateReceiveCount"], "2")
		s.Equal("the handle is new", *first.ReceiptHandle != *second.ReceiptHandle, true)
		for _, name := range []string{"SentTimestamp", "ApproximateFirstReceiveTimestamp"} {
			s.Equal(name+" is in milliseconds", len(first.Attributes[name]), 13)
			s.Equal(name, second.Attributes[name], first.Attributes[name])
		}
	}},
	{"a queue with no visibility timeout hides nothing", func(s *Session) {
		q := s.Standard()
		s.OK(q.Set("VisibilityTimeout", "0"))
		q.Send("a")
		q.Take("a")
		s.OK(q.Delete(q.Take("a")[0]))
		q.TakeNone()
	}},
	{"a stale handle deletes nothing, and is no error", func(s *Session) {
		q := s.Standard()
		stale, current := q.receiveTwice()
		s.OK(q.Delete(stale))
		s.OK(q.Hide(current, 0))
		q.Take("a")
	}},
	{"a delayed message arrives in a long poll", func(s *Session) {
		q := s.Standard()
		s.OK(q.Set("DelaySeconds", "900"))
		q.Send("by the queue's delay")
		s.Must(q.TrySend(sqs.SendMessageInput{DelaySeconds: 1}))
		s.Pass(time.Second)
		q.Take("x")
		q.WantCounts(0, 1, 1)
	}},
	{"batches send, release and delete", func(s *Session) {
		q, bodies := s.Standard(), Numbered("m", 10)
		sent, err := q.sendBatch(bodies, bodies)
		s.OK(err)
		s.Equal("sent", len(sent.Successful), 10)
		visibility := sqs.ChangeMessageVisibilityBatchInput{QueueUrl: q.URL}
		for i, m := range q.Take(bodies...) {
			visibility.Entries = append(visibility.Entries,
				types.ChangeMessageVisibilityBatchRequestEntry{Id: m.Body, ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: int32(600 + i/3)})
		}
		changed, err := s.Client.ChangeMessageVisibilityBatch(s.Context(), &visibility)
		s.OK(err)
		s.Equal("changed", len(changed.Successful), 10)

		deletion := sqs.DeleteMessageBatchInput{QueueUrl: q.URL}
		for _, entry := range visibility.Entries {
			deletion.Entries = append(deletion.Entries, types.DeleteMessageBatchRequestEntry{Id: entry.Id, ReceiptHandle: entry.ReceiptHandle})
		}
		deletion.Entries[4].ReceiptHandle = new("nonsense")
		deleted, err := s.Client.DeleteMessageBatch(s.Context(), &deletion)
		s.OK(err)
		s.Equal("deleted and failed", []int{len(deleted.Successful), len(deleted.Failed)}, []int{9, 1})
		s.Equal("failure", []string{*deleted.Failed[0].Id, *deleted.Failed[0].Code}, []string{"m4", "ReceiptHandleIsInvalid"})
		q.WantCounts(0, 1, 0)
	}},
	{"a bad entry fails alone", func(s *Session) {
		q := s.Standard()
		out, err := q.sendBatch([]string{"a", "b", "c"}, []string{"first", "\x00", "third"})
		s.OK(err)
		s.Equal("sent and failed", []int{len(out.Successful), len(out.Failed)}, []int{2, 1})
		s.Equal("failure", []any{*out.Failed[0].Id, *out.Failed[0].Code, out.Failed[0].SenderFault}, []any{"b", "InvalidMessageContents", true})
		s.Equal("id of the entry after it", q.Take("first", "third")[1].MessageId, out.Successful[1].MessageId)
	}},
}

// receiveTwice gives two receives of one message, which is in flight by the second.
func (q Queue) receiveTwice() (stale, current types.Message) {
	q.Send("a")
	stale = q.Take("a")[0]
	q.OK(q.Hide(stale, 0))
	return stale, q.Take("a")[0]
}

func (q Queue) sendBatch(ids, bodies []string) (*sqs.SendMessageBatchOutput, error) {
	entries := []types.SendMessageBatchRequestEntry{}
	for i := range ids {
		entries = append(entries, types.SendMessageBatchRequestEntry{Id: &ids[i], MessageBody: &bodies[i]})
	}
	return q.Client.SendMessageBatch(q.Context(), &sqs.SendMessageBatchInput{QueueUrl: q.URL, Entries: entries})
}

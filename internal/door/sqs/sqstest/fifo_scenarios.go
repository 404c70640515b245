package sqstest

import (
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

var fifoScenarios = []Scenario{
	{"a message in flight holds back its group alone", func(s *Session) {
		q := s.FIFO()
		q.Send("a1", "a2", "a3")
		run := q.TakeWith(sqs.ReceiveMessageInput{MaxNumberOfMessages: 2}, "a1", "a2")
		q.Send("b1")
		q.Take("b1")
		s.OK(q.Delete(run[0]))
		q.TakeNone()
		s.OK(q.Delete(run[1]))
		q.Take("a3")
	}},
	{"a receive prefers to stay in one group", func(s *Session) {
		q := s.FIFO()
		q.Send("a1", "b1", "a2", "b2")
		q.TakeWith(sqs.ReceiveMessageInput{MaxNumberOfMessages: 2}, "a1", "a2")
		q.Take("b1", "b2")
	}},
	{"a released message waits for the rest of its group", func(s *Session) {
		q := s.FIFO()
		q.Send("a1", "a2")
		run := q.Take("a1", "a2")
		s.OK(q.Hide(run[0], 0))
		q.TakeNone()
		s.OK(q.Hide(run[1], 0))
		q.Take("a1", "a2")
	}},
	{"a group comes back in order when its visibility ends", func(s *Session) {
		q := s.FIFO()
		q.Send("a1", "a2", "a3")
		q.TakeWith(sqs.ReceiveMessageInput{MaxNumberOfMessages: 2, VisibilityTimeout: 1}, "a1", "a2")
		s.Pass(time.Second)
		q.Take("a1", "a2", "a3")
	}},
	{"a handle whose time has run out hides its message again", func(s *Session) {
		for _, q := range []Queue{s.Standard(), s.FIFO()} {
			q.Send("a1", "a2")
			taken := q.TakeWith(sqs.ReceiveMessageInput{MaxNumberOfMessages: 2, VisibilityTimeout: 1}, "a1", "a2")
			s.Pass(time.Second)
			s.OK(q.Hide(taken[0], 600))
			s.OK(q.Hide(taken[1], 600))
			q.TakeNone()
			s.OK(q.Delete(taken[0]))
		}
	}},
	{"sequence numbers rise, and come with the ids", func(s *Session) {
		q := s.FIFO()
		first, second := aws.ToString(q.Send("a1").SequenceNumber), aws.ToString(q.Send("a2").SequenceNumber)
		s.Equal(first+" is before "+second, len(first) == len(second) && first < second, true)
		got := q.Take("a1", "a2")[0].Attributes
		s.Equal("number, group and deduplication id", []string{got["SequenceNumber"], got["MessageGroupId"], got["MessageDeduplicationId"]},
			[]string{first, "a", "f55ff16f66f43360266b95db6f8fec01d76031054306ae4a4b380598f6cfd114"})
	}},
	{"a duplicate is answered with the first message", func(s *Session) {
		q := s.FIFO()
		s.Equal("id", q.Send("a1").MessageId, q.Send("a1").MessageId)
		q.Take("a1")
	}},
	{"deduplication outlasts deletion", func(s *Session) {
		q := s.FIFO()
		q.Send("a1")
		s.OK(q.Delete(q.Take("a1")[0]))
		q.Send("a1")
		q.TakeNone()
	}},
	{"a deduplication id counts across groups, or within one", func(s *Session) {
		for scope, want := range map[string][]string{"queue": {"first"}, "messageGroup": {"first", "other group"}} {
			q := s.FIFO()
			s.OK(q.Set("DeduplicationScope", scope))
			s.Must(s.Client.SendMessageBatch(s.Context(), &sqs.SendMessageBatchInput{QueueUrl: q.URL, Entries: []types.SendMessageBatchRequestEntry{
				{Id: new("1"), MessageBody: new("first"), MessageGroupId: new("a"), MessageDeduplicationId: new("same")},
				{Id: new("2"), MessageBody: new("same group"), MessageGroupId: new("a"), MessageDeduplicationId: new("same")},
				{Id: new("3"), MessageBody: new("other group"), MessageGroupId: new("b"), MessageDeduplicationId: new("same")},
			}}))
			q.Take(want...)
		}
	}},
	{"a receive attempt is repeated until one of its messages changes", func(s *Session) {
		q, attempt := s.FIFO(), sqs.ReceiveMessageInput{ReceiveRequestAttemptId: new("attempt-1")}
		q.Send("a1", "a2")
		first := q.TakeWith(attempt, "a1", "a2")
		again, err := q.TryReceive(sqs.ReceiveMessageInput{ReceiveRequestAttemptId: attempt.ReceiveRequestAttemptId, MaxNumberOfMessages: 10})
		s.OK(err)
		s.Equal("messages repeated", len(again), 2)
		s.Equal("messages", q.TakeWith(attempt, "a1", "a2"), first)
		q.TakeWith(sqs.ReceiveMessageInput{ReceiveRequestAttemptId: new("attempt-2")})
		s.OK(q.Hide(first[1], 500))
		q.TakeWith(attempt)
	}},
	{"a FIFO message can be deleted twice", func(s *Session) {
		q := s.FIFO()
		q.Send("a1")
		m := q.Take("a1")[0]
		s.OK(q.Delete(m))
		s.OK(q.Delete(m))
	}},
	{"groups do not order a standard queue", func(s *Session) {
		q := s.Standard()
		for range 2 {
			s.Must(q.TrySend(sqs.SendMessageInput{MessageGroupId: new("tenant")}))
			s.Equal("group", q.Take("x")[0].Attributes["MessageGroupId"], "tenant")
		}
	}},
}

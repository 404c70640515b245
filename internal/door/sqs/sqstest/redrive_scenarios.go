package sqstest

import "github.com/aws/aws-sdk-go-v2/service/sqs"

var redriveScenarios = []Scenario{
	{"a message that keeps failing goes to the dead-letter queue", func(s *Session) {
		q, dead := s.Standard(), s.Standard()
		s.OK(q.RedriveTo(dead, 2))
		sent, err := q.TrySend(sqs.SendMessageInput{MessageAttributes: MessageAttributes{"raw": Binary(7)}})
		s.OK(err)
		q.Fail("x")
		dead.TakeNone()
		q.Fail("x")
		q.TakeNone()
		m := dead.Take("x")[0]
		s.Equal("id", m.MessageId, sent.MessageId)
		s.Equal("attributes", m.MessageAttributes, MessageAttributes{"raw": Binary(7)})
		s.Equal("receive count", m.Attributes["ApproximateReceiveCount"], "3")
	}},
	{"a dead letter names its source", func(s *Session) {
		q, dead := s.Standard(), s.Standard()
		q.DeadLetter(dead, "a")
		s.Equal("source", dead.Take("a")[0].Attributes["DeadLetterQueueSourceArn"], *q.ARN())
	}},
	{"a dead letter lets its group go on", func(s *Session) {
		q, dead := s.FIFO(), s.FIFO()
		s.OK(q.RedriveTo(dead, 1))
		q.Send("a1", "a2")
		s.OK(q.Hide(q.TakeWith(sqs.ReceiveMessageInput{MaxNumberOfMessages: 1}, "a1")[0], 0))
		q.Take("a2")
		s.Equal("group", dead.Take("a1")[0].Attributes["MessageGroupId"], "a")
	}},
	{"a move task returns each message to its source", func(s *Session) {
		one, other, dead := s.FIFO(), s.FIFO(), s.FIFO()
		one.DeadLetter(dead, "a1", "a2", "a3")
		other.DeadLetter(dead, "b1")
		dead.AwaitVisible(4)
		s.Must(dead.StartMove(sqs.StartMessageMoveTaskInput{}))
		task := dead.AwaitMove("COMPLETED")
		s.Equal("moved and to move", []int64{task.ApproximateNumberOfMessagesMoved, *task.ApproximateNumberOfMessagesToMove}, []int64{4, 4})
		s.Equal("handle and destination", []*string{task.TaskHandle, task.DestinationArn}, []*string{nil, nil})
		s.Equal("receive count", one.Take("a1", "a2", "a3")[0].Attributes["ApproximateReceiveCount"], "1")
		other.Take("b1")
		dead.WantCounts(0, 0, 0)
	}},
	{"a move task is alone while it runs, and can be cancelled", func(s *Session) {
		q, dead, elsewhere := s.Standard(), s.Standard(), s.Standard()
		s.OK(q.RedriveTo(dead, 1))
		const total = 100
		for range total / 10 {
			s.Must(dead.sendBatch(Numbered("m", 10), Numbered("m", 10)))
		}
		slow := sqs.StartMessageMoveTaskInput{DestinationArn: elsewhere.ARN(), MaxNumberOfMessagesPerSecond: new(int32(1))}
		handle, err := dead.StartMove(slow)
		s.OK(err)
		s.Equal("handle", dead.AwaitMove("RUNNING").TaskHandle, handle)
		s.Refused(Err(dead.StartMove(slow)), unsupported)
		elsewhere.TakeWith(sqs.ReceiveMessageInput{MaxNumberOfMessages: 1}, "m0")

		cancel := &sqs.CancelMessageMoveTaskInput{TaskHandle: handle}
		s.Must(s.Client.CancelMessageMoveTask(s.Context(), cancel))
		moved := int(dead.AwaitMove("CANCELLED").ApproximateNumberOfMessagesMoved)
		s.Equal("it stopped early", moved < total, true)
		dead.WantCounts(total-moved, 0, 0)
		elsewhere.WantCounts(moved-1, 1, 0)
		s.Refused(Err(s.Client.CancelMessageMoveTask(s.Context(), cancel)), notFound)
	}},
	{"a move task fails at a message with no source, and keeps it", func(s *Session) {
		q, dead := s.Standard(), s.Standard()
		s.OK(q.RedriveTo(dead, 1))
		dead.Send("sent directly")
		s.Must(dead.StartMove(sqs.StartMessageMoveTaskInput{}))
		s.Equal("reason", *dead.AwaitMove("FAILED").FailureReason, "CouldNotDetermineMessageSource")
		s.Equal("receive count", dead.Take("sent directly")[0].Attributes["ApproximateReceiveCount"], "1")
	}},
}

// DeadLetter sends up to ten bodies and fails them into a dead-letter queue.
func (q Queue) DeadLetter(dead Queue, bodies ...string) {
	q.Helper()
	q.OK(q.RedriveTo(dead, 1))
	q.Send(bodies...)
	q.Fail(bodies...)
	// AWS moves a message on the receive that would exceed the count.
	q.TakeNone()
}

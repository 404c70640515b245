package sqs_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	door "waybill/internal/door/sqs"
	"waybill/internal/door/sqs/sqstest"
)

func TestRetentionDeletesAndDoesNotDeadLetter(t *testing.T) {
	f := start(t, door.Config{})
	q, dead := f.Standard(), f.Standard()
	f.OK(q.RedriveTo(dead, 5))
	f.OK(q.Set("MessageRetentionPeriod", "60"))
	q.Send("old")
	f.Pass(59 * time.Second)
	q.Send("new")
	q.WantCounts(2, 0, 0)
	f.Pass(2 * time.Second)
	q.Take("new")
	dead.WantCounts(0, 0, 0)
}

func TestDeduplicationLastsFiveMinutes(t *testing.T) {
	f := start(t, door.Config{})
	q := f.FIFO()
	first := q.Send("a")
	f.Pass(299 * time.Second)
	f.Equal("sequence number", q.Send("a").SequenceNumber, first.SequenceNumber)
	f.Pass(2 * time.Second)
	q.Send("a")
	q.Take("a", "a")
}

func TestVisibilityCountsFromNowWithinTwelveHours(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Standard()
	q.Send("a")
	m := q.Take("a")[0]
	f.Pass(500 * time.Second)
	f.Refused(q.Hide(m, 42_701), sqstest.BadParameter)
	f.OK(q.Hide(m, 42_700))
	f.Pass(42_699 * time.Second)
	q.TakeNone()
	f.Pass(time.Second)
	q.Take("a")
}

func TestLateDeleteOfStandardMessageWorks(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Standard()
	q.Send("a")
	m := q.Take("a")[0]
	f.Pass(time.Hour)
	f.OK(q.Delete(m))
	q.WantCounts(0, 0, 0)
}

func TestCooldownsEndAfterAMinute(t *testing.T) {
	f := start(t, door.Config{})
	purged, deleted := f.Standard(), f.Standard()
	deleted.Send("a")
	m := deleted.Take("a")[0]
	f.OK(purged.Purge())
	f.OK(deleted.Remove())
	f.Pass(time.Minute)
	f.OK(purged.Purge())
	again := f.Create(deleted.Name(), nil)
	again.WantCounts(0, 0, 0)
	f.Refused(again.Delete(m), "ReceiptHandleIsInvalid")
}

func TestRepeatedReceiveRestartsVisibilityForFiveMinutes(t *testing.T) {
	f := start(t, door.Config{})
	q, attempt := f.FIFO(), sqs.ReceiveMessageInput{ReceiveRequestAttemptId: new("attempt"), VisibilityTimeout: 200}
	q.Send("a")
	q.TakeWith(attempt, "a")
	f.Pass(150 * time.Second)
	q.TakeWith(attempt, "a")
	f.Pass(151 * time.Second)
	q.TakeWith(attempt)
	f.Pass(49 * time.Second)
	q.Take("a")
}

func TestDeadLetterKeepsItsSentTime(t *testing.T) {
	f := start(t, door.Config{})
	q, dead := f.Standard(), f.Standard()
	f.OK(q.RedriveTo(dead, 1))
	q.Send("a")
	sentAt := q.Take("a")[0].Attributes["SentTimestamp"]
	f.Pass(time.Hour)
	f.Equal("sent time", dead.Take("a")[0].Attributes["SentTimestamp"], sentAt)
}

func TestLongPollWaitsByTheQueuesDefault(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Create("q", sqstest.Attributes{"ReceiveMessageWaitTimeSeconds": "20", "DelaySeconds": "900"})
	f.want(f.json("ReceiveMessage", `{"QueueUrl":"q","WaitTimeSeconds":0}`), 200, "{}")
	received := make(chan int)
	go func() {
		messages, _ := q.TryReceive(sqs.ReceiveMessageInput{})
		received <- len(messages)
	}()
	f.Eventually("a waiting receive", func() bool {
		stats, err := f.ns.Subscriptions.Stats("q")
		return err == nil && stats.Receivers == 1
	})
	f.want(f.json("SendMessage", `{"QueueUrl":"q","MessageBody":"at once","DelaySeconds":0}`), 200)
	f.Equal("messages", <-received, 1)
}

package sqs_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	door "waybill/internal/door/sqs"
	"waybill/internal/door/sqs/sqstest"
	"waybill/internal/event"
)

func (f *fixture) limitToOne(q sqstest.Queue) {
	f.Must(f.ns.Subscriptions.Put(f.Context(), q.Name(), func(s *catalog.Subscription, _ bool) error {
		s.Limit = &catalog.LengthLimit{Count: 1, Bytes: -1, Overflow: catalog.RejectNew}
		return nil
	}))
}

func TestARefusedSendDoesNotUseUpItsDeduplicationID(t *testing.T) {
	f := start(t, door.Config{})
	q := f.FIFO()
	f.limitToOne(q)
	q.Send("a1")
	send := func() error {
		return sqstest.Err(q.TrySend(sqs.SendMessageInput{MessageBody: new("a2"), MessageGroupId: new("a"), MessageDeduplicationId: new("2")}))
	}
	f.Refused(send(), "OverLimit")
	f.Refused(send(), "OverLimit")
	f.OK(q.Delete(q.Take("a1")[0]))
	f.OK(send())
	f.OK(send())
	q.Take("a2")
}

func TestAMoveTaskLeavesWhatItsDestinationHasNoRoomFor(t *testing.T) {
	f := start(t, door.Config{})
	q, dead := f.FIFO(), f.FIFO()
	q.DeadLetter(dead, "a1", "a2", "a3")
	dead.AwaitVisible(3)
	f.limitToOne(q)
	f.Must(dead.StartMove(sqs.StartMessageMoveTaskInput{}))
	f.Equal("moved", dead.AwaitMove("FAILED").ApproximateNumberOfMessagesMoved, int64(1))
	q.Take("a1")
	dead.Take("a2", "a3")
}

func TestAMoveTaskWaitsForMessagesThatItCannotTakeYet(t *testing.T) {
	f := start(t, door.Config{})
	q, dead, other := f.FIFO(), f.FIFO(), f.Standard()
	q.DeadLetter(dead, "a1", "a2")
	dead.AwaitVisible(2)
	f.OK(f.ns.Subscriptions.Pause(f.Context(), dead.Name(), ledger.NoClass))
	f.Must(dead.StartMove(sqs.StartMessageMoveTaskInput{}))
	// A later task shows that the mover has been round.
	f.Standard().DeadLetter(other, "b")
	other.AwaitVisible(1)
	f.Must(other.StartMove(sqs.StartMessageMoveTaskInput{}))
	other.AwaitMove("COMPLETED")
	f.OK(f.ns.Subscriptions.Resume(f.Context(), dead.Name(), ledger.NoClass))
	f.Equal("moved", dead.AwaitMove("COMPLETED").ApproximateNumberOfMessagesMoved, int64(2))
}

func TestClearingARedrivePolicyThatIsNotThereKeepsOtherDoorsSettings(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Standard()
	f.Must(f.ns.Subscriptions.Put(f.Context(), q.Name(), func(s *catalog.Subscription, _ bool) error {
		s.Forward, s.Retry.MaxAttempts = &catalog.Forward{Topic: "dead-letters"}, 5
		return nil
	}))
	f.OK(q.Set("RedrivePolicy", q.Attributes()["RedrivePolicy"]))
	s, err := f.ns.Subscriptions.Get(q.Name())
	f.OK(err)
	f.Equal("forward and attempts", []any{s.Forward, s.Retry.MaxAttempts}, []any{&catalog.Forward{Topic: "dead-letters"}, 5})
}

func TestWhoeverRemovesMessagesIsRecorded(t *testing.T) {
	f := startWithUsers(t)
	q, dead := f.as("admin").Create("q", nil), f.as("admin").Create("dead", nil)
	f.OK(q.RedriveTo(dead, 1))
	f.OK(q.RedriveTo(dead, 1))
	dead.Send("1", "2", "3", "4", "5", "6", "7", "8", "9", "10")
	handle, err := dead.StartMove(sqs.StartMessageMoveTaskInput{DestinationArn: f.as("admin").Create("other", nil).ARN(), MaxNumberOfMessagesPerSecond: new(int32(1))})
	f.OK(err)
	f.Must(dead.Client.CancelMessageMoveTask(f.Context(), &sqs.CancelMessageMoveTaskInput{TaskHandle: handle}))
	q.Send("a", "b")
	f.OK(q.Purge())
	q.Send("c")
	f.OK(q.Remove())

	actions, _, err := audit.List(f.Context(), f.ns, audit.Query{})
	f.OK(err)
	var lines []string
	for _, a := range actions {
		lines = append(lines, fmt.Sprintf("%s %s %s %s %d", a.User, a.Via, a.Verb, a.Subscription, a.Count))
	}
	f.Equal("actions", lines, []string{
		"admin sqs delete q 1", "admin sqs discard q 2",
		"admin sqs update dead 0", "admin sqs redrive dead 10", "admin sqs update q 0",
	})
}

func TestARepeatedReceiveHasTheCorrectedBody(t *testing.T) {
	t.Parallel()
	f := start(t, door.Config{})
	q := f.FIFO()
	f.edit(q.Name(), func(s *catalog.Subscription) { s.Retry.MaxAttempts = 1 })
	id, err := event.ParseID(*q.Send("wrong").MessageId)
	f.OK(err)
	f.OK(q.Hide(q.Take("wrong")[0], 0))
	f.Pass(time.Second)
	f.Must(f.ns.Records.Correct(f.Context(), q.Name(), delivery.Filter{Event: &id}, []byte("right"), delivery.Author{}, false))
	attempt := sqs.ReceiveMessageInput{ReceiveRequestAttemptId: new("attempt")}
	q.TakeWith(attempt, "right")
	q.TakeWith(attempt, "right")
}

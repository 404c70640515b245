package sqs_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	door "waybill/internal/door/sqs"
	"waybill/internal/door/sqs/sqstest"
	"waybill/internal/event"
)

func TestAStandardQueueIsFairByMessageGroup(t *testing.T) {
	fair := []string{"a1", "b1", "a2", "b2", "a3"}
	for name, c := range map[string]struct {
		change func(*catalog.Subscription)
		want   []string
	}{
		"new":                    {func(*catalog.Subscription) {}, fair},
		"from an older release":  {func(s *catalog.Subscription) { s.FairBy, s.Notes = "", nil }, fair},
		"cleared by an operator": {func(s *catalog.Subscription) { s.FairBy = "" }, []string{"a1", "a2", "a3", "b1", "b2"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, door.Config{})
			q := f.Standard()
			f.edit(q.Name(), c.change)
			for _, body := range []string{"a1", "a2", "a3", "b1", "b2"} {
				f.Must(q.TrySend(sqs.SendMessageInput{MessageBody: &body, MessageGroupId: new(body[:1])}))
			}
			for _, body := range c.want {
				got := q.TakeWith(sqs.ReceiveMessageInput{MaxNumberOfMessages: 1}, body)[0]
				f.Equal("group", got.Attributes["MessageGroupId"], body[:1])
			}
		})
	}
}

func TestCountsCoverWhatIsNotInMemory(t *testing.T) {
	f := startWith(t, door.Config{}, broker.Options{Window: 150})
	q := f.Create("deep", sqstest.Attributes{"VisibilityTimeout": "3600"})
	f.bind(q.Name())
	events := make([]event.Event, 3000)
	for i := range events {
		events[i] = event.Event{Body: []byte("x"), Delay: time.Duration(i/1000) * time.Minute}
	}
	f.publish(events...)
	f.Pass(0)
	stats, err := f.ns.Subscriptions.Stats(q.Name())
	f.OK(err)
	f.Equal("most are parked", stats.InMemory < 1000, true)
	q.WantCounts(1000, 0, 2000)
	q.TakeWith(sqs.ReceiveMessageInput{MaxNumberOfMessages: 2}, "x", "x")
	f.Pass(time.Minute)
	q.WantCounts(1998, 2, 1000)
	f.Pass(time.Minute)
	q.WantCounts(2998, 2, 0)
	f.OK(q.Purge())
	q.WantCounts(0, 0, 0)
}

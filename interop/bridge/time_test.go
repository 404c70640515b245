package bridge_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
)

// kafkaDoor is a client of the one door that both takes and shows a producer's time.
func (r *rig) kafkaDoor() *kgo.Client {
	c := sure(kgo.NewClient(kgo.SeedBrokers(r.server.Kafka), kgo.DefaultProduceTopic("orders"), kgo.ConsumeTopics("orders")))(r.T)
	r.Cleanup(c.Close)
	return c
}

// timesOf gives the timestamps of the next records, by their value.
func timesOf(t *testing.T, c *kgo.Client, count int) map[string]time.Time {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	times := map[string]time.Time{}
	for len(times) < count {
		for record := range c.PollFetches(ctx).RecordsAll() {
			times[string(record.Value)] = record.Timestamp
		}
		must(t, ctx.Err())
	}
	return times
}

// carriesTheTime pushes an event out, and reads it back in through a source.
func carriesTheTime(t *testing.T, over transport) {
	sender, receiver, q := newRig(t), newRig(t), over.newQueue(t)
	sender.pushTo("out", q.push)
	receiver.read("back", q.source)
	at := time.Now().Add(-time.Hour).Truncate(time.Second)
	must(t, sender.kafkaDoor().ProduceSync(t.Context(), &kgo.Record{Value: []byte("x"), Timestamp: at}).FirstErr())
	if got := timesOf(t, receiver.kafkaDoor(), 1)["x"]; !got.Equal(at) {
		t.Errorf("an event of %v came back as of %v", at, got)
	}
}

// takesEveryTime pushes, in one batch, times that the topic accepts and times that it refuses.
func (k *kafka) takesEveryTime(t *testing.T) {
	day := new("86400000")
	r, q := newRig(t), k.newTopic(t, uniqueName(), map[string]*string{"message.timestamp.before.max.ms": day, "message.timestamp.after.max.ms": day})
	r.pushTo("out", q.push)
	began := time.Now().Truncate(time.Millisecond)
	sent := map[string]time.Time{"fit": began.Add(-time.Hour), "too old": began.AddDate(-1, 0, 0), "too new": began.AddDate(1, 0, 0)}
	var records []*kgo.Record
	for name, at := range sent {
		records = append(records, &kgo.Record{Value: []byte(name), Timestamp: at})
	}
	must(t, r.kafkaDoor().ProduceSync(r.ctx, records...).FirstErr())
	r.publish(client.Event{Body: []byte("no time of its own")})

	got := timesOf(t, k.connect(t, kgo.ConsumeTopics(q.push.Kafka.Topic)), 4)
	for name, want := range timesOf(t, r.kafkaDoor(), 4) {
		if refused := name == "too old" || name == "too new"; refused && (got[name].Before(began) || got[name].After(time.Now())) {
			t.Errorf("%s: got %v, want the time of sending", name, got[name])
		} else if !refused && !got[name].Equal(want) {
			t.Errorf("%s: got %v, want %v", name, got[name], want)
		}
	}
}

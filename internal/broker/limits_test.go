package broker_test

import (
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// beginSend sends straight to a subscription, and does not wait for the commit.
func (f *fixture) beginSend(subscription string, bodies ...string) (placements []broker.Placement) {
	f.Helper()
	pub := broker.Publication{Subscription: subscription}
	for _, body := range bodies {
		pub.Events = append(pub.Events, event.Event{Body: []byte(body)})
	}
	placements, _, err := f.ns.Begin(f.Context(), broker.Step{Publications: []broker.Publication{pub}})
	f.ok(err)
	return placements
}

func limitedTo(count int64, overflow catalog.OverflowMode) func(*catalog.Subscription) {
	return func(s *catalog.Subscription) {
		*s = catalog.NewQueue(s.Name)
		s.Limit = &catalog.LengthLimit{Count: count, Bytes: -1, Overflow: overflow}
	}
}

func TestALimitHoldsBeforeItsCommitIsSealed(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("one", limitedTo(1, catalog.DropOldest))
	f.subscribe("none", limitedTo(0, catalog.DropOldest))
	f.subscribe("instant", func(s *catalog.Subscription) { s.HasTTL = true })
	for range 50 {
		f.beginSend("one", "A", "B")
		equal(f, "pending", f.stats("one").Pending, 1)
		held := f.expect("one", "B")
		f.beginSend("one", "C")
		_, _, err := f.ns.Workers.BeginSettle(t.Context(), "one", ledger.Outcome{Action: ledger.Nack}, held[0].Receipt)
		f.ok(err)
		f.ack("one", f.expect("one", "C")...)
		for _, name := range []string{"none", "instant"} {
			f.beginSend(name, "A")
			equal(f, "pending", f.stats(name).Pending, 0)
			f.expect(name)
		}
	}
}

func TestWaitingWorkersAreServedBeforeALimitApplies(t *testing.T) {
	f := start(t, broker.Options{})
	for overflow, kept := range map[catalog.OverflowMode]string{catalog.DropOldest: "D", catalog.RejectNew: "C"} {
		name := string(overflow)
		f.subscribe(name, limitedTo(1, overflow))
		c := f.attach(name, delivery.ConsumerOptions{Prefetch: 2})
		f.beginSend(name, "A", "B", "C", "D")
		f.ack(name, f.next(c, "A", "B")...)
		f.next(c, kept)
	}
}

func TestALoweredLimitDeliversNoneOfTheExcess(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", limitedTo(-1, catalog.DropOldest))
	backlog := make([]string, 10_000)
	for range 3 {
		f.beginSend("s", backlog...)
	}
	f.beginSend("s", "last")
	f.subscribe("s", limitedTo(1, catalog.DropOldest))
	f.expect("s", "last")
}

func TestFinishForwardsFollowsAChainOfDeadLetters(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("end", nil)
	for name, to := range map[string]string{"first": "second", "second": "end"} {
		f.subscribe(name, func(s *catalog.Subscription) {
			limitedTo(0, catalog.DropOldest)(s)
			s.Forward = &catalog.Forward{Subscription: to}
		})
	}
	for i := range int64(20) {
		equal(f, "forwarding", f.beginSend("first", "A")[0].Forwarding, true)
		f.ok(f.ns.Workers.FinishForwards(t.Context()))
		equal(f, "forwarded", f.stats("end").Pending, i+1)
	}
}

func TestADeletionWaitsForDeadLettersOnTheirWay(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("dead", nil)
	for i := range int64(20) {
		f.subscribe("brief", func(s *catalog.Subscription) {
			limitedTo(0, catalog.DropOldest)(s)
			s.Forward = &catalog.Forward{Subscription: "dead"}
		})
		f.beginSend("brief", "A")
		_, err := f.ns.Subscriptions.Delete(t.Context(), "brief", delivery.DeleteGuard{})
		f.ok(err)
		equal(f, "forwarded", f.stats("dead").Pending, i+1)
	}
}

func TestAnAutoDeleteWaitsForDeadLettersOnTheirWay(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("dead", nil)
	for i := range int64(20) {
		f.subscribe("brief", func(s *catalog.Subscription) {
			limitedTo(0, catalog.DropOldest)(s)
			s.AutoDelete, s.Forward = true, &catalog.Forward{Subscription: "dead"}
		})
		c := f.attach("brief", delivery.ConsumerOptions{Prefetch: 1})
		f.beginSend("brief", "held", "pushed out")
		c.Detach()
		equal(f, "forwarded", f.stats("dead").Pending, i+1)
	}
}

func TestASubscriptionThatExpiresFirstForwardsWhatHasExpired(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("dead", func(s *catalog.Subscription) { *s = catalog.NewQueue(s.Name) })
	f.subscribe("wait", func(s *catalog.Subscription) {
		s.TTL, s.HasTTL, s.IdleExpiry, s.Forward = time.Second, true, time.Minute, &catalog.Forward{Subscription: "dead"}
	})
	f.publish("a1", "b1")
	f.advance(time.Hour)
	for deadline := time.Now().Add(time.Minute); ; f.advance(time.Millisecond) {
		if _, err := f.ns.Subscriptions.Settings("wait"); errors.Is(err, errs.ErrNotFound) {
			break
		}
		equal(f, "time is left", time.Now().Before(deadline), true)
	}
	equal(f, "forwarded", f.stats("dead").Pending, 2)
}

func TestALimitBehindACollectingTopicIsToldToThePublisher(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("copies", func(t *catalog.Topic) { t.Collect, t.Bindings = true, []route.Binding{{Topic: "t"}} })
	f.subscribe("full", func(s *catalog.Subscription) {
		limitedTo(1, catalog.RejectNew)(s)
		s.Bindings = []route.Binding{{Topic: "copies"}}
	})
	placed := f.publish("a1", "b1")
	equal(f, "which overflowed", [2]bool{placed[0].Overflowed, placed[1].Overflowed}, [2]bool{false, true})
	_, err := f.ns.Commit(t.Context(), broker.Step{Strict: true, Publications: []broker.Publication{{Topic: "t", Events: numbered(0, 1, 0)}}})
	f.fails(err, errs.ErrConflict)
}

func TestConsumersTakeTurnsAtSharedCredit(t *testing.T) {
	f := start(t, broker.Options{})
	credit := f.ns.Workers.NewCredit()
	credit.SetLimit(1)
	var consumers []*delivery.Consumer
	for i := range 3 {
		f.subscribe(fmt.Sprint(i), nil)
		f.beginSend(fmt.Sprint(i), "1", "2", "3")
		consumers = append(consumers, f.attach(fmt.Sprint(i), delivery.ConsumerOptions{Shared: credit}))
		f.advance(0)
	}
	for turn := range 9 {
		name := fmt.Sprint(turn % 3)
		equal(f, "in flight", f.stats(name).InFlight, 1)
		f.ack(name, f.next(consumers[turn%3], fmt.Sprint(turn/3+1))...)
	}
}

func TestEveryPublicationThatWaitsForAKeyIsWoken(t *testing.T) {
	const waiters = 2
	f := start(t, broker.Options{})
	topic, disk := f.publish("a1")[0].ID.Topic, f.watched()
	before, woken := disk.reads.Load(), make(chan bool, waiters)
	for range waiters {
		go func() {
			taken, _ := f.ns.Logs.Current().AwaitPublication(t.Context(), topic, "first", time.Minute)
			woken <- taken
		}()
	}
	for disk.reads.Load() < before+waiters { // Each looks in the store before it waits.
		runtime.Gosched()
	}
	_, err := f.ns.Publish(t.Context(), broker.Publication{Topic: "t", DedupKey: "first", Events: numbered(0, 1, 0)})
	f.ok(err)
	equal(f, "who was woken", [waiters]bool{<-woken, <-woken}, [waiters]bool{true, true})
}

func TestABatchThatWasRejectedWholeCanBeSentAgainUnderItsKey(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) {
		s.Limit = &catalog.LengthLimit{Count: 2, Bytes: -1, Overflow: catalog.RejectNew}
	})
	send := func() broker.Placement {
		placements, err := f.ns.Publish(f.Context(), broker.Publication{Subscription: "s", DedupKey: "batch", Events: numbered(0, 2, 0)})
		f.ok(err)
		return placements[0]
	}
	f.publish("a1", "b1")
	equal(f, "being rejected", send().Overflowed, true)
	f.drain("s")
	equal(f, "being a duplicate once there is room", send().Duplicate, false)
	equal(f, "being a duplicate once it is queued", send().Duplicate, true)
	f.expect("s", "0", "1")
}

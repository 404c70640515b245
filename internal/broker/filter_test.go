package broker_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// where binds to the events of a topic whose body has one of some values of n.
func where(topic, values string) []route.Binding {
	return []route.Binding{{Topic: topic, SNS: &route.SNS{FilterPolicy: `{"n": [` + values + `]}`, FilterBody: true}}}
}

func withN(values ...int) (events []event.Event) {
	for _, n := range values {
		events = append(events, event.Event{Body: []byte(bodyN(n))})
	}
	return events
}

func bodyN(n int) string { return fmt.Sprintf(`{"n":%d}`, n) }

func TestAFilterDecidesLiveInReplaysAndAfterACrash(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("odd", func(s *catalog.Subscription) { s.Bindings = where("t", "1, 3") })
	placed := f.send(append(withN(1, 2), event.Event{Body: []byte("text"), DedupKey: "d"})...)
	equal(f, "routed", fmt.Sprint(placed[0].Routed, placed[1].Routed, placed[2].Routed), "true false false")
	f.ack("odd", f.expect("odd", bodyN(1))...)
	equal(f, "failures", fmt.Sprint(f.stats("odd").FilterFailures), "map[the body is not JSON:1]")

	f.subscribe("late", func(s *catalog.Subscription) { s.Bindings, s.Start = where("t", "2"), catalog.Earliest })
	f.expect("late", bodyN(2))
	equal(f, "failures after another's walk", fmt.Sprint(f.stats("odd").FilterFailures), "map[the body is not JSON:1]")

	f.crash()
	f.send(withN(3, 4)...)
	f.ack("odd", f.expect("odd", bodyN(3))...)
	f.subscribe("odd", func(s *catalog.Subscription) { s.Bindings = where("t", "1, 4") })
	f.ok(f.ns.Subscriptions.Replay(f.Context(), "odd", delivery.Replay{From: catalog.Earliest}))
	f.expect("odd", bodyN(1), bodyN(4))
}

func TestAFilterRunsOnlyWhereItsPatternMatches(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = where("t", "1"); s.Bindings[0].Pattern = "json.*" })
	f.send(event.Event{Type: "text.plain", Body: []byte("text")})
	equal(f, "reasons", len(f.stats("s").FilterFailures), 0)
}

func TestFiltersHoldAcrossTopics(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("rest", nil)
	f.topic("t", func(t *catalog.Topic) { t.Alternate = "rest" })
	f.topic("onward", func(t *catalog.Topic) { t.Bindings = where("t", "1, 2") })
	f.topic("copies", func(t *catalog.Topic) { t.Bindings, t.Collect = where("t", "3, 4"), true })
	for topic, values := range map[string]string{"onward": "2, 3, 5", "copies": "2, 4, 5", "rest": "1, 3, 5"} {
		f.subscribe(topic, func(s *catalog.Subscription) { s.Bindings = where(topic, values) })
	}
	f.send(withN(1, 2, 3, 4, 5, 6)...)
	f.expect("onward", bodyN(2))
	f.expect("copies", bodyN(4))
	f.expect("rest", bodyN(5))
	f.subscribe("late", func(s *catalog.Subscription) { s.Bindings, s.Start = where("rest", "1, 6"), catalog.Earliest })
	f.expect("late", bodyN(6))
}

func TestAForwardedDeadLetterMeetsFilters(t *testing.T) {
	f := start(t, broker.Options{})
	f.topic("dead", func(t *catalog.Topic) { t.Retention.Age = 0 })
	f.subscribe("s", func(s *catalog.Subscription) { s.Forward = &catalog.Forward{Topic: "dead"} })
	f.subscribe("morgue", func(s *catalog.Subscription) { s.Bindings = where("dead", "1, 3") })
	f.send(withN(1, 2, 3)...)
	f.nack("s", ledger.InvalidPayload, f.receive("s", 3)...)
	f.advance(0)
	f.expect("morgue", bodyN(1), bodyN(3))
	equal(f, "dead letters that nothing would keep", f.stats("s").DeadLettered, 1)
}

func TestABadFilterIsRefused(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", nil)
	_, byPut := f.ns.Subscriptions.Put(f.Context(), "s", func(s *catalog.Subscription, _ bool) error { s.Bindings = where("t", "[]"); return nil })
	_, byBind := f.ns.Subscriptions.ChangeBinding(f.Context(), "s", catalog.BindingChange{Binding: where("t", "[]")[0]})
	equal(f, "refused", errors.Is(byPut, errs.ErrInvalid) && errors.Is(byBind, errs.ErrInvalid), true)
}

// Every version of the filter takes 1 and none takes 0, so a verdict that was skipped or misplaced would show.
func TestFiltersThatChangeUnderPublishers(t *testing.T) {
	f := start(t, broker.Options{})
	f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = where("t", "1") })
	const publishers, rounds = 4, 50
	var running sync.WaitGroup
	for range publishers {
		running.Go(func() {
			for range rounds {
				if _, err := f.ns.Publish(f.Context(), broker.Publication{Topic: "t", Events: withN(0, 1, 0)}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for i := range rounds {
		f.subscribe("s", func(s *catalog.Subscription) { s.Bindings = where("t", fmt.Sprint("1, ", i+2)) })
	}
	running.Wait()
	equal(f, "pending", f.stats("s").Pending, publishers*rounds)
}

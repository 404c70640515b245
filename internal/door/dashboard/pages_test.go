package dashboard

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/observe/alert"
)

func objective(d time.Duration) func(*catalog.Subscription) {
	return func(sub *catalog.Subscription) { sub.Objective = d }
}

func TestTheOverviewIsWorstFirst(t *testing.T) {
	s := newSite(t)
	s.get("").says(http.StatusOK, "No subscriptions yet", "Create a subscription")
	s.subscribe("a-fine", objective(time.Minute))
	s.subscribe("b-dead")
	s.subscribe("c-late", objective(4*time.Minute))
	s.subscribe("d-later", objective(time.Minute))
	s.publish("a")
	s.answer("a-fine", 1, ledger.NoClass)
	s.answer("b-dead", 1, ledger.InvalidPayload)
	s.answer("d-later", 1, ledger.Timeout)
	s.advance(5 * time.Minute)
	if err := alert.NewWatcher(s.ns, alert.Config{}).Look(t.Context()); err != nil {
		t.Fatal(err)
	}

	s.get("").says(http.StatusOK, "3 of 4 need attention", "d-later", "worst first",
		"d-later pulled by workers Late nothing is asking for deliveries 5m of 1m",
		"c-late pulled by workers Late nothing is asking for deliveries 5m of 4m",
		"b-dead pulled by workers Dead letters 1 dead-lettered by invalid_payload",
		"a-fine pulled by workers Healthy")
	s.get("?filter=DEAD").says(http.StatusOK, "b-dead").omits("a-fine")
}

func TestASubscriptionsPageExplainsItsBacklog(t *testing.T) {
	s := newSite(t)
	s.subscribe("warehouse", func(sub *catalog.Subscription) { sub.Retry.Initial = time.Hour })
	s.get("subscription?name=warehouse").says(http.StatusOK, "Healthy", "Nothing is waiting")
	s.publish("slow", "slower", "broken", "slow", "slow")
	s.answer("warehouse", 2, ledger.Timeout)
	s.answer("warehouse", 1, ledger.InvalidPayload)
	s.advance(2 * time.Minute)
	s.publish("fresh")

	s.get("subscription?name=warehouse").says(http.StatusOK,
		"nothing is asking for deliveries", "Also: 2 retrying after timeout",
		"Waiting on a worker 1 backoff 2 its key 2",
		"Age up to 10s 1 up to 1m 0 up to 10m 4",
		"Attempts not tried 3 1 2 2 0 3 to 5 0 6 to 20 0 21 or more 0",
		"timeout 2 0", "invalid_payload 0 1",
		"Dead letters 1", "broken Dead letter",
		"Blocked keys", "slow 2 Pending after 1 attempt timeout 599 the reply")
	s.get("subscription?name=gone").says(http.StatusNotFound, `"gone" not found`)
}

func TestSettingsThatDoSomethingElseAreShown(t *testing.T) {
	s := newSite(t)
	s.post("new-topic", url.Values{"name": {"all"}, "routing": {"fanout"}}).says(http.StatusOK, "Created.").omits("Warning")
	s.subscribe("some", func(sub *catalog.Subscription) { sub.Bindings = []route.Binding{{Topic: "all", Pattern: "a.*"}} })
	s.get("subscription?name=some").says(http.StatusOK, `Warning: bindings: "all" is a fanout topic`)
	sure(s.ns.Topics.Put(t.Context(), "all", func(t *catalog.Topic, _ bool) error {
		t.Alternate = "missing"
		return nil
	}))
	s.get("topic?name=all").says(http.StatusOK, `Warning: alternate: there is no topic "missing"`)
}

func TestEventsWithoutTheOrderingFieldAreShown(t *testing.T) {
	s := newSite(t)
	s.subscribe("by-key")
	s.subscribe("by-customer", func(sub *catalog.Subscription) { sub.OrderBy, sub.HoldOnlyFailures = "header:customer", true })
	s.publish("", "a")

	s.get("").says(http.StatusOK, "2 events had no header:customer to order by").omits("1 event had no")
	s.get("subscription?name=by-customer").says(http.StatusOK, "Warning: order_by is header:customer, but 2 events came without it", "hold_failures")
	s.get("subscription?name=by-key").says(http.StatusOK, "holds its key Not in any order 1 event that had no key").omits("Warning")
}

func TestTheFormSetsFairTurns(t *testing.T) {
	s := newSite(t)
	form := url.Values{"name": {"shared"}, "topic": {"shipments"}, "fair_by": {"tenant"}}
	s.post("new-subscription", form).says(http.StatusUnprocessableEntity, "must be key, type or header:NAME")
	form.Set("fair_by", "key")
	s.post("new-subscription", form).says(http.StatusOK, "Created.", "Fair turns by key").omits("Largest groups")
	s.publish("small", "large", "", "large", "large", "small")
	sure(s.ns.Workers.Receive(t.Context(), "shared", delivery.ReceiveOptions{Max: 1}))
	s.get("subscription?name=shared").says(http.StatusOK, "Largest groups", "large 3 0 small 2 1 no value 1 0").omits("counted")
}

func TestAnIdleNamespaceForgetsADeletedSubscription(t *testing.T) {
	s := newSite(t)
	s.subscribe("reply")
	s.pages.Sample()
	s.pages.Sample()
	sure(s.ns.Subscriptions.Delete(t.Context(), "reply", delivery.DeleteGuard{}))
	if s.pages.Sample(); len(s.pages.history.of(s.ns.Name()).samples) != 0 {
		t.Error("a deleted subscription is still followed")
	}
}

func TestChartsFollowTheSamplesAndAreBounded(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	s.pages.Sample()
	s.publish("a", "b", "c", "d", "e", "f")
	s.answer("email", 5, ledger.NoClass)
	s.answer("email", 1, ledger.Timeout)
	s.advance(10 * time.Second)
	s.pages.Sample()
	s.get("subscription?name=email").says(http.StatusOK, "peak 10s", "0.5 and 0.1 failed")

	for range 2 * maxSamples {
		s.pages.Sample()
	}
	if held := s.pages.history.of(s.ns.Name()).samples[sure(s.ns.Subscriptions.Get("email")).ID]; len(held) != maxSamples {
		t.Errorf("%d samples are held", len(held))
	}
	sure(s.ns.Subscriptions.Delete(t.Context(), "email", delivery.DeleteGuard{}))
	if s.pages.Sample(); len(s.pages.history.of(s.ns.Name()).samples) != 0 {
		t.Error("a deleted subscription is still followed")
	}
}

func TestAnEventsPageShowsEverySubscribersAttempts(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	s.subscribe("warehouse")
	id := s.publishEvents(event.Event{Key: []byte("a"), Body: []byte(`{"n":1}`), Headers: []event.Header{{Name: "raw", Value: []byte{0xff}}}})
	s.answer("email", 1, ledger.NoClass)
	for range 25 {
		s.answer("warehouse", 1, ledger.Timeout)
		s.advance(2 * time.Hour)
	}
	s.get("event?id="+id.String()).says(http.StatusOK,
		"warehouse Pending", "25 attempts", "timeout 599 the reply", "5 attempts not kept", "email Delivered", `{ "n": 1 }`, `raw "\xff"`)
	s.get("event?id=nonsense").says(http.StatusUnprocessableEntity, "not an event id")
	id.Nonce++
	s.get("event?id=" + id.String()).says(http.StatusNotFound)
}

func TestARecordOutlivesItsEvent(t *testing.T) {
	s := newSite(t)
	s.subscribe("jobs")
	sent := sure(s.ns.Publish(t.Context(), broker.Publication{Subscription: "jobs", Events: []event.Event{{Body: []byte("resize")}}}))
	address := "event?id=" + sent[0].ID.String()
	s.get(address).says(http.StatusOK, "resize", "sent straight to a subscription")
	s.answer("jobs", 1, ledger.NoClass)
	s.advance(time.Hour)
	s.get(address).says(http.StatusOK, "jobs Delivered", "The event itself is gone")
}

func TestAnyBodyMakesASmallPageAndDownloadsWhole(t *testing.T) {
	s := newSite(t)
	for note, body := range map[string][]byte{
		"the first 64.0 KiB": bytes.Repeat([]byte("€"), 1<<20),
		"in hex":             bytes.Repeat([]byte{0xff, 0}, 1<<20),
		"[[[[":               []byte(strings.Repeat("[", 9000) + strings.Repeat("]", 9000)),
		"The body is empty":  nil,
	} {
		id := s.publishEvents(event.Event{Body: body, ContentType: "text/html"}).String()
		if page := s.get("event?id="+id).says(http.StatusOK, note); page.Body.Len() > 2*maxShownText {
			t.Errorf("%s: the page has %d bytes", note, page.Body.Len())
		}
		file := s.get("body?id=" + id)
		if !bytes.Equal(file.Body.Bytes(), body) || file.Header().Get("Content-Type") != "application/octet-stream" {
			t.Errorf("%s: the download has %d bytes and the headers %v", note, file.Body.Len(), file.Header())
		}
	}
}

func TestListsPageThroughEverythingOnce(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	var keys []string
	for i := range 2*pageRows + 7 {
		keys = append(keys, fmt.Sprintf("key+%03d", i))
	}
	s.publish(keys...)

	linked := regexp.MustCompile(`>key&#43;(\d+)</a>`)
	for _, address := range []string{"records?name=email&state=pending", "topic?name=shipments&from=earliest"} {
		var seen []string
		for page, more := s.get(address), true; more; page, more = page.next() {
			for _, match := range linked.FindAllStringSubmatch(page.says(http.StatusOK).Body.String(), -1) {
				seen = append(seen, "key+"+match[1])
			}
		}
		if strings.Join(seen, " ") != strings.Join(keys, " ") {
			t.Errorf("%s lists %v", address, seen)
		}
	}
	s.get("topic?name=shipments").says(http.StatusOK, "107 events", "Latest events", "key+106", "key+105", "key+104").omits("key&#43;000")
	s.get("topic?name=shipments&partition=2").says(http.StatusUnprocessableEntity, "from 0 to 1")
}

func TestSearch(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	id := s.publish("parcel 7", "parcel 8")
	for _, query := range []string{id.String(), "+" + id.String() + "+", event.IdempotencyKey(id, "email")} {
		if to := s.get("search?q=" + query).Header().Get("Location"); to != "event?id="+id.String() {
			t.Errorf("%q leads to %q", query, to)
		}
	}
	s.subscribe("by-type", func(sub *catalog.Subscription) { sub.OrderBy = event.FieldType })
	s.publishEvents(event.Event{Type: "packed", DedupKey: "order-9"})
	for query, want := range map[string]string{"parcel+8": "events?key=parcel+8", "order-9": "events?dedup_key=order-9", "nothing": "events?key=nothing"} {
		s.expect(query, s.get("search?q="+query).Header().Get("Location"), want)
	}
	s.get("search?q=MAI").says(http.StatusOK, "Find the events with this key", "subscription email")
	s.get("search?q=packed").says(http.StatusOK, "Unsettled in by-type", "packed Pending")
}

func TestTheLabLeavesTheNamespaceAlone(t *testing.T) {
	s := newSite(t)
	before := s.ns.Stats().Commits
	s.get("lab?scenario=retention&beat=2").says(http.StatusOK, "The group misses A2 and B2", "lag 4, missed 2")
	s.get("lab?moves=publish&do=step").says(http.StatusOK, "Queue: A1. Log: A1. Waybill: A1.")
	s.get("lab?moves=dance").says(http.StatusUnprocessableEntity, "no such move")
	s.get("lab?scenario=dance").says(http.StatusNotFound)
	if s.ns.Stats().Commits != before || len(s.pages.namespaceNames()) != 1 {
		t.Error("the lab wrote to the server's store")
	}
}

func TestSpansAreShort(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second: "0s", 40 * time.Millisecond: "40ms", 59900 * time.Millisecond: "59s", 61 * time.Second: "1m 1s",
		time.Hour + 59*time.Second: "1h", 50 * time.Hour: "2d 2h",
	} {
		if got := span(d); got != want {
			t.Errorf("%v is written %s, want %s", d, got, want)
		}
	}
}

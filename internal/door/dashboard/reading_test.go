package dashboard

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

func (r reply) follow(rel string) (reply, bool) {
	match := regexp.MustCompile(`rel="` + rel + `" href="([^"]*)"`).FindStringSubmatch(r.Body.String())
	if match == nil {
		return r, false
	}
	return r.site.get(html.UnescapeString(match[1])).says(http.StatusOK), true
}

func TestListsPageBothWays(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	var keys []string
	for i := range 2*pageRows + 7 {
		keys = append(keys, fmt.Sprintf("k%03d", i))
	}
	s.publish(keys...)
	linked := regexp.MustCompile(`href="events\?key=(k\d+)"`)
	keysOf := func(page reply) (found []string) {
		for _, match := range linked.FindAllStringSubmatch(page.Body.String(), -1) {
			found = append(found, match[1])
		}
		return found
	}
	for address, newestFirst := range map[string]bool{"records?name=email": false, "topic?name=shipments&from=earliest": false, "topic?name=shipments": true} {
		var there, back []string
		page := s.get(address)
		for more := true; more; page, more = page.follow("next") {
			there = append(there, keysOf(page)...)
		}
		for more := true; more; page, more = page.follow("prev") {
			back = append(keysOf(page), back...)
		}
		s.expect("going back in "+address, back, there)
		if newestFirst {
			slices.Reverse(there)
		}
		s.expect(address, there, keys)
	}
}

func TestTheLatestEventsAreFoundAcrossGaps(t *testing.T) {
	s := newSite(t)
	v := &Visit{Ctx: t.Context(), NS: partsOf(s.ns)}
	sure(s.ns.Publish(t.Context(), broker.Publication{Topic: "shipments", HasPartition: true, Events: make([]event.Event, 100)}))
	// Offsets that the log has not reached are as empty as those that were compacted away.
	rows, from, err := v.eventsBefore("shipments", 0, 0, 1_000_000, 10, time.Time{})
	if err != nil || len(rows) < 10 || len(rows) > 20 || from != int64(100-len(rows)) {
		t.Errorf("got %d events from %d: %v", len(rows), from, err)
	}
}

func TestRecordFiltersSayWhatIsWrongAndReachTheRepair(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	s.publishEvents(event.Event{Key: []byte("old"), Type: "a", Version: "2"})
	s.advance(time.Hour)
	s.publishEvents(event.Event{Key: []byte("new"), Type: "a", Version: "2"}, event.Event{Type: "a", Version: "1"}, event.Event{Type: "b", Version: "2"})
	s.answer("email", 4, ledger.InvalidPayload)
	for query, problem := range map[string]string{
		"class=nope": "Unknown error class", "state=nope": "nope", "from=noon": `From: "noon" is not`, "to=x": `To: "x" is not`,
		"from=latest": "nothing comes after latest", "from=1h&to=2h": "from", "cursor=x": "cursor",
	} {
		s.get("records?name=email&"+query).says(http.StatusUnprocessableEntity, "Filter", problem).omits("No records match")
	}
	s.get("topic?name=shipments&from=noon").says(http.StatusUnprocessableEntity, "Browse", `"noon" is not`).omits("No retained event")

	counted := s.get("redrive?name=email&from=30m&type=a&version=2").says(http.StatusOK, "Redrive 1 dead letter?", "Type a", "Version 2", "Published from")
	s.advance(time.Hour)
	counted.submit().says(http.StatusOK, "Redrove 1 dead letter.")
	s.get("records?name=email&state=pending").says(http.StatusOK, "new Pending")

	s.get("replay?name=email&from=&key=").says(http.StatusUnprocessableEntity, "give earliest")
	s.get("replay?name=email&from=earliest&to=90m").says(http.StatusOK, "Replay up to 1 event?", "Up to")
	s.get("replay?name=email&from=&key=old").says(http.StatusOK, "Replay up to 1 event?", "Key old").submit().says(http.StatusOK, "Replaying from a log of 1 event.")
}

func TestBinaryThatIsValidUTF8IsReadable(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	id := s.publishEvents(event.Event{Key: []byte("\x00\x01\n"), Body: []byte("\x08\x01\x12\x03abc")}, event.Event{Key: []byte(`"json"`), Body: []byte("two\n  lines")})
	s.get("event?id="+id.String()).says(http.StatusOK, `"\x00\x01\n"`, "08 01 12 03 61 62 63")
	s.get("topic?name=shipments").says(http.StatusOK, `"json" two lines`, `"\x00\x01\n" "\b\x01\x12\x03abc"`)
	for _, key := range []string{`"json"`, `"\x00\x01\n"`, "\x00\x01\n"} {
		s.get(link("discard", "name", "email", "state", "pending", "key", key)).says(http.StatusOK, "Discard 1 pending record?").omits("\x00")
	}
	for _, key := range []string{"a", " a", `"a"`, `" a"`, `"\x00"`, `"\"\\x00\""`, "\xff", "`a`", "é\u202e"} {
		s.expect("a key through a form", string(parseKey(typedKey([]byte(key)))), key)
	}
}

func TestDirectionOverridesAreSpeltOutAndStillWorkInForms(t *testing.T) {
	const text = "a\u202eb"
	s := newSite(t)
	s.subscribe(text)
	id := s.publishEvents(event.Event{Key: []byte(text), Type: text, Body: []byte(text), Headers: []event.Header{{Name: text, Value: []byte(text)}}})
	for _, page := range s.pages.pages {
		if shown := s.get(link(page.Path, "name", text, "id", id.String(), "q", text, "key", text)).text(); page.Template != "" && strings.Contains(shown, "\u202e") {
			t.Errorf("/%s holds an override: %q", page.Path, shown)
		}
	}
	s.get(link("delete-subscription", "name", text)).says(http.StatusOK, `a\u202eb?`).submit().says(http.StatusOK, "Deleted.")
}

func TestAnEventsPageSaysWhyEachSubscriptionHasNoRecord(t *testing.T) {
	s := newSite(t)
	bind := func(name string, b route.Binding) {
		s.subscribe(name, func(sub *catalog.Subscription) { sub.Bindings = []route.Binding{b} })
	}
	for name, routing := range map[string]route.Kind{"by-header": route.Headers, "by-type": route.Direct, "apart": route.Topic} {
		sure(s.ns.Topics.Put(t.Context(), name, func(topic *catalog.Topic, _ bool) error {
			if topic.Routing = routing; name != "apart" {
				topic.Bindings = []route.Binding{{Topic: "shipments"}}
			}
			return nil
		}))
	}
	bind("a", route.Binding{Topic: "shipments", Pattern: "order.*"})
	bind("b", route.Binding{Topic: "by-header", Headers: []route.HeaderMatch{{Name: "region", Value: []byte("us")}}})
	bind("c", route.Binding{Topic: "by-type", Pattern: "packed"})
	bind("d", route.Binding{Topic: "apart"})
	bind("elsewhere", route.Binding{Topic: "apart"})
	bind("f", route.Binding{Topic: "shipments", SNS: &route.SNS{FilterPolicy: `{"region": ["us"]}`}})
	s.subscribe("taker")
	address := "event?id=" + s.publishEvents(event.Event{Type: "sent", Headers: []event.Header{{Name: "region", Value: []byte("eu")}}}).String()
	s.advance(time.Second)
	s.subscribe("d")
	s.subscribe("e")
	s.get(address).says(http.StatusOK, "taker Pending", `a the type "sent" does not match the pattern "order.*"`, `b on "by-header", the header "region" is "eu", not "us"`,
		`c on "by-type", the type "sent" is not "packed"`, "d a binding matches now, so it was added or changed after", "e it was created after",
		"f the event does not pass its binding's filter", "Not bound", "elsewhere")

	s.get("delete-subscription?name=taker").submit()
	s.get(address).says(http.StatusOK, "No subscription has a record of this event now", "taker It was deleted")
	s.get("delete-topic?name=by-type").submit()
	s.get(address).says(http.StatusOK, "Not bound to this topic now: 2").omits(`is not "packed"`)
}

func TestANoticeGoesWithItsTruth(t *testing.T) {
	s := newSite(t)
	s.subscribe("email")
	address := s.send(newRequest(http.MethodPost, "pause", url.Values{"name": {"email"}})).Header().Get("Location")
	s.get(address).says(http.StatusOK, "Paused. Events are still collected.")
	s.post("resume", url.Values{"name": {"email"}})
	s.get(address).says(http.StatusOK).omits(`id="notice"`)
}

func TestANamespaceIsKeptThroughErrorsAndWithoutItsSlash(t *testing.T) {
	s := newSite(t)
	sure(s.pages.config.Directory.Namespace(t.Context(), "shop"))
	s.expect("the redirect", s.get("ns/shop?filter=a").Header().Get("Location"), "/ns/shop/?filter=a")
	for address, want := range map[string]string{"ns/shop/subscription?name=x": "/ns/shop/", "ns/shop/no/such/page": "/ns/shop/", "ns/typo/": "/", "nothing": "/"} {
		if page := s.get(address).says(http.StatusNotFound); !strings.Contains(page.Body.String(), `id="home" href="`+want+`"`) {
			t.Errorf("%s does not lead back to %s", address, want)
		}
	}
}

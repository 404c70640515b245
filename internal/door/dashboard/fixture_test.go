package dashboard

import (
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// site is a dashboard on the real engine, with a fake clock and a topic named shipments.
type site struct {
	t       *testing.T
	pages   *Dashboard
	ns      *broker.Namespace
	advance func(time.Duration)
}

func newSite(t *testing.T, users ...auth.User) *site {
	clock := brokertest.NewClock()
	registry := brokertest.NewRegistry(t, broker.Options{Now: clock.Now})
	s := &site{t: t, pages: New(Config{Directory: registry, Users: sure(auth.NewUsers(users...)), Sources: new(bridge.Sources)})}
	s.ns = sure(registry.Namespace(t.Context(), broker.DefaultNamespace))
	s.advance = func(d time.Duration) {
		clock.Advance(d)
		if err := s.ns.Tick(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	sure(s.ns.Topics.Put(t.Context(), "shipments", func(t *catalog.Topic, _ bool) error {
		t.Partitions = 2
		return nil
	}))
	return s
}

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *site) subscribe(name string, edits ...func(*catalog.Subscription)) {
	sure(s.ns.Subscriptions.Put(s.t.Context(), name, func(sub *catalog.Subscription, _ bool) error {
		sub.Bindings = []route.Binding{{Topic: "shipments"}}
		for _, edit := range edits {
			edit(sub)
		}
		return nil
	}))
}

// publish sends one event for each key, and returns the id of the first.
func (s *site) publish(keys ...string) event.ID {
	events := make([]event.Event, len(keys))
	for i, key := range keys {
		events[i] = event.Event{Key: []byte(key), Body: []byte("about " + key)}
	}
	return s.publishEvents(events...)
}

func (s *site) publishEvents(events ...event.Event) event.ID {
	return sure(s.ns.Publish(s.t.Context(), broker.Publication{Topic: "shipments", Events: events}))[0].ID
}

// answer takes count deliveries and fails them with a class, or acks them with NoClass.
func (s *site) answer(subscription string, count int, class ledger.Class) {
	s.t.Helper()
	outcome := ledger.Outcome{Action: ledger.Nack, Class: class, Status: 599, Excerpt: "the reply"}
	if class == ledger.NoClass {
		outcome = ledger.Outcome{Action: ledger.Ack}
	}
	deliveries := sure(s.ns.Workers.Receive(s.t.Context(), subscription, delivery.ReceiveOptions{Max: count}))
	if len(deliveries) != count {
		s.t.Fatalf("%s has %d deliveries, want %d", subscription, len(deliveries), count)
	}
	for _, d := range deliveries {
		sure(s.ns.Workers.Settle(s.t.Context(), subscription, outcome, d.Receipt))
	}
}

func (s *site) stats(subscription string) delivery.Stats {
	return sure(s.ns.Subscriptions.Stats(subscription))
}

// reply is an answer of the dashboard.
type reply struct {
	*httptest.ResponseRecorder
	site *site
}

func newRequest(method, address string, form url.Values) *http.Request {
	r := httptest.NewRequest(method, "http://localhost/"+address, strings.NewReader(form.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

func (s *site) send(r *http.Request) reply {
	w := httptest.NewRecorder()
	s.pages.ServeHTTP(w, r)
	return reply{w, s}
}

func (s *site) get(address string) reply { return s.send(newRequest(http.MethodGet, address, nil)) }

// post follows a redirect, as a browser does.
func (s *site) post(address string, form url.Values) reply {
	r := s.send(newRequest(http.MethodPost, address, form))
	if r.Code == http.StatusSeeOther {
		return s.get(strings.TrimPrefix(r.Header().Get("Location"), "./"))
	}
	return r
}

var (
	tags         = regexp.MustCompile(`<[^>]*>`)
	hiddenFields = regexp.MustCompile(`<input type="hidden" name="(\w+)" value="([^"]*)">`)
	nextLink     = regexp.MustCompile(`rel="next" href="([^"]*)"`)
)

// confirm presses the button of a page that has counted.
func (r reply) confirm(action string) reply {
	form := url.Values{}
	for _, field := range hiddenFields.FindAllStringSubmatch(r.Body.String(), -1) {
		form.Set(field[1], html.UnescapeString(field[2]))
	}
	return r.site.post(action, form)
}

func (r reply) next() (reply, bool) {
	match := nextLink.FindStringSubmatch(r.Body.String())
	if match == nil {
		return r, false
	}
	return r.site.get(html.UnescapeString(match[1])), true
}

func (r reply) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(r.Body.String(), " "))), " ")
}

// says checks the status, and that the page's text has the phrases in that order.
func (r reply) says(status int, phrases ...string) reply {
	r.site.t.Helper()
	if r.Code != status {
		r.site.t.Fatalf("the status is %d, want %d: %s", r.Code, status, r.text())
	}
	rest := r.text()
	for _, phrase := range phrases {
		var found bool
		if _, rest, found = strings.Cut(rest, phrase); !found {
			r.site.t.Fatalf("%q is missing, or out of order, in: %s", phrase, r.text())
		}
	}
	return r
}

func (r reply) omits(markup string) {
	r.site.t.Helper()
	if strings.Contains(r.Body.String(), markup) {
		r.site.t.Errorf("%q is in: %s", markup, r.text())
	}
}

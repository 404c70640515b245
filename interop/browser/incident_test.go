package browser

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http/httptest"
	"testing"
	"time"

	"waybill/internal/admin/audit"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/core/route"
	"waybill/internal/door/dashboard"
	"waybill/internal/event"
	"waybill/internal/observe/alert"
	"waybill/internal/protocol/remote"
)

// incident is ten minutes of a bad morning, played on the real engine with a fake clock so that the
// pages have something to show: the warehouse starts timing out, the school cannot read a new
// payload version, and someone pauses analytics.
type incident struct {
	t      *testing.T
	ns     *broker.Namespace
	random *rand.Rand
	// URL is the dashboard's.
	URL string
	// Troubled is an event that the warehouse and the school both failed.
	Troubled event.ID
}

const (
	incidentStep  = 5 * time.Second
	incidentSteps = 120
	outageStep    = 70
	newFormatStep = 92
	pauseStep     = 104
	troubledKey   = "SHP-50117"
)

var incidentSubscribers = []struct {
	name, pattern, push string
	objective           time.Duration
}{
	{"warehouse", "", "https://wms.example.com/hooks/shipments", 2 * time.Minute},
	{"school-portal", "", "https://portal.example.org/events", 10 * time.Minute},
	{"learner-app", "", "https://app.example.com/waybill", 30 * time.Second},
	{"email", "shipment.delivered", "", 5 * time.Minute},
	{"analytics", "", "", time.Hour},
	{"invoices", "shipment.packed", "", 0},
}

func stageIncident(t *testing.T) *incident {
	clock := brokertest.NewClock()
	registry := brokertest.NewRegistry(t, broker.Options{Now: clock.Now})
	ns := must(registry.Namespace(t.Context(), broker.DefaultNamespace))
	pages := dashboard.New(dashboard.Config{Directory: registry, Sources: new(bridge.Sources)})
	server := httptest.NewServer(pages)
	t.Cleanup(server.Close)
	in := &incident{t: t, ns: ns, random: rand.New(rand.NewPCG(7, 7)), URL: server.URL}
	in.subscribe()
	must(new(bridge.Sources).Put(t.Context(), ns, "legacy-orders", func(s *bridge.Source, _ bool) error {
		s.Topic, s.Paused, s.RabbitMQ = "shipments", true, &bridge.RabbitMQSource{RabbitMQ: remote.RabbitMQ{URL: "amqp://mq.example"}, Queue: "orders"}
		return nil
	}))

	watcher := alert.NewWatcher(ns, alert.Config{})
	for step := range incidentSteps {
		if step == pauseStep {
			in.check(ns.Subscriptions.Pause(t.Context(), "analytics", ledger.NoClass))
			in.check(audit.Record(t.Context(), ns, audit.Action{User: "on-call", Via: "api", Verb: audit.Pause, Subscription: "analytics"}))
		}
		in.publish(step)
		clock.Advance(400 * time.Millisecond)
		for _, s := range incidentSubscribers {
			in.work(step, s.name, s.push != "")
		}
		clock.Advance(incidentStep - 400*time.Millisecond)
		in.check(ns.Tick(t.Context()))
		in.check(watcher.Look(t.Context()))
		pages.Sample()
	}
	return in
}

func (in *incident) check(err error) {
	in.t.Helper()
	if err != nil {
		in.t.Fatal(err)
	}
}

func (in *incident) subscribe() {
	must(in.ns.Topics.Put(in.t.Context(), "shipments", func(t *catalog.Topic, _ bool) error {
		t.Partitions = 3
		return nil
	}))
	for _, s := range incidentSubscribers {
		must(in.ns.Subscriptions.Put(in.t.Context(), s.name, func(sub *catalog.Subscription, _ bool) error {
			sub.Bindings, sub.Objective = []route.Binding{{Topic: "shipments", Pattern: s.pattern}}, s.objective
			if s.push != "" {
				sub.Push = &catalog.Push{URL: s.push}
			}
			return nil
		}))
	}
}

func (in *incident) publish(step int) {
	statuses := []string{"packed", "shipped", "shipped", "delivered"}
	events := make([]event.Event, 60+int(20*math.Sin(float64(step)/14))+in.random.IntN(16))
	for i := range events {
		key, status := fmt.Sprint("SHP-", 40_000+step*20+in.random.IntN(200)), statuses[in.random.IntN(len(statuses))]
		if step == newFormatStep && i == 0 {
			key = troubledKey
		}
		events[i] = event.Event{
			Key: []byte(key), Type: "shipment." + status, Version: "1", ContentType: "application/json",
			Headers: []event.Header{{Name: "region", Value: []byte("eu-west")}},
			Body:    fmt.Appendf(nil, `{"shipment":%q,"status":%q,"items":[{"sku":"KIT-204","count":%d}]}`, key, status, 1+in.random.IntN(4)),
		}
	}
	newFormat := step >= newFormatStep && step%2 == 0
	if newFormat {
		events[0].Version = "2"
	}
	placed := must(in.ns.Publish(in.t.Context(), broker.Publication{Topic: "shipments", Events: events}))
	if step == newFormatStep {
		in.Troubled = placed[0].ID
	}
}

// work stands in for a subscriber, or for the server's pushing to it.
func (in *incident) work(step int, name string, push bool) {
	for range 4 {
		receipts := map[ledger.Outcome][]delivery.Receipt{}
		for _, d := range must(in.ns.Workers.Receive(in.t.Context(), name, delivery.ReceiveOptions{Max: 1000, ForPush: push})) {
			outcome := ledger.Outcome{Action: ledger.Ack}
			switch {
			case name == "warehouse" && step >= outageStep && d.Event.Key[len(d.Event.Key)-1] == '0':
				outcome = ledger.Outcome{Action: ledger.Nack, Class: ledger.Unavailable, Status: 503, Excerpt: "no healthy upstream"}
			case name == "warehouse" && step >= outageStep && d.Event.Key[len(d.Event.Key)-1] > '3':
				outcome = ledger.Outcome{Action: ledger.Nack, Class: ledger.Timeout, Status: 504, Excerpt: "stock-db: query timed out after 10s"}
			case name == "school-portal" && d.Event.Version == "2":
				outcome = ledger.Outcome{Action: ledger.Nack, Class: ledger.InvalidPayload, Status: 422, Excerpt: `{"error":"unknown payload version 2"}`}
			}
			receipts[outcome] = append(receipts[outcome], d.Receipt)
		}
		for outcome, those := range receipts {
			must(in.ns.Workers.Settle(in.t.Context(), name, outcome, those...))
		}
	}
}

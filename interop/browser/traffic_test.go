package browser

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/client"
)

func TestSeeWhoPublishesAndCloseAConnection(t *testing.T) {
	w, c := startWaybill(t)
	must(c.PutSubscription(t.Context(), client.Subscription{Name: "billing"}))
	must(c.PublishBatch(t.Context(), "shipments", make([]client.Event, 1200)))
	must(c.Enqueue(t.Context(), "billing", client.Event{Body: []byte("invoice")}))
	rabbit := must(amqp.DialConfig("amqp://"+w.AMQP, amqp.Config{Properties: amqp.Table{"connection_name": "<b>invoicer</b>"}}))
	defer rabbit.Close()
	closed := rabbit.NotifyClose(make(chan *amqp.Error, 1))
	must(must(rabbit.Channel()).Consume("billing", "", false, false, false, false, nil))

	b := newTab(t)
	b.open(w.URL() + "/traffic")
	b.see("#published", "1,200")
	b.see("#connections", "<b>invoicer</b>")
	b.audit("traffic")

	b.open(w.URL() + "/traffic?filter=invoicer")
	b.click("#connections button")
	b.see("#connections", "No connection matches")
	if reason := <-closed; reason.Code != amqp.ConnectionForced {
		t.Errorf("the client was told %v", reason)
	}
}

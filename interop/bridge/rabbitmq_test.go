package bridge_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/client"
	"waybill/interop/peers"
)

// rabbit is reached by Waybill through the proxy, and by the test directly.
type rabbit struct {
	*peers.RabbitMQ
	*proxy
}

// on connects anew each time, because the node restarts.
func (b rabbit) on(t *testing.T, use func(*amqp.Channel)) {
	conn := sure(amqp.Dial(b.URL()))(t)
	defer conn.Close()
	channel := sure(conn.Channel())(t)
	defer channel.Close()
	must(t, channel.Confirm(false))
	use(channel)
}

func (b rabbit) secureURL(login string) string { return "amqps://" + login + "@" + b.addr + "/" }

func (b rabbit) newQueue(t *testing.T) queue {
	return b.declare(t, amqp.Table{"x-queue-type": "quorum"})
}

// newLimitedQueue's source has no ids, so a message that is stored twice shows.
func (b rabbit) newLimitedQueue(t *testing.T) limitedQueue {
	dead := b.declare(t, nil)
	q := b.declare(t, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": deliveryLimit - 1, "x-dead-letter-exchange": dead.push.RabbitMQ.Exchange})
	q.source.RabbitMQ.IDFrom = ""
	return limitedQueue{q, dead}
}

func (b rabbit) declare(t *testing.T, arguments amqp.Table) queue {
	name, url := uniqueName(), b.secureURL("guest:guest")
	b.on(t, func(channel *amqp.Channel) {
		sure(channel.QueueDeclare(name, true, false, false, false, arguments))(t)
		must(t, channel.ExchangeDeclare(name, "fanout", true, false, false, false, nil))
		must(t, channel.QueueBind(name, "", name, false, nil))
	})
	return queue{
		source: client.Source{RabbitMQ: &client.RabbitMQSource{URL: url, Queue: name, IDFrom: "message_id", TLS: b.settings()}},
		push:   client.Push{RabbitMQ: &client.RabbitMQDestination{URL: url, Exchange: name, TLS: b.settings()}},
		send: func(messages ...message) {
			publishings := make([]amqp.Publishing, len(messages))
			for i, m := range messages {
				publishings[i] = amqp.Publishing{MessageId: uniqueName(), Headers: amqp.Table{"waybill-key": m.key}, Body: []byte(m.body)}
				for name, value := range m.headers {
					publishings[i].Headers[name] = value
				}
			}
			b.publish(t, name, "", publishings...)
		},
		take: func() (messages []message) {
			for _, d := range b.drain(t, name) {
				m := message{fmt.Sprint(d.Headers["waybill-key"]), string(d.Body), map[string]string{}}
				for name, value := range d.Headers {
					m.headers[name] = fmt.Sprint(value)
				}
				messages = append(messages, m)
			}
			return messages
		},
	}
}

func (b rabbit) publish(t *testing.T, exchange, routingKey string, publishings ...amqp.Publishing) {
	b.on(t, func(channel *amqp.Channel) {
		var confirmations []*amqp.DeferredConfirmation
		for _, p := range publishings {
			p.DeliveryMode = amqp.Persistent
			confirmations = append(confirmations, sure(channel.PublishWithDeferredConfirm(exchange, routingKey, true, false, p))(t))
		}
		for _, confirmation := range confirmations {
			if !confirmation.Wait() {
				t.Fatal("RabbitMQ did not take a message")
			}
		}
	})
}

func (b rabbit) drain(t *testing.T, queue string) (deliveries []amqp.Delivery) {
	b.on(t, func(channel *amqp.Channel) {
		for {
			d, found, err := channel.Get(queue, true)
			if must(t, err); !found {
				return
			}
			deliveries = append(deliveries, d)
		}
	})
	return deliveries
}

func (b rabbit) loseAcks() {
	const basicAck = "\x00\x00\x00\x0d\x00\x3c\x00\x50" // a frame's size, class and method
	b.loseFrom(basicAck)
}

func (b rabbit) interrupt(t *testing.T, during func()) {
	// RabbitMQ saves the names of quorum queues lazily. One that it forgets never confirms again.
	sure(b.Control(t.Context(), "eval", "[ok = dets:sync(Table) || Table <- dets:all()]."))(t)
	b.Kill()
	during()
	must(t, b.Start(t.Context()))
}

func TestRabbitMQ(t *testing.T) {
	t.Parallel()
	node := sure(peers.StartRabbitMQ(t.Context(), t.TempDir()))(t)
	t.Cleanup(node.Kill)
	b := rabbit{node, newProxy(t, node.Addr)}
	t.Run("everything carries over", func(t *testing.T) { carriesEverything(t, b) })
	t.Run("an unfit message", func(t *testing.T) { setsAside(t, b, message{key: strings.Repeat("k", 70_000)}, "key bytes") })
	t.Run("an oversized event", b.refusesOversized)
	t.Run("the time carries over", func(t *testing.T) { carriesTheTime(t, b) })
	t.Run("failing commits", func(t *testing.T) { outlastsFailingCommits(t, b.newLimitedQueue(t)) })
	t.Run("a short disk", func(t *testing.T) { outlastsRestartsOnAShortDisk(t, b.newLimitedQueue(t)) })
	t.Run("unreadable headers", b.setsAsideUnreadableHeaders)
	t.Run("properties", b.keepsProperties)
	t.Run("stopping", b.repeatsNothingOverAStop)
	t.Run("faults", b.namesFaults)
	t.Run("crashes", func(t *testing.T) { survivesCrashes(t, b) })
}

func (b rabbit) refusesOversized(t *testing.T) {
	sure(b.Control(t.Context(), "eval", "persistent_term:put(max_message_size, 200000)."))(t)
	deadLettersOnlyTheOversized(t, b.newQueue(t).push, 300_000)
}

func (b rabbit) keepsProperties(t *testing.T) {
	r, in, out := newRig(t), b.declare(t, nil), b.declare(t, nil)
	in.source.RabbitMQ.KeyFrom = "header:customer"
	r.pushTo("out", out.push)
	r.read("in", in.source)
	at := time.Unix(1_700_000_000, 0)
	sent := amqp.Publishing{
		MessageId: "m1", CorrelationId: "c1", ReplyTo: "replies", ContentEncoding: "gzip", Type: "kind", Timestamp: at, Priority: 3,
		Headers: amqp.Table{"customer": int32(42), "rush": true, "weight": 1.5, "tags": []any{"a"}},
	}
	b.publish(t, in.source.RabbitMQ.Queue, "order.placed", sent, sent)
	r.awaitSource("in", func(s *client.SourceStats) bool { return s.Published == 1 && s.Duplicates == 1 })
	r.publish(client.Event{Key: "42", Headers: map[string]string{"huge": strings.Repeat("x", 500_000), "CC": "elsewhere"}})
	r.awaitSubscription("out", func(s *client.Stats) bool { return s.Delivered == 2 })

	got := b.drain(t, out.source.RabbitMQ.Queue)
	d, h := got[0], got[0].Headers
	if d.RoutingKey != "order.placed" || d.MessageId != "m1" || d.CorrelationId != "c1" || d.ReplyTo != "replies" || d.ContentEncoding != "gzip" ||
		d.Type != "kind" || !d.Timestamp.Equal(at) || d.Priority != 3 || d.DeliveryMode != amqp.Persistent ||
		h["waybill-key"] != "42" || h["customer"] != int64(42) || h["rush"] != true || h["weight"] != 1.5 || h["tags"] != `["a"]` {
		t.Errorf("it arrived as %+v", d)
	}
	if omitted := got[1].Headers["waybill-headers-omitted"]; omitted != int64(2) {
		t.Errorf("%v headers were omitted, want 2", omitted)
	}
}

func nested(depth int) any {
	if depth == 0 {
		return "bottom"
	}
	return amqp.Table{"in": nested(depth - 1)}
}

// setsAsideUnreadableHeaders sends what RabbitMQ passes on and amqp091-go refuses to read, and
// beside it the most that the library does read.
func (b rabbit) setsAsideUnreadableHeaders(t *testing.T) {
	for name, c := range map[string]struct {
		value any
		aside int64
	}{
		"32 deep": {nested(32), 0}, "33 deep": {nested(33), 1}, "40 deep": {nested(40), 1}, "100 deep": {nested(100), 1},
		"8192 items": {make([]any, 8192), 0}, "8193 items": {make([]any, 8193), 1},
		// RabbitMQ takes a frame that is up to eight bytes over its own limit.
		"over a frame": {strings.Repeat("x", 128<<10-32), 1},
	} {
		t.Run(name, func(t *testing.T) {
			r, q := newRig(t), b.declare(t, nil)
			q.source.RabbitMQ.IDFrom = ""
			q.send(numbered(0, keys)...)
			b.publish(t, q.source.RabbitMQ.Queue, "", amqp.Publishing{MessageId: "odd", Headers: amqp.Table{"odd": c.value}, Body: []byte("odd")})
			q.send(numbered(keys, 2*keys)...)
			r.read("in", q.source)
			stats := r.awaitSource("in", func(s *client.SourceStats) bool { return s.LastError != "" || s.Published+s.SetAside > 2*keys })
			if stats.LastError != "" || stats.SetAside != c.aside || stats.Published != 2*keys+1-c.aside {
				t.Fatalf("got %+v, want %d set aside and the rest published", stats, c.aside)
			}
			if c.aside == 0 {
				return
			}
			r.wantLog(2 * keys)
			var kept struct {
				Position string
				Body     []byte `json:"body_base64"`
				Headers  []struct {
					Name  string
					Value []byte `json:"value_base64"`
				}
			}
			aside := sure(r.Events(r.ctx, "waybill.set-aside", client.EventQuery{Partition: new(int32(0))}))(t).Events[0]
			must(t, json.Unmarshal(aside.Body, &kept))
			last := kept.Headers[len(kept.Headers)-1]
			if !strings.Contains(kept.Position, `"odd"`) || string(kept.Body) != "odd" || last.Name != "amqp-headers" || !bytes.HasPrefix(last.Value, []byte("\x03odd")) {
				t.Errorf("it was kept as %.300s", aside.Body)
			}
		})
	}
}

// repeatsNothingOverAStop has no ids to fall back on.
func (b rabbit) repeatsNothingOverAStop(t *testing.T) {
	const total = 2000
	r, q := newRig(t), b.declare(t, nil)
	q.source.RabbitMQ.IDFrom, q.source.RabbitMQ.Prefetch = "", 5
	q.send(numbered(0, total)...)
	r.read("in", q.source)
	r.awaitSource("in", func(s *client.SourceStats) bool { return s.Published > 0 })
	must(t, r.server.Stop())
	must(t, r.server.Restart(r.ctx))
	r.awaitEvents(total)
	r.awaitSource("in", drained)
	r.wantLog(total)
}

func (b rabbit) namesFaults(t *testing.T) {
	r, right, wrong := newRig(t), b.secureURL("guest:guest"), b.secureURL("guest:wrong-password")
	source := func(url string, tls *client.TLS) client.Source {
		return client.Source{RabbitMQ: &client.RabbitMQSource{URL: url, Queue: "missing", TLS: tls}}
	}
	push := func(url, exchange string) client.Push {
		return client.Push{RabbitMQ: &client.RabbitMQDestination{URL: url, Exchange: exchange, TLS: b.settings()}}
	}
	r.wantSourceFault(source(wrong, b.settings()), "username or password")
	r.wantSourceFault(source(right+"nowhere", b.settings()), "vhost")
	r.wantSourceFault(source(right, b.settings()), "no queue 'missing'")
	r.wantSourceFault(source(right, nil), "certificate")
	r.wantPushFault(push(wrong, "amq.direct"), "auth", "username or password")
	r.wantPushFault(push(right, "missing"), "rejected", "no exchange 'missing'")
	r.wantPushFault(push(right, "amq.direct"), "rejected", "NO_ROUTE")
	r.wantPushFault(b.declare(t, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"}).push, "unavailable", "length limit")
	r.wantNotLogged("wrong-password", b.key[40:80])

	q := b.declare(t, nil)
	r.read("in", q.source)
	r.awaitSource("in", running)
	b.on(t, func(channel *amqp.Channel) {
		sure(channel.QueueDelete(q.source.RabbitMQ.Queue, false, false, false))(t)
	})
	r.awaitSource("in", failing)
}

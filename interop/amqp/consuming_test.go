package amqp_test

import (
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func (s *session) withPrefetch(count int) *amqp.Channel {
	ch := s.channel()
	s.must(ch.Qos(count, 0, false))
	return ch
}

func numbers(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = fmt.Sprint(i + 1)
	}
	return bodies
}

func timeoutOf(milliseconds any) amqp.Table { return amqp.Table{"x-consumer-timeout": milliseconds} }

// hang takes a message on a new connection, and writes down how and when the broker ends that.
func (s *session) hang(queue string, timeout time.Duration, take func(*amqp.Channel)) {
	conn, tap := s.dialTapped()
	ch, began := s.channelOn(conn), time.Now()
	take(ch)
	s.see(await(s, tap.closes), "early:", time.Since(began) < timeout)
	d := s.get(s.channelOn(conn), queue)
	s.seeDelivery(d)
	s.must(d.Ack(false))
}

var consuming = map[string]scenario{
	"consumer timeout": func(s *session) {
		for _, kind := range []string{"classic", "quorum"} {
			q := s.queue(kind, amqp.Table{"x-queue-type": kind, "x-consumer-timeout": 1000})
			s.send(q, "consumed")
			s.hang(q, time.Second, func(ch *amqp.Channel) { await(s, s.consume(ch, q, "c", nil)) })
			s.send(q, "got")
			s.hang(q, time.Second, func(ch *amqp.Channel) { s.get(ch, q) })
		}
	},
	"declaring a consumer timeout": func(s *session) {
		q := s.queue("q", timeoutOf(60_000))
		s.try("again without", declareDurable(q, nil))
		s.try("again with another", declareDurable(q, timeoutOf(70_000)))
		s.try("text", declareDurable(s.name("text"), timeoutOf("soon")))
		s.try("negative", declareDurable(s.name("negative"), timeoutOf(-1)))
		s.try("on a stream", declareDurable(s.name("stream"), amqp.Table{"x-queue-type": "stream", "x-consumer-timeout": 60_000}))
		s.try("text for a consumer", consume(q, false, false, timeoutOf("soon")))
	},
	"get": func(s *session) {
		q := s.queue("q", nil)
		s.drain(q)
		s.send(q, numbers(3)...)
		for range 3 {
			d := s.get(s.ch, q)
			s.see(string(d.Body), d.DeliveryTag, d.MessageCount)
		}
		s.must(publish("", q, text("unconfirmed"))(s.ch))
		s.drain(q)
	},
	"ack, nack and reject": func(s *session) {
		q, ch := s.queue("q", nil), s.channel()
		s.send(q, numbers(7)...)
		deliveries := s.consume(ch, q, "c", nil)
		s.receive(deliveries, 7)
		s.must(ch.Ack(2, true))
		s.must(ch.Ack(4, false))
		s.must(ch.Nack(5, true, true))
		s.receive(deliveries, 2)
		s.must(ch.Reject(6, false))
		s.must(ch.Reject(7, true))
		s.receive(deliveries, 1)
		s.must(ch.Ack(0, true))
		s.must(ch.Close())
		s.drain(q)
	},
	"unknown delivery tags": func(s *session) {
		q := s.queue("q", nil)
		s.send(q, numbers(9)...)
		ack := func(tag uint64, multiple bool) attempt {
			return func(ch *amqp.Channel) error { return ch.Ack(tag, multiple) }
		}
		s.try("never given", ack(1, false))
		s.try("twice", inTurn(get(q), ack(1, false), ack(1, false)))
		s.try("multiple beyond the last", inTurn(get(q), ack(2, true)))
		s.try("multiple of one already acked", inTurn(get(q), get(q), ack(2, false), ack(2, true)))
		s.try("zero", inTurn(get(q), ack(0, false)))
		s.try("all of none", ack(0, true))
		s.try("nack", func(ch *amqp.Channel) error { return ch.Nack(9, false, true) })
		s.try("reject", func(ch *amqp.Channel) error { return ch.Reject(9, true) })
	},
	"a requeued message keeps its place": func(s *session) {
		q, ch := s.queue("q", nil), s.channel()
		s.send(q, numbers(4)...)
		first, second := s.get(ch, q), s.get(ch, q)
		s.must(second.Nack(false, true))
		s.must(first.Nack(false, true))
		s.settlesAt(q, 4)
		s.drain(q)
	},
	"recover": func(s *session) {
		q, ch := s.queue("q", nil), s.channel()
		s.send(q, numbers(2)...)
		deliveries := s.consume(ch, q, "c", nil)
		s.receive(deliveries, 2)
		s.must(ch.Recover(true)) //nolint:staticcheck // Applications still call it.
		s.receive(deliveries, 2)
		s.try("without requeue", func(ch *amqp.Channel) error { return ch.Recover(false) }) //nolint:staticcheck // As above.
	},
	"a connection dies": func(s *session) {
		for i, args := range []amqp.Table{nil, quorum} {
			q := s.queue(fmt.Sprint(i), args)
			s.send(q, "1")
			conn, socket := s.dialTapped()
			s.receive(s.consume(s.channelOn(conn), q, "c", nil), 1)
			s.must(socket.Close())
			s.seeDelivery(s.get(s.ch, q))
		}
	},
	"auto-ack": func(s *session) {
		q, ch := s.queue("q", nil), s.withPrefetch(1)
		s.send(q, numbers(3)...)
		deliveries, err := ch.Consume(q, "c", true, false, false, false, nil)
		s.must(err)
		s.receive(deliveries, 3)
		s.must(ch.Close())
		s.drain(q)
	},
	"cancelling auto-ack loses nothing": func(s *session) {
		q, ch := s.queue("q", nil), s.channel()
		for _, body := range numbers(2000) {
			s.must(publish("", q, text(body))(s.ch))
		}
		s.settlesAt(q, 2000)
		deliveries, err := ch.Consume(q, "c", true, false, false, false, nil)
		s.must(err)
		s.must(ch.Cancel("c", false))
		received := 0
		for range deliveries {
			received++
		}
		s.see("received or still there:", received+s.inspect(q).Messages)
	},
	"prefetch for each consumer": func(s *session) {
		a, b, ch := s.queue("a", nil), s.queue("b", nil), s.withPrefetch(2)
		s.send(a, numbers(6)...)
		s.send(b, numbers(6)...)
		fromA := s.consume(ch, a, "a", nil)
		last := s.receive(fromA, 2)
		s.must(ch.Qos(3, 0, false))
		s.receive(s.consume(ch, b, "b", nil), 3)
		s.settlesAt(a, 4)
		s.settlesAt(b, 3)
		s.must(last.Ack(false))
		s.receive(fromA, 1)
		s.settlesAt(a, 3)
		s.seeDelivery(s.get(ch, a))
	},
	"prefetch for the channel": func(s *session) {
		a, b, ch := s.queue("a", nil), s.queue("b", nil), s.channel()
		s.must(ch.Qos(3, 0, true))
		s.send(a, numbers(2)...)
		s.send(b, numbers(6)...)
		last := s.receive(s.consume(ch, a, "a", nil), 2)
		fromB := s.consume(ch, b, "b", nil)
		s.receive(fromB, 1)
		s.settlesAt(b, 5)
		s.must(last.Ack(false))
		s.receive(fromB, 1)
		s.must(ch.Qos(5, 0, true))
		s.receive(fromB, 2)
		s.settlesAt(b, 2)
	},
	"queues take turns at a channel's prefetch": func(s *session) {
		for _, prefetch := range []int{1, 4} {
			ch, merged := s.channel(), make(chan amqp.Delivery, 300)
			s.must(ch.Qos(prefetch, 0, true))
			for _, tag := range []string{"a", "b", "c"} {
				q := s.queue(fmt.Sprint(tag, prefetch), nil)
				for _, body := range numbers(99) {
					s.must(publish("", q, text(body))(s.ch))
				}
				s.settlesAt(q, 99)
				go func(deliveries <-chan amqp.Delivery) {
					for d := range deliveries {
						merged <- d
					}
				}(s.consume(ch, q, tag, nil))
			}
			shares := map[string]int{}
			for range 99 {
				d := await(s, merged)
				shares[d.ConsumerTag]++
				s.must(d.Ack(false))
			}
			// RabbitMQ's turns are partly random.
			s.t.Log(s.broker, shares)
			s.see("each had a share:", min(shares["a"], shares["b"], shares["c"]) >= 5)
		}
	},
	"a full prefetch for the channel holds back a consumer that does not acknowledge": func(s *session) {
		acked, unacked, ch := s.queue("acked", nil), s.queue("unacked", nil), s.channel()
		s.must(ch.Qos(1, 0, true))
		s.send(acked, "held")
		held := s.receive(s.consume(ch, acked, "acked", nil), 1)
		deliveries, err := ch.Consume(unacked, "unacked", true, false, false, false, nil)
		s.must(err)
		s.send(unacked, numbers(3)...)
		s.see("waiting:", s.inspect(unacked).Messages)
		s.must(held.Ack(false))
		s.receive(deliveries, 3)
	},
	"kinds of consumer priority": func(s *session) {
		for _, kind := range []string{"classic", "quorum"} {
			q := s.queue(kind, amqp.Table{"x-queue-type": kind})
			for _, priority := range []any{"5", "high", nil, true, 1.5, float32(2), amqp.Decimal{Value: 5}, time.Unix(5, 0), []any{1}, byte(5), int16(-5), int64(1) << 40} {
				s.try(fmt.Sprintf("%s, %s", kind, describe(priority)), consume(q, false, false, amqp.Table{"x-priority": priority}))
			}
		}
		s.try("for replies", consume("amq.rabbitmq.reply-to", true, false, amqp.Table{"x-priority": "high"}))
	},
	"round robin": func(s *session) {
		q := s.queue("q", nil)
		var consumers []<-chan amqp.Delivery
		for range 3 {
			consumers = append(consumers, s.consume(s.channel(), q, "c", nil))
		}
		for _, body := range numbers(9) {
			s.must(publish("", q, text(body))(s.ch))
		}
		var shares []string
		for _, from := range consumers {
			shares = append(shares, fmt.Sprintf("%s %s %s", await(s, from).Body, await(s, from).Body, await(s, from).Body))
		}
		slices.Sort(shares)
		s.see(shares)
	},
	"consumer priority": func(s *session) {
		q := s.queue("q", nil)
		low := s.consume(s.channel(), q, "low", nil)
		high := s.consume(s.withPrefetch(2), q, "high", amqp.Table{"x-priority": 5})
		s.send(q, numbers(4)...)
		s.receive(high, 2)
		s.receive(low, 2)
		s.try("not a number", consume(q, false, false, amqp.Table{"x-priority": "high"}))
	},
	"single active consumer": func(s *session) {
		q, leaving := s.queue("q", amqp.Table{"x-single-active-consumer": true}), s.withPrefetch(2)
		first, second := s.consume(leaving, q, "first", nil), s.consume(s.channel(), q, "second", nil)
		s.send(q, numbers(3)...)
		s.must(s.receive(first, 2).Ack(true))
		s.must(s.receive(first, 1).Ack(false))
		s.must(leaving.Close())
		s.send(q, "4")
		s.receive(second, 1)
	},
	"a single active consumer and one of higher priority": func(s *session) {
		for _, kind := range []string{"classic", "quorum"} {
			q := s.queue(kind, amqp.Table{"x-single-active-consumer": true, "x-queue-type": kind})
			low := s.consume(s.channel(), q, "low", nil)
			s.send(q, "1")
			held := s.receive(low, 1)
			high := s.consume(s.channel(), q, "high", amqp.Table{"x-priority": 5})
			s.must(held.Ack(false))
			s.send(q, "2")
			select {
			case <-low:
				s.see(kind, "stays")
			case <-high:
				s.see(kind, "gives way")
			case <-time.After(patience):
				s.t.Fatal("neither consumer got the message")
			}
		}
	},
	"exclusive consumer": func(s *session) {
		shared, taken := s.queue("shared", nil), s.queue("taken", nil)
		s.consume(s.ch, shared, "shared", nil)
		s.must(consume(taken, false, true, nil)(s.ch))
		s.try("where another consumes", consume(shared, false, true, nil))
		s.try("beside it", consume(taken, false, false, nil))
		s.try("a tag twice", inTurn(consume(shared, false, false, nil), consume(shared, false, false, nil)))
	},
	"cancel": func(s *session) {
		q, ch := s.queue("q", nil), s.channel()
		s.send(q, "1")
		held := s.receive(s.consume(ch, q, "c", nil), 1)
		s.must(ch.Cancel("c", false))
		s.must(ch.Cancel("never was", false))
		s.send(q, "2")
		s.settlesAt(q, 1)
		s.must(held.Ack(false))
		s.must(ch.Close())
		s.drain(q)
	},
	"cancel notification": func(s *session) {
		q, ch := s.queue("q", nil), s.channel()
		cancels := ch.NotifyCancel(make(chan string, 1))
		s.send(q, "1")
		// Without this argument RabbitMQ tries to reattach to a classic queue that it is still
		// deleting, and often sends no notice.
		s.receive(s.consume(ch, q, "c", amqp.Table{"x-cancel-on-ha-failover": true}), 1)
		s.must(deleteQueue(q, false, false)(s.ch))
		s.see("cancelled:", await(s, cancels))
		s.send(s.queue("q", nil), "the tag is free again")
		s.receive(s.consume(ch, q, "c", nil), 1)
	},
	"priorities": func(s *session) {
		ranked, plain := s.queue("ranked", amqp.Table{"x-max-priority": 5}), s.queue("plain", nil)
		for _, q := range []string{ranked, plain} {
			for i, priority := range []uint8{0, 3, 5, 1, 200, 3, 0} {
				s.publish("", q, amqp.Publishing{Priority: priority, Body: fmt.Append(nil, i, "@", priority)})
			}
		}
		s.drain(ranked, plain)
	},
	"flow": func(s *session) {
		s.try("on", func(ch *amqp.Channel) error { return ch.Flow(true) })
		s.try("off", func(ch *amqp.Channel) error { return ch.Flow(false) })
	},
}

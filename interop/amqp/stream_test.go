package amqp_test

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func from(offset any) amqp.Table { return amqp.Table{"x-stream-offset": offset} }

var streaming = map[string]scenario{
	"stream offsets": func(s *session) {
		x := s.exchange("q", "direct", nil)
		q := s.queue("q", stream, x, "k")
		s.send(q, "1", "2")
		s.publishKeys(x, "unbound", "k")
		var waiting []<-chan amqp.Delivery
		for _, start := range []struct {
			args    amqp.Table
			backlog int
		}{
			{from("first"), 3}, {from("last"), 1}, {from("next"), 0}, {nil, 0}, {from(1), 2},
			{from(time.Unix(1, 0)), 3}, {from("1h"), 3},
		} {
			s.see(describe(start.args))
			deliveries := s.consume(s.withPrefetch(10), q, "c", start.args)
			s.receive(deliveries, start.backlog)
			waiting = append(waiting, deliveries)
		}
		ahead := s.consume(s.withPrefetch(10), q, "c", from(4))
		s.send(q, "new", "newer")
		s.receive(ahead, 1)
		for _, deliveries := range waiting {
			s.receive(deliveries, 1)
		}
	},
	"stream acks grant credit": func(s *session) {
		q := s.queue("q", stream)
		s.send(q, numbers(5)...)
		for range 2 {
			deliveries := s.consume(s.withPrefetch(1), q, "c", from("first"))
			for range 5 {
				s.must(s.receive(deliveries, 1).Ack(false))
			}
		}
		ch := s.withPrefetch(1)
		cancels := ch.NotifyCancel(make(chan string, 1))
		s.consume(ch, q, "c", nil)
		s.must(deleteQueue(q, false, false)(s.ch))
		s.see("cancelled:", await(s, cancels))
	},
	"stream errors": func(s *session) {
		q := s.queue("q", stream)
		prefetch := func(ch *amqp.Channel) error { return ch.Qos(1, 0, false) }
		s.try("no prefetch", consume(q, false, false, nil))
		s.try("auto-ack", inTurn(prefetch, consume(q, true, false, nil)))
		s.try("get", get(q))
		s.try("purge", purge(q))
		s.try("the same", declareDurable(q, stream))
		s.try("as quorum", declareDurable(q, quorum))
	},
}

package amqp_test

import (
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// rounds is how often a scenario repeats what could go either way by chance.
const rounds = 25

// always writes down each different result of some rounds.
func (s *session) always(what string, round func() any) {
	results := map[string]bool{}
	for range rounds {
		results[fmt.Sprint(round())] = true
	}
	s.see(what+":", slices.Sorted(maps.Keys(results)))
}

// fire publishes and waits for nothing.
func (s *session) fire(queue string, bodies ...string) {
	for _, body := range bodies {
		s.must(publish("", queue, text(body))(s.ch))
	}
}

// fireAhead is fire before a count or a consume. RabbitMQ lets those overtake publishes that have
// yet to reach the queue, so there it waits for the confirms.
func (s *session) fireAhead(queue string, bodies ...string) {
	if s.broker == "rabbitmq" {
		s.send(queue, bodies...)
	} else {
		s.fire(queue, bodies...)
	}
}

func maxLength(n int) amqp.Table { return amqp.Table{"x-max-length": n} }

var limiting = map[string]scenario{
	"a limit holds for the next command": func(s *session) {
		for i, args := range []amqp.Table{maxLength(1), maxLength(0), {"x-max-length-bytes": 1}, {"x-message-ttl": 0}} {
			q := s.queue(fmt.Sprint(i), args)
			s.always(fmt.Sprint(args, " get"), func() any { s.fire(q, "A", "B"); return s.takeAll(q) })
			s.always(fmt.Sprint(args, " count and purge"), func() any {
				s.fireAhead(q, "A", "B")
				count := s.inspect(q).Messages
				purged, err := s.ch.QueuePurge(q, false)
				return []any{count, purged, err}
			})
		}
	},
	"a limit holds for the next consumer": func(s *session) {
		q := s.queue("q", maxLength(1))
		s.always("first", func() any {
			s.fireAhead(q, "A", "B")
			d := await(s, s.consume(s.ch, q, "c", nil))
			s.must(d.Ack(false))
			s.must(s.ch.Cancel("c", false))
			return string(d.Body)
		})
	},
	"an expiration of zero with no consumer": func(s *session) {
		q := s.queue("q", nil)
		s.always("get", func() any { s.must(publish("", q, expiring("A", "0"))(s.ch)); return s.takeAll(q) })
	},
	"a requeue into a full queue": func(s *session) {
		q := s.queue("q", maxLength(1))
		s.always("get", func() any {
			s.fire(q, "A")
			held := s.get(s.ch, q)
			s.fire(q, "B")
			s.must(held.Reject(true))
			return s.takeAll(q)
		})
		for _, kind := range []string{"classic", "quorum"} {
			q := s.queue(kind, amqp.Table{"x-max-length": 1, "x-queue-type": kind})
			deliveries := s.consume(s.withPrefetch(1), q, "c", nil)
			s.send(q, "A")
			held := await(s, deliveries)
			s.send(q, "B")
			s.must(held.Reject(true))
			s.see(kind, "consumer:", string(await(s, deliveries).Body))
		}
	},
	"a waiting consumer comes before the limit": func(s *session) {
		for _, overflow := range []string{"drop-head", "reject-publish"} {
			q := s.queue(overflow, amqp.Table{"x-max-length": 1, "x-overflow": overflow})
			deliveries := s.consume(s.ch, q, overflow, nil)
			s.fire(q, numbers(20)...)
			s.receive(deliveries, 20)
		}
	},
	"an ack makes room for the publish after it": func(s *session) {
		q := s.queue("q", maxLength(1))
		s.must(s.ch.Qos(1, 0, false))
		deliveries := s.consume(s.ch, q, "c", nil)
		s.always("order", func() any {
			s.send(q, "A", "B")
			s.must(await(s, deliveries).Ack(false))
			s.fire(q, "C")
			var bodies []string
			for !slices.Contains(bodies, "C") {
				d := await(s, deliveries)
				bodies = append(bodies, string(d.Body))
				s.must(d.Ack(false))
			}
			return bodies
		})
	},
	"a dead letter has arrived once its queue has answered": func(s *session) {
		dead := s.queue("dead", nil)
		q := s.queue("q", deadLettersTo(dead, maxLength(1)))
		s.always("dead", func() any {
			s.fire(q, "overflows", "rejected")
			s.must(s.get(s.ch, q).Reject(false))
			s.takeAll(q)
			return s.takeAll(dead)
		})
		s.always("just before its queue is deleted", func() any {
			brief := s.queue("brief", deadLettersTo(dead, nil))
			s.fire(brief, "rejected")
			s.must(s.get(s.ch, brief).Reject(false))
			s.must(deleteQueue(brief, false, false)(s.ch))
			return s.takeAll(dead)
		})
	},
}

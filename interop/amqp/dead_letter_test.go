package amqp_test

import (
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"
)

// deadLettersTo gives the arguments of a queue whose dead letters go straight to another.
func deadLettersTo(queue string, more amqp.Table) amqp.Table {
	args := amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
	maps.Copy(args, more)
	return args
}

func expiring(body, milliseconds string) amqp.Publishing {
	return amqp.Publishing{Body: []byte(body), Expiration: milliseconds}
}

var deadLettering = map[string]scenario{
	"rejected": func(s *session) {
		x, dlx := s.exchange("x", "direct", nil), s.exchange("dlx", "topic", nil)
		dead := s.queue("dead", nil, dlx, "#")
		for _, q := range []string{
			s.queue("same-key", amqp.Table{"x-dead-letter-exchange": dlx}),
			s.queue("new-key", amqp.Table{"x-dead-letter-exchange": dlx, "x-dead-letter-routing-key": "other"}),
		} {
			s.must(bind(q, q, x, nil)(s.ch))
			m := withHeaders("m", amqp.Table{"mine": int16(1), "CC": []any{"cc"}, "BCC": []any{"bcc"}})
			m.Expiration, m.MessageId = "600000", "id"
			s.publish(x, q, m)
			s.must(s.get(s.ch, q).Reject(false))
			d := s.get(s.ch, dead)
			s.seeDelivery(d)
			s.see("expiration:", d.Expiration, "id:", d.MessageId)
		}
	},
	"rejected with nowhere to go": func(s *session) {
		for _, q := range []string{s.queue("none", nil), s.queue("missing", amqp.Table{"x-dead-letter-exchange": s.name("missing")})} {
			s.send(q, "1", "2")
			s.must(s.get(s.ch, q).Reject(false))
			s.settlesAt(q, 1)
			s.drain(q)
		}
	},
	"a retry loop counts its rounds": func(s *session) {
		work := s.queue("work", deadLettersTo(s.name("wait"), nil))
		s.queue("wait", deadLettersTo(work, amqp.Table{"x-message-ttl": 20}))
		s.send(work, "m")
		for range 3 {
			d := s.get(s.ch, work)
			s.seeDelivery(d)
			s.must(d.Nack(false, false))
		}
	},
	"a republished x-death starts afresh": func(s *session) {
		dead := s.queue("dead", nil)
		q := s.queue("q", deadLettersTo(dead, nil))
		m := text("m")
		for range 2 {
			s.publish("", q, m)
			d := s.get(s.ch, q)
			s.seeDelivery(d)
			s.must(d.Reject(false))
			d = s.get(s.ch, dead)
			s.seeDelivery(d)
			m.Headers = d.Headers
		}
	},
	"a cycle with no rejection ends": func(s *session) {
		x := s.exchange("x", "fanout", nil)
		loop := s.queue("loop", amqp.Table{"x-dead-letter-exchange": x, "x-message-ttl": 10}, x, "")
		witness := s.queue("witness", nil, x, "")
		s.send(loop, "m")
		s.seeDelivery(s.get(s.ch, witness))
		// Had the first gone round again, it would come before this one.
		s.send(loop, "n")
		s.seeDelivery(s.get(s.ch, witness))
		s.drain(loop, witness)
	},
	"expiry": func(s *session) {
		dead := s.queue("dead", nil)
		short, long := s.queue("short", deadLettersTo(dead, amqp.Table{"x-message-ttl": 20})), s.queue("long", deadLettersTo(dead, amqp.Table{"x-message-ttl": 600000}))
		s.publish("", short, expiring("by the queue", "600000"))
		s.seeDelivery(s.get(s.ch, dead))
		s.publish("", long, expiring("by the message", "20"))
		s.seeDelivery(s.get(s.ch, dead))
		dropping := s.queue("dropping", nil)
		s.publish("", dropping, expiring("dropped", "20"))
		s.settlesAt(dropping, 0)
	},
	"a TTL of zero": func(s *session) {
		dead := s.queue("dead", nil)
		q := s.queue("q", deadLettersTo(dead, amqp.Table{"x-message-ttl": 0}))
		s.send(q, "nobody waits")
		s.seeDelivery(s.get(s.ch, dead))
		deliveries := s.consume(s.ch, q, "c", nil)
		s.send(q, "somebody waits")
		s.must(s.receive(deliveries, 1).Ack(false))
		s.drain(dead)
	},
	"length limits": func(s *session) {
		for _, mode := range []string{"drop-head", "reject-publish", "reject-publish-dlx"} {
			dead := s.queue(mode+"-dead", nil)
			q := s.queue(mode, deadLettersTo(dead, amqp.Table{"x-max-length": 2, "x-overflow": mode}))
			s.send(q, "unacknowledged, so not counted")
			s.get(s.ch, q)
			for _, body := range numbers(3) {
				s.see(body, "accepted:", s.publish("", q, text(body)))
			}
			if mode != "reject-publish" {
				s.seeDelivery(s.get(s.ch, dead))
			}
			s.drain(q, dead)
		}
	},
	"byte limits": func(s *session) {
		for _, mode := range []string{"drop-head", "reject-publish"} {
			q := s.queue(mode, amqp.Table{"x-max-length-bytes": 10, "x-overflow": mode})
			for _, body := range []string{"aaaa", "bbbb", "cc", "ddddd"} {
				s.see(body, "accepted:", s.publish("", q, text(body)))
			}
			s.drain(q)
		}
	},
	"one full queue among several": func(s *session) {
		x := s.exchange("x", "fanout", nil)
		full, roomy := s.queue("full", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"}, x, ""), s.queue("roomy", nil, x, "")
		s.see(s.publish(x, "", text("1")), s.publish(x, "", text("2")))
		s.settlesAt(roomy, 2)
		s.drain(full, roomy)
	},
	"delivery limit": func(s *session) {
		dead := s.queue("dead", nil)
		q := s.queue("q", deadLettersTo(dead, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 2}))
		s.send(q, "m")
		deliveries := s.consume(s.ch, q, "c", nil)
		for range 3 {
			s.must(s.receive(deliveries, 1).Nack(false, true))
		}
		d := s.get(s.ch, dead)
		s.see(describe(d.Headers["x-death"]))
	},
	"default delivery limit": func(s *session) {
		dead := s.queue("dead", nil)
		q := s.queue("q", deadLettersTo(dead, quorum))
		s.send(q, "m")
		deliveries := s.consume(s.ch, q, "c", nil)
		for range 21 {
			s.must(await(s, deliveries).Reject(true))
		}
		s.see(s.get(s.ch, dead).Headers["x-first-death-reason"])
	},
}

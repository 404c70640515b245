package amqp_test

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

func (s *session) publishKeys(exchange string, keys ...string) {
	for _, key := range keys {
		s.publish(exchange, key, text("<"+key+">"))
	}
}

var routing = map[string]scenario{
	"direct and fanout": func(s *session) {
		direct, fanout := s.exchange("direct", "direct", nil), s.exchange("fanout", "fanout", nil)
		a := s.queue("a", nil, direct, "a", direct, "*", fanout, "ignored", fanout, "twice")
		b := s.queue("b", nil, direct, "a", direct, "", fanout, "")
		s.publishKeys(direct, "a", "b", "", "*")
		s.publishKeys(fanout, "f")
		s.must(unbind(a, "ignored", fanout)(s.ch))
		s.must(unbind(b, "", fanout)(s.ch))
		s.publishKeys(fanout, "g")
		s.drain(a, b)
	},
	"topic": func(s *session) {
		x := s.exchange("x", "topic", nil)
		var queues []string
		for _, pattern := range []string{"", "#", "*", "a.*", "a.#", "#.c", "a.*.c", "a.#.c", "*.*", "#.#", "#.b.#", "a*", "a..c", "#.*"} {
			queues = append(queues, s.queue("("+pattern+")", nil, x, pattern))
		}
		s.publishKeys(x, "", "a", "a.b", "a.c", "a.b.c", "a..c", "a.b.b.c", "ab", "a*", ".", "b")
		s.drain(queues...)
	},
	"headers": func(s *session) {
		x := s.exchange("x", "headers", nil)
		var queues []string
		for i, args := range []amqp.Table{
			{"a": "1", "b": "2"}, {"x-match": "any", "a": "1", "b": "2"}, {"x-match": "all"}, {"x-match": "any"}, {"a": nil},
			{"a": int16(1)}, {"a": true}, {"x-k": "v"}, {"x-match": "all-with-x", "x-k": "v"}, {"x-match": "any-with-x", "x-k": "v", "b": "2"},
		} {
			queues = append(queues, s.queue(fmt.Sprint(i), nil))
			s.must(bind(queues[i], "", x, args)(s.ch))
		}
		for _, headers := range []amqp.Table{nil, {"a": "1"}, {"a": "1", "b": "2"}, {"b": "3"}, {"a": int64(1)}, {"a": true}, {"a": "true"}, {"x-k": "v"}} {
			s.publish(x, "", withHeaders(describe(headers), headers))
		}
		s.drain(queues...)
		s.try("bad x-match", bind(queues[0], "", x, amqp.Table{"x-match": "most"}))
	},
	"bindings differ by arguments": func(s *session) {
		x, q := s.exchange("x", "direct", nil), s.queue("q", nil)
		for _, args := range []amqp.Table{nil, nil, {"n": 1, "m": 2}} {
			s.must(bind(q, "k", x, args)(s.ch))
		}
		for _, args := range []amqp.Table{{"n": 9}, nil, {"m": 2, "n": 1}} {
			s.must(s.ch.QueueUnbind(q, "k", x, args))
			s.publishKeys(x, "k")
			s.drain(q)
		}
	},
	"consistent hash": func(s *session) {
		for i, args := range []amqp.Table{nil, {"hash-header": "h"}, {"hash-property": "message_id"}} {
			x := s.exchange(fmt.Sprint("x", i), "x-consistent-hash", args)
			queues := []string{s.queue(fmt.Sprint("a", i), nil, x, "20"), s.queue(fmt.Sprint("b", i), nil, x, "20")}
			for n := range 80 {
				value := fmt.Sprint(n % 40)
				parts := [3]string{fmt.Sprint(n), fmt.Sprint(n), fmt.Sprint(n)}
				parts[i] = value
				s.publish(x, parts[0], amqp.Publishing{Body: []byte(value), Headers: amqp.Table{"h": parts[1]}, MessageId: parts[2]})
			}
			total, homes := 0, map[[2]string]bool{}
			for _, q := range queues {
				bodies := s.takeAll(q)
				for _, body := range bodies {
					homes[[2]string{q, body}] = true
				}
				total += len(bodies)
				s.see(q, "has some:", len(bodies) > 0)
			}
			s.see(total, "messages of", len(homes), "values and queues")
		}
		s.try("a weight that is no number", bind(s.name("a0"), "heavy", s.name("x0"), nil))
	},
	"exchange to exchange": func(s *session) {
		top, inner := s.exchange("top", "topic", nil), s.name("inner")
		s.must(declareExchange(inner, "direct", true, false, true, nil)(s.ch))
		s.must(s.ch.ExchangeBind(inner, "a.*", top, false, nil))
		s.must(s.ch.ExchangeBind(top, "a.b", inner, false, nil))
		both, below := s.queue("both", nil, top, "#", inner, "a.b"), s.queue("below", nil, inner, "a.b", inner, "z")
		s.publishKeys(top, "a.b", "a.c", "z")
		s.seeDelivery(s.get(s.ch, below))
		s.must(s.ch.ExchangeUnbind(inner, "a.*", top, false, nil))
		s.publishKeys(top, "a.b")
		s.drain(both, below)
		s.try("publish to an internal exchange", publish(inner, "a.b", text("m")))
	},
	"alternate exchange": func(s *session) {
		x := s.exchange("x", "direct", amqp.Table{"alternate-exchange": s.name("second")})
		matched := s.queue("matched", nil, x, "a")
		s.publishKeys(x, "before the alternate exists")
		second := s.exchange("second", "direct", amqp.Table{"alternate-exchange": s.name("third")})
		third := s.exchange("third", "direct", amqp.Table{"alternate-exchange": x})
		b, c := s.queue("b", nil, second, "a", second, "b"), s.queue("c", nil, third, "c")
		s.publishKeys(x, "a", "b", "c", "nowhere")
		s.seeDelivery(s.get(s.ch, c))
		s.drain(matched, b, c)
	},
	"CC and BCC": func(s *session) {
		x := s.exchange("x", "direct", nil)
		a, b, c := s.queue("a", nil, x, "a", x, "b"), s.queue("b", nil, x, "b"), s.queue("c", nil, x, "c")
		s.publish(x, "a", withHeaders("m", amqp.Table{"CC": []any{"b"}, "BCC": []any{"c"}}))
		s.publish("", a, withHeaders("n", amqp.Table{"CC": []any{b, a, "none"}, "BCC": []any{c}}))
		for _, q := range []string{a, a, b, b, c, c} {
			s.seeDelivery(s.get(s.ch, q))
		}
		s.drain(a, b, c)
		s.try("CC that is no array", publish(x, "a", withHeaders("m", amqp.Table{"CC": "b"})))
	},
}

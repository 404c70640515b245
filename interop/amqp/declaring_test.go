package amqp_test

import (
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type attempt = func(*amqp.Channel) error

func declareQueue(name string, durable, autoDelete, exclusive bool, args amqp.Table) attempt {
	return func(ch *amqp.Channel) error {
		return errorOf(ch.QueueDeclare(name, durable, autoDelete, exclusive, false, args))
	}
}

func declareDurable(name string, args amqp.Table) attempt {
	return declareQueue(name, true, false, false, args)
}

func declareExchange(name, kind string, durable, autoDelete, internal bool, args amqp.Table) attempt {
	return func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(name, kind, durable, autoDelete, internal, false, args)
	}
}

func findExchange(name string) attempt {
	return func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, "direct", false, false, false, false, nil)
	}
}

func findQueue(name string) attempt {
	return func(ch *amqp.Channel) error {
		return errorOf(ch.QueueDeclarePassive(name, false, false, false, false, nil))
	}
}

func deleteQueue(name string, ifUnused, ifEmpty bool) attempt {
	return func(ch *amqp.Channel) error { return errorOf(ch.QueueDelete(name, ifUnused, ifEmpty, false)) }
}

func deleteExchange(name string, ifUnused bool) attempt {
	return func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, ifUnused, false) }
}

func bind(queue, key, exchange string, args amqp.Table) attempt {
	return func(ch *amqp.Channel) error { return ch.QueueBind(queue, key, exchange, false, args) }
}

func unbind(queue, key, exchange string) attempt {
	return func(ch *amqp.Channel) error { return ch.QueueUnbind(queue, key, exchange, nil) }
}

func purge(queue string) attempt {
	return func(ch *amqp.Channel) error { return errorOf(ch.QueuePurge(queue, false)) }
}

func consume(queue string, autoAck, exclusive bool, args amqp.Table) attempt {
	return func(ch *amqp.Channel) error {
		return errorOf(ch.Consume(queue, "c", autoAck, exclusive, false, false, args))
	}
}

func get(queue string) attempt {
	return func(ch *amqp.Channel) error {
		_, _, err := ch.Get(queue, false)
		return err
	}
}

func publish(exchange, key string, m amqp.Publishing) attempt {
	return func(ch *amqp.Channel) error { return ch.Publish(exchange, key, false, false, m) }
}

func inTurn(attempts ...attempt) attempt {
	return func(ch *amqp.Channel) error {
		for _, a := range attempts {
			if err := a(ch); err != nil {
				return err
			}
		}
		return nil
	}
}

var (
	quorum = amqp.Table{"x-queue-type": "quorum"}
	stream = amqp.Table{"x-queue-type": "stream"}
)

var declaring = map[string]scenario{
	"exchange equivalence": func(s *session) {
		x := s.exchange("x", "direct", nil)
		s.try("the same", declareExchange(x, "direct", true, false, false, nil))
		s.try("an unknown argument", declareExchange(x, "direct", true, false, false, amqp.Table{"colour": "red"}))
		s.try("type", declareExchange(x, "topic", true, false, false, nil))
		s.try("durable", declareExchange(x, "direct", false, false, false, nil))
		s.try("auto-delete", declareExchange(x, "direct", true, true, false, nil))
		s.try("internal", declareExchange(x, "direct", true, false, true, nil))
		s.try("alternate", declareExchange(x, "direct", true, false, false, amqp.Table{"alternate-exchange": "a"}))
		s.try("unknown type", declareExchange(s.name("y"), "nonesuch", true, false, false, nil))
		s.try("alternate of the wrong type", declareExchange(s.name("y"), "direct", true, false, false, amqp.Table{"alternate-exchange": 1}))
	},
	"standard exchanges": func(s *session) {
		q := s.queue("q", nil)
		for _, name := range []string{"", "amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match", "amq.rabbitmq.trace", "amq.other"} {
			s.try("find "+name, findExchange(name))
			s.try("declare "+name, declareExchange(name, "direct", true, false, false, nil))
			s.try("bind "+name, bind(q, q, name, nil))
			s.try("unbind "+name, unbind(q, q, name))
			s.try("delete "+name, deleteExchange(name, false))
		}
	},
	"missing things": func(s *session) {
		q, x, none := s.queue("q", nil), s.exchange("x", "direct", nil), s.name("none")
		s.try("find exchange", findExchange(none))
		s.try("find queue", findQueue(none))
		s.try("bind to no exchange", bind(q, "k", none, nil))
		s.try("bind no queue", bind(none, "k", x, nil))
		s.try("bind no exchange", func(ch *amqp.Channel) error { return ch.ExchangeBind(none, "k", x, false, nil) })
		s.try("bind the default exchange", func(ch *amqp.Channel) error { return ch.ExchangeBind("", "k", x, false, nil) })
		s.try("unbind no exchange", func(ch *amqp.Channel) error { return ch.ExchangeUnbind(none, "k", x, false, nil) })
		s.try("unbind no binding", unbind(q, "k", x))
		s.try("unbind no queue", unbind(none, "k", x))
		s.try("delete exchange", deleteExchange(none, false))
		s.try("delete queue", deleteQueue(none, false, false))
		s.try("purge", purge(none))
		s.try("consume", consume(none, false, false, nil))
		s.try("get", get(none))
		s.try("publish", publish(none, "k", text("m")))
		s.try("no last queue", purge(""))
	},
	"queue equivalence": func(s *session) {
		q := s.queue("q", amqp.Table{"x-message-ttl": int32(60000)})
		s.try("another integer width", declareDurable(q, amqp.Table{"x-message-ttl": int64(60000)}))
		s.try("the default type", declareDurable(q, amqp.Table{"x-message-ttl": 60000, "x-queue-type": "classic"}))
		s.try("an unknown argument", declareDurable(q, amqp.Table{"x-message-ttl": 60000, "x-colour": "red"}))
		s.try("another value", declareDurable(q, amqp.Table{"x-message-ttl": 1}))
		s.try("one less", declareDurable(q, nil))
		s.try("one more", declareDurable(q, amqp.Table{"x-message-ttl": 60000, "x-max-length": 1}))
		plain := s.queue("plain", nil)
		s.try("quorum", declareDurable(plain, quorum))
		s.try("stream", declareDurable(plain, stream))
		s.try("durable", declareQueue(plain, false, false, false, nil))
		s.try("auto-delete", declareQueue(plain, true, true, false, nil))
		s.try("exclusive", declareQueue(plain, true, false, true, nil))
		s.try("a quorum queue as classic", declareDurable(s.queue("quorum", quorum), amqp.Table{"x-queue-type": "classic"}))
		s.try("a quorum queue with no type", declareDurable(s.name("quorum"), nil))
		s.try("reserved name", declareDurable("amq.mine", nil))
	},
	"invalid queue arguments": func(s *session) {
		for _, args := range []amqp.Table{
			{"x-message-ttl": -1}, {"x-message-ttl": "1000"}, {"x-expires": 0}, {"x-max-length": -1}, {"x-max-length-bytes": "many"},
			{"x-overflow": "explode"}, {"x-max-priority": 256}, {"x-dead-letter-exchange": 5}, {"x-dead-letter-routing-key": "k"},
			{"x-single-active-consumer": "yes"}, {"x-queue-mode": "eager"}, {"x-delivery-limit": 3}, {"x-max-age": "1D"},
			{"x-queue-type": "quorum", "x-max-priority": 3}, {"x-queue-type": "stream", "x-message-ttl": 1},
			{"x-queue-type": "nonesuch"},
		} {
			s.try(describe(args), declareDurable(s.name("q"), args))
		}
		for _, args := range []amqp.Table{quorum, stream} {
			s.try("transient", declareQueue(s.name("q"), false, false, false, args))
			s.try("auto-delete", declareQueue(s.name("q"), true, true, false, args))
			s.try("exclusive", declareQueue(s.name("q"), true, false, true, args))
			s.try("server-named", declareDurable("", args))
		}
		s.try("lazy", declareDurable(s.name("lazy"), amqp.Table{"x-queue-mode": "lazy"}))
	},
	"exclusive queue": func(s *session) {
		owner := s.dial()
		ch, q, x := s.channelOn(owner), s.name("q"), s.exchange("x", "direct", nil)
		s.must(declareQueue(q, false, false, true, nil)(ch))
		s.must(declareQueue(q, true, false, true, nil)(s.channelOn(owner)))
		s.must(bind(q, "k", x, nil)(ch))
		s.try("declare", declareQueue(q, false, false, true, nil))
		s.try("find", findQueue(q))
		s.try("bind", bind(q, "k", x, nil))
		s.try("unbind", unbind(q, "k", x))
		s.try("consume", consume(q, false, false, nil))
		s.try("get", get(q))
		s.try("purge", purge(q))
		s.try("delete", deleteQueue(q, false, false))
		s.send(q, "from anyone")
		s.seeDelivery(s.get(ch, q))
		s.must(owner.Close())
		s.try("find after the owner left", findQueue(q))
	},
	"server-named queue": func(s *session) {
		x := s.exchange("x", "direct", nil)
		q, err := s.ch.QueueDeclare("", false, false, true, false, nil)
		s.must(err)
		s.see(strings.HasPrefix(q.Name, "amq.gen-"), s.inspect(q.Name).Name == q.Name)
		s.must(s.ch.QueueBind("", "", x, false, nil))
		s.publish(x, q.Name, text("by the queue's own name"))
		s.see(s.takeAll(""))
		s.see("declared again by name:", declareQueue(q.Name, false, false, true, nil)(s.channel()) == nil)
	},
	"line breaks in names": func(s *session) {
		q, err := s.ch.QueueDeclare(s.name("a\r\nb"), true, false, false, false, nil)
		s.see(q.Name, err)
	},
	"auto-delete queue": func(s *session) {
		q := s.name("q")
		s.must(declareQueue(q, true, true, false, nil)(s.ch))
		s.try("get", get(q))
		second := s.channel()
		s.consume(s.ch, q, "first", nil)
		s.consume(second, q, "second", nil)
		s.must(s.ch.Cancel("first", false))
		s.see("consumers:", s.inspect(q).Consumers)
		s.must(second.Close())
		s.vanishes(q)
	},
	"auto-delete exchange": func(s *session) {
		x := s.name("x")
		s.must(declareExchange(x, "direct", true, true, false, nil)(s.ch))
		a, b := s.queue("a", nil, x, "k"), s.queue("b", nil, x, "k")
		s.must(unbind(a, "k", x)(s.ch))
		s.try("with one binding left", findExchange(x))
		s.must(deleteQueue(b, false, false)(s.ch))
		s.try("with none", findExchange(x))
	},
	"queue expiry": func(s *session) {
		dead := s.queue("dead", nil)
		q := s.queue("q", amqp.Table{"x-expires": 1000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
		s.send(q, "m")
		// Looking at the queue would count as using it, but a mandatory publish does not.
		returns := s.ch.NotifyReturn(make(chan amqp.Return, 1))
		s.eventually("the queue expire", func() bool {
			confirm, err := s.ch.PublishWithDeferredConfirm("", q, true, false, text("probe"))
			s.must(err)
			await(s, confirm.Done())
			time.Sleep(10 * pollInterval)
			return len(returns) > 0
		})
		s.vanishes(q)
		s.drain(dead)
	},
	"purge and delete": func(s *session) {
		x := s.exchange("x", "fanout", nil)
		q := s.queue("q", nil, x, "")
		s.send(q, "1", "2", "3")
		held := s.get(s.ch, q)
		s.see(s.ch.QueuePurge(q, false))
		s.must(held.Nack(false, true))
		s.settlesAt(q, 1)
		s.try("if empty", deleteQueue(q, false, true))
		s.try("exchange if unused", deleteExchange(x, true))
		busy := s.queue("busy", nil)
		s.consume(s.ch, busy, "c", nil)
		s.try("if unused", deleteQueue(busy, true, false))
		s.send(q, "4", "5")
		held = s.get(s.ch, q)
		s.see(s.ch.QueueDelete(q, false, false, false))
		s.must(held.Ack(false))
		s.settlesAt(s.queue("q", nil), 0)
		s.try("exchange if unused", deleteExchange(x, true))
	},
	"a deleted exchange takes its bindings": func(s *session) {
		x := s.exchange("x", "fanout", nil)
		q := s.queue("q", nil, x, "")
		s.publish(x, "", text("before"))
		s.must(deleteExchange(x, false)(s.ch))
		s.publish(s.exchange("x", "fanout", nil), "", text("after"))
		s.drain(q)
	},
}

package amqp_test

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const replyQueue = "amq.rabbitmq.reply-to"

var publishing = map[string]scenario{
	"every property and field type": func(s *session) {
		q, when := s.queue("q", nil), time.Unix(1_700_000_000, 0)
		sent := amqp.Publishing{
			Headers: amqp.Table{
				"bool": true, "i8": int8(-8), "u8": byte(8), "i16": int16(-16), "i32": int32(-32), "i64": int64(-64),
				"f32": float32(1.5), "f64": -2.25, "decimal": amqp.Decimal{Scale: 2, Value: 1234}, "text": "naïve", "empty": "",
				"bytes": []byte{0, 0xff}, "time": when, "void": nil, "array": []any{int32(1), "two", []any{}}, "table": amqp.Table{"in": amqp.Table{}},
			},
			ContentType: "application/json", ContentEncoding: "gzip", DeliveryMode: 2, Priority: 7, CorrelationId: "c", ReplyTo: "r",
			Expiration: "600000", MessageId: "m", Timestamp: when, Type: "t", UserId: "guest", AppId: "a", Body: []byte{0, 1, 0xce},
		}
		for _, m := range []amqp.Publishing{sent, {}} {
			s.publish("", q, m)
			d := s.get(s.ch, q)
			s.see(describe(d.Headers))
			d.Acknowledger = nil
			s.see(fmt.Sprintf("%+v", d))
		}
	},
	"body sizes": func(s *session) {
		q := s.queue("q", nil)
		for _, size := range []int{0, 1, 131064, 131065, 3 << 20, 16 << 20} {
			body := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
			s.publish("", q, amqp.Publishing{Body: body})
			s.see(size, bytes.Equal(s.get(s.ch, q).Body, body))
		}
		s.try("one byte too many", publish("", q, amqp.Publishing{Body: make([]byte, 16<<20+1)}))
	},
	"refused messages": func(s *session) {
		q := s.queue("q", nil)
		for _, expiration := range []string{"soon", "-1", "1.5", "315360000001"} {
			s.try("expiration "+expiration, publish("", q, amqp.Publishing{Expiration: expiration}))
		}
		s.try("another's user id", publish("", q, amqp.Publishing{UserId: "mallory"}))
		s.try("immediate", func(ch *amqp.Channel) error { return ch.Publish("", q, false, true, text("m")) })
		s.try("one bad among good", inTurn(publish("", q, text("before")), publish(s.name("none"), "", text("bad")), publish("", q, text("after"))))
		s.settlesAt(q, 1)
		s.drain(q)
	},
	"pipelined confirms": func(s *session) {
		q, ch := s.queue("q", quorum), s.confirming()
		confirms := ch.NotifyPublish(make(chan amqp.Confirmation, 600))
		for i := range cap(confirms) {
			s.must(publish("", []string{q, q, "nowhere"}[i%3], text(fmt.Sprint(i)))(ch))
		}
		inOrder := true
		for i := range cap(confirms) {
			inOrder = await(s, confirms) == amqp.Confirmation{DeliveryTag: uint64(i + 1), Ack: true} && inOrder
		}
		s.see("all acked:", inOrder)
		s.settlesAt(q, 400)
	},
	"mandatory": func(s *session) {
		x := s.exchange("x", "direct", nil)
		q := s.queue("q", nil, x, "bound")
		returns := s.ch.NotifyReturn(make(chan amqp.Return, 1))
		for _, target := range [][2]string{{x, "bound"}, {x, "unbound"}, {"", q}, {"", s.name("none")}, {"", ""}} {
			confirm, err := s.ch.PublishWithDeferredConfirm(target[0], target[1], true, false, withHeaders("m", amqp.Table{"h": "v"}))
			s.must(err)
			await(s, confirm.Done())
			s.see(target, "acked:", confirm.Acked(), "returned before that:", len(returns))
			if len(returns) > 0 {
				s.see(fmt.Sprintf("%+v", <-returns))
			}
		}
	},
	"transactions": func(s *session) {
		q, tx := s.queue("q", nil), s.channel()
		s.must(inTurn((*amqp.Channel).Tx, publish("", q, text("rolled back")), (*amqp.Channel).TxRollback, publish("", q, text("1")), publish("", q, text("2")))(tx))
		s.settlesAt(q, 0)
		s.must(tx.TxCommit())
		s.settlesAt(q, 2)
		first, second := s.get(tx, q), s.get(tx, q)
		s.must(second.Ack(true))
		s.must(tx.TxRollback())
		s.settlesAt(q, 0)
		s.must(first.Ack(false))
		s.must(tx.TxCommit())
		s.must(second.Ack(false))
		s.must(tx.Close())
		s.seeDelivery(s.get(s.ch, q))
		s.drain(q)
	},
	"transaction errors": func(s *session) {
		confirm := func(ch *amqp.Channel) error { return ch.Confirm(false) }
		s.try("commit outside one", (*amqp.Channel).TxCommit)
		s.try("rollback outside one", (*amqp.Channel).TxRollback)
		s.try("confirms in one", inTurn((*amqp.Channel).Tx, confirm))
		s.try("one with confirms", inTurn(confirm, (*amqp.Channel).Tx))
		s.try("an empty one", inTurn((*amqp.Channel).Tx, (*amqp.Channel).TxCommit))
		full := s.queue("full", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
		s.send(full, "1")
		s.try("overflow", inTurn((*amqp.Channel).Tx, publish("", full, text("2")), (*amqp.Channel).TxCommit))
	},
	"direct reply-to": func(s *session) {
		q, requester := s.queue("q", nil), s.channelOn(s.dial())
		request := publish("", q, amqp.Publishing{ReplyTo: replyQueue, CorrelationId: "7"})
		s.try("no consumer", request)
		s.try("with acks", consume(replyQueue, false, false, nil))
		s.try("declare", findQueue(replyQueue))
		replies, err := requester.Consume(replyQueue, "r", true, false, false, false, nil)
		s.must(err)
		s.must(request(requester))
		address := s.get(s.ch, q).ReplyTo
		state := s.inspect(address)
		s.see(strings.HasPrefix(address, replyQueue+"."), state.Messages, state.Consumers)
		s.see(s.publish("", address, amqp.Publishing{CorrelationId: "7", Body: []byte("answer")}))
		d := await(s, replies)
		s.see(string(d.Body), d.CorrelationId, d.ConsumerTag, d.RoutingKey == address)
		s.must(requester.Cancel("r", false))
		s.try("declare after it left", findQueue(address))
		s.see(s.publish("", address, text("too late")))
	},
}

package workload

import (
	"cmp"
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/interop/history"
)

// deliveriesPerConnection is how often a worker closes cleanly, which is the only answer that its acks get.
const deliveriesPerConnection = 30

type amqpSession struct {
	*amqp.Channel
	conn   *amqp.Connection
	hangUp func()
}

// dialAMQP returns nil once ctx ends.
func (l *Load) dialAMQP(ctx context.Context) *amqpSession {
	for ctx.Err() == nil {
		// The server has only heartbeats to notice that a connection is half open.
		conn, err := amqp.DialConfig("amqp://"+cmp.Or(l.User, "guest")+":"+cmp.Or(l.Secret, "guest")+"@"+l.routed.AMQP,
			amqp.Config{Heartbeat: time.Second, Dial: amqp.DefaultDial(l.CallTimeout)})
		if err == nil {
			closeNow := func() { _ = conn.CloseDeadline(time.Now()) }
			stop := context.AfterFunc(ctx, closeNow)
			s := &amqpSession{conn: conn, hangUp: func() { stop(); closeNow() }}
			if s.Channel, err = conn.Channel(); err == nil {
				return s
			}
			s.hangUp()
		}
		l.rest(ctx)
	}
	return nil
}

// amqpSender never tries twice, as AMQP has no dedup key. A nack is no refusal: a failed commit gives one too.
func (l *Load) amqpSender() sender {
	var s *amqpSession
	var closed chan *amqp.Error
	return func(p parcel) history.Outcome {
		for s == nil {
			if s = l.dialAMQP(l.producing); s == nil {
				return history.Failed
			}
			if closed = s.NotifyClose(make(chan *amqp.Error, 1)); s.Confirm(false) != nil {
				s.hangUp()
				s = nil
			}
		}
		message := amqp.Publishing{Headers: amqp.Table{"waybill-key": p.key}, Body: p.body}
		if p.spoiled {
			message.Expiration = "never"
		}
		if confirmation, err := s.PublishWithDeferredConfirm(p.topic, p.kind, false, false, message); err == nil && confirmation.Wait() {
			return history.Done
		}
		s.hangUp()
		s = nil
		if err := <-closed; err != nil && err.Code == amqp.PreconditionFailed {
			return history.Failed
		}
		return history.Unknown
	}
}

func (l *Load) workAMQP() {
	for s := l.dialAMQP(l.consuming); s != nil; s = l.dialAMQP(l.consuming) {
		l.consumeAMQP(s)
		s.hangUp()
	}
}

func (l *Load) consumeAMQP(s *amqpSession) {
	asked := l.Now()
	if s.Qos(8, 0, false) != nil {
		return
	}
	deliveries, err := s.Consume(amqpQueue, "", false, false, false, false, amqp.Table{"x-idempotency-key": true})
	if err != nil {
		return
	}
	var acks []*history.Ack
	for d := range deliveries {
		key, _ := d.Headers["waybill-idempotency-key"].(string)
		got := l.Receive(history.Delivery{Subscription: amqpQueue, Body: nameOf(d.Body), IdempotencyKey: key, Asked: asked})
		if l.fumbles() {
			err = d.Reject(true)
		} else {
			acks, err = append(acks, l.ack(got)), d.Ack(false)
		}
		if err != nil || len(acks) == deliveriesPerConnection {
			break
		}
	}
	// The library also reports success if the connection closes under it without an error of its own.
	broken := s.conn.NotifyClose(make(chan *amqp.Error, 1))
	if err == nil && s.conn.Close() == nil && <-broken == nil && l.consuming.Err() == nil {
		for _, ack := range acks {
			l.End(&ack.Span, history.Done)
		}
	}
}

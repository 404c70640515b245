package amqp

import (
	"crypto/rand"
	"strings"

	"waybill/internal/broker/delivery"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

// Direct reply-to hands an RPC's answer straight to the channel that asked. Nothing is stored, so
// an answer whose requester has gone, or has stopped reading, is dropped.
const (
	replyQueue  = "amq.rabbitmq.reply-to"
	replyPrefix = replyQueue + "."

	replyBacklogBytes = 32 << 20
)

func isReplyAddress(name string) bool {
	return name == replyQueue || strings.HasPrefix(name, replyPrefix)
}

func (k *consumer) prepareReplies() (start func(), err error) {
	ch := k.channel
	if !k.noAck {
		return nil, preconditionFailed.because("reply consumer cannot acknowledge")
	}
	if ch.replyConsumer != nil {
		return nil, preconditionFailed.because("reply consumer already set")
	}
	routes := &ch.conn.server.replyRoutes
	k.Queue = replyPrefix + rand.Text()
	k.stop = func() {
		routes.Delete(k.Queue)
		ch.replyConsumer = nil
	}
	return func() {
		routes.Store(k.Queue, k)
		ch.replyConsumer = k
	}, nil
}

func (c *connection) requester(address string) *consumer {
	if k, live := c.server.replyRoutes.Load(address); live && k.(*consumer).channel.conn.ns == c.ns {
		return k.(*consumer)
	}
	return nil
}

// replyDepth answers a declaration, by which a responder asks whether its requester is still there.
func (c *connection) replyDepth(address string) (rabbit.Depth, error) {
	if address != replyQueue && c.requester(address) == nil {
		return rabbit.Depth{}, c.topology.QueueNamed(address).Missing()
	}
	return rabbit.Depth{Consumers: 1}, nil
}

func (c *connection) sendReply(m *message) {
	k := c.requester(m.Type)
	if k == nil {
		return
	}
	ch := k.channel
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.consumers[k.tag] != k {
		return
	}
	ch.conn.out.deliver(func(w *wire.Writer) {
		if ch.conn.out.spooledBytes+len(w.Bytes) < replyBacklogBytes {
			k.write(w, &delivery.Delivery{Event: &m.Event})
		}
	})
}

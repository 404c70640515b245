package amqp

import (
	"context"
	"errors"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/base/wait"
	"waybill/internal/broker/quotas"
	"waybill/internal/protocol/amqp/wire"
)

// A quota blocks a connection by leaving its publishes in the batch. It is still read until the batch
// is full, so that its consumers' acks get through. They are the only way to make room.

// throttle is a connection's standing with the quotas.
type throttle struct {
	// blocked is set from the first refusal until nothing waits.
	blocked bool
	// overtaken is set once an ack has passed a publish that waits. That may be the ack's result, so
	// it is then stored even if the connection ends first.
	overtaken bool
	// admitted lets the next batch past. It is one large message, which waited before it was given memory.
	admitted bool
}

// passesPublishes holds the commands of a consumer, which do not wait behind what a quota holds back.
var passesPublishes = map[wire.Method]bool{
	wire.BasicQos: true, wire.BasicConsume: true, wire.BasicCancel: true, wire.BasicCancelOK: true,
	wire.BasicGet: true, wire.BasicRecover: true, wire.BasicRecoverAsync: true,
}

// counted is the connection as the quota of connections sees it. An operator of the whole server is never counted.
func (c *connection) counted() *connections.Connection {
	if c.user.Namespace == auth.AllNamespaces && !c.server.config.Users.Open() {
		return nil
	}
	return c.listed
}

// countAgainstQuota is for a login. It can refuse only a user who may publish and not consume. Any other
// may have come to consume, and is counted from their first publish.
func (c *connection) countAgainstQuota() error {
	if !c.user.MaySome(auth.Publish, auth.Topic, auth.Subscription) || c.user.MaySome(auth.Consume, auth.Subscription) {
		return nil
	}
	if refusal, refused := errors.AsType[*quotas.Refusal](c.ns.Quotas.Connect(c.counted())); refused {
		return asException(notAllowed.because("access to vhost '%s' refused for user '%s': connection limit (%d) is reached",
			c.vhost, c.user.Name, refusal.Limit), wire.ConnectionOpen)
	}
	return nil
}

// flush hands the whole batch to the broker. While a quota holds it back, the connection is not read.
// An error ends the connection.
func (c *connection) flush() error {
	for {
		if err := c.flushWhatFits(); err != nil || len(c.batch.messages) == 0 {
			return err
		}
		// Nothing holds a share while it waits for something other than the server.
		c.share.Release()
		if wait.Sleep(c.ctx, blockedPollInterval) {
			continue
		}
		if c.throttle.overtaken {
			return c.flushFirst(len(c.batch.messages))
		}
		return context.Cause(c.ctx)
	}
}

// flushWhatFits hands over all the acks, and the publishes that the quotas have room for.
func (c *connection) flushWhatFits() error {
	b, t := &c.batch, &c.throttle
	if len(b.messages) == 0 || !t.blocked && !c.ns.Quotas.MayHoldBack(c.counted()) {
		return c.flushFirst(len(b.messages))
	}
	for {
		count, refusal := c.countWhatFits()
		t.admitted, t.overtaken = false, count < len(b.messages) && (t.overtaken || len(b.acks) > 0)
		if err := c.flushFirst(count); err != nil || refusal != nil || len(b.messages) == 0 {
			c.noteQuota(refusal)
			return err
		}
	}
}

// countWhatFits counts the leading messages that use up the room, which is one at least unless it refuses.
func (c *connection) countWhatFits() (count int, refusal error) {
	messages := c.batch.messages
	if c.throttle.admitted {
		return len(messages), nil
	}
	room, refusal := c.ns.Quotas.RoomFor(c.counted(), c.throttle.blocked)
	for ; refusal == nil && count < len(messages) && room >= 0; count++ {
		room -= int64(messages[count].Size())
	}
	return count, refusal
}

// flushAheadOf clears the way for a command.
func (c *connection) flushAheadOf(method wire.Method) error {
	if passesPublishes[method] {
		return c.flushWhatFits()
	}
	return c.flush()
}

// awaitQuota holds the connection, unread, until it may publish what cannot be split.
func (c *connection) awaitQuota() error {
	for {
		_, refusal := c.ns.Quotas.RoomFor(c.counted(), c.throttle.blocked)
		if c.noteQuota(refusal); refusal == nil {
			return nil
		}
		if !wait.Sleep(c.ctx, blockedPollInterval) {
			return context.Cause(c.ctx)
		}
	}
}

// noteQuota takes the quotas' latest answer. A nil refusal unblocks the connection.
func (c *connection) noteQuota(refusal error) {
	c.throttle.blocked = refusal != nil
	c.showBlocked(refusal)
}

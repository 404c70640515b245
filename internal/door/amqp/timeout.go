package amqp

import (
	"cmp"
	"maps"
	"time"

	"waybill/internal/core/ledger"
	"waybill/internal/protocol/amqp/wire"
)

// A delivery that is not acknowledged in time closes its channel. The lease cannot simply run out,
// because AMQP has no way to tell a client that one delivery is no longer its own.
//
// Each channel has one timer, and an ack does not touch it. When it finds a delivery overdue it
// interrupts the goroutine that reads, which alone may close a channel.
const (
	argConsumerTimeout  = "x-consumer-timeout"
	noteConsumerTimeout = notePrefix + argConsumerTimeout

	// minTimeoutCheck spaces the looks through a channel's unacknowledged deliveries.
	minTimeoutCheck = 100 * time.Millisecond
)

var timedOut = ledger.Outcome{Action: ledger.Nack, Class: ledger.Timeout}

// givenTimeout is zero unless the arguments hold a timeout. Like RabbitMQ, it refuses no value.
func (t topology) givenTimeout(given wire.Table, r resource) time.Duration {
	v, set := lookUp(given, argConsumerTimeout)
	if !set {
		return 0
	}
	timeout, err := millisecondsFrom(1)(v)
	if err != nil {
		t.ns.operator.Logger.Warn(argConsumerTimeout+" is ignored", "namespace", t.ns.Name(), "queue", r.name, "error", err)
	}
	return timeout
}

// adoptTimeout gives a queue that exists the timeout of a repeated declaration. A user who may not
// change the queue is not refused for it, since any user may declare what exists.
func (t topology) adoptTimeout(notes *map[string]string, wanted *queueSettings) {
	timeout := wanted.Notes[noteConsumerTimeout]
	if timeout == "" || t.user.Require(roleToChange(&wanted.Subscription)) != nil {
		return
	}
	adopted := map[string]string{}
	maps.Copy(adopted, *notes)
	adopted[noteConsumerTimeout], *notes = timeout, adopted
}

// consumerTimeout is the queue's, or else the server's. Zero is none.
func (c *connection) consumerTimeout(q *queue) time.Duration {
	own, _ := time.ParseDuration(cmp.Or(q.Notes[noteConsumerTimeout], "0"))
	return cmp.Or(own, c.server.config.ConsumerTimeout)
}

// age is the clock of a connection's leases.
func (c *connection) age() time.Duration { return time.Since(c.openedAt) }

// watch has the timer run no later than due, unless that is zero. It needs the channel's lock.
func (ch *channel) watch(due time.Duration) {
	if due == 0 || ch.checkAt != 0 && ch.checkAt <= due {
		return
	}
	ch.checkAt = due
	if wait := max(due-ch.conn.age(), minTimeoutCheck); ch.timer == nil {
		ch.timer = time.AfterFunc(wait, ch.checkTimeouts)
	} else {
		ch.timer.Reset(wait)
	}
}

// stopWatching lets go of a channel that has ended, which its timer would keep in memory.
func (ch *channel) stopWatching() {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.timer != nil {
		ch.timer.Stop()
	}
}

func (ch *channel) checkTimeouts() {
	c := ch.conn
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.checkAt = 0
	if due := ch.unacked.firstDue(); due == 0 || due > c.age() {
		ch.watch(due)
		return
	}
	// The reader takes the lock after it clears the flag, so it cannot meet this deadline later
	// and mistake it for missed heartbeats.
	c.hasOverdue.Store(true)
	_ = c.socket.SetReadDeadline(time.Now())
}

// closeOverdueChannels also sets the timers of the others again, since the delivery that stopped
// one may have been acknowledged at the last moment.
func (c *connection) closeOverdueChannels() error {
	for _, ch := range c.open {
		ch.mu.Lock()
		overdue := ch.unacked.dueBy(c.age())
		ch.watch(ch.unacked.firstDue())
		ch.mu.Unlock()
		if len(overdue) > 0 {
			if err := ch.timeOut(overdue); err != nil {
				return err
			}
		}
	}
	return nil
}

func (ch *channel) timeOut(overdue []lease) error {
	c, from := ch.conn, overdue[0].from
	c.log().Warn("a delivery was not acknowledged in time", "queue", from.queue, "timeout", from.timeout)
	ch.stopConsumers()
	ch.mu.Lock()
	for _, l := range overdue {
		ch.unacked.take(nil, l.tag, false)
	}
	ch.mu.Unlock()
	if err := c.settle(overdue, timedOut); err != nil {
		return err
	}
	return ch.fail(asException(preconditionFailed.because(
		"delivery acknowledgement on channel %d timed out. Timeout value used: %d ms", ch.id, from.timeout.Milliseconds()), 0))
}

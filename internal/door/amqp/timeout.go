package amqp

import (
	"time"

	"waybill/internal/core/ledger"
)

// A delivery that is not acknowledged in time closes its channel. The lease cannot simply run out,
// because AMQP has no way to tell a client that one delivery is no longer its own.
//
// Each channel has one timer, and an ack does not touch it. When it finds a delivery overdue it
// interrupts the goroutine that reads, which alone may close a channel.

// minTimeoutCheck spaces the looks through a channel's unacknowledged deliveries.
const minTimeoutCheck = 100 * time.Millisecond

var timedOut = ledger.Outcome{Action: ledger.Nack, Class: ledger.Timeout}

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
	c.log().Warn("a delivery was not acknowledged in time", "queue", from.Queue, "timeout", from.timeout)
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

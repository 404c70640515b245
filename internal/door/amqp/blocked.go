package amqp

import (
	"context"
	"errors"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/protocol/amqp/wire"
)

// blockedPollInterval is how often a blocked connection looks at the disk or the quota again.
const blockedPollInterval = 50 * time.Millisecond

var errLowOnDisk = errors.New("low on disk")

// showBlocked tells the client of a change. A nil reason unblocks it.
func (c *connection) showBlocked(reason error) {
	switch blocked := reason != nil; {
	case c.blocked.Swap(blocked) == blocked, !c.wantsBlocked:
	case blocked:
		c.out.answer(func(w *wire.Writer) { w.Method(0, wire.ConnectionBlocked).ShortString(reason.Error()).End() })
	default:
		c.out.answer(func(w *wire.Writer) { w.Method(0, wire.ConnectionUnblocked).End() })
	}
}

// awaitDisk holds a publishing connection, unread, until the disk has room.
func (c *connection) awaitDisk() error {
	c.showBlocked(errLowOnDisk)
	for short := true; short; short = c.ns.DiskShort() {
		if !wait.Sleep(c.ctx, blockedPollInterval) {
			c.blocked.Store(false)
			return context.Cause(c.ctx)
		}
	}
	c.showBlocked(nil)
	return nil
}

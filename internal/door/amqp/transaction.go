package amqp

import (
	"waybill/internal/broker"
	"waybill/internal/door/amqp/wire"
)

// transaction holds a channel's publishes and acknowledgements until it commits.
type transaction struct {
	messages    []message
	settlements []settlement
	heldBytes   int
}

type settlement struct {
	leases  []lease
	outcome broker.Outcome
}

var errNotTransactional = preconditionFailed.because("channel is not transactional")

func (tx *transaction) addMessage(c *connection, m *message) error {
	size := m.footprint()
	tx.messages = append(tx.messages, *m)
	tx.heldBytes += size
	return c.hold(size)
}

func (ch *channel) selectTx(*wire.Decoder) error {
	if ch.confirming {
		return preconditionFailed.because("cannot switch from confirm to tx mode")
	}
	if ch.tx == nil {
		ch.tx = &transaction{}
	}
	ch.reply(wire.TxSelectOK, false)
	return nil
}

func (ch *channel) commitTx(*wire.Decoder) error {
	c, tx := ch.conn, ch.tx
	if tx == nil {
		return errNotTransactional
	}
	fates, _, err := c.store(tx.messages)
	if err != nil {
		return err
	}
	for _, s := range tx.settlements {
		if err := c.settle(s.leases, s.outcome); err != nil {
			return err
		}
	}
	tx.settlements = nil
	ch.abandonTx()
	if err := c.awaitLastCommit(); err != nil {
		return err
	}
	for _, f := range fates {
		if f.refused {
			return preconditionFailed.because("partial tx completion")
		}
	}
	ch.reply(wire.TxCommitOK, false)
	return nil
}

func (ch *channel) rollbackTx(*wire.Decoder) error {
	if ch.tx == nil {
		return errNotTransactional
	}
	ch.abandonTx()
	ch.reply(wire.TxRollbackOK, false)
	return nil
}

// abandonTx starts a new transaction. What the old one acknowledged is unacknowledged again.
func (ch *channel) abandonTx() {
	tx := ch.tx
	if tx == nil {
		return
	}
	var leases []lease
	for _, s := range tx.settlements {
		leases = append(leases, s.leases...)
	}
	ch.mu.Lock()
	ch.unacked.restore(leases)
	if len(leases) > 0 {
		ch.watch(ch.unacked.firstDue())
	}
	ch.mu.Unlock()
	ch.conn.heldBytes -= tx.heldBytes
	*tx = transaction{}
}

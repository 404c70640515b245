package amqp

import (
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/amqp/wire"
)

// transaction holds a channel's publishes and acknowledgements until it commits.
type transaction struct {
	messages    []message
	settlements []settlement
	heldBytes   int
}

type settlement struct {
	leases  []lease
	outcome ledger.Outcome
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
	var settlements []delivery.Settlement
	var streamed []lease
	for _, s := range tx.settlements {
		for _, l := range s.leases {
			if l.from.window != nil {
				streamed = append(streamed, l)
			} else {
				settlements = append(settlements, delivery.Settlement{Subscription: l.from.queue, Outcome: s.outcome, Receipts: []delivery.Receipt{l.receipt}})
			}
		}
	}
	fates, _, err := c.store(tx.messages, settlements...)
	if err == nil {
		err = c.settle(streamed, acked)
	}
	if err != nil {
		return err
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

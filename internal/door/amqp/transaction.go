package amqp

import (
	"slices"

	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/amqp/wire"
)

// transaction holds a channel's publishes and acknowledgements until it commits.
type transaction struct {
	messages    []message
	settlements []delivery.Settlement
	// leases are all that it acknowledges. Those of streams have no settlement.
	leases    []lease
	heldBytes int
}

var errNotTransactional = preconditionFailed.because("channel is not transactional")

func (tx *transaction) addMessage(c *connection, m *message) error {
	size := m.footprint()
	tx.messages = append(tx.messages, *m)
	tx.heldBytes += size
	return c.hold(size)
}

func (tx *transaction) settle(leases []lease, outcome ledger.Outcome) {
	tx.leases = append(tx.leases, leases...)
	for _, l := range leases {
		if l.from.window == nil {
			tx.settlements = append(tx.settlements, delivery.Settlement{Subscription: l.from.Queue, Outcome: l.from.outcome(outcome), Receipts: []delivery.Receipt{l.receipt}})
		}
	}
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
	if len(tx.messages) > 0 {
		if err := c.awaitQuota(); err != nil {
			return err
		}
	}
	fates, _, err := c.store(tx.messages, tx.settlements...)
	if err != nil {
		return err
	}
	c.madeDeadLetters = c.madeDeadLetters || slices.ContainsFunc(tx.settlements, func(s delivery.Settlement) bool { return s.Outcome.Action == ledger.Nack })
	for _, l := range tx.leases {
		if l.from.window != nil {
			l.from.window.Release(1)
		}
	}
	tx.leases = nil
	ch.abandonTx()
	if err := c.awaitLastCommit(); err != nil {
		return err
	}
	if slices.ContainsFunc(fates, func(f fate) bool { return f.refused }) {
		return preconditionFailed.because("partial tx completion")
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
	if len(tx.leases) > 0 {
		ch.mu.Lock()
		ch.unacked.restore(tx.leases)
		ch.watch(ch.unacked.firstDue())
		ch.mu.Unlock()
	}
	ch.conn.heldBytes -= tx.heldBytes
	*tx = transaction{}
}

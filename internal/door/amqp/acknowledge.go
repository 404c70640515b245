package amqp

import (
	"errors"

	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

// abandoned is the outcome of what a channel holds when it ends. A worker is not to blame when it
// is the server that stops.
func (c *connection) abandoned() ledger.Outcome {
	return ledger.Outcome{Action: ledger.Nack, Class: ledger.WorkerLost, Uncharged: c.server.running.Err() != nil}
}

// acknowledge runs basic.ack, basic.nack and basic.reject.
func (ch *channel) acknowledge(method wire.Method, d *wire.Decoder) error {
	c := ch.conn
	tag := d.LongLong()
	var multiple, requeue bool
	if method == wire.BasicReject {
		d.Flags(&requeue)
	} else {
		d.Flags(&multiple, &requeue)
	}
	err := d.End()
	if err != nil {
		return err
	}
	if method == wire.BasicAck && ch.tx == nil {
		c.batch.acks, err = ch.takeLeases(c.batch.acks, tag, multiple)
		return err
	}
	outcome := rabbit.Refused
	if method == wire.BasicAck {
		outcome = rabbit.Acked
	} else if requeue {
		outcome = rabbit.Requeued
	}
	if err := c.flushWhatFits(); err != nil {
		return err
	}
	leases, err := ch.takeLeases(nil, tag, multiple)
	if err != nil {
		return err
	}
	if ch.tx != nil {
		ch.tx.settle(leases, outcome)
		return nil
	}
	return c.settle(leases, outcome)
}

func (ch *channel) takeLeases(taken []lease, tag uint64, multiple bool) ([]lease, error) {
	ch.mu.Lock()
	taken, known := ch.unacked.take(taken, tag, multiple)
	ch.mu.Unlock()
	if !known {
		return taken, preconditionFailed.because("unknown delivery tag %d", tag)
	}
	return taken, nil
}

// settle reports one outcome for leases, in one call for each run from the same queue. A lease
// whose queue has been deleted or purged is no error.
func (c *connection) settle(leases []lease, outcome ledger.Outcome) error {
	c.madeDeadLetters = c.madeDeadLetters || len(leases) > 0 && outcome.Action == ledger.Nack
	for len(leases) > 0 {
		from, receipts := leases[0].from, c.batch.receipts[:0]
		for len(leases) > 0 && leases[0].from == from && len(receipts) < delivery.MaxReceive {
			receipts, leases = append(receipts, leases[0].receipt), leases[1:]
		}
		c.batch.receipts = receipts
		if from.window != nil {
			from.window.Release(int64(len(receipts)))
			continue
		}
		_, commit, err := c.ns.Workers.BeginSettle(c.lasting, from.Queue, from.outcome(outcome), receipts...)
		if err := rabbit.UnlessNotFound(err); err != nil {
			return err
		}
		if commit != nil {
			c.lastCommit = commit
		}
	}
	return nil
}

// outcome is o as this queue takes it.
func (s *source) outcome(o ledger.Outcome) ledger.Outcome {
	o.ShedFirst = s.shedsFirst
	return o
}

// finishForwards lets the next command find the connection's dead letters where they go, and keeps
// it from deleting their queue before they have left.
func (c *connection) finishForwards() error {
	if !c.madeDeadLetters {
		return nil
	}
	c.madeDeadLetters = false
	err := c.ns.Workers.FinishForwards(c.lasting)
	if errors.Is(err, errs.ErrDamaged) {
		// It may be another client's, and the background work reports it.
		return nil
	}
	return err
}

func (ch *channel) requeueAll(outcome ledger.Outcome) error {
	leases, err := ch.takeLeases(nil, 0, true)
	if err != nil {
		return err
	}
	return ch.conn.settle(leases, outcome)
}

func (ch *channel) recover(d *wire.Decoder) error {
	requeue := d.Flag()
	if err := d.End(); err != nil {
		return err
	}
	if !requeue {
		return notImplemented.because("requeue=false")
	}
	return ch.requeueAll(rabbit.Requeued)
}

func (ch *channel) recoverAndAnswer(d *wire.Decoder) error {
	return ch.replyUnless(ch.recover(d), wire.BasicRecoverOK, false)
}

package amqp

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"waybill/internal/access/connections"
	"waybill/internal/broker/delivery"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

// channel is an open AMQP channel. The fields above mu belong to the goroutine that reads.
type channel struct {
	conn *connection
	id   uint16
	// closing is set from the server's close until the client's answer.
	closing bool
	// lastQueue is what an empty queue name stands for.
	lastQueue string

	incoming incoming
	// confirming counts publishes in published, which are the tags of their confirms.
	confirming bool
	published  uint64
	tx         *transaction

	// prefetch is for each consumer started from now on, and sharedPrefetch, which is the limit of
	// credit, for all of them together.
	prefetch, sharedPrefetch int
	credit                   *delivery.Credit
	// replyConsumer is the consumer of direct replies, if any.
	replyConsumer *consumer

	mu        sync.Mutex
	consumers map[string]*consumer
	// While deleting, cancelled collects the tags of the consumers whose queues have gone.
	deleting  bool
	cancelled []string
	// lastTag is that of the latest delivery. Tags go out in order, so it is raised and the
	// delivery written under one hold of mu.
	lastTag uint64
	unacked unacked
	// timer looks for overdue deliveries at checkAt, unless that is zero.
	timer   *time.Timer
	checkAt time.Duration
	modes   connections.ChannelModes
}

func newChannel(c *connection, id uint16) *channel {
	return &channel{conn: c, id: id, credit: c.ns.Workers.NewCredit(), consumers: map[string]*consumer{}}
}

// commands are the methods that must see the effect of everything the client sent before them.
var commands = map[wire.Method]func(*channel, *wire.Decoder) error{
	wire.ChannelOpen:       (*channel).reopen,
	wire.ChannelClose:      (*channel).close,
	wire.ChannelFlow:       (*channel).flow,
	wire.AccessRequest:     (*channel).requestAccess,
	wire.ExchangeDeclare:   (*channel).declareExchange,
	wire.ExchangeDelete:    (*channel).deleteExchange,
	wire.ExchangeBind:      bindCommand(rabbit.BindingSpec{}, wire.ExchangeBindOK),
	wire.ExchangeUnbind:    bindCommand(rabbit.BindingSpec{Unbind: true}, wire.ExchangeUnbindOK),
	wire.QueueDeclare:      (*channel).declareQueue,
	wire.QueueBind:         bindCommand(rabbit.BindingSpec{ToQueue: true}, wire.QueueBindOK),
	wire.QueueUnbind:       bindCommand(rabbit.BindingSpec{ToQueue: true, Unbind: true}, wire.QueueUnbindOK),
	wire.QueuePurge:        (*channel).purgeQueue,
	wire.QueueDelete:       (*channel).deleteQueue,
	wire.BasicQos:          (*channel).setPrefetch,
	wire.BasicConsume:      (*channel).consume,
	wire.BasicCancel:       (*channel).cancel,
	wire.BasicCancelOK:     func(*channel, *wire.Decoder) error { return nil },
	wire.BasicGet:          (*channel).get,
	wire.BasicRecover:      (*channel).recoverAndAnswer,
	wire.BasicRecoverAsync: (*channel).recover,
	wire.ConfirmSelect:     (*channel).selectConfirms,
	wire.TxSelect:          (*channel).selectTx,
	wire.TxCommit:          (*channel).commitTx,
	wire.TxRollback:        (*channel).rollbackTx,
}

// Methods lists all that a client may send on a channel.
func Methods() []wire.Method {
	return append(slices.Collect(maps.Keys(commands)), wire.BasicPublish, wire.BasicAck, wire.BasicNack, wire.BasicReject)
}

func (ch *channel) command(method wire.Method, d *wire.Decoder) error {
	switch {
	case ch.closing:
		switch method {
		case wire.ChannelClose:
			ch.reply(wire.ChannelCloseOK, false)
		case wire.ChannelCloseOK:
			delete(ch.conn.open, ch.id)
		}
		return nil
	case ch.incoming.stage != awaitingMethod:
		return asException(unexpectedFrame.because("expected the content of a publish, got method %v instead", method), wire.BasicPublish)
	case method == wire.BasicPublish:
		return ch.beginPublish(d)
	case method == wire.BasicAck, method == wire.BasicNack, method == wire.BasicReject:
		return ch.acknowledge(method, d)
	}
	run, known := commands[method]
	if !known {
		return commandInvalid.because("unknown or unexpected method %v", method)
	}
	if err := ch.conn.flushAheadOf(method); err != nil {
		return err
	}
	if err := ch.conn.finishForwards(); err != nil {
		return err
	}
	// One small command can have a large answer, so a buffer full of them is not run blindly.
	if err := ch.conn.out.awaitAnswerRoom(ch.conn.ctx); err != nil {
		return err
	}
	defer ch.showModes()
	return run(ch, d)
}

// reply sends a method that has no fields, unless the client asked for no answer.
func (ch *channel) reply(method wire.Method, noWait bool) {
	ch.replyWith(method, noWait, func(*wire.Writer) {})
}

func (ch *channel) replyWith(method wire.Method, noWait bool, fields func(*wire.Writer)) {
	if noWait {
		return
	}
	ch.conn.out.answer(func(w *wire.Writer) {
		fields(w.Method(ch.id, method))
		w.End()
	})
}

func (ch *channel) reopen(*wire.Decoder) error {
	return channelError.because("second 'channel.open' seen")
}

func (ch *channel) close(*wire.Decoder) error {
	if err := ch.quiesce(); err != nil {
		return err
	}
	delete(ch.conn.open, ch.id)
	ch.reply(wire.ChannelCloseOK, false)
	return nil
}

// fail closes the channel from this side. Its own error ends the connection.
func (ch *channel) fail(e exception) error {
	ch.conn.log().Info("channel closed", "channel", ch.id, "error", e)
	if err := errors.Join(ch.conn.flush(), ch.quiesce()); err != nil {
		return err
	}
	ch.closing = true
	ch.conn.out.answer(func(w *wire.Writer) { e.write(w, ch.id, wire.ChannelClose) })
	return nil
}

// quiesce sends the confirms that are owed and releases the channel. Nothing more is written on
// it afterwards, which matters because the client may open its number again.
func (ch *channel) quiesce() error {
	if ch.confirming {
		ch.conn.confirmer.drain()
	}
	ch.stopConsumers()
	return ch.release()
}

// release drops what is half done and requeues what is unacknowledged.
func (ch *channel) release() error {
	ch.conn.shown.Delete(ch)
	ch.dropIncoming()
	ch.abandonTx()
	defer ch.stopWatching()
	return ch.requeueAll(ch.conn.abandoned())
}

func (ch *channel) flow(d *wire.Decoder) error {
	active := d.Flag()
	if err := d.End(); err != nil {
		return err
	}
	if !active {
		return notImplemented.because("active=false")
	}
	ch.replyWith(wire.ChannelFlowOK, false, func(w *wire.Writer) { w.Flags(true) })
	return nil
}

// requestAccess answers the ticket request of AMQP 0-8, which some clients still send.
func (ch *channel) requestAccess(*wire.Decoder) error {
	ch.replyWith(wire.AccessRequestOK, false, func(w *wire.Writer) { w.Short(1) })
	return nil
}

package amqp

import (
	"cmp"
	"crypto/rand"
	"math"
	"strings"

	"waybill/internal/broker/delivery"
	"waybill/internal/protocol/amqp/wire"
)

// This file decodes the methods that shape exchanges, queues and bindings. Their rules are topology's.

var lineBreaks = strings.NewReplacer("\r", "", "\n", "")

// readName reads an exchange's or a queue's name, from which RabbitMQ drops line breaks.
func readName(d *wire.Decoder) string { return lineBreaks.Replace(d.ShortString()) }

// readFirstName skips the unused ticket with which most methods begin.
func readFirstName(d *wire.Decoder) string {
	d.Short()
	return readName(d)
}

// finishQueueMethod ends the decoding, and fills in an empty name with the latest queue declared.
func (ch *channel) finishQueueMethod(d *wire.Decoder, name *string) error {
	if err := d.End(); err != nil || *name != "" {
		return err
	}
	if *name = ch.lastQueue; *name == "" {
		return notFound.because("no previously declared queue")
	}
	return nil
}

func count32(n int64) uint32 { return uint32(min(n, math.MaxUint32)) }

func (ch *channel) declareExchange(d *wire.Decoder) error {
	spec := exchangeSpec{name: readFirstName(d), kind: d.ShortString()}
	var passive, noWait bool
	d.Flags(&passive, &spec.durable, &spec.autoDelete, &spec.internal, &noWait)
	spec.arguments = d.Table()
	err := d.End()
	if err != nil {
		return err
	}
	if passive {
		err = ch.conn.topology.inspectExchange(ch.conn.lasting, spec.name)
	} else {
		err = ch.conn.topology.declareExchange(ch.conn.lasting, spec)
	}
	return ch.replyUnless(err, wire.ExchangeDeclareOK, noWait)
}

func (ch *channel) replyUnless(err error, method wire.Method, noWait bool) error {
	if err == nil {
		ch.reply(method, noWait)
	}
	return err
}

func (ch *channel) deleteExchange(d *wire.Decoder) error {
	name := readFirstName(d)
	var ifUnused, noWait bool
	d.Flags(&ifUnused, &noWait)
	if err := d.End(); err != nil {
		return err
	}
	return ch.replyUnless(ch.conn.topology.deleteExchange(ch.conn.lasting, name, ifUnused), wire.ExchangeDeleteOK, noWait)
}

// bindCommand is one of the four methods that bind or unbind, which kind tells apart.
func bindCommand(kind bindingSpec, answer wire.Method) func(*channel, *wire.Decoder) error {
	return func(ch *channel, d *wire.Decoder) error {
		spec := kind
		spec.destination, spec.source, spec.key = readFirstName(d), readName(d), d.ShortString()
		var noWait bool
		if answer != wire.QueueUnbindOK {
			d.Flags(&noWait)
		}
		spec.arguments = d.Table()
		err := d.End()
		if spec.toQueue && spec.destination == "" {
			// An empty key beside an empty name is the latest queue's name too.
			spec.key, err = cmp.Or(spec.key, ch.lastQueue), ch.finishQueueMethod(d, &spec.destination)
		}
		if err != nil {
			return err
		}
		if err = ch.conn.topology.bind(ch.conn.lasting, spec); spec.unbind {
			err = unlessNotFound(err)
		}
		return ch.replyUnless(err, answer, noWait)
	}
}

func (ch *channel) declareQueue(d *wire.Decoder) error {
	c := ch.conn
	spec := queueSpec{name: readFirstName(d)}
	var passive, noWait bool
	d.Flags(&passive, &spec.durable, &spec.exclusive, &spec.autoDelete, &noWait)
	spec.arguments = d.Table()
	err := d.End()
	if err != nil {
		return err
	}
	var depth queueDepth
	switch {
	case isReplyAddress(spec.name):
		depth, err = c.replyDepth(spec.name)
	case passive:
		if err = ch.finishQueueMethod(d, &spec.name); err == nil {
			depth, err = c.topology.inspectQueue(c.lasting, spec.name)
		}
	default:
		if spec.name == "" {
			spec.name, spec.serverNamed = "amq.gen-"+rand.Text(), true
		}
		if depth, err = c.topology.declareQueue(c.lasting, spec); err == nil && spec.exclusive {
			c.own(spec.name)
		}
	}
	if err != nil {
		return err
	}
	ch.lastQueue = spec.name
	ch.replyWith(wire.QueueDeclareOK, noWait, func(w *wire.Writer) {
		w.ShortString(spec.name).Long(count32(depth.ready)).Long(uint32(depth.consumers))
	})
	return nil
}

func (ch *channel) purgeQueue(d *wire.Decoder) error {
	name := readFirstName(d)
	noWait := d.Flag()
	if err := ch.finishQueueMethod(d, &name); err != nil {
		return err
	}
	purged, err := ch.conn.topology.purgeQueue(ch.conn.lasting, name)
	if err == nil {
		ch.replyWith(wire.QueuePurgeOK, noWait, func(w *wire.Writer) { w.Long(count32(purged)) })
	}
	return err
}

func (ch *channel) deleteQueue(d *wire.Decoder) error {
	name := readFirstName(d)
	var guard delivery.DeleteGuard
	var noWait bool
	d.Flags(&guard.IfUnused, &guard.IfEmpty, &noWait)
	if err := ch.finishQueueMethod(d, &name); err != nil {
		return err
	}
	dropped, err := ch.conn.topology.deleteQueue(ch.conn.lasting, name, guard)
	if err = unlessNotFound(err); err == nil {
		delete(ch.conn.exclusiveQueues, name)
		ch.replyWith(wire.QueueDeleteOK, noWait, func(w *wire.Writer) { w.Long(count32(dropped)) })
	}
	return err
}

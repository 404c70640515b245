package amqp

import (
	"cmp"
	"crypto/rand"
	"math"
	"strings"

	"waybill/internal/broker/delivery"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

// This file decodes the methods that shape exchanges, queues and bindings. Their rules are in the package rabbit.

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
	spec := rabbit.ExchangeSpec{Name: readFirstName(d), Type: d.ShortString()}
	var passive, noWait bool
	d.Flags(&passive, &spec.Durable, &spec.AutoDelete, &spec.Internal, &noWait)
	spec.Arguments = d.Table()
	err := d.End()
	if err != nil {
		return err
	}
	if passive {
		err = ch.conn.topology.InspectExchange(ch.conn.lasting, spec.Name)
	} else {
		_, err = ch.conn.topology.DeclareExchange(ch.conn.lasting, spec)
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
	return ch.replyUnless(rabbit.UnlessNotFound(ch.conn.topology.DeleteExchange(ch.conn.lasting, name, ifUnused)), wire.ExchangeDeleteOK, noWait)
}

// bindCommand is one of the four methods that bind or unbind, which kind tells apart.
func bindCommand(kind rabbit.BindingSpec, answer wire.Method) func(*channel, *wire.Decoder) error {
	return func(ch *channel, d *wire.Decoder) error {
		spec := kind
		spec.Destination, spec.Source, spec.Key = readFirstName(d), readName(d), d.ShortString()
		var noWait bool
		if answer != wire.QueueUnbindOK {
			d.Flags(&noWait)
		}
		spec.Arguments = d.Table()
		err := d.End()
		if spec.ToQueue && spec.Destination == "" {
			// An empty key beside an empty name is the latest queue's name too.
			spec.Key, err = cmp.Or(spec.Key, ch.lastQueue), ch.finishQueueMethod(d, &spec.Destination)
		}
		if err != nil {
			return err
		}
		if _, err = ch.conn.topology.Bind(ch.conn.lasting, spec); spec.Unbind {
			err = rabbit.UnlessNotFound(err)
		}
		return ch.replyUnless(err, answer, noWait)
	}
}

func (ch *channel) declareQueue(d *wire.Decoder) error {
	c := ch.conn
	spec := rabbit.QueueSpec{Name: readFirstName(d)}
	var passive, noWait bool
	d.Flags(&passive, &spec.Durable, &spec.Exclusive, &spec.AutoDelete, &noWait)
	spec.Arguments = d.Table()
	err := d.End()
	if err != nil {
		return err
	}
	var depth rabbit.Depth
	switch {
	case isReplyAddress(spec.Name):
		depth, err = c.replyDepth(spec.Name)
	case passive:
		if err = ch.finishQueueMethod(d, &spec.Name); err == nil {
			depth, err = c.topology.InspectQueue(c.lasting, spec.Name)
		}
	default:
		if spec.Name == "" {
			spec.Name, spec.ServerNamed = "amq.gen-"+rand.Text(), true
		}
		var q rabbit.Queue
		if q, _, err = c.topology.DeclareQueue(c.lasting, spec); err != nil {
			return err
		}
		if spec.Exclusive {
			c.own(spec.Name)
		}
		depth, err = c.topology.Depth(&q)
	}
	if err != nil {
		return err
	}
	ch.lastQueue = spec.Name
	ch.replyWith(wire.QueueDeclareOK, noWait, func(w *wire.Writer) {
		w.ShortString(spec.Name).Long(count32(depth.Ready)).Long(uint32(depth.Consumers))
	})
	return nil
}

func (ch *channel) purgeQueue(d *wire.Decoder) error {
	name := readFirstName(d)
	noWait := d.Flag()
	if err := ch.finishQueueMethod(d, &name); err != nil {
		return err
	}
	purged, err := ch.conn.topology.PurgeQueue(ch.conn.lasting, name)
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
	ch.setDeleting(true)
	defer ch.setDeleting(false)
	dropped, err := ch.conn.topology.DeleteQueue(ch.conn.lasting, name, guard)
	if err = rabbit.UnlessNotFound(err); err == nil {
		delete(ch.conn.exclusiveQueues, name)
		ch.replyWith(wire.QueueDeleteOK, noWait, func(w *wire.Writer) { w.Long(count32(dropped)) })
	}
	return err
}

package amqp

import (
	"fmt"
	"slices"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

// maxHeldBytes bounds what a connection has half received or in open transactions.
const maxHeldBytes = broker.MaxPublishBytes

type stage uint8

const (
	awaitingMethod stage = iota
	awaitingHeader
	awaitingBody
)

// incoming is a publish whose frames are arriving.
type incoming struct {
	stage stage
	// The names stay from one publish to the next, which mostly repeats them.
	exchange, key string
	mandatory     bool
	// content is the stored properties and then the body, in one allocation. A large one moves to spool.
	content                 []byte
	spool                   *buffers.Spool
	bodyStart, missingBytes int
	// heldBytes is its part of the connection's.
	heldBytes int
}

// message is a whole publish on its way to the broker.
type message struct {
	event.Event
	channel   *channel
	exchange  string
	mandatory bool
	// tag is zero unless a confirm is owed.
	tag uint64
}

// footprint is about the memory that the message takes on its way to the broker. The structures
// count as well as the bytes, or messages of many empty headers would take 30 times their size.
func (m *message) footprint() int {
	const messageBytes, headerBytes = 512, 64
	size := m.Size() + messageBytes + headerBytes*(cap(m.Headers)+len(m.AlsoTypes))
	if m.exchange == "" {
		// The default exchange makes a copy for each routing key.
		size += (m.Size() + messageBytes) * len(m.AlsoTypes)
	}
	return size
}

func reuse(s *string, b []byte) {
	if *s != string(b) {
		*s = string(b)
	}
}

func (ch *channel) beginPublish(d *wire.Decoder) error {
	in := &ch.incoming
	var immediate bool
	d.Short()
	reuse(&in.exchange, d.ShortBytes())
	reuse(&in.key, d.ShortBytes())
	d.Flags(&in.mandatory, &immediate)
	if err := d.End(); err != nil {
		return err
	}
	if immediate {
		return notImplemented.because("immediate=true")
	}
	in.stage = awaitingHeader
	return nil
}

func (ch *channel) content(kind byte, d *wire.Decoder) (err error) {
	in := &ch.incoming
	switch {
	case kind == wire.FrameHeader && in.stage == awaitingHeader:
		err = ch.readHeader(d)
	case kind == wire.FrameBody && in.stage == awaitingBody:
		err = ch.readBody(d.Rest())
	default:
		err = unexpectedFrame.because("a content frame of type %d is out of place", kind)
	}
	if err != nil || in.missingBytes > 0 {
		return err
	}
	content, spool := in.content, in.spool
	in.spool = nil
	if ch.dropIncoming(); spool != nil {
		return ch.publishLarge(spool)
	}
	return ch.publish(content)
}

// publishLarge waits for memory for a message, and hands it to the broker by itself.
func (ch *channel) publishLarge(spool *buffers.Spool) error {
	c := ch.conn
	defer spool.Close()
	defer c.share.Release()
	err := c.flushWhatFits()
	if err == nil && ch.tx == nil && spool.Len() > batchBytes/2 && c.ns.Quotas.MayHoldBack(c.counted()) {
		// It is too large to wait for a quota in the batch, so it waits in its spool.
		if err = c.flush(); err == nil {
			err = c.awaitQuota()
		}
		c.throttle.admitted = err == nil
		defer func() { c.throttle.admitted = false }() // A message that is refused leaves no pass for the next.
	}
	if err == nil && ch.tx == nil && c.ns.DiskShort() {
		err = c.awaitDisk()
	}
	if err != nil {
		return err
	}
	// The client may close the connection after its last publish, which must still be stored.
	content, err := spool.Take(c.lasting, &c.share, func(content []byte) int { return storedCopies * len(content) })
	if err != nil {
		return err
	}
	if err := ch.publish(content); err != nil {
		return err
	}
	return c.flushWhatFits()
}

func (ch *channel) readHeader(d *wire.Decoder) error {
	in := &ch.incoming
	class, _, bodyBytes, properties := d.Short(), d.Short(), d.LongLong(), d.Rest()
	if err := d.End(); err != nil {
		return err
	}
	if class != wire.ClassBasic {
		return unexpectedFrame.because("expected content header for class %d, got one for class %d instead", wire.ClassBasic, class)
	}
	if bodyBytes > event.MaxBodyBytes {
		return preconditionFailed.because("message size %d is larger than configured max size %d", bodyBytes, event.MaxBodyBytes)
	}
	in.stage, in.bodyStart, in.missingBytes = awaitingBody, 1+len(in.exchange)+len(properties), int(bodyBytes)
	// The size is only the client's word, so room beyond the first frame is made as the bytes come.
	in.content = rabbit.AppendStored(make([]byte, 0, in.bodyStart+min(in.missingBytes, ch.conn.frameBytes)), in.exchange, properties)
	return ch.holdIncoming(cap(in.content))
}

func (ch *channel) readBody(part []byte) error {
	in := &ch.incoming
	if len(part) > in.missingBytes {
		return frameError.because("the body is longer than its header says")
	}
	size := len(in.content) + in.missingBytes
	in.missingBytes -= len(part)
	if room := cap(in.content); in.spool == nil && len(in.content)+len(part) > room {
		if size > buffers.Allowance {
			in.spool = ch.conn.server.config.Buffers.Incoming(size, nil)
			part, in.content = append(in.content, part...), nil
		} else {
			in.content = append(make([]byte, 0, size), in.content...)
			if err := ch.holdIncoming(size); err != nil {
				return err
			}
		}
	}
	if in.spool == nil {
		in.content = append(in.content, part...)
		return nil
	}
	if _, err := in.spool.Write(part); err != nil {
		return fmt.Errorf("%w: %w", errs.ErrUnavailable, err)
	}
	return ch.holdIncoming(in.spool.Len())
}

// holdIncoming raises what the unfinished message counts for.
func (ch *channel) holdIncoming(bytes int) error {
	more := max(bytes-ch.incoming.heldBytes, 0)
	ch.incoming.heldBytes += more
	return ch.conn.hold(more)
}

func (c *connection) hold(bytes int) error {
	if c.heldBytes += bytes; c.heldBytes > maxHeldBytes {
		return preconditionFailed.because("the connection has more than %d bytes in unfinished messages and transactions", maxHeldBytes)
	}
	return nil
}

func (ch *channel) dropIncoming() {
	in := &ch.incoming
	if in.spool != nil {
		in.spool.Close()
	}
	ch.conn.heldBytes -= in.heldBytes
	in.stage, in.content, in.spool, in.heldBytes = awaitingMethod, nil, nil, 0
}

// publish checks a whole message, so that one that is refused fails alone and not its batch.
func (ch *channel) publish(content []byte) error {
	c, in := ch.conn, &ch.incoming
	stored, body := content[:in.bodyStart:in.bodyStart], content[in.bodyStart:]
	m := message{
		Event:   rabbit.NewEvent(in.key, stored, body),
		channel: ch, exchange: in.exchange, mandatory: in.mandatory,
	}
	var p wire.Properties
	if err := p.Parse(stored[1+len(in.exchange):]); err != nil {
		return err
	}
	exchange, err := c.checkExchange(in.exchange)
	if err != nil {
		return err
	}
	if err := rabbit.CheckUserID(&p, c.login); err != nil {
		return err
	}
	wantsReply := string(p[wire.ReplyTo]) == replyQueue
	if wantsReply {
		if ch.replyConsumer == nil {
			return preconditionFailed.because("fast reply consumer does not exist")
		}
		p[wire.ReplyTo] = []byte(ch.replyConsumer.Queue)
	}
	if err := exchange.Describe(&m.Event, &p, wantsReply); err != nil {
		return err
	}
	if in.exchange == "" {
		if err := c.checkQueues(&m.Event); err != nil {
			return err
		}
	}
	if ch.tx != nil {
		return ch.tx.addMessage(c, &m)
	}
	if ch.confirming {
		ch.published++
		m.tag = ch.published
	}
	return c.gather(&m)
}

// checkExchange is asked once for each exchange in a batch.
func (c *connection) checkExchange(name string) (rabbit.Entrance, error) {
	checked := c.batch.exchanges
	if i := slices.IndexFunc(checked, func(e rabbit.Entrance) bool { return e.Exchange == name }); i >= 0 {
		return checked[i], nil
	}
	entrance, err := c.topology.Entrance(c.lasting, name)
	if err == nil {
		c.batch.exchanges = append(checked, entrance)
	}
	return entrance, err
}

// checkQueues is for a message to the default exchange. It is asked once for each run of messages to one queue.
func (c *connection) checkQueues(e *event.Event) error {
	var one [1]string
	for _, name := range rabbit.QueueNames(one[:0], e) {
		if err := c.topology.MaySend(name); err != nil {
			return err
		}
		if name != c.batch.checkedQueue && c.ns.ReservesQueue(name) {
			return fmt.Errorf("cannot publish to %v: %w", c.topology.QueueNamed(name), errs.ErrReserved)
		}
		c.batch.checkedQueue = name
	}
	return nil
}

package amqp

import (
	"context"
	"errors"
	"slices"
	"strings"

	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

const (
	// A batch goes to the broker early once it has this many messages or bytes.
	batchMessages = 1024
	batchBytes    = 1 << 20

	// storedCopies is how many times over a message is in memory until it is durable.
	storedCopies = 2
)

// batch gathers the publishes and acks that arrived together, so that they cost the broker one
// call each. It never waits for more: it is flushed when the input runs dry, and before any
// other command.
type batch struct {
	messages  []message
	bytes     int
	acks      []lease
	exchanges []rabbit.Entrance
	// checkedQueue is the latest that the default exchange was found able to reach.
	checkedQueue string

	// The rest is scratch space.
	plan     plan
	receipts []delivery.Receipt
}

func (b *batch) hasGrown() bool {
	const few = 8
	return max(cap(b.messages), cap(b.acks), cap(b.receipts), cap(b.plan.senders)) > few
}

// fate is what became of a message.
type fate struct{ routed, refused bool }

// plan is how some messages go to the broker.
type plan struct {
	publications []broker.Publication
	// senders gives, for each event of the publications in turn, the index of its message.
	senders []int
	fates   []fate
}

func (c *connection) gather(m *message) error {
	b := &c.batch
	size := m.footprint()
	// A flush puts publishes before acks. Where an ack makes the room that a message needs, the order must be the client's.
	followsAck := len(b.acks) > 0 && (c.consumesLimited.Load() || m.HasTTL && m.TTL == 0)
	var err error
	if len(b.messages) == batchMessages || b.bytes+size > batchBytes {
		err = c.flush()
	} else if followsAck {
		err = c.flushWhatFits()
	}
	if err != nil {
		return err
	}
	b.messages, b.bytes = append(b.messages, *m), b.bytes+size
	return nil
}

// flushFirst hands that many of the batch's messages to the broker, and its acks. Publishes go first, so a
// crash cannot keep a worker's ack and lose the result that it published before it. An error ends the connection.
func (c *connection) flushFirst(count int) error {
	b := &c.batch
	acks := b.acks
	b.acks, b.exchanges, b.checkedQueue, b.bytes = acks[:0], b.exchanges[:0], "", 0
	err := c.storeAndConfirm(b.messages[:count])
	if err != nil {
		count = len(b.messages)
	}
	b.messages = slices.Delete(b.messages, 0, count)
	for i := range b.messages {
		b.bytes += b.messages[i].footprint()
	}
	if err != nil {
		// Several channels may have lost a message, and those without confirms must hear of it too.
		e := asException(err, wire.BasicPublish)
		if e.closesChannelOnly() {
			e.code = internalError
		}
		// The acks cannot count, and their leases have left their channels, so nothing else would end them.
		_ = c.settle(acks, c.abandoned())
		return e
	}
	return c.settle(acks, rabbit.Acked)
}

func (c *connection) storeAndConfirm(messages []message) error {
	if len(messages) == 0 {
		return nil
	}
	fates, commit, err := c.store(messages)
	if half := len(messages) / 2; half > 0 && errors.Is(err, errs.ErrTooLarge) {
		// With thousands of queues bound, a batch makes more records than one publish may.
		if err := c.storeAndConfirm(messages[:half]); err != nil {
			return err
		}
		return c.storeAndConfirm(messages[half:])
	}
	if err == nil {
		c.confirmer.expect(messages, fates, commit)
	}
	return err
}

// store publishes messages and makes settlements in one step, and returns to their publisher the
// mandatory messages that reached no queue. The commit is nil if there was nothing to store.
func (c *connection) store(messages []message, settlements ...delivery.Settlement) ([]fate, *commit.Commit, error) {
	p := &c.batch.plan
	defer func() { clear(p.publications) }()
	var placements []broker.Placement
	var commit *commit.Commit
	for lookUp := false; ; lookUp = true {
		err := c.reserve(messages)
		if err == nil {
			err = c.makePlan(p, messages, lookUp)
		}
		if err == nil && len(p.publications)+len(settlements) > 0 {
			placements, commit, err = c.ns.Begin(c.lasting, broker.Step{Publications: p.publications, Settlements: settlements, Admitted: true})
		}
		if err == nil && commit != nil {
			c.share.ReleaseAfter(commit.Done())
		}
		c.share.Release()
		switch {
		case errors.Is(err, errs.ErrDiskShort):
			err = c.awaitDisk()
		case errors.Is(err, errs.ErrNotFound):
			// A target is missing, or is a stream. The next plan looks each of them up.
			err = context.Cause(c.ctx)
		case err == nil:
			c.finishPlan(p, messages, placements, commit)
			return p.fates, commit, nil
		}
		if err != nil {
			return nil, nil, err
		}
	}
}

// reserve waits for memory for messages, unless they are one large one, which has it already.
func (c *connection) reserve(messages []message) error {
	if c.share.Holds() {
		return nil
	}
	bytes := 0
	for i := range messages {
		bytes += messages[i].footprint()
	}
	return c.share.Reserve(c.lasting, storedCopies*bytes)
}

// makePlan takes every exchange and queue to exist unless lookUp is set, which spares the usual
// batch a trip to the namespace's lock for each of them.
func (c *connection) makePlan(p *plan, messages []message, lookUp bool) error {
	p.publications, p.senders = p.publications[:0], p.senders[:0]
	// The broker keeps the events, so they cannot be scratch space.
	events := make([]event.Event, 0, len(messages))
	add := func(target broker.Publication, sender int) {
		events = append(events, messages[sender].Event)
		p.senders = append(p.senders, sender)
		last := len(p.publications) - 1
		if last < 0 || p.publications[last].Topic != target.Topic || p.publications[last].Subscription != target.Subscription {
			p.publications = append(p.publications, target)
			last++
		}
		run := &p.publications[last].Events
		*run = events[len(events)-len(*run)-1 : len(events) : len(events)]
	}
	var one [1]string
	for i := range messages {
		m := &messages[i]
		if m.exchange != "" {
			if lookUp {
				if _, err := c.ns.Topics.Settings(m.exchange); errors.Is(err, errs.ErrNotFound) {
					continue
				}
			}
			add(broker.Publication{Topic: m.exchange}, i)
			continue
		}
		for _, name := range rabbit.QueueNames(one[:0], &m.Event) {
			if name == "" || isReplyAddress(name) {
				continue
			}
			if last := len(p.publications) - 1; !lookUp || last >= 0 && p.publications[last].Subscription == name {
				add(broker.Publication{Subscription: name}, i)
			} else if target, found, err := c.topology.QueueTarget(name); found {
				add(target, i)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *connection) finishPlan(p *plan, messages []message, placements []broker.Placement, commit *commit.Commit) {
	if commit != nil {
		c.lastCommit = commit
	}
	c.madeDeadLetters = c.madeDeadLetters || len(placements) > 0 && placements[0].Forwarding
	p.fates = append(p.fates[:0], make([]fate, len(messages))...)
	for i, sender := range p.senders {
		f := &p.fates[sender]
		f.routed = f.routed || placements[i].Routed || placements[i].Overflowed || messages[sender].exchange == ""
		f.refused = f.refused || placements[i].Overflowed
	}
	for i := range messages {
		m := &messages[i]
		if m.exchange == "" && strings.HasPrefix(m.Type, replyPrefix) {
			c.sendReply(m)
		} else if m.mandatory && !p.fates[i].routed {
			c.giveBack(m)
		}
	}
}

func (c *connection) giveBack(m *message) {
	_, properties := rabbit.StoredProperties(&m.Event)
	c.out.answer(func(w *wire.Writer) {
		w.Method(m.channel.id, wire.BasicReturn).Short(uint16(noRoute)).ShortString(replyNames[noRoute]).
			ShortString(m.exchange).ShortString(m.Type).End()
		w.Content(m.channel.id, properties, m.Body, c.frameBytes)
	})
}

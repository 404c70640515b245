package amqp

import (
	"cmp"
	"slices"

	"waybill/internal/access/connections"
	"waybill/internal/broker/delivery"
	"waybill/internal/protocol/amqp/wire"
)

// This file shows a connection to other goroutines, which must not read what belongs to its reader.

func (c *connection) details() *connections.AMQP {
	return &connections.AMQP{
		Mechanism: c.mechanism, ClientProperties: c.properties, Heartbeat: c.heartbeat,
		MaxChannels: int(c.channels), MaxFrameBytes: c.frameBytes, Channels: c.inspectChannels, Blocked: c.blocked.Load,
	}
}

func (c *connection) inspectChannels() (all []connections.Channel) {
	unconfirmed := c.confirmer.owedByChannel()
	for ch := range c.shown.Range {
		seen := ch.(*channel).inspect()
		seen.Unconfirmed = unconfirmed[seen.Number]
		all = append(all, seen)
	}
	slices.SortFunc(all, func(a, b connections.Channel) int { return cmp.Compare(a.Number, b.Number) })
	return all
}

func (f *confirmer) owedByChannel() map[int]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	owed := map[int]int{}
	for _, run := range f.owed {
		owed[int(run.channel)] += int(run.count)
	}
	return owed
}

// showModes copies what a command may have changed.
func (ch *channel) showModes() {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.modes = connections.ChannelModes{Prefetch: ch.prefetch, SharedPrefetch: ch.sharedPrefetch, Confirming: ch.confirming, Transactional: ch.tx != nil}
}

// maxShownArgumentBytes keeps a connection's 10,000 consumers from holding a frame each.
const maxShownArgumentBytes = 1 << 10

func (k *consumer) show(queue string, exclusive bool, arguments wire.Table) {
	k.shown = connections.Consumer{Tag: k.tag, Queue: queue, NoAck: k.noAck, Exclusive: exclusive, Prefetch: k.channel.prefetch, Timeout: k.timeout}
	if len(arguments) <= maxShownArgumentBytes {
		k.shown.Arguments = slices.Clone(arguments)
	}
}

func (ch *channel) inspect() connections.Channel {
	ch.mu.Lock()
	seen := connections.Channel{Number: int(ch.id), ChannelModes: ch.modes, Unacknowledged: len(ch.unacked.leases) - ch.unacked.holes}
	var attached []*delivery.Consumer
	for _, k := range ch.consumers {
		// Direct replies come from no queue.
		if k.shown.Queue != replyQueue {
			seen.Consumers, attached = append(seen.Consumers, k.shown), append(attached, k.attached)
		}
	}
	ch.mu.Unlock()
	for i, k := range attached {
		if k != nil {
			seen.Consumers[i].SingleActive, seen.Consumers[i].Waiting = k.Turn()
		}
	}
	slices.SortFunc(seen.Consumers, func(a, b connections.Consumer) int { return cmp.Compare(a.Tag, b.Tag) })
	return seen
}

package connections

import (
	"time"

	"waybill/internal/protocol/amqp/wire"
)

// AMQP is the Details of a connection by that door. Nothing in it changes.
type AMQP struct {
	Mechanism        string
	ClientProperties wire.Table
	Heartbeat        time.Duration
	MaxChannels      int
	MaxFrameBytes    int
	// Channels tells how the open channels stand now, in order of number.
	Channels func() []Channel
	// Blocked tells whether it is held, unread, until the disk has room.
	Blocked func() bool
}

// Channel is one AMQP channel.
type Channel struct {
	Number int
	ChannelModes
	Unacknowledged, Unconfirmed int
	// Consumers are in order of tag.
	Consumers []Consumer
}

// ChannelModes are what a client has set on a channel.
type ChannelModes struct {
	// Prefetch is for each new consumer, and SharedPrefetch for all of them together.
	Prefetch, SharedPrefetch  int
	Confirming, Transactional bool
}

// Consumer is one basic.consume.
type Consumer struct {
	Tag, Queue       string
	Arguments        wire.Table
	Prefetch         int
	NoAck, Exclusive bool
	// Timeout is how long a delivery may go unacknowledged; zero is for ever.
	Timeout time.Duration
	// SingleActive says that its queue has a single active consumer, and Waiting that this is not it.
	SingleActive, Waiting bool
}

package amqp

import (
	"errors"
	"os"
	"time"

	"waybill/internal/protocol/amqp/wire"
)

// A connection gives up the buffers that a burst made it grow once it has been quiet this long.
const restAfter = time.Second

// read runs the client's commands until one of them, or the socket, ends the connection.
func (c *connection) read() error {
	for {
		if !c.frames.Ready() {
			if err := c.beforeWaiting(); err != nil {
				return err
			}
		}
		frame, err := nextFrame(c.frames)
		switch {
		case err == nil:
			err = c.handle(frame)
		case !errors.Is(err, os.ErrDeadlineExceeded):
		case c.hasOverdue.Swap(false):
			err = c.closeOverdueChannels()
		case len(c.batch.messages) > 0:
			// It is time to look at the quota again. A blocked client may send no heartbeats.
			err = nil
		case c.frames.Progressed():
			// A frame that trickles in is traffic too.
			err = nil
		case c.hasGrown():
			c.rest()
			err = nil
		}
		if err != nil {
			return err
		}
	}
}

func (c *connection) hasGrown() bool { return c.frames.HasSpareRoom() || c.batch.hasGrown() }

func (c *connection) rest() {
	c.frames.Shrink()
	c.fields, c.batch = wire.Decoder{}, batch{}
}

func (c *connection) beforeWaiting() error {
	streaming := c.isStreaming()
	if err := c.flushWhatFits(); err != nil {
		return err
	}
	if streaming {
		c.pauseReading()
	}
	if err := c.out.awaitAnswerRoom(c.ctx); err != nil {
		return err
	}
	var deadline time.Time
	if len(c.batch.messages) > 0 {
		deadline = time.Now().Add(blockedPollInterval)
	} else if c.hasGrown() {
		deadline = time.Now().Add(restAfter)
	} else if c.heartbeat > 0 {
		deadline = time.Now().Add(2 * c.heartbeat)
	}
	_ = c.socket.SetReadDeadline(deadline)
	// These come after the deadline, which may have replaced one that was set to interrupt the reader.
	if c.hasOverdue.Load() {
		_ = c.socket.SetReadDeadline(time.Now())
	}
	return c.ctx.Err()
}

func nextFrame(frames *wire.Reader) (wire.Frame, error) {
	frame, err := frames.Next()
	if err != nil && !errors.Is(err, wire.ErrMalformed) {
		err = lostPeer{err}
	}
	return frame, err
}

func (c *connection) handle(frame wire.Frame) error {
	ch := c.open[frame.Channel]
	c.fields = wire.Decode(frame.Payload)
	d := &c.fields
	var method wire.Method
	var err error
	switch {
	case frame.Kind == wire.FrameHeartbeat:
		if frame.Channel != 0 {
			return unexpectedFrame.because("heartbeat on channel %d", frame.Channel)
		}
	case frame.Kind == wire.FrameMethod:
		if len(frame.Payload) < 4 {
			return frameError.because("a method frame of %d bytes names no method", len(frame.Payload))
		}
		method = d.Method()
		err = c.handleMethod(frame.Channel, ch, method, d)
	case frame.Channel == 0:
		return unexpectedFrame.because("content on channel 0")
	case ch == nil:
		return channelError.because("expected 'channel.open'")
	case ch.closing:
	default:
		if ch.incoming.stage != awaitingMethod {
			method = wire.BasicPublish
		}
		err = ch.content(frame.Kind, d)
	}
	if err == nil {
		return nil
	}
	if _, moved := errors.AsType[*relocation](err); moved || errors.Is(err, errClientClosed) || isLostPeer(err) {
		return err
	}
	e := asException(err, method)
	if ch == nil || !e.closesChannelOnly() {
		return e
	}
	return ch.fail(e)
}

func (c *connection) handleMethod(id uint16, ch *channel, method wire.Method, d *wire.Decoder) error {
	switch {
	case id == 0:
		return c.control(method, d)
	case method.Class() == wire.ClassConnection:
		return commandInvalid.because("connection method %v on channel %d", method, id)
	case ch != nil && !c.attached && !ch.closing:
		return ch.commandUnattached(method, d)
	case ch != nil:
		return ch.command(method, d)
	case method == wire.ChannelCloseOK:
		// The two sides closed the channel at the same moment.
		return nil
	case method != wire.ChannelOpen:
		return channelError.because("expected 'channel.open'")
	case len(c.open) >= int(c.channels):
		return notAllowed.because("number of channels opened (%d) has reached the negotiated channel_max (%d)", len(c.open), c.channels)
	}
	c.open[id] = newChannel(c, id)
	c.shown.Store(c.open[id], nil)
	c.out.answer(func(w *wire.Writer) { w.Method(id, wire.ChannelOpenOK).LongBytes(nil).End() })
	return nil
}

func (c *connection) control(method wire.Method, d *wire.Decoder) error {
	switch method {
	case wire.ConnectionClose:
		if err := c.flush(); err != nil {
			return err
		}
		return errClientClosed
	case wire.ConnectionUpdateSecret:
		secret := d.LongBytes()
		d.ShortBytes()
		if err := d.End(); err != nil {
			return err
		}
		user, err := c.server.config.Users.Basic(c.login, string(secret))
		c.server.config.Users.Pace(c.ctx, c.socket.RemoteAddr().String(), user)
		if err != nil {
			return notAllowed.because("the new secret was refused")
		}
		c.followLogin(user)
		c.out.answer(func(w *wire.Writer) { w.Method(0, wire.ConnectionUpdateSecretOK).End() })
		return nil
	}
	return channelError.because("unexpected method %v on channel 0", method)
}

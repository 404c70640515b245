package amqp

import (
	"errors"
	"net"
	"time"

	"waybill/internal/door/common/accept"
	"waybill/internal/protocol/amqp/wire"
)

// closeTimeout is how long a client has to take the last frames and answer a close.
const closeTimeout = 3 * time.Second

// close ends the conversation in the way that its reason calls for.
func (c *connection) close(reason error) {
	_ = c.socket.SetDeadline(time.Now().Add(closeTimeout))
	switch {
	case errors.Is(reason, errClientClosed):
		c.out.close(func(w *wire.Writer) { w.Method(0, wire.ConnectionCloseOK).End() })
		c.out.writer.Wait()
		accept.Linger(c.socket)
	case isLostPeer(reason):
		c.log().Info("connection lost", "error", reason)
		c.out.close(func(*wire.Writer) {})
		_ = c.socket.Close()
		c.out.writer.Wait()
	default:
		if !errors.Is(reason, errShutdown) {
			c.log().Warn("connection closed", "error", reason)
		}
		c.out.close(func(w *wire.Writer) { asException(reason, 0).write(w, 0, wire.ConnectionClose) })
		finishClose(c.frames, c.socket, c.out.writer.Wait)
	}
}

// release gives back all that the connection holds. If it returns nil, everything that the client
// published or acknowledged is durable.
func (c *connection) release() error {
	err := errors.Join(c.flush(), c.finishForwards())
	c.confirmer.drain()
	// No channel may be handed what another has just requeued.
	for _, ch := range c.open {
		ch.stopConsumers()
	}
	for _, ch := range c.open {
		err = errors.Join(err, ch.release())
	}
	for name := range c.exclusiveQueues {
		err = errors.Join(err, c.topology.DeleteIfOwned(c.lasting, name))
	}
	return errors.Join(err, c.awaitLastCommit())
}

// finishClose follows the server's connection.close. It reads on until the client answers, which one
// that is blocked in a write cannot do before. awaitOutput returns once that close has been written.
func finishClose(frames *wire.Reader, socket net.Conn, awaitOutput func()) {
	answer, err := awaitCloseAnswer(frames)
	awaitOutput()
	if isLostPeer(err) {
		return
	}
	if answer == wire.ConnectionClose {
		// The two sides closed at the same moment, and the client waits for its answer too.
		var w wire.Writer
		w.Method(0, wire.ConnectionCloseOK).End()
		_, _ = socket.Write(w.Bytes)
	}
	accept.Linger(socket)
}

func awaitCloseAnswer(frames *wire.Reader) (wire.Method, error) {
	for {
		frame, err := nextFrame(frames)
		if err != nil {
			return 0, err
		}
		d := wire.Decode(frame.Payload)
		if m := d.Method(); frame.Kind == wire.FrameMethod && (m == wire.ConnectionCloseOK || m == wire.ConnectionClose) {
			return m, nil
		}
	}
}

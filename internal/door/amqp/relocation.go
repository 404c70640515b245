package amqp

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"waybill/internal/broker"
	"waybill/internal/door/common/accept"
	"waybill/internal/protocol/amqp/wire"
)

// answersBeforeOpen are connection.start and connection.tune.
const answersBeforeOpen = 2

// relocation passes a client to the node that owns its namespace. That node is told what the client
// has said so far, and its first answers are dropped, since the client has had them from this one.
type relocation struct {
	*broker.NotOwnerError
	said     []byte
	answered int
}

// ownerToReach is nil unless err names another node, to which the socket may be passed.
func ownerToReach(socket net.Conn, err error) *broker.NotOwnerError {
	if _, forwarded := socket.(broker.ForwardedConn); forwarded {
		return nil
	}
	elsewhere, _ := errors.AsType[*broker.NotOwnerError](err)
	return elsewhere
}

// relocation is for an unattached connection whose namespace has come to be on another node. All
// that it has is the modes of its channels, so those are set again, and then the command is repeated.
func (ch *channel) relocation(elsewhere *broker.NotOwnerError, method wire.Method, fields []byte) *relocation {
	c := ch.conn
	w, answered := wire.Writer{Bytes: slices.Clone(c.handshake)}, answersBeforeOpen+1
	for id, open := range c.open {
		repeat := func(method wire.Method) *wire.Writer {
			answered++
			return w.Method(id, method)
		}
		repeat(wire.ChannelOpen).ShortString("").End()
		repeat(wire.BasicQos).Long(0).Short(uint16(open.prefetch)).Flags(false).End()
		repeat(wire.BasicQos).Long(0).Short(uint16(open.sharedPrefetch)).Flags(true).End()
		switch {
		case open.closing:
			// The owner refuses this, and so waits for the client's close-ok too.
			repeat(wire.TxCommit).End()
		case open.confirming:
			repeat(wire.ConfirmSelect).Flags(false).End()
		case open.tx != nil:
			repeat(wire.TxSelect).End()
		}
	}
	w.Method(ch.id, method)
	w.Bytes = append(w.Bytes, fields...)
	w.End()
	return &relocation{elsewhere, append(w.Bytes, c.frames.Unread()...), answered}
}

// relocate returns nil once the other node has served the connection to its end.
func (c *connection) relocate(move *relocation) error {
	ctx, cancel := context.WithTimeout(c.server.running, c.server.config.HandshakeTimeout)
	defer cancel()
	owner, err := move.reach(ctx, &c.terms, c.socket.RemoteAddr())
	if err != nil {
		return err
	}
	_ = c.socket.SetDeadline(time.Now().Add(closeTimeout))
	c.out.close(func(*wire.Writer) {})
	c.out.writer.Wait()
	c.server.splice(c.socket, owner)
	return nil
}

// reach returns a connection to the owner that is ready to be spliced to the client's.
func (r *relocation) reach(ctx context.Context, t *terms, client net.Addr) (owner net.Conn, err error) {
	if owner, err = r.Dial(ctx, broker.DoorAMQP, t.user.Name, client); err == nil {
		err = r.repeatTo(ctx, owner)
	}
	if err != nil {
		return nil, connectionForced.because("cannot reach the node that serves vhost '%s': %v", t.vhost, err)
	}
	return owner, nil
}

func (r *relocation) repeatTo(ctx context.Context, owner net.Conn) (err error) {
	defer context.AfterFunc(ctx, func() { _ = owner.Close() })()
	// The owner answers as it reads, so both must go on at once if the link has no buffer.
	sent := make(chan error, 1)
	go func() {
		_, err := owner.Write(r.said)
		sent <- err
	}()
	for i := 0; i < r.answered && err == nil; i++ {
		err = wire.SkipMethod(owner)
	}
	if err == nil {
		err = <-sent
	}
	if err != nil {
		_ = owner.Close()
	}
	return err
}

func (s *Server) splice(client, owner net.Conn) {
	defer context.AfterFunc(s.running, func() { _ = owner.Close() })()
	accept.Splice(client, client, owner)
}

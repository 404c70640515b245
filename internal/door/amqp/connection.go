package amqp

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
	"waybill/internal/door/common/accept"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

const (
	// closeTimeout is how long a client has to take the last frames and answer a close.
	closeTimeout = 3 * time.Second
	// A connection gives up the buffers that a burst made it grow once it has been quiet this long.
	restAfter = time.Second
	// maxReadAheadBytes bounds the bodies that a connection's consumers fetch at once. That in turn
	// bounds what waits, in memory or on disk, for a client that has stopped reading.
	maxReadAheadBytes = 32 << 20
)

// connection is an open AMQP connection. Its changing fields belong to the goroutine that reads.
type connection struct {
	terms
	topology rabbit.Vhost
	ns       *broker.Namespace
	server   *Server
	socket   net.Conn
	frames   *wire.Reader
	out      outbox
	// readAhead counts towards maxReadAheadBytes.
	readAhead *semaphore.Weighted

	// Until the connection is attached, ns is a stand-in and handshake is what the client began with.
	attached  bool
	handshake []byte

	openedAt time.Time
	listed   *connections.Connection
	// shown is the set of open channels, and blocked is set while the disk or a quota is awaited. Both are for inspection.
	shown   sync.Map
	blocked atomic.Bool
	// hasOverdue tells the reader that it was interrupted for a consumer timeout.
	hasOverdue atomic.Bool

	// ctx ends, with the reason as its cause, when the connection must.
	ctx   context.Context
	abort context.CancelCauseFunc
	// lasting outlives ctx, for what must reach the broker even so: acks, requeues and deletions.
	lasting context.Context

	open map[uint16]*channel
	// exclusiveQueues are deleted when the connection ends.
	exclusiveQueues map[string]struct{}
	// heldBytes counts messages that are half received or in an open transaction.
	heldBytes int
	// share is what the command that is running holds of the budget for buffers.
	share buffers.Share

	// fields reads the current frame. As a local it would escape, at an allocation for each frame.
	fields    wire.Decoder
	batch     batch
	throttle  throttle
	confirmer confirmer
	// lastCommit holds the latest publish or settlement, which a clean close waits for.
	lastCommit *commit.Commit
	// madeDeadLetters is set while a publish or a reject may have left one to be forwarded.
	madeDeadLetters bool
	// consumesLimited is set for good by the first delivery that is Limited.
	consumesLimited atomic.Bool

	// stopFollowing belongs to the goroutine that reads.
	stopFollowing func() bool
}

func newConnection(s *Server, socket net.Conn, frames *wire.Reader, t terms, ns *broker.Namespace) *connection {
	operator := admin.Operator{Namespace: ns, Via: broker.DoorAMQP, Logger: s.config.Logger}
	c := &connection{
		terms: t, ns: ns, server: s, socket: socket, frames: frames, readAhead: semaphore.NewWeighted(maxReadAheadBytes),
		topology:        rabbit.Vhost{Name: t.vhost, User: t.user, Owner: rand.Text(), Operator: operator},
		stopFollowing:   func() bool { return false },
		openedAt:        time.Now(),
		lasting:         s.graceful,
		open:            map[uint16]*channel{},
		exclusiveQueues: map[string]struct{}{},
	}
	if !s.config.Users.Open() {
		c.topology.Operator.User = t.user.Name
	}
	c.confirmer.conn, c.confirmer.answered.L = c, &c.confirmer.mu
	c.ctx, c.abort = context.WithCancelCause(s.running)
	c.share, c.out.budget = s.config.Buffers.Share(), s.config.Buffers
	c.out.socket, c.out.fail = socket, func(err error) { c.abort(lostPeer{err}) }
	return c
}

func (c *connection) log() *slog.Logger {
	return c.server.config.Logger.With("client", c.socket.RemoteAddr().String(), "user", c.user.Name, "namespace", c.ns.Name())
}

func (c *connection) serve() {
	c.list()
	c.followLogin(c.user)
	defer func() { c.stopFollowing() }()
	if c.heartbeat > 0 {
		c.out.beat(c.heartbeat/2, max(2*c.heartbeat, c.server.config.SendTimeout))
	}
	interrupted := make(chan struct{})
	context.AfterFunc(c.ctx, func() {
		defer close(interrupted)
		_ = c.socket.SetReadDeadline(time.Now())
	})
	err := c.countAgainstQuota()
	if err == nil {
		c.out.answer(func(w *wire.Writer) { w.Method(0, wire.ConnectionOpenOK).ShortString("").End() })
		err = c.read()
	}
	c.abort(err)
	<-interrupted
	defer c.out.discard()
	reason := context.Cause(c.ctx)
	if err := c.release(); err != nil && errors.Is(reason, errClientClosed) {
		reason = err
	}
	c.listed.Remove()

	if move, moved := errors.AsType[*relocation](reason); moved {
		if reason = c.relocate(move); reason == nil {
			return
		}
	}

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
	if err := c.flushWhatFits(); err != nil {
		return err
	}
	if err := c.out.awaitAnswerRoom(c.ctx); err != nil {
		return err
	}
	var deadline time.Time
	if len(c.batch.messages) > 0 {
		deadline = time.Now().Add(quotaPollInterval)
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

// own notes an exclusive queue. A client that makes one for each call lets them delete themselves,
// so the names of those that have gone are dropped now and then.
func (c *connection) own(queue string) {
	const checkEvery = 256
	if c.exclusiveQueues[queue] = struct{}{}; len(c.exclusiveQueues)%checkEvery == 0 {
		maps.DeleteFunc(c.exclusiveQueues, func(name string, _ struct{}) bool {
			_, err := c.ns.Subscriptions.Settings(name)
			return errors.Is(err, errs.ErrNotFound)
		})
	}
}

func (c *connection) awaitLastCommit() error {
	if c.lastCommit == nil {
		return nil
	}
	return c.lastCommit.Wait(c.lasting)
}

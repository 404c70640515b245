package amqp

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

const (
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
	c.close(reason)
}

// followLogin ends the connection when that login ends, and no longer when the one before it does.
func (c *connection) followLogin(user *auth.User) {
	c.stopFollowing()
	c.stopFollowing = context.AfterFunc(user.Login(), func() {
		c.abort(connectionForced.because("%v", context.Cause(user.Login())))
	})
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

package kafka

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/broker"
	"waybill/internal/buffers"
	"waybill/internal/door/common/accept"
)

const (
	maxPipelined = 256
	socketBuffer = 16 << 10
	loginTimeout = 30 * time.Second
	idleTimeout  = 10 * time.Minute
	// shutdownGrace is how long a door that is closing gives a client to read its latest answer.
	shutdownGrace = time.Second
)

// conn is one client. Its reader starts each request, and its writer finishes and answers them in
// the same order.
//
// A produce is handed to the engine by the reader, which goes straight on to the next, so that one
// connection can fill a commit. Any other request runs in the writer, and nothing after it starts
// until it is done. That keeps Kafka's one-at-a-time meaning, and lets the two share the fields
// below without a lock.
type conn struct {
	*Server
	socket net.Conn
	in     *bufio.Reader

	// present ends when the client has gone or the door is closing. It cuts waits short but not work,
	// because a client may commit or leave its group and hang up without reading the answer.
	present context.Context
	hangUp  context.CancelFunc

	replies   chan reply
	exclusive sync.WaitGroup
	// owed counts the partitions of the produces that have yet to be answered.
	owed atomic.Int64
	// share is what the request that the reader is starting holds of the budget for buffers.
	share buffers.Share
	// latest is the namespace of the latest produce.
	latest *namespace
	// out is the writer's.
	out answers
	// shareSessions are those that it opened, and are the writer's too.
	shareSessions []*shareSession

	user       *auth.User // nil until it has logged in
	login      login
	loginTimer *time.Timer
	listed     *connections.Connection
}

// reply finishes a request and fills in its answer, if it has one. An error ends the connection,
// after that answer.
type reply func(*answers) error

// request is what a handler works with.
type request struct {
	*conn
	header
	ns namespace
	// endRead lets go of ns, which for a read may be a stand-in.
	endRead context.CancelFunc
	// abandon, if a handler sets it, ends the connection in place of the response.
	abandon error
}

func newConn(s *Server, socket net.Conn) *conn {
	c := &conn{
		Server: s, socket: socket, replies: make(chan reply, maxPipelined),
		in: bufio.NewReaderSize(socket, socketBuffer), share: s.cfg.Buffers.Share(),
		out: answers{socket: socket, budget: s.cfg.Buffers, share: s.cfg.Buffers.Share()},
	}
	c.present, c.hangUp = context.WithCancel(s.accepting)
	if forwarded, ok := socket.(broker.ForwardedConn); ok {
		user, _ := s.cfg.Users.Lookup(forwarded.ForwardedUser())
		c.loginAs(user)
	} else if s.cfg.Users.Open() {
		guest, _ := s.cfg.Users.Lookup("")
		c.loginAs(guest)
	}
	return c
}

func (c *conn) serve() {
	defer context.AfterFunc(c.working, func() { c.socket.Close() })()
	interrupted := make(chan struct{})
	context.AfterFunc(c.present, func() {
		_ = c.socket.SetReadDeadline(time.Now())
		close(interrupted)
	})

	if c.user == nil {
		c.loginTimer = time.AfterFunc(loginTimeout, c.hangUp)
		defer c.loginTimer.Stop()
	}
	go func() {
		c.report(c.readRequests())
		c.hangUp()
		close(c.replies)
	}()
	c.report(c.writeReplies())
	c.hangUp()
	c.out.err = net.ErrClosed
	for unanswered := range c.replies {
		_ = unanswered(&c.out) // The reader may be waiting for it.
		c.out.flush()
	}
	c.endShareSessions()
	c.listed.Remove()
	<-interrupted // Any later, its deadline would cut the lingering short.
	c.linger()
}

// linger closes the socket so that the last answer gets through. Many clients do not watch a
// connection that they are not using, and waiting for those would slow every restart.
func (c *conn) linger() {
	if c.accepting.Err() != nil {
		defer time.AfterFunc(time.Until(c.out.sentAt.Add(shutdownGrace)), func() { c.socket.Close() }).Stop()
	}
	accept.Linger(c.socket)
}

func (c *conn) report(err error) {
	_, network := errors.AsType[*net.OpError](err)
	if err != nil && !network && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.cfg.Logger.Warn("closed a Kafka connection", "client", c.socket.RemoteAddr(), "reason", err)
	}
}

func (c *conn) readRequests() error {
	for {
		// Looking ahead first is what notices a client that leaves during a long poll.
		if _, err := c.in.Peek(1); err != nil {
			return err
		}
		c.exclusive.Wait()
		if c.login.failure != nil {
			return nil // The writer reports it.
		}
		if err := c.awaitRate(); err != nil {
			return err
		}
		next, err := c.readRequest()
		if err != nil {
			return err
		}
		c.replies <- next
	}
}

func (c *conn) readRequest() (reply, error) {
	size, err := c.readSize()
	if err != nil {
		return nil, err
	}
	defer c.share.Release()
	if size <= socketBuffer {
		frame, err := c.in.Peek(size)
		if err != nil {
			return nil, err
		}
		_, _ = c.in.Discard(size) // The frame stays in place until the next read.
		if err := c.share.Reserve(c.working, c.cost(frame)); err != nil {
			return nil, err
		}
		return c.start(frame)
	}
	frame := requestBuffers.get()
	defer requestBuffers.put(frame)
	spool := c.cfg.Buffers.Incoming(size, *frame)
	defer spool.Close()
	*frame = nil
	if _, err := spool.ReadFrom(c.in); err != nil {
		return nil, err
	}
	if *frame, err = spool.Take(c.working, &c.share, c.cost); err != nil {
		return nil, err
	}
	return c.start(*frame)
}

// cost is about the memory that a request takes until it has been started, or for a produce, stored.
func (c *conn) cost(frame []byte) int {
	if len(frame) >= 2 && kmsg.Key(binary.BigEndian.Uint16(frame)) == kmsg.Produce && c.user != nil {
		if _, req, err := parseRequest(frame); err == nil {
			return c.produceCost(req.(*kmsg.ProduceRequest), len(frame))
		}
	}
	const decodedRatio = 16
	return decodedRatio * len(frame)
}

func (c *conn) writeReplies() error {
	idle := time.AfterFunc(idleTimeout, c.hangUp)
	defer idle.Stop()
	for next := range c.replies {
		idle.Stop()
		failure := next(&c.out)
		if failure != nil || len(c.replies) == 0 || c.out.size() >= socketBuffer || c.out.share.Holds() {
			c.out.flush()
		}
		if err := cmp.Or(c.out.err, failure); err != nil {
			return err
		}
		idle.Reset(idleTimeout)
	}
	return nil
}

// start does the reader's part of a request, and keeps nothing of frame. The protocol has no answer
// to one that cannot be understood or is not allowed yet, so those end the connection, as with Kafka.
func (c *conn) start(frame []byte) (reply, error) {
	if c.login.bare {
		token := slices.Clone(frame)
		return c.alone(func(out *answers) error { return c.answerBareToken(out, token) }), nil
	}
	h, req, err := parseRequest(frame)
	if err != nil {
		return nil, err
	}
	r := &request{conn: c, header: h, endRead: func() {}}
	api := apis[kmsg.Key(req.Key())]
	if api.needs != nothing {
		if c.user == nil {
			return nil, fmt.Errorf("%s came before a login: this server has users, so the client needs SASL", kmsg.NameForKey(req.Key()))
		}
		err = r.openNamespace(req)
		if elsewhere, ok := errors.AsType[*broker.NotOwnerError](err); ok {
			c.share.Release()
			c.listed.Remove()
			err = c.forward(elsewhere, frame)
		}
		if err != nil {
			r.endRead()
			return nil, err
		}
		r.list()
	}
	return api.start(r, req), nil
}

// alone keeps later requests from starting until run is done.
func (c *conn) alone(run reply) reply {
	c.exclusive.Add(1)
	return func(out *answers) error {
		defer c.exclusive.Done()
		out.flush()
		return run(out)
	}
}

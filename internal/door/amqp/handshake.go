package amqp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/door/common/accept"
	"waybill/internal/protocol/amqp/wire"
)

const (
	maxChannels   = 2047
	maxFrameBytes = 128 << 10

	handshakeFrameBytes = 8 << 10
	maxHandshakeBytes   = 64 << 10

	// Clients choose features by the server's version, so this is the RabbitMQ that the door follows.
	compatibleVersion = "4.2.0"
)

var serverProperties = func() wire.Table {
	var capabilities wire.Table
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		capabilities = capabilities.With(name, wire.Bool(true))
	}
	return wire.Table{}.
		With("capabilities", wire.Nested(capabilities)).
		With("cluster_name", wire.String("waybill")).
		With("platform", wire.String("Go")).
		With("product", wire.String("Waybill")).
		With("version", wire.String(compatibleVersion))
}()

// terms are what a handshake settles.
type terms struct {
	user *auth.User
	// login is the name as the client gave it.
	login      string
	clientName string
	mechanism  string
	properties wire.Table
	vhost      string
	channels   uint16
	frameBytes int
	heartbeat  time.Duration

	wantsCancels, wantsBlocked bool
	// prefetchIsShared is for Celery's client. Seeing a product other than RabbitMQ, it expects
	// a prefetch to cover the channel and its live consumers, as the specification says. Without
	// that, tasks waiting for their countdown would use up a worker's prefetch and stall it.
	prefetchIsShared bool
}

// greeting is a handshake in progress.
type greeting struct {
	terms
	server *Server
	socket net.Conn
	input  *switchedReader
	frames *wire.Reader
	// heard is all that the client has sent, in case another node must be told.
	heard    bytes.Buffer
	awaiting wire.Method
	// refusesSilently is for a login that cannot be read, or whose client has not asked to be told of a refusal.
	refusesSilently bool
}

type switchedReader struct{ io.Reader }

// handshake returns the open connection, or nil if the client was refused or served by another node.
func (s *Server) handshake(socket net.Conn) *connection {
	ctx, cancel := context.WithTimeout(s.running, s.config.HandshakeTimeout)
	defer cancel()
	stopTimeout := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })
	defer stopTimeout()

	g := &greeting{server: s, socket: socket}
	g.input = &switchedReader{io.TeeReader(io.LimitReader(socket, maxHandshakeBytes), &g.heard)}
	g.frames = wire.NewReader(g.input, handshakeFrameBytes)
	var ns *broker.Namespace
	var exists bool
	err := g.negotiate()
	if err == nil {
		ns, exists, err = s.findNamespace(ctx, &g.terms, false)
	}
	if elsewhere := ownerToReach(socket, err); elsewhere != nil {
		var owner net.Conn
		move := relocation{elsewhere, g.heard.Bytes(), answersBeforeOpen}
		if owner, err = move.reach(ctx, &g.terms, socket.RemoteAddr()); err == nil {
			stopTimeout()
			s.splice(socket, owner)
			return nil
		}
	}
	if err != nil {
		g.refuse(err)
		return nil
	}
	if !stopTimeout() {
		return nil
	}
	g.input.Reader = socket
	g.frames.MaxPayloadBytes = g.frameBytes
	c := newConnection(s, socket, g.frames, g.terms, ns)
	if exists {
		c.attach(ns)
	} else {
		c.handshake = g.heard.Next(g.heard.Len() - len(g.frames.Unread()))
	}
	return c
}

func (g *greeting) negotiate() error {
	header := make([]byte, len(wire.ProtocolHeader))
	if _, err := io.ReadFull(g.input, header); err != nil {
		return lostPeer{err}
	}
	if string(header) != wire.ProtocolHeader {
		_, _ = io.WriteString(g.socket, wire.ProtocolHeader)
		accept.Linger(g.socket)
		return lostPeer{errors.New("the client does not speak AMQP 0-9-1")}
	}
	if err := g.authenticate(); err != nil {
		return err
	}
	if err := g.tune(); err != nil {
		return err
	}
	return g.readVhost()
}

// exchange sends a method, if there is one, and returns the fields of the answer.
func (g *greeting) exchange(question []byte, answer wire.Method) (wire.Decoder, error) {
	g.awaiting = answer
	if _, err := g.socket.Write(question); err != nil {
		return wire.Decoder{}, lostPeer{err}
	}
	for {
		frame, err := nextFrame(g.frames)
		if err != nil {
			return wire.Decoder{}, err
		}
		if frame.Kind == wire.FrameHeartbeat {
			continue
		}
		d := wire.Decode(frame.Payload)
		if frame.Kind != wire.FrameMethod || frame.Channel != 0 || d.Method() != answer {
			return d, commandInvalid.because("expected method %v on channel 0", answer)
		}
		return d, nil
	}
}

func (g *greeting) authenticate() error {
	users, mechanisms := g.server.config.Users, "PLAIN AMQPLAIN"
	if users.Open() {
		mechanisms += " " + anonymous
	}
	var w wire.Writer
	w.Method(0, wire.ConnectionStart).Octet(0).Octet(9).LongBytes(serverProperties).
		LongBytes([]byte(mechanisms)).LongBytes([]byte("en_US")).End()
	d, err := g.exchange(w.Bytes, wire.ConnectionStartOK)
	if err != nil {
		return err
	}
	properties, mechanism, response := d.Table(), d.ShortString(), d.LongBytes()
	d.ShortBytes()
	if err := d.End(); err != nil {
		return err
	}
	capabilities, _ := properties.Get("capabilities")
	cancels, _ := capabilities.Table().Get("consumer_cancel_notify")
	blocked, _ := capabilities.Table().Get("connection.blocked")
	product, _ := properties.Get("product")
	g.wantsCancels, g.wantsBlocked, g.prefetchIsShared = cancels.IsTrue(), blocked.IsTrue(), string(product.Data) == "py-amqp"
	g.clientName = clientNameIn(properties)
	g.mechanism, g.properties = mechanism, bytes.Clone(properties)

	var secret string
	told, _ := capabilities.Table().Get("authentication_failure_close")
	if g.login, secret, err = credentials(mechanism, response); err != nil {
		g.refusesSilently = true
		return err
	}
	g.user, err = users.Basic(g.login, secret)
	users.Pace(g.server.running, g.socket.RemoteAddr().String(), g.user)
	if err != nil || mechanism == anonymous && !users.Open() {
		g.awaiting, g.refusesSilently = 0, !told.IsTrue()
		return accessRefused.because("Login was refused using authentication mechanism %s", mechanism)
	}
	return nil
}

// anonymous is the mechanism that logs in as guest, on a server with no users.
const anonymous = "ANONYMOUS"

func credentials(mechanism string, response []byte) (name, secret string, err error) {
	switch mechanism {
	case anonymous:
		return "guest", "", nil
	case "PLAIN":
		if parts := strings.SplitN(string(response), "\x00", 3); len(parts) == 3 {
			return parts[1], parts[2], nil
		}
	case "AMQPLAIN":
		if fields, err := wire.ParseTable(response); err == nil {
			login, _ := fields.Get("LOGIN")
			password, _ := fields.Get("PASSWORD")
			return string(login.Data), string(password.Data), nil
		}
	default:
		return "", "", commandInvalid.because("unknown authentication mechanism '%s': use PLAIN or AMQPLAIN", mechanism)
	}
	return "", "", accessRefused.because("the %s response is malformed", mechanism)
}

func (g *greeting) tune() error {
	var w wire.Writer
	heartbeat := min(g.server.config.Heartbeat/time.Second, math.MaxUint16)
	w.Method(0, wire.ConnectionTune).Short(maxChannels).Long(maxFrameBytes).Short(uint16(heartbeat)).End()
	d, err := g.exchange(w.Bytes, wire.ConnectionTuneOK)
	if err != nil {
		return err
	}
	channels, frameBytes, seconds := cmp.Or(d.Short(), maxChannels), cmp.Or(d.Long(), maxFrameBytes), d.Short()
	if err := d.End(); err != nil {
		return err
	}
	if channels > maxChannels {
		return notAllowed.because("negotiated channel_max = %d is higher than the maximum allowed value (%d)", channels, maxChannels)
	}
	if frameBytes < wire.MinFrameBytes || frameBytes > maxFrameBytes {
		return notAllowed.because("negotiated frame_max = %d is outside %d to %d", frameBytes, wire.MinFrameBytes, maxFrameBytes)
	}
	g.channels, g.frameBytes, g.heartbeat = channels, int(frameBytes), time.Duration(seconds)*time.Second
	return nil
}

func (g *greeting) readVhost() error {
	d, err := g.exchange(nil, wire.ConnectionOpen)
	if err != nil {
		return err
	}
	g.vhost = d.ShortString()
	d.ShortBytes()
	d.Flags()
	return d.End()
}

func (g *greeting) refuse(err error) {
	log := g.server.config.Logger.With("client", g.socket.RemoteAddr().String(), "error", err)
	if isLostPeer(err) {
		// Health checks and port scans end here.
		log.Debug("handshake abandoned")
		return
	}
	log.Warn("connection refused", "user", g.login)
	if g.refusesSilently {
		accept.Linger(g.socket)
		return
	}
	var w wire.Writer
	asException(err, g.awaiting).write(&w, 0, wire.ConnectionClose)
	_ = g.socket.SetDeadline(time.Now().Add(closeTimeout))
	if _, err := g.socket.Write(w.Bytes); err == nil {
		finishClose(g.frames, g.socket, func() {})
	}
}

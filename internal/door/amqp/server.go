// Package amqp is the AMQP 0-9-1 door. It behaves as RabbitMQ does, over the broker: an exchange
// is a topic, a queue is a subscription, and a virtual host is a namespace.
//
// A connection has one goroutine that reads and runs commands, and one for each consumer. While
// there is work for them, one more writes and one confirms publishes as their commits finish.
// Only the writer blocks on output. channel.mu and confirmer.mu are taken before outbox.mu, and
// nothing waits while holding any of them.
package amqp

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/buffers"
	"waybill/internal/door/common/accept"
)

// Config is what a Server needs. Zero settings take their defaults.
type Config struct {
	Directory broker.Directory
	Users     *auth.Users
	Logger    *slog.Logger
	// Buffers is the budget that the door shares with others. Without one it has its own.
	Buffers *buffers.Budget
	// Connections is where clients are listed. TLS says that they have it, also if another node passes them on.
	Connections *connections.Registry
	TLS         bool
	// MaxConnections also counts those that have not logged in yet.
	MaxConnections int
	// Heartbeat is the period proposed to clients, whose answer decides.
	Heartbeat time.Duration
	// HandshakeTimeout is how long a client has to log in and open a virtual host.
	HandshakeTimeout time.Duration
	// SendTimeout is the least time for which a client with heartbeats may stop reading.
	SendTimeout time.Duration
	// ConsumerTimeout applies where neither a queue nor its consumer has x-consumer-timeout. Zero is none.
	ConsumerTimeout time.Duration
}

// Defaults of Config.
const (
	DefaultMaxConnections   = 10_000
	DefaultHeartbeat        = time.Minute
	defaultHandshakeTimeout = 10 * time.Second
	defaultSendTimeout      = 30 * time.Second
)

// Server serves AMQP on any number of listeners.
type Server struct {
	config Config
	// running ends when Shutdown begins, and graceful when Shutdown loses patience.
	running, graceful context.Context
	stop              context.CancelCauseFunc
	force             context.CancelFunc
	slots             chan struct{}
	goroutines        sync.WaitGroup
	// replyRoutes maps each live direct reply-to address to its *consumer.
	replyRoutes sync.Map

	mu      sync.Mutex
	serving map[*broker.Namespace]context.Context
}

// New returns a server that has no listener yet.
func New(config Config) *Server {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler)).With("door", broker.DoorAMQP)
	config.Buffers = cmp.Or(config.Buffers, buffers.New(buffers.Config{}))
	config.Connections = cmp.Or(config.Connections, new(connections.Registry))
	config.MaxConnections = cmp.Or(config.MaxConnections, DefaultMaxConnections)
	config.Heartbeat = cmp.Or(config.Heartbeat, DefaultHeartbeat)
	config.HandshakeTimeout = cmp.Or(config.HandshakeTimeout, defaultHandshakeTimeout)
	config.SendTimeout = cmp.Or(config.SendTimeout, defaultSendTimeout)
	s := &Server{
		config:  config,
		slots:   make(chan struct{}, config.MaxConnections),
		serving: map[*broker.Namespace]context.Context{},
	}
	s.running, s.stop = context.WithCancelCause(context.Background())
	s.graceful, s.force = context.WithCancel(context.Background())
	return s
}

// Serve accepts connections until Shutdown, and then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	return accept.Loop(s.running, listener, s.config.Logger, s.admit)
}

func (s *Server) admit(socket net.Conn) {
	select {
	case s.slots <- struct{}{}:
	default:
		s.config.Logger.Warn("connection refused: at the limit", "max_connections", s.config.MaxConnections)
		_ = socket.Close()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running.Err() != nil {
		_ = socket.Close()
		return
	}
	s.goroutines.Go(func() {
		defer func() { <-s.slots }()
		defer socket.Close()
		defer context.AfterFunc(s.graceful, func() { _ = socket.Close() })()
		if c := s.handshake(socket); c != nil {
			c.serve()
		}
	})
}

// Shutdown closes the listeners and tells each client to reconnect. What they had not
// acknowledged is requeued at no cost to its retry budget. Once ctx ends, sockets are cut.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.stop(errShutdown)
	s.mu.Unlock()
	defer context.AfterFunc(ctx, s.force)()
	s.goroutines.Wait()
	return ctx.Err()
}

// whileServing returns a context that ends when the namespace or the server stops. The
// connections of a namespace share one watcher, or every declaration would wake them all.
func (s *Server) whileServing(ns *broker.Namespace) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx, watched := s.serving[ns]; watched {
		return ctx
	}
	ctx, cancel := context.WithCancelCause(s.running)
	s.serving[ns] = ctx
	reloads := ns.Stats().Reloads
	s.goroutines.Go(func() {
		err := awaitFailure(ctx, ns, reloads)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.serving, ns)
		cancel(err)
	})
	return ctx
}

// awaitFailure also catches a reload that is over before it looks. A connection must not outlive
// one, since its leases, its exclusive queues and perhaps its latest publishes have gone.
func awaitFailure(ctx context.Context, ns *broker.Namespace, reloads int64) error {
	for {
		changed := ns.Changed()
		if err := ns.Err(); err != nil {
			return err
		}
		if ns.Stats().Reloads != reloads {
			return errReloaded
		}
		if !wait.For(ctx, changed) {
			return context.Cause(ctx)
		}
	}
}

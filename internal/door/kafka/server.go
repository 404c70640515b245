// Package kafka is the door for Kafka's clients. To them a namespace is a cluster in which one
// broker leads everything.
package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/broker"
	"waybill/internal/buffers"
	"waybill/internal/door/common/accept"
	"waybill/internal/observe/alert"
)

const maxConnections = 10_000

// Config is what the door needs. Only Directory is required.
type Config struct {
	Directory broker.Directory
	Users     *auth.Users
	Logger    *slog.Logger
	// Buffers is the budget that the door shares with others. Without one it has its own.
	Buffers *buffers.Budget
	// Connections is where clients are listed.
	Connections *connections.Registry
	// Advertise is the HOST or HOST:PORT that clients are told to connect to. What it leaves out is
	// taken from the address on which each client arrived.
	Advertise string
	// NoAutoCreate stops a topic from being made when a client first asks for it.
	NoAutoCreate bool
	// DefaultPartitions is for topics whose creator names no number; zero means one.
	DefaultPartitions int
	// These two are for members under the consumer protocol; zero means the default.
	ConsumerSessionTimeout, ConsumerHeartbeatInterval time.Duration
	// TLS says that the listener has it, and Disk measures the store's disk. They are only shown to tools.
	TLS  bool
	Disk func() (alert.Disk, error)
}

// Server speaks the Kafka protocol.
type Server struct {
	cfg         Config
	coordinator *coordinator
	shares      shareGroups
	// saltKey gives each name a steady SCRAM salt, whether or not there is such a user.
	saltKey []byte
	// versions is apis as ApiVersions gives it. A handler cannot read the table that holds it.
	versions []kmsg.ApiVersionsResponseApiKey

	// accepting ends when Shutdown is called, and working when it stops waiting for requests.
	accepting, working         context.Context
	stopAccepting, stopWorking context.CancelFunc

	mu          sync.Mutex
	connections int
	served      sync.WaitGroup
}

// New returns a door that is not yet listening.
func New(cfg Config) *Server {
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.Buffers = cmp.Or(cfg.Buffers, buffers.New(buffers.Config{}))
	cfg.Connections = cmp.Or(cfg.Connections, new(connections.Registry))
	cfg.DefaultPartitions = cmp.Or(cfg.DefaultPartitions, 1)
	cfg.ConsumerSessionTimeout = cmp.Or(cfg.ConsumerSessionTimeout, DefaultConsumerSessionTimeout)
	cfg.ConsumerHeartbeatInterval = cmp.Or(cfg.ConsumerHeartbeatInterval, DefaultConsumerHeartbeatInterval)
	s := &Server{cfg: cfg, saltKey: []byte(rand.Text())}
	s.shares.live, s.shares.sessions = map[groupKey]*liveShareGroup{}, map[shareSessionKey]*shareSession{}
	s.working, s.stopWorking = context.WithCancel(context.Background())
	s.accepting, s.stopAccepting = context.WithCancel(s.working)
	s.coordinator = &coordinator{ctx: s.working, live: map[groupKey]*liveGroup{}}
	for _, key := range slices.Sorted(maps.Keys(apis)) {
		s.versions = append(s.versions, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: apis[key].min, MaxVersion: apis[key].max})
	}
	return s
}

// Serve takes connections until Shutdown, and then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	return accept.Loop(s.accepting, listener, s.cfg.Logger, s.admit)
}

func (s *Server) admit(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.connections >= maxConnections {
		s.cfg.Logger.Warn("refused a Kafka connection", "client", socket.RemoteAddr(), "limit", maxConnections)
	}
	if s.connections >= maxConnections || s.accepting.Err() != nil {
		socket.Close()
		return
	}
	s.connections++
	s.served.Go(func() {
		newConn(s, socket).serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.connections--
	})
}

// Shutdown answers the requests already read, cutting long polls short, and closes every
// connection. Groups keep their members, who carry on when the door is back.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.stopAccepting()
	s.mu.Unlock()

	defer context.AfterFunc(ctx, s.stopWorking)()
	s.served.Wait()
	s.stopWorking()
	s.coordinator.stop()
	return ctx.Err()
}

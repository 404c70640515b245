package postgres

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"waybill/internal/base/wait"
)

// A server whose machine fails, or whose address passes to another, does not close its connections.
// To a call that is waiting for its answer, that looks just like a slow server. So one more connection,
// the canary, keeps asking what takes no work. If it has no answer by the time that a new connection
// has been made, it is the old connections that are dead, and not the server that is slow.

// canaryInterval is the time between pings, and how long one may take before a new connection is tried.
const canaryInterval = 500 * time.Millisecond

// watchForSilence runs for the life of the database.
func (db *DB) watchForSilence() {
	canary, replacedAt := db.connectCanary(db.life), time.Time{}
	for canary != nil {
		if !wait.Sleep(db.life, canaryInterval) {
			_ = canary.Close(db.life)
			return
		}
		// The calls that were under way have had their moment. This comes between pings, or it would cut the new canary too.
		db.dialer.cut(func(s *socket) bool { return s.waiting.Load() > 0 && s.isSilentSince(replacedAt) })
		canary, replacedAt = db.ping(canary)
	}
}

// ping returns the canary to go on with, or nil once the database is closed. replacedAt is zero unless the last one was lost.
func (db *DB) ping(canary *pgx.Conn) (_ *pgx.Conn, replacedAt time.Time) {
	asked, answer := time.Now(), make(chan error, 1)
	unanswered, answered := context.WithCancel(db.life)
	defer answered()
	go func() {
		err := canary.Ping(db.life)
		if err == nil {
			answered()
		}
		answer <- err
	}()
	var successor *pgx.Conn
	if wait.Sleep(unanswered, canaryInterval) {
		successor = db.connectCanary(unanswered)
	}
	if successor == nil {
		<-answer
		if canary.PgConn().ParameterStatus("default_transaction_read_only") != "on" {
			return canary, time.Time{}
		}
		// After a switchover it must watch the new primary.
		_ = canary.Close(db.life)
		return db.connectCanary(db.life), db.renewUnwatched()
	}
	select {
	case err := <-answer:
		// A server that answers, even by ending the session, is not silent.
		if err == nil || sqlState(err) != "" {
			if _ = canary.Close(db.life); err != nil {
				replacedAt = db.renewUnwatched()
			}
			return successor, replacedAt
		}
	default:
	}
	db.logger.Warn("connections to the database stopped answering, and are being replaced", "database", db.String())
	replacedAt = db.renewUnwatched()
	db.dialer.cut(func(s *socket) bool { return s.isSilentSince(asked) })
	return successor, replacedAt
}

// renewUnwatched follows the replacement of a lost canary. A connection made meanwhile may lead to a server that
// has since gone silent too, and that no canary saw. Idle ones are closed, and calls get a moment to show life.
func (db *DB) renewUnwatched() time.Time {
	db.pool.Reset()
	return time.Now()
}

// connectCanary keeps trying, and gives nil once ctx ends.
func (db *DB) connectCanary(ctx context.Context) *pgx.Conn {
	for {
		config := db.pool.Config().ConnConfig
		db.dialer.prepare(ctx, config)
		if conn, err := pgx.ConnectConfig(ctx, config); err == nil {
			return conn
		}
		if !wait.Sleep(ctx, canaryInterval) {
			return nil
		}
	}
}

// dialer makes the sockets of all of a database's connections, and knows when each last heard from the server.
type dialer struct {
	// primary is the address that took the latest connection.
	primary atomic.Pointer[net.TCPAddr]

	mu      sync.Mutex
	sockets map[*socket]struct{}
}

type socket struct {
	net.Conn
	heardAt atomic.Pointer[time.Time]
	// waiting counts the reads and writes under way.
	waiting atomic.Int32
	// cut closes every socket of its connection. The driver opens a second to cancel a failed call, and
	// the connection would keep its place in the pool for 15 s while that waits on the same silent host.
	cut    func()
	forget func()
}

// prepare changes the settings of one connection that is about to be made.
func (d *dialer) prepare(ctx context.Context, config *pgx.ConnConfig) {
	d.startAtPrimary(ctx, &config.Config)
	config.AfterConnect = func(_ context.Context, conn *pgconn.PgConn) error {
		address, _ := conn.Conn().RemoteAddr().(*net.TCPAddr)
		d.primary.Store(address)
		return nil
	}
	life, cut := context.WithCancel(context.Background())
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(life, cancel)()
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		s := &socket{Conn: conn, cut: cut}
		s.heardAt.Store(new(time.Now()))
		s.forget = func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			delete(d.sockets, s)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.sockets[s] = struct{}{}
		context.AfterFunc(life, func() { _ = s.Close() })
		return s, nil
	}
}

// startAtPrimary spares each new connection the wait for a silent host that the URL lists earlier.
func (d *dialer) startAtPrimary(ctx context.Context, config *pgconn.Config) {
	primary := d.primary.Load()
	if primary == nil || len(config.Fallbacks) == 0 {
		return
	}
	hosts := append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
	first := slices.IndexFunc(hosts, func(host *pgconn.FallbackConfig) bool {
		if int(host.Port) != primary.Port {
			return false
		}
		addresses, _ := config.LookupFunc(ctx, host.Host)
		return slices.Contains(addresses, primary.IP.String())
	})
	if first > 0 {
		hosts = slices.Concat(hosts[first:], hosts[:first])
		config.Host, config.Port, config.TLSConfig, config.Fallbacks = hosts[0].Host, hosts[0].Port, hosts[0].TLSConfig, hosts[1:]
	}
}

// cut fails the calls of every connection that has a dead socket.
func (d *dialer) cut(isDead func(*socket) bool) {
	d.mu.Lock()
	sockets := slices.Collect(maps.Keys(d.sockets))
	d.mu.Unlock()
	for _, s := range sockets {
		if isDead(s) {
			s.cut()
		}
	}
}

func (s *socket) isSilentSince(moment time.Time) bool { return s.heardAt.Load().Before(moment) }

func (s *socket) Write(p []byte) (int, error) {
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	return s.Conn.Write(p)
}

func (s *socket) Read(p []byte) (int, error) {
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.heardAt.Store(new(time.Now()))
	}
	return n, err
}

func (s *socket) Close() error {
	s.forget()
	return s.Conn.Close()
}

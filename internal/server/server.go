// Package server holds the settings, and wires the store, the engine, the doors and the
// background workers into one process.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"

	"waybill/internal/alert"
	"waybill/internal/auth"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/door/sqs"
	"waybill/internal/loglimit"
	"waybill/internal/metrics"
)

// errClosed is the cause of a stop that was asked for.
var errClosed = errors.New("the server was closed")

// Server is a running Waybill. Its fields are set before any feature's setup, and never change.
type Server struct {
	Settings  *Settings
	Users     *auth.Users
	Logger    *slog.Logger
	Directory broker.Directory
	// Mux holds the routes of the HTTP door.
	Mux *http.ServeMux
	// DiskSpace measures the data directory's file system. It is nil for a store elsewhere.
	DiskSpace func() (free, total uint64, err error)
	// A feature's setup may append to AlertChecks. Metrics takes sources at any time.
	AlertChecks []alert.Check
	Metrics     metrics.Exporter

	// Logger writes to unlimitedLogger through logLimiter.
	unlimitedLogger *slog.Logger
	logLimiter      *loglimit.Limiter
	// certificate is nil without TLS.
	certificate *certificate

	storage   storage
	api       lazyAPI
	sqs       *sqs.Server
	sources   bridge.Sources
	listeners map[string]net.Listener
	serving   []Door
	wrappers  map[string][]func(Door) Door
	// middleware is by door, innermost first.
	middleware map[string][]func(http.Handler) http.Handler

	namespaceWorkers []func(context.Context, *broker.Namespace)
	workers          workerGroup

	// life ends when the server begins to stop; its cause is errClosed or a failure.
	life     context.Context
	stop     context.CancelCauseFunc
	shutdown func() error
}

// Start returns a server whose doors are open. ctx bounds the start alone; Close ends the server.
func Start(ctx context.Context, settings *Settings) (*Server, error) {
	s := &Server{
		Settings: settings, Mux: http.NewServeMux(),
		listeners:  map[string]net.Listener{},
		wrappers:   map[string][]func(Door) Door{},
		middleware: map[string][]func(http.Handler) http.Handler{},
	}
	s.openLog()
	s.life, s.stop = context.WithCancelCause(context.Background())
	s.shutdown = sync.OnceValue(s.stopEverything)
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) start(ctx context.Context) (err error) {
	if err := errors.Join(s.Settings.check(), s.Settings.Log.Validate()); err != nil {
		return err
	}
	if s.Users, err = s.Settings.loadUsers(); err != nil {
		return err
	}
	if err := s.listen(); err != nil {
		return err
	}
	if err := s.openStorage(ctx); err != nil {
		return err
	}
	for _, setup := range features {
		if err := setup(s); err != nil {
			return err
		}
	}
	if err := s.storage.Start(ctx); err != nil {
		return err
	}
	return s.openDoors()
}

func (s *Server) openDoors() error {
	for _, kind := range doors {
		listener, open := s.listeners[kind.Name]
		if !open {
			continue
		}
		door, err := kind.build(s)
		if err != nil {
			return fmt.Errorf("%s: %w", kind.Name, err)
		}
		for _, wrap := range s.wrappers[kind.Name] {
			door = wrap(door)
		}
		s.serving = append(s.serving, door)
		go func() {
			// Once the server is stopping, its cause is set and this changes nothing.
			s.Fail(fmt.Errorf("the %s door stopped: %w", kind.Name, door.Serve(listener)))
		}()
	}
	return nil
}

// WrapDoor puts something in front of a door, such as forwarding by connection.
func (s *Server) WrapDoor(door string, wrap func(Door) Door) {
	s.wrappers[door] = append(s.wrappers[door], wrap)
}

// Fail reports a fault that the server cannot outlive. It does not block.
func (s *Server) Fail(err error) { s.stop(err) }

// Done is closed when the server begins to stop. After a failure, Close must still be called.
func (s *Server) Done() <-chan struct{} { return s.life.Done() }

// Close stops the server gracefully, and returns the failure that ended it, if one did.
// It may be called more than once.
func (s *Server) Close() error { return s.shutdown() }

// stopEverything goes from the outside in, so that whatever is under way can still commit.
func (s *Server) stopEverything() error {
	defer s.logLimiter.Flush()
	s.stop(errClosed)
	ctx, cancel := context.WithTimeout(context.Background(), s.Settings.ShutdownTimeout)
	defer cancel()

	var closing sync.WaitGroup
	for _, door := range s.serving {
		closing.Go(func() {
			if err := door.Shutdown(ctx); err != nil {
				s.Logger.Warn("connections were cut at shutdown", "error", err)
			}
		})
	}
	closing.Wait()
	for _, listener := range s.listeners {
		_ = listener.Close() // A door that was serving has closed its own.
	}
	s.workers.wait()

	errs := []error{context.Cause(s.life)}
	if s.storage != nil {
		errs = append(errs, s.storage.Close())
	}
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, errClosed) })...)
}

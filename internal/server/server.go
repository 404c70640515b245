// Package server holds the settings, and wires the store, the engine, the doors and the
// background workers into one process.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin/accounts"
	"waybill/internal/admin/erasure"
	"waybill/internal/admin/origins"
	"waybill/internal/bridge"
	"waybill/internal/bridge/sqs"
	"waybill/internal/broker"
	"waybill/internal/broker/encryption"
	"waybill/internal/broker/global"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/door/kafka"
	"waybill/internal/observe/alert"
	"waybill/internal/observe/loglimit"
	"waybill/internal/observe/metrics"
	"waybill/internal/observe/tracing"
	"waybill/internal/store/archive"
	"waybill/internal/store/continuous"
	"waybill/internal/store/tier"
)

// errClosed is the cause of a stop that was asked for.
var errClosed = errors.New("the server was closed")

// Server is a running Waybill. Its fields do not change once Start has returned.
type Server struct {
	Settings  *Settings
	Users     *auth.Users
	Logger    *slog.Logger
	Directory broker.Directory

	// Logger writes to unlimitedLogger through logLimiter.
	unlimitedLogger *slog.Logger
	logLimiter      *loglimit.Limiter
	// certificate is nil without TLS.
	certificate *certificate
	// tracing is nil unless it has been asked for.
	tracing *tracing.Provider

	memory  memory
	storage storage
	// bucket is nil without an archive.
	bucket *archive.Bucket
	tier   *tier.Archive
	keys   *encryption.Keys
	global *global.Documents
	// backup is nil unless a data directory is being backed up to the archive.
	backup *continuous.Shipper
	// origins may be nil.
	origins *origins.Registry
	// measureDisk is nil for a store that is not on this machine's disk.
	measureDisk func() (alert.Disk, error)
	listeners   map[string]net.Listener
	// exposed is the refusal to start that stands if the store, too, has no users.
	exposed     error
	accounts    *accounts.Directory
	serving     []door
	connections connections.Registry

	namespaceWorkers []namespaceWorker
	// working is held shared by each background job, and for good once the server has stopped them.
	working sync.RWMutex

	// life ends when the server begins to stop; its cause is errClosed or a failure.
	life     context.Context
	stop     context.CancelCauseFunc
	shutdown func() error
}

// door serves one protocol on a listener, which the server has bound and wrapped in TLS.
type door interface {
	Serve(net.Listener) error
	// Shutdown closes the listener and ends every connection, by force once ctx ends.
	Shutdown(ctx context.Context) error
}

// Start returns a server whose doors are open. ctx bounds the start alone; Close ends the server.
func Start(ctx context.Context, settings *Settings) (*Server, error) {
	s := newServer(settings)
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func newServer(settings *Settings) *Server {
	s := &Server{Settings: settings, listeners: map[string]net.Listener{}}
	s.openLog()
	s.life, s.stop = context.WithCancelCause(context.Background())
	s.shutdown = sync.OnceValue(s.stopEverything)
	return s
}

// start builds every part, from the inside out.
func (s *Server) start(ctx context.Context) (err error) {
	if err := errors.Join(s.Settings.check(), s.Settings.Log.Validate()); err != nil {
		return err
	}
	if s.Users, err = s.Settings.loadUsers(); err != nil {
		return err
	}
	if s.keys, err = s.Settings.EncryptionKeys(); err != nil {
		return err
	}
	if err := s.listen(); err != nil {
		return err
	}
	s.divideMemory()
	s.warnOfIdleBackupSettings()
	s.startTracing(ctx)
	if s.bucket, err = s.Settings.OpenArchive(ctx); err != nil {
		return err
	}
	s.tier = s.newTier()
	if s.storage, err = s.openStorage(ctx); err != nil {
		return err
	}
	s.Directory = s.storage
	if err := s.openGlobal(ctx); err != nil {
		return err
	}
	if err := s.openAccounts(); err != nil {
		return err
	}
	if err := s.openOrigins(ctx); err != nil {
		return err
	}
	s.openBuffers()

	guard, err := s.dialGuard()
	if err != nil {
		return err
	}
	aws := s.newAWSAPIs()
	outbound := destinations{guard, &sqs.Identity{Lent: s.Settings.AWS.LendIdentity}, aws.sns.Composer}
	sources := &bridge.Sources{Readers: sourceReaders(outbound.identity), Dial: guardedDial(guard), Buffers: s.memory.buffers, Logger: s.Logger}
	exporter := &metrics.Exporter{
		Disk: s.measureDisk, StoreUp: s.storage.StoreUp, Memory: s.memory.use, Backup: s.measureBackup(),
		Sources: []metrics.Source{
			sources.Metrics, kafka.GroupMetrics, metrics.Connections(&s.connections, slices.Collect(maps.Keys(s.listeners))), metrics.Quotas(&s.connections),
		},
	}

	// Kafka's groups and SQS's move tasks outlive their doors, so they are tended while those are off.
	alerts := s.alertWatcher(sources.Alerts, kafka.GroupAlerts, kafka.TransactionAlerts, alert.Compaction, alert.Damage, alert.Quotas, alert.Archive)
	s.namespaceWorkers = append(s.namespaceWorkers, alerts, aws.sqs.RunMoves, rabbit.RunPolicies, erasure.Worker{Logger: s.Logger, Wrapped: bridge.SetAsideWithKey, Origins: s.origins}.Run)
	s.namespaceWorkers = append(s.namespaceWorkers, s.outboundWorkers(sources, outbound)...)
	if err := s.storage.Start(ctx); err != nil {
		return err
	}
	if err := s.scrubEarlierSecrets(ctx); err != nil {
		return err
	}

	s.answerOtherNodes()
	s.sweepArchive()
	s.serve(broker.DoorAMQP, s.amqpDoor)
	management := s.managementAPI()
	s.serve(broker.DoorManagement, func() door { return s.httpDoor(broker.DoorManagement, management) })
	s.serve(broker.DoorHTTP, func() door {
		return s.httpDoor(broker.DoorHTTP, withManagement(management, s.routes(sources, exporter, s.testPusher(outbound))))
	})
	s.serve(broker.DoorKafka, s.kafkaDoor)
	s.serve(broker.DoorSQS, func() door { return s.awsDoor(aws) })
	return nil
}

// serve builds a door and opens it, unless it is off.
func (s *Server) serve(name string, build func() door) {
	listener, on := s.listeners[name]
	if !on {
		return
	}
	d := build()
	if node, ok := s.storage.(*clustered); ok {
		d = &forwardedTo{door: d, fromNodes: node.Listener(name)}
	}
	s.serving = append(s.serving, d)
	go func() {
		// Once the server is stopping, its cause is set and this changes nothing.
		s.Fail(fmt.Errorf("the %s door stopped: %w", name, d.Serve(listener)))
	}()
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
	defer s.stopTracing()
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
	s.working.Lock()

	errs := []error{context.Cause(s.life)}
	if s.storage != nil {
		errs = append(errs, s.storage.Close())
	}
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, errClosed) })...)
}

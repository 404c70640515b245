package server

import (
	"context"
	"errors"
	"reflect"
	"strings"

	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/cluster"
	"waybill/internal/observe/alert"
)

// storage is a database and the namespaces that this process serves from it.
type storage interface {
	broker.Directory
	// Start begins to serve. No namespace opens before it, because the workers are not built yet.
	Start(ctx context.Context) error
	// Identity tells the store from every other, its copies too.
	Identity(ctx context.Context) (string, error)
	// Ready is nil while requests can be served.
	Ready() error
	// StoreUp is false while the store, or any namespace's part of it, cannot be used.
	StoreUp() bool
	// Close is called once every door and worker has stopped, and also if Start failed or never ran.
	Close() error
}

func (s *Server) openStorage(ctx context.Context) (storage, error) {
	if s.Settings.Store == "" {
		if !reflect.DeepEqual(s.Settings.Cluster, ClusterSettings{Lease: cluster.DefaultLease}) {
			s.Logger.Warn("--cluster, --node-name and the cluster settings have no effect without --store: this server runs alone, on its data directory")
		}
		return s.openEmbedded(ctx)
	}
	if scheme, _, _ := strings.Cut(s.Settings.Store, "://"); scheme == "postgres" || scheme == "postgresql" {
		return s.openCluster(ctx)
	}
	// The URL is left out of the message because it may hold a password.
	return nil, errors.New("--store takes a postgres:// URL; a directory goes in --data")
}

// brokerOptions are those that every kind of storage gives its namespaces.
func (s *Server) brokerOptions() broker.Options {
	return broker.Options{
		Window: s.Settings.Window, Pool: s.memory.windows, Cache: s.memory.cache, Now: s.Settings.Clock,
		CompactionMemory: s.memory.compaction,
		Keys:             s.keys,
		Archive:          s.tier,
		TracerOf:         s.tracerOf,
		SystemTopics:     []string{alert.Topic, bridge.SetAsideTopic},
		ReservedTopics:   s.Settings.Alerts.reservedTopics(),
		// The engine has a limit for each subscription, so that one's storm hides no other's failures.
		Logger: s.unlimitedLogger, FailureLogRate: s.Settings.Log.FailureRate,
	}
}

// Ready is nil while the server can serve requests.
func (s *Server) Ready() error {
	if s.life.Err() != nil {
		return errStopping
	}
	return s.storage.Ready()
}

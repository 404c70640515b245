package server

import (
	"context"
	"errors"
	"reflect"
	"strings"

	"waybill/internal/broker"
	"waybill/internal/cluster"
)

// storage is a database and the namespaces that this process serves from it.
type storage interface {
	broker.Directory
	// Start begins to serve. No namespace opens before it, because features are still adding workers.
	Start(ctx context.Context) error
	// Ready is nil while requests can be served.
	Ready() error
	// StoreUp is false while the store, or any namespace's part of it, cannot be used.
	StoreUp() bool
	// Close is called once every door and worker has stopped, and also if Start failed or never ran.
	Close() error
}

// embeddedScheme is the scheme of no --store at all.
const embeddedScheme = ""

func (s *Server) openStorage(ctx context.Context) error {
	scheme, _, _ := strings.Cut(s.Settings.Store, "://")
	open, known := stores[scheme]
	if !known || (scheme == embeddedScheme && s.Settings.Store != "") {
		// The URL is left out of the message because it may hold a password.
		return errors.New("--store takes a postgres:// URL; a directory goes in --data")
	}
	if scheme == embeddedScheme && !reflect.DeepEqual(*clusterSection.Of(s.Settings), ClusterSettings{Lease: cluster.DefaultLease}) {
		s.Logger.Warn("--cluster, --node-name and the cluster settings have no effect without --store: this server runs alone, on its data directory")
	}
	opened, err := open(ctx, s)
	if err != nil {
		return err
	}
	s.storage, s.Directory = opened, opened
	return nil
}

// Ready is nil while the server can serve requests.
func (s *Server) Ready() error {
	if s.life.Err() != nil {
		return errStopping
	}
	return s.storage.Ready()
}

package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/cluster"
	"waybill/internal/door/kafka"
	"waybill/internal/store"
	"waybill/internal/store/postgres"
	"waybill/internal/store/tier"
)

// leaveAfter is how long the doors may drain before a stopping node hands its namespaces over
// regardless. One slow client must not keep them from everyone else.
const leaveAfter = time.Second

// ClusterSettings are those of a node on a PostgreSQL store.
type ClusterSettings struct {
	// Listen is the address for other nodes. The default is any free port beside the doors.
	Listen string `yaml:"listen"`
	// NodeName defaults to the advertised address of the first open door.
	NodeName string        `yaml:"node_name"`
	Lease    time.Duration `yaml:"lease"`
	// NamespaceStores holds the URL of each namespace that has a database of its own.
	NamespaceStores map[string]string `yaml:"namespace_stores"`
}

func (c ClusterSettings) Validate() error {
	if c.Lease < time.Second || c.Lease > 10*time.Minute {
		return errors.New("the lease must be from 1s to 10m")
	}
	for namespace, url := range c.NamespaceStores {
		if err := catalog.ValidateName("namespace", namespace); err != nil {
			return err
		}
		if err := postgres.CheckURL(url); err != nil {
			return fmt.Errorf("namespace %q: %w", namespace, err)
		}
	}
	return nil
}

// clustered serves this node's share of the namespaces of a PostgreSQL store.
type clustered struct {
	*cluster.Node
	databases *postgres.Group
	tier      *tier.Archive
}

func (c *clustered) Identity(ctx context.Context) (string, error) {
	return c.databases.Main.Identity(ctx)
}

func (c *clustered) Close() error {
	c.Node.Close()
	return c.databases.Close()
}

// Database is the store under the namespaces, those of other nodes too.
func (c *clustered) Database() store.Database { return c.tier.Snapshots(c.databases.AsServed()) }

func openDatabases(ctx context.Context, settings *Settings, opts postgres.Options) (*postgres.Group, error) {
	return postgres.OpenGroup(ctx, settings.Store, settings.Cluster.NamespaceStores, opts)
}

func (s *Server) openCluster(ctx context.Context) (storage, error) {
	config, err := s.nodeConfig()
	if err != nil {
		return nil, err
	}
	if config.Databases, err = openDatabases(ctx, s.Settings, postgres.Options{Logger: s.Logger}); err != nil {
		return nil, errors.Join(err, config.Listener.Close())
	}
	if s.tier != nil {
		s.tier.SnapshotsElsewhere = config.Databases.HasSnapshots
		if s.tier.StoreID, err = config.Databases.Main.Identity(ctx); err == nil {
			err = s.requireOwnArchive(ctx, config.Databases.Main)
		}
		if err != nil {
			return nil, errors.Join(err, config.Listener.Close(), config.Databases.Close())
		}
	}
	node, err := cluster.New(config)
	if err != nil {
		return nil, errors.Join(err, config.Listener.Close(), config.Databases.Close())
	}
	context.AfterFunc(s.life, func() { time.AfterFunc(leaveAfter, node.Leave) })
	return &clustered{Node: node, tier: s.tier, databases: config.Databases}, nil
}

// nodeConfig binds the node's listener, and leaves Databases to the caller.
func (s *Server) nodeConfig() (config cluster.Config, err error) {
	settings := s.Settings.Cluster
	config = cluster.Config{
		Lease: settings.Lease, Doors: map[string]string{}, Broker: s.brokerOptions(),
		OnOpen: s.startWorkers, PrepareStandIn: s.createSystemTopic, Logger: s.Logger,
	}
	if len(s.listeners) == 0 {
		return config, errors.New("a node needs at least one open door")
	}
	for door := range s.listeners {
		config.Doors[door] = s.AdvertisedAddr(door)
	}
	if bound, open := config.Doors[broker.DoorKafka]; open {
		config.Doors[broker.DoorKafka] = kafka.Advertised(s.Settings.Kafka.Advertise, bound)
	}
	first := broker.DoorHTTP
	if s.Addr(first) == "" {
		first = slices.Min(slices.Collect(maps.Keys(s.listeners)))
	}
	config.Name = cmp.Or(settings.NodeName, config.Doors[first])

	host, _, _ := net.SplitHostPort(s.Addr(first))
	address, err := listenAddress(cmp.Or(settings.Listen, net.JoinHostPort(host, "0")))
	if err == nil && address == "" {
		err = errors.New("--cluster cannot be off: nodes forward clients to each other")
	}
	if err == nil {
		config.Listener, err = s.listenOn("cluster", address)
	}
	if err != nil {
		return config, err
	}
	config.PeerAddress = s.advertised(config.Listener.Addr().String())
	return config, nil
}

// forwardedTo is a door that also serves what other nodes forward to it.
type forwardedTo struct {
	door
	fromNodes net.Listener
}

func (d *forwardedTo) Serve(clients net.Listener) error {
	defer d.fromNodes.Close()
	// It fails only once it is closed, and that the result below reports.
	go func() { _ = d.door.Serve(d.fromNodes) }()
	return d.door.Serve(clients)
}

// forwarding sends the requests for other nodes' namespaces to them, if there are other nodes.
func (s *Server) forwarding(front cluster.Frontage, local http.Handler) http.Handler {
	if c, ok := s.storage.(*clustered); ok {
		return c.Forward(front, local)
	}
	return local
}

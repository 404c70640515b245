// Package cluster spreads namespaces over the nodes that share a PostgreSQL database.
//
// There is no leader and no consensus here. Each node renews a lease in the membership, reads who
// has what, and opens or closes namespaces to match. That can be late or wrong without harm:
// the store's epoch alone decides whose commits count.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"waybill/internal/base/lists"
	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/store/postgres"
)

// DefaultLease lets a dead node's namespaces be served again within ten seconds.
const DefaultLease = 6 * time.Second

// handoverWait is how long a request waits for a namespace that is opening or changing hands.
const handoverWait = 5 * time.Second

var (
	errNoLease = fmt.Errorf("%w: this node has lost touch with the database", errs.ErrUnavailable)
	errLeft    = fmt.Errorf("%w: this node is leaving the cluster", errs.ErrUnavailable)
)

// Config describes a node.
type Config struct {
	Databases *postgres.Group
	// Name is unique among the nodes, and the same after a restart.
	Name  string
	Lease time.Duration
	// Listener takes other nodes' connections, which reach it at PeerAddress. The node closes it.
	Listener    net.Listener
	PeerAddress string
	// Doors holds the address at which clients reach each open door.
	Doors  map[string]string
	Broker broker.Options
	// OnOpen is called as each namespace opens here, and its result before the namespace closes.
	OnOpen func(*broker.Namespace) (stop func())
	// PrepareStandIn is passed to broker.StandIn.
	PrepareStandIn func(context.Context, *broker.Namespace)
	Logger         *slog.Logger
}

// Node is one server's part in a cluster.
type Node struct {
	config     Config
	membership *postgres.Membership
	peers      *peers
	wakeUp     chan struct{}
	purgeDue   chan struct{}
	// keptRoom is what is left of maxKeptBytes.
	keptRoom *semaphore.Weighted

	life        context.Context
	end         context.CancelFunc
	controlling sync.WaitGroup
	tenants     sync.WaitGroup
	leaving     sync.Once

	mu sync.Mutex
	// id is zero until the node has joined.
	id   int32
	view view
	// trouble is why nothing can be served, or nil while the lease holds.
	trouble error
	// renewedAt is when the node asked for the lease that it has.
	renewedAt time.Time
	// inTouch is whether the last round reached the database.
	inTouch   bool
	tenancies map[string]*tenancy
	routes    map[string]*route
	// changed is closed, and replaced, whenever any of the above changes.
	changed chan struct{}
}

var _ broker.Cluster = (*Node)(nil)

// New prepares a node, which takes no part until Start. The caller must Close it.
func New(config Config) (*Node, error) {
	n := &Node{
		config: config, wakeUp: make(chan struct{}, 1), purgeDue: make(chan struct{}, 1), trouble: errNoLease,
		tenancies: map[string]*tenancy{}, routes: map[string]*route{}, changed: make(chan struct{}),
		keptRoom: semaphore.NewWeighted(maxKeptBytes),
	}
	doors := map[string]string{broker.DoorNamespaces: config.PeerAddress}
	maps.Copy(doors, config.Doors)
	var err error
	if n.peers, err = newPeers(config.Listener, config.Databases.Main.Secret(), doors, n.wake, n.expect); err != nil {
		return nil, err
	}
	if n.membership, err = config.Databases.Main.OpenMembership(); err != nil {
		return nil, err
	}
	n.life, n.end = context.WithCancel(context.Background())
	return n, nil
}

// Namespace returns the namespace if this node serves it, and a *broker.NotOwnerError if another
// does. On first use it gives the namespace to the node that has the fewest.
func (n *Node) Namespace(ctx context.Context, name string) (*broker.Namespace, error) {
	ns, listed, err := n.lookUp(name)
	if ns == nil && err == nil {
		deadline := time.Now().Add(handoverWait)
		if !listed {
			if err := n.register(ctx, name); err != nil {
				return nil, err
			}
		}
		if !n.await(ctx, deadline, func() bool { ns, _, err = n.lookUp(name); return ns != nil || err != nil }) {
			return nil, cmp.Or(ctx.Err(), fmt.Errorf("%w: namespace %q is still being opened", errs.ErrUnavailable, name))
		}
	}
	if isElsewhere(err) {
		noteElsewhere(ctx)
	}
	return ns, err
}

// Peek implements broker.Directory.
func (n *Node) Peek(ctx context.Context, name string) (*broker.Namespace, error) {
	switch exists, err := n.exists(ctx, name); {
	case err != nil:
		return nil, err
	case exists:
		return n.Namespace(ctx, name)
	}
	return broker.StandIn(ctx, name, n.config.Broker, n.config.PrepareStandIn)
}

// exists asks the database about a name that this node's view lacks, since a client may just have
// created the namespace through another node.
func (n *Node) exists(ctx context.Context, name string) (bool, error) {
	if _, listed, err := n.lookUp(name); listed {
		return true, nil
	} else if err != nil {
		return false, err
	}
	if err := catalog.ValidateName("namespace", name); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, handoverWait)
	defer cancel()
	exists, err := n.config.Databases.Main.Knows(ctx, name)
	return exists, n.unavailable(err)
}

func isElsewhere(err error) bool {
	_, elsewhere := errors.AsType[*broker.NotOwnerError](err)
	return elsewhere
}

// lookUp gives neither a namespace nor an error if the caller should wait for a change.
func (n *Node) lookUp(name string) (ns *broker.Namespace, listed bool, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	assignment, listed := n.view.assignment(name)
	owner, owned := n.view.member(assignment.Node)
	switch t := n.tenancies[name]; {
	case n.trouble != nil:
		err = n.trouble
	case n.leaseHasEnded():
		// After a freeze, the requests that have piled up may run before the timer that suspends the node.
		err = errNoLease
	case owned && owner.ID != n.id:
		err = n.routeTo(name, owner).notOwner
	case t != nil && !t.isEnding():
		ns, err = t.ns, t.failure
	}
	return ns, listed, err
}

// leaseHasEnded needs n.mu.
func (n *Node) leaseHasEnded() bool { return time.Since(n.renewedAt) >= n.config.Lease }

func (n *Node) register(ctx context.Context, name string) error {
	if err := catalog.ValidateName("namespace", name); err != nil {
		return err
	}
	if len(n.Ownerships()) >= broker.MaxNamespaces {
		return fmt.Errorf("%w: a cluster holds at most %d namespaces", errs.ErrTooLarge, broker.MaxNamespaces)
	}
	ctx, cancel := context.WithTimeout(ctx, handoverWait)
	defer cancel()
	return n.unavailable(n.membership.Register(ctx, name))
}

// unavailable keeps the database's own words, which name hosts and users, from clients.
func (n *Node) unavailable(err error) error {
	if err == nil {
		return nil
	}
	n.config.Logger.Warn("the cluster's database could not be reached", "error", err)
	return errNoLease
}

// expect is for a connection forwarded by a node that may have newer news than this one.
func (n *Node) expect(ctx context.Context, namespace string) {
	n.await(ctx, time.Now().Add(greetingTimeout), func() bool {
		_, _, err := n.lookUp(namespace)
		return !isElsewhere(err)
	})
}

// await asks for a round unless done is true already, and tries it again at each change. It reports
// false if the deadline or the end of ctx came first.
func (n *Node) await(ctx context.Context, deadline time.Time, done func() bool) bool {
	for wake := sync.OnceFunc(n.wake); ; {
		_, changed := n.watch()
		if done() {
			return true
		}
		wake()
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		case <-time.After(time.Until(deadline)):
			return false
		}
	}
}

// Namespaces lists those served by this node, by name.
func (n *Node) Namespaces() []*broker.Namespace {
	n.mu.Lock()
	defer n.mu.Unlock()
	var served []*broker.Namespace
	for _, name := range slices.Sorted(maps.Keys(n.tenancies)) {
		if t := n.tenancies[name]; t.ns != nil && !t.isEnding() {
			served = append(served, t.ns)
		}
	}
	return served
}

// Self implements broker.Cluster.
func (n *Node) Self() broker.Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	member, _ := n.view.member(n.id)
	return broker.Node{ID: n.id, Name: n.config.Name, Doors: n.config.Doors, StartedAt: member.StartedAt}
}

// Nodes lists the cluster's nodes, oldest first.
func (n *Node) Nodes() []broker.Node {
	v, _ := n.watch()
	return lists.Map(v.members, nodeOf)
}

func nodeOf(m postgres.Member) broker.Node {
	return broker.Node{ID: m.ID, Name: m.Name, Doors: m.Doors, StartedAt: m.StartedAt}
}

// Ownerships lists every namespace of the cluster, by name.
func (n *Node) Ownerships() []broker.Ownership {
	v, _ := n.watch()
	return lists.Map(v.assignments, func(a postgres.Assignment) broker.Ownership {
		return broker.Ownership{Namespace: a.Namespace, Owner: a.Node, PreferredNode: a.PreferredNode}
	})
}

// Ready is nil while the node can reach the database. It does not depend on any one namespace:
// a load balancer that dropped a node for that would gain nothing, as all nodes lead to it.
func (n *Node) Ready() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.inTouch {
		return cmp.Or(n.trouble, errNoLease)
	}
	return n.trouble
}

// StoreUp is Ready, and also false while a namespace of this node cannot be loaded, as when its own database is down.
func (n *Node) StoreUp() bool {
	n.mu.Lock()
	unopened := slices.ContainsFunc(slices.Collect(maps.Values(n.tenancies)), func(t *tenancy) bool { return t.failure != nil })
	n.mu.Unlock()
	return !unopened && n.Ready() == nil && !slices.ContainsFunc(n.Namespaces(), func(ns *broker.Namespace) bool { return ns.Err() != nil })
}

// Listener yields the connections that other nodes forward to one of Config.Doors.
func (n *Node) Listener(door string) net.Listener { return n.peers.doors[door] }

// Leave closes this node's namespaces and has the other nodes take them at once.
func (n *Node) Leave() { n.leaving.Do(n.handEverythingOver) }

// Close leaves the cluster. It does not close the databases.
func (n *Node) Close() {
	n.Leave()
	n.peers.close()
	n.membership.Close()
}

// wake asks for a round now.
func (n *Node) wake() { wait.Wake(n.wakeUp) }

// announce needs n.mu.
func (n *Node) announce() {
	close(n.changed)
	n.changed = make(chan struct{})
}

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/store"
	"waybill/internal/store/backup"
)

// closeWait is how long a namespace that is being handed over may take to finish its commits.
const closeWait = 5 * time.Second

// shortestOpenWait allows, under a short lease too, for a new connection and for ending an old owner's session.
const shortestOpenWait = 5 * time.Second

// errMisplaced guards against a node whose settings would open an empty or stale copy.
var errMisplaced = errors.New("this node's settings put it in a different database from the one it was last served from: " +
	"correct namespace_stores or, if it was moved on purpose, run 'waybill cluster rehome'")

// tenancy is one spell of a namespace on this node, from its opening to its close.
type tenancy struct {
	namespace string
	// node is the ID that this node had when the spell began.
	node int32
	// held ends when the node may no longer use the store; wanted, at the latest, with it.
	held, wanted   context.Context
	revoke, finish context.CancelFunc

	// These are guarded by Node.mu.
	ns *broker.Namespace
	// failure is why the last try at opening it failed.
	failure error
	// successor is the node to give it to once it has closed.
	successor int32
	// deleted is set if it is to be deleted once it has closed, and takes the outcome.
	deleted chan<- error
}

func (t *tenancy) isEnding() bool { return t.wanted.Err() != nil }

// startTenancy needs n.mu.
func (n *Node) startTenancy(namespace string) {
	t := &tenancy{namespace: namespace, node: n.id}
	t.held, t.revoke = context.WithCancel(context.Background())
	t.wanted, t.finish = context.WithCancel(t.held)
	n.tenancies[namespace] = t
	n.tenants.Go(func() {
		n.host(t)
		n.dropIfAsked(t)
		n.vacate(t)
	})
}

func (n *Node) handOver(m move) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if t := n.tenancies[m.namespace]; t != nil && !t.isEnding() {
		t.successor = m.to
		t.finish()
	}
}

// host serves the namespace for as long as it is wanted.
func (n *Node) host(t *tenancy) {
	defer t.revoke()
	ns := n.openUntilWanted(t)
	if ns == nil {
		return
	}
	stopWorkers := n.config.OnOpen(ns)
	n.config.Logger.Info("serving namespace", "namespace", t.namespace)
	n.record(t, ns, nil)

	<-t.wanted.Done()
	defer time.AfterFunc(closeWait, t.revoke).Stop()
	stopWorkers()
	if err := ns.Close(); err != nil {
		n.config.Logger.Warn("a namespace did not close cleanly", "namespace", t.namespace, "error", err)
	}
	n.config.Logger.Info("gave up namespace", "namespace", t.namespace)
}

// openUntilWanted gives nil if the tenancy ends before the namespace opens.
func (n *Node) openUntilWanted(t *tenancy) *broker.Namespace {
	for logged := ""; ; {
		ns, err := broker.Open(t.wanted, t.namespace, backup.Guard(n.opener(t)), n.config.Broker)
		if err == nil || t.isEnding() {
			return ns
		}
		if err.Error() != logged {
			logged = err.Error()
			n.config.Logger.Error("cannot open namespace", "namespace", t.namespace, "error", err)
		}
		n.record(t, nil, fmt.Errorf("%w: node %s cannot open namespace %q; its log says why", errs.ErrUnavailable, n.config.Name, t.namespace))
		if !wait.Sleep(t.wanted, n.interval()) {
			return nil
		}
	}
}

func (n *Node) record(t *tenancy, ns *broker.Namespace, failure error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	t.ns, t.failure = ns, failure
	n.announce()
}

// vacate passes the namespace on. If that fails it is still this node's, and opens here again.
func (n *Node) vacate(t *tenancy) {
	n.mu.Lock()
	successor, v := t.successor, n.view
	n.mu.Unlock()
	if successor != 0 {
		ctx, cancel := context.WithTimeout(n.life, n.roundTimeout())
		defer cancel()
		if n.unavailable(n.membership.Assign(ctx, t.namespace, t.node, successor)) == nil {
			n.tellOthers(v)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.tenancies, t.namespace)
	n.wake()
}

// opener takes an epoch only while the membership says that the namespace is this node's. The engine
// calls it again after any failed commit, and a deposed node must not win the namespace back so.
func (n *Node) opener(t *tenancy) store.Opener {
	forgetLast := func() bool { return false }
	return func(ctx context.Context) (store.Store, error) {
		ctx, cancel := context.WithTimeout(ctx, max(2*n.roundTimeout(), shortestOpenWait))
		defer cancel()
		defer context.AfterFunc(t.held, cancel)()
		db, err := n.config.Databases.For(ctx, t.namespace)
		if err != nil {
			return nil, err
		}
		if err := n.confirmHeld(ctx, t); err != nil {
			return nil, err
		}
		if bound, err := n.membership.BindDatabase(ctx, t.namespace, db.ID()); err != nil || !bound {
			return nil, cmp.Or(err, errMisplaced)
		}
		s, err := db.Opener(t.namespace)(ctx)
		if err != nil {
			return nil, err
		}
		// The node may have been frozen since it last asked.
		if err := n.confirmHeld(ctx, t); err != nil {
			return nil, errors.Join(err, s.Close())
		}
		forgetLast()
		forgetLast = context.AfterFunc(t.held, func() { _ = s.Close() })
		return &heldStore{Store: s, tenancy: t, logger: n.config.Logger, logging: rate.Sometimes{Interval: time.Second}}, nil
	}
}

func (n *Node) confirmHeld(ctx context.Context, t *tenancy) error {
	holds, err := n.membership.Holds(ctx, t.node, t.namespace)
	if err == nil && !holds {
		t.revoke()
		return store.ErrFenced
	}
	return err
}

package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"waybill/internal/broker"
	"waybill/internal/store"
	"waybill/internal/store/postgres"
)

// interval is the time between rounds. At least six renewals in a row must fail before a node
// loses its namespaces.
func (n *Node) interval() time.Duration { return min(n.config.Lease/6, time.Second) }

// roundTimeout leaves time for another try within the lease, after one that got no answer.
func (n *Node) roundTimeout() time.Duration { return min(n.config.Lease/2, 10*time.Second) }

// controller is the one goroutine that keeps the lease, and brings the node into line with the membership.
// It alone writes Node.id and Node.renewedAt, so it may read those without the lock.
type controller struct {
	*Node
	// expiry suspends the node when its lease ends, even if the goroutine is stuck in a call.
	expiry *time.Timer
	// inTouchSince is when the current run of good rounds began; zero after a bad one.
	inTouchSince time.Time
}

// Start joins the cluster. ctx bounds the start alone.
func (n *Node) Start(ctx context.Context) error {
	s := &controller{Node: n}
	s.expiry = time.AfterFunc(n.config.Lease, n.suspend)
	n.peers.serve()
	err := s.prepareMembership(ctx)
	if err == nil {
		err = s.round(ctx)
	}
	if err != nil {
		s.expiry.Stop()
		return fmt.Errorf("join the cluster: %w", err)
	}
	n.controlling.Go(s.run)
	n.controlling.Go(n.keepPurging)
	return nil
}

func (s *controller) prepareMembership(ctx context.Context) error {
	members, _, err := s.membership.Read(ctx)
	if err != nil {
		return err
	}
	// A node that crashed and came back need not wait for its own old lease to run out.
	for _, m := range members {
		if m.Name != s.config.Name {
			continue
		}
		if m.PeerAddress != s.config.PeerAddress && s.answers(ctx, m) {
			return fmt.Errorf("a running node is already named %q: choose another name with --node-name", m.Name)
		}
		if err := s.membership.Remove(ctx, m.ID); err != nil {
			return err
		}
	}
	// Restored namespaces are not in the membership yet, and may have pushes and timers due.
	stored, err := s.config.Databases.Main.Namespaces()
	if err != nil {
		return err
	}
	stored = slices.DeleteFunc(stored, func(name string) bool { return name == store.GlobalNamespace })
	return s.membership.Register(ctx, slices.Concat(stored, s.config.Databases.Separate(), []string{broker.DefaultNamespace})...)
}

func (s *controller) run() {
	defer s.expiry.Stop()
	ticker := time.NewTicker(s.interval())
	defer ticker.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		case <-s.wakeUp:
		}
		ctx, cancel := context.WithTimeout(s.life, s.roundTimeout())
		err := s.round(ctx)
		cancel()
		if err != nil && s.life.Err() == nil {
			s.loseTouch(err)
		}
	}
}

func (s *controller) round(ctx context.Context) error {
	if err := s.keepLease(ctx); err != nil {
		return err
	}
	v, err := s.look(ctx)
	if err != nil {
		return err
	}
	// After an outage of the database every lease has expired, so the others get time to renew.
	hasExpired := slices.ContainsFunc(v.members, func(m postgres.Member) bool { return m.Expired })
	if hasExpired && time.Since(s.inTouchSince) > 2*s.interval() {
		if err := s.membership.RemoveExpired(ctx); err != nil {
			return err
		}
		if v, err = s.look(ctx); err != nil {
			return err
		}
	}
	assigned, err := s.makeMoves(ctx, v)
	if assigned && err == nil {
		s.tellOthers(v)
		_, err = s.look(ctx)
	}
	return err
}

func (s *controller) keepLease(ctx context.Context) error {
	// The lease is counted here from before the request, so it ends no later than the database thinks.
	asked := time.Now()
	if asked.Sub(s.renewedAt) < s.interval()/2 {
		return nil
	}
	err := s.membership.Renew(ctx, s.id, s.config.Lease)
	if errors.Is(err, postgres.ErrLeaseLost) {
		s.suspend()
		err = s.join(ctx)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewedAt = asked
	s.expiry.Reset(time.Until(asked.Add(s.config.Lease)))
	return nil
}

func (s *controller) join(ctx context.Context) error {
	id, err := s.membership.Join(ctx, postgres.Member{Name: s.config.Name, PeerAddress: s.config.PeerAddress, Doors: s.config.Doors}, s.config.Lease)
	if err != nil {
		return err
	}
	s.config.Logger.Info("joined the cluster", "node", s.config.Name, "id", id)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.id = id
	return nil
}

// look reads the membership, and opens and closes namespaces to match.
func (s *controller) look(ctx context.Context) (v view, err error) {
	if v.members, v.assignments, err = s.membership.Read(ctx); err != nil {
		return v, err
	}
	if s.inTouchSince.IsZero() {
		s.inTouchSince = time.Now()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, listed := v.member(s.id); !listed || s.leaseHasEnded() {
		return v, postgres.ErrLeaseLost
	}
	if !s.inTouch && len(s.view.members) > 0 {
		s.config.Logger.Info("the database can be reached again")
	}
	newcomer := s.trouble != nil
	s.view, s.trouble, s.inTouch = v, nil, true
	s.reconcile()
	if newcomer {
		s.tellOthers(v)
	}
	return v, nil
}

func (s *controller) loseTouch(err error) {
	s.inTouchSince = time.Time{}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inTouch {
		s.config.Logger.Error("lost touch with the cluster's database", "error", err)
	}
	s.inTouch = false
}

// makeMoves does this node's share of the plan: it finds owners for namespaces that have none,
// and starts to hand over its own. A node that has died stays listed until its lease ends, so
// nothing is given to one that does not answer.
func (s *controller) makeMoves(ctx context.Context, v view) (assigned bool, err error) {
	answering := map[int32]bool{s.id: true}
	for _, m := range v.plan() {
		if m.from != 0 && m.from != s.id {
			continue
		}
		if _, asked := answering[m.to]; !asked {
			target, _ := v.member(m.to)
			answering[m.to] = s.answers(ctx, target)
		}
		if m.from == s.id {
			if answering[m.to] {
				s.handOver(m)
			}
			continue
		}
		if !answering[m.to] {
			m.to = s.id
		}
		if err := s.membership.Assign(ctx, m.namespace, 0, m.to); err != nil {
			return assigned, err
		}
		assigned = true
	}
	return assigned, nil
}

func (s *controller) answers(ctx context.Context, m postgres.Member) bool {
	ctx, cancel := context.WithTimeout(ctx, s.interval())
	defer cancel()
	return s.peers.signal(ctx, m.PeerAddress, purposePing) == nil
}

// tellOthers spares them the wait for their next round. It does not block.
func (n *Node) tellOthers(v view) {
	for _, m := range v.members {
		if m.Name != n.config.Name {
			n.peers.wakeSoon(m.PeerAddress)
		}
	}
}

// suspend stops everything that depends on the lease.
func (n *Node) suspend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.trouble == nil {
		n.config.Logger.Error("this node's lease ran out, so it serves nothing until it has a new one")
		n.trouble = errNoLease
		n.reconcile()
	}
}

// reconcile needs n.mu.
func (n *Node) reconcile() {
	ownerOf := func(namespace string) int32 {
		if a, _ := n.view.assignment(namespace); n.trouble == nil {
			return a.Node
		}
		return 0
	}
	for namespace, t := range n.tenancies {
		if ownerOf(namespace) != t.node {
			t.revoke()
		}
	}
	for namespace, r := range n.routes {
		if ownerOf(namespace) != r.notOwner.Owner.ID {
			r.close()
			delete(n.routes, namespace)
		}
	}
	for _, a := range n.view.assignments {
		if n.trouble == nil && a.Node == n.id && n.tenancies[a.Namespace] == nil {
			n.startTenancy(a.Namespace)
		}
	}
	n.announce()
}

func (n *Node) handEverythingOver() {
	n.end()
	n.controlling.Wait()
	n.mu.Lock()
	id, v := n.id, n.view
	n.trouble = errLeft
	for _, t := range n.tenancies {
		t.finish()
	}
	for _, r := range n.routes {
		r.close()
	}
	n.announce()
	n.mu.Unlock()
	n.tenants.Wait()

	ctx, cancel := context.WithTimeout(context.Background(), n.roundTimeout())
	defer cancel()
	if err := n.membership.Remove(ctx, id); err != nil {
		n.config.Logger.Warn("could not leave the cluster, so the other nodes will wait for this one's lease to end", "error", err)
		return
	}
	n.tellOthers(v)
}

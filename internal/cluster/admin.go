package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"waybill/internal/broker/errs"
)

// moveWait allows for the old owner's close and a round on each side.
const moveWait = 3 * closeWait

// Move makes a node a namespace's preferred one, and returns once it has it. If the node goes down
// the namespace fails over, and comes back with it. An empty name means no preference.
func (n *Node) Move(ctx context.Context, namespace, nodeName string) error {
	v, _ := n.watch()
	if _, up := v.named(nodeName); !up && nodeName != "" {
		return fmt.Errorf("node %q %w", nodeName, errs.ErrNotFound)
	}
	found, err := n.membership.Prefer(ctx, namespace, nodeName)
	if err := n.edited(namespace, found, err); err != nil {
		return err
	}
	if n.await(ctx, time.Now().Add(moveWait), func() bool {
		v, _ := n.watch()
		a, _ := v.assignment(namespace)
		owner, _ := v.member(a.Node)
		return a.PreferredNode == nodeName && (nodeName == "" || owner.Name == nodeName)
	}) {
		return nil
	}
	return cmp.Or(ctx.Err(), fmt.Errorf("%w: namespace %q is pinned to %s but has not moved yet: can its owner reach that node?", errs.ErrUnavailable, namespace, nodeName))
}

// Rehome lets a namespace be opened from whichever database its owner's settings now name.
func (n *Node) Rehome(ctx context.Context, namespace string) error {
	found, err := n.membership.UnbindDatabase(ctx, namespace)
	return n.edited(namespace, found, err)
}

// edited turns the outcome of a change to a namespace's row into an answer, and spreads the news.
func (n *Node) edited(namespace string, found bool, err error) error {
	if err != nil {
		return n.unavailable(err)
	}
	if !found {
		return fmt.Errorf("namespace %q %w", namespace, errs.ErrNotFound)
	}
	v, _ := n.watch()
	n.tellOthers(v)
	n.wake()
	return nil
}

func (n *Node) watch() (view, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.view, n.changed
}

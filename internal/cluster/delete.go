package cluster

import (
	"context"
	"fmt"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/errs"
)

// purgeInterval is how often a node looks for a deleted namespace whose rows another node did not finish removing.
const purgeInterval = time.Minute

// Delete implements broker.Deleter.
func (n *Node) Delete(ctx context.Context, name string) error {
	deleted := make(chan error, 1)
	n.mu.Lock()
	t := n.tenancies[name]
	serving := t != nil && !t.isEnding()
	if serving {
		t.deleted = deleted
		t.finish()
	}
	n.mu.Unlock()
	if !serving {
		return fmt.Errorf("%w: namespace %q is changing hands", errs.ErrUnavailable, name)
	}
	if err := <-deleted; err != nil {
		n.config.Logger.Warn("a namespace could not be deleted", "namespace", name, "error", err)
		return fmt.Errorf("%w: the database did not confirm that namespace %q is deleted", errs.ErrOutcomeUnknown, name)
	}
	wait.Wake(n.purgeDue)
	v, _ := n.watch()
	n.tellOthers(v)
	// Two rounds are enough to see it gone. If it is listed after those, a client has made it again.
	n.await(ctx, time.Now().Add(2*n.interval()), func() bool {
		_, listed, _ := n.lookUp(name)
		return !listed
	})
	return nil
}

// dropIfAsked is for a tenancy whose namespace has closed.
func (n *Node) dropIfAsked(t *tenancy) {
	n.mu.Lock()
	deleted := t.deleted
	n.mu.Unlock()
	if deleted != nil {
		deleted <- n.config.Databases.Drop(n.life, t.namespace, t.node)
	}
}

func (n *Node) keepPurging() {
	for {
		if err := n.config.Databases.PurgeDropped(n.life); err != nil && n.life.Err() == nil {
			n.config.Logger.Warn("the rows of a deleted namespace could not be removed yet", "error", err)
		}
		select {
		case <-n.life.Done():
			return
		case <-n.purgeDue:
		case <-time.After(purgeInterval):
		}
	}
}

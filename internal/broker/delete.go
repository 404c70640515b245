package broker

import (
	"context"
	"errors"
	"fmt"

	"waybill/internal/broker/errs"
	"waybill/internal/store"
)

// Deleter is a Directory whose namespaces can be deleted.
type Deleter interface {
	// Delete closes a namespace that this process serves, and removes all that it stored. That takes
	// one commit, so a crash leaves all of it or none. The next use of the name makes a new one.
	Delete(ctx context.Context, name string) error
}

// Delete implements Deleter.
func (r *Registry) Delete(ctx context.Context, name string) error {
	r.opening.Lock()
	defer r.opening.Unlock()
	n := r.find(name)
	if r.closed {
		return errs.ErrClosed
	} else if n == nil {
		return errs.NotFound("namespace", name)
	}
	r.mu.Lock()
	delete(r.open, name)
	r.mu.Unlock()
	if r.BeforeDelete != nil {
		r.BeforeDelete(n)
	}
	if err := errors.Join(n.Close(), wipe(context.WithoutCancel(ctx), r.opener(name))); err != nil {
		return fmt.Errorf("%w: %w", errs.ErrOutcomeUnknown, err)
	}
	return nil
}

func wipe(ctx context.Context, open store.Opener) error {
	s, err := open(ctx)
	if err != nil {
		return err
	}
	var batch store.Batch
	batch.DeleteRange(nil, []byte{0xff}) // Each key starts with a kind, which is a letter.
	return errors.Join(s.Commit(ctx, &batch), s.Close())
}

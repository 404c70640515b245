// Package global keeps the small documents that belong to the whole server, such as its users. Every
// node holds them all in memory, and any node may change them.
//
// They have no owner. A change opens their namespace, which fences any change that is under way
// elsewhere, and then reads, decides and commits. The one that was fenced starts again.
package global

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/encryption"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/store"
)

const (
	// revisionKind has one document, which every change rewrites. It is never encrypted.
	revisionKind = "revision"
	// keyCheckKind has one document while there is a key, so that a node without it does not start.
	keyCheckKind = "key-check"

	pollInterval = 250 * time.Millisecond
	// spreadTime is how long a change waits for the other nodes' next poll.
	spreadTime    = pollInterval + 100*time.Millisecond
	changeTimeout = 20 * time.Second
)

// Config is what Documents need.
type Config struct {
	Database store.Database
	Keys     *encryption.Keys
	// Peek reads one row cheaply. It is set where other nodes share the database.
	Peek   func(ctx context.Context, namespace string, key []byte) ([]byte, error)
	Logger *slog.Logger
}

// Documents are a server's global documents.
type Documents struct {
	config Config
	view   atomic.Pointer[View]
	// mu is held from a read of the store until the followers have seen its result, so none goes back in time.
	mu        sync.Mutex
	followers []func(View) error
}

// Open loads the documents, and brings them under the present key. With no keys it writes nothing.
func Open(ctx context.Context, config Config) (*Documents, error) {
	d := &Documents{config: config}
	if err := d.reload(ctx); err != nil || config.Keys == nil {
		return d, err
	}
	_, err := d.update(ctx, func(c *Change) error {
		if c.Get(keyCheckKind, "") == nil {
			c.Put(keyCheckKind, "", []byte("{}"))
		}
		return nil
	})
	return d, err
}

// View returns what this node has last seen. It takes no lock.
func (d *Documents) View() View { return *d.view.Load() }

// Follow calls apply with the documents now, and returns its error. It calls it again after each
// change, by any node, one call at a time. apply must not call Update.
func (d *Documents) Follow(apply func(View) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.followers = append(d.followers, apply)
	return apply(d.View())
}

// Update commits what decide puts, all or none, unless decide fails. decide sees the latest documents
// and may be called more than once. When Update returns, this node's followers have seen the change,
// and the other nodes have had the time to. A caller that hangs up does not stop it.
func (d *Documents) Update(ctx context.Context, decide func(*Change) error) error {
	changed, err := d.update(context.WithoutCancel(ctx), decide)
	if changed && d.config.Peek != nil {
		wait.Sleep(ctx, spreadTime)
	}
	return err
}

func (d *Documents) update(ctx context.Context, decide func(*Change) error) (changed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	d.mu.Lock()
	defer d.mu.Unlock()
	for {
		changed, err = d.try(ctx, decide)
		if !errors.Is(err, store.ErrFenced) || !wait.Sleep(ctx, mathrand.N(100*time.Millisecond)) {
			return changed, err
		}
	}
}

func (d *Documents) try(ctx context.Context, decide func(*Change) error) (changed bool, _ error) {
	s, err := d.config.Keys.Opener(d.config.Database.Opener(store.GlobalNamespace))(ctx)
	if err != nil {
		return false, rows.StoreError(err)
	}
	defer s.Close()
	latest, err := Read(ctx, s)
	if err != nil {
		return false, err
	}
	// decide may ask what the followers know, such as the rights of its caller.
	if latest.revision != d.View().revision {
		d.publish(latest.clone())
	}
	c := &Change{View: latest}
	if err := decide(c); err != nil || len(c.written) == 0 {
		return false, err
	}
	c.revision = rand.Text()
	c.Put(revisionKind, "", []byte(c.revision))
	if err := documents.Validate(c.written); err != nil {
		return false, err
	}
	if err := s.Commit(ctx, c.batch()); errors.Is(err, store.ErrFenced) {
		return false, rows.StoreError(err)
	} else if err != nil {
		return false, fmt.Errorf("%w: %w", errs.ErrOutcomeUnknown, err)
	}
	d.publish(c.View)
	return true, nil
}

func (d *Documents) publish(v View) {
	d.view.Store(&v)
	for _, apply := range d.followers {
		if err := apply(v); err != nil {
			d.config.Logger.Error("a change to the server's stored settings has not taken effect on this node", "error", err)
		}
	}
}

func (d *Documents) reload(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	snapshot, err := d.config.Database.Snapshot(ctx, store.GlobalNamespace)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	v, err := Read(ctx, d.config.Keys.Wrap(snapshot))
	if err == nil {
		d.publish(v)
	}
	return err
}

// Run follows the other nodes' changes until ctx ends. It gives up only if they are under a key that
// this node lacks, since it would then go on admitting users who have been deleted.
func (d *Documents) Run(ctx context.Context) error {
	for failing := false; d.config.Peek != nil && wait.Sleep(ctx, pollInterval); {
		err := d.poll(ctx)
		if errors.Is(err, encryption.ErrKey) {
			return err
		}
		if err != nil && !failing && ctx.Err() == nil {
			d.config.Logger.Warn("cannot look for changes to the server's stored settings, such as its users", "error", err)
		}
		failing = err != nil
	}
	return nil
}

func (d *Documents) poll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	revision, err := d.config.Peek(ctx, store.GlobalNamespace, documents.Key(revisionKind, ""))
	if err != nil || string(revision) == d.View().revision {
		return err
	}
	return d.reload(ctx)
}

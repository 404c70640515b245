package cluster

import (
	"context"
	"errors"
	"log/slog"

	"golang.org/x/time/rate"

	"waybill/internal/store"
)

var errDatabase = errors.New("the database failed or did not answer")

// heldStore is a tenancy's store as the engine sees it.
type heldStore struct {
	store.Store
	tenancy *tenancy
	logger  *slog.Logger
	// logging is limited because, in an outage, every request may fail here.
	logging rate.Sometimes
}

func (s *heldStore) Commit(ctx context.Context, batch *store.Batch) error {
	return s.forClients(s.Store.Commit(ctx, batch))
}

func (s *heldStore) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	values, err := s.Store.Get(ctx, keys...)
	return values, s.afterRead(ctx, err)
}

func (s *heldStore) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	rows, err := s.Store.Scan(ctx, r)
	return rows, s.afterRead(ctx, err)
}

// afterRead ends a tenancy that has been fenced; if the namespace is still this node's, another
// begins. The engine reloads only after a failed commit, which calls that read first never reach.
func (s *heldStore) afterRead(ctx context.Context, err error) error {
	if errors.Is(err, store.ErrFenced) {
		s.tenancy.revoke()
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return s.forClients(err)
}

// forClients moves the database's own words, which name hosts and users, to the log.
func (s *heldStore) forClients(err error) error {
	if err == nil || errors.Is(err, store.ErrFenced) || errors.Is(err, store.ErrClosed) || errors.Is(err, store.ErrCorrupt) {
		return err
	}
	s.logging.Do(func() { s.logger.Warn("a call to the database failed", "namespace", s.tenancy.namespace, "error", err) })
	return errDatabase
}

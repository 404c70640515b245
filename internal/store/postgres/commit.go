package postgres

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"waybill/internal/store"
)

// A value this large gets a statement of its own, because an array's elements are copied several times.
const ownStatementBytes = 16 << 10

const (
	sqlFenceChange = `
		WITH held AS (UPDATE waybill_namespaces SET stamp = $4 WHERE id = $1 AND epoch = $2 AND stamp >= $3 AND stamp < $4 RETURNING 1)
		SELECT waybill_fence(EXISTS (SELECT FROM held)), ` + sqlCommitDurably
	sqlDeleteKeys = `DELETE FROM waybill_rows WHERE namespace = $1 AND key = ANY ($2)`
	sqlOrReplace  = ` ON CONFLICT (namespace, key) DO UPDATE SET value = excluded.value`
	sqlSetOne     = `INSERT INTO waybill_rows VALUES ($1, $2, $3)` + sqlOrReplace
	sqlSetMany    = `INSERT INTO waybill_rows SELECT $1, unnest($2::bytea[]), unnest($3::bytea[])` + sqlOrReplace
)

// namespaceStore is one epoch of a namespace.
//
// Each commit, and each slice of the purge, begins by advancing the revision, in the column stamp.
// That locks the row, so a takeover falls wholly before or after the change. The revision also catches
// what an epoch alone would not: a failover to a replica which lacks this owner's latest changes.
type namespaceStore struct {
	reader
	db    *DB
	name  string
	id    int32
	epoch int64
	// revision is that of the last change that is known to be durable.
	revision atomic.Int64

	// turn is held by a commit or by a slice of the purge, and guards the fields below it.
	turn chan struct{}
	// unconfirmed counts the changes tried since then. The store goes on after a slice whose answer
	// was lost, so the database may be ahead by any of them, and one that arrives late must be refused.
	unconfirmed int64
	// deletedRanges is about how many wait for the purge, and zero only if none does. It may be read out of turn.
	deletedRanges atomic.Int64
	purging       bool
	// slice is how many tuples the purge takes at a time.
	slice int

	life context.Context
	end  context.CancelFunc
}

// Commit is one round trip: the statements of a pipeline form one transaction.
func (s *namespaceStore) Commit(ctx context.Context, batch *store.Batch) error {
	s.catchUpPurge(ctx)
	return s.inTurn(ctx, func(ctx context.Context) error {
		err := s.change(ctx, func(conn *pgx.Conn, fence ...any) error {
			var p pipeline
			p.add(sqlFenceChange, fence...)
			s.queueRangeDeletes(&p, batch)
			s.queueWrites(&p, batch.Writes)
			return p.run(ctx, conn)
		})
		if err == nil {
			s.startPurger()
		}
		return err
	})
}

// change runs a transaction, which must begin with sqlFenceChange and those arguments. It needs the turn.
func (s *namespaceStore) change(ctx context.Context, transact func(conn *pgx.Conn, fence ...any) error) error {
	s.unconfirmed++
	known := s.revision.Load()
	next := known + s.unconfirmed
	err := s.db.write(ctx, func(conn *pgx.Conn) error { return transact(conn, s.id, s.epoch, known, next) })
	if err == nil {
		s.revision.Store(next)
		s.unconfirmed = 0
	}
	return err
}

// inTurn is call for a change. Waiting here, and not for the row's lock, counts against none of the database's timeouts.
func (s *namespaceStore) inTurn(ctx context.Context, exchange func(context.Context) error) error {
	return call(ctx, s.life, func(ctx context.Context) error {
		select {
		case s.turn <- struct{}{}:
			defer func() { <-s.turn }()
			return exchange(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// queueWrites keeps only the last write of each key, after which their order does not matter.
func (s *namespaceStore) queueWrites(p *pipeline, writes []store.Write) {
	last := make(map[string]int, len(writes))
	for i := range writes {
		last[string(writes[i].Key)] = i
	}
	var deleted, keys, values [][]byte
	for i, w := range writes {
		switch key := notNull(w.Key); {
		case last[string(key)] != i:
		case w.Delete:
			deleted = append(deleted, key)
		case len(w.Value) >= ownStatementBytes:
			p.add(sqlSetOne, s.id, key, w.Value)
		default:
			keys, values = append(keys, key), append(values, notNull(w.Value))
		}
	}
	if len(deleted) > 0 {
		p.add(sqlDeleteKeys, s.id, deleted)
	}
	if len(keys) > 0 {
		p.add(sqlSetMany, s.id, keys, values)
	}
}

func (s *namespaceStore) Close() error {
	s.end()
	return nil
}

// notNull keeps the driver from sending a nil slice as NULL.
func notNull(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}

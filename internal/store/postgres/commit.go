package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"waybill/internal/store"
)

// A value this large gets a statement of its own, because an array's elements are copied several times.
const ownStatementBytes = 16 << 10

const (
	sqlFenceCommit = `
		WITH held AS (UPDATE waybill_namespaces SET stamp = stamp + 1 WHERE id = $1 AND epoch = $2 AND stamp = $3 RETURNING 1)
		SELECT waybill_fence(EXISTS (SELECT FROM held))`
	sqlDeleteRange = `DELETE FROM waybill_rows WHERE namespace = $1 AND key >= $2 AND key < $3`
	sqlDeleteKeys  = `DELETE FROM waybill_rows WHERE namespace = $1 AND key = ANY ($2)`
	sqlOrReplace   = ` ON CONFLICT (namespace, key) DO UPDATE SET value = excluded.value`
	sqlSetOne      = `INSERT INTO waybill_rows VALUES ($1, $2, $3)` + sqlOrReplace
	sqlSetMany     = `INSERT INTO waybill_rows SELECT $1, unnest($2::bytea[]), unnest($3::bytea[])` + sqlOrReplace
)

// namespaceStore is one epoch of a namespace.
//
// Each commit begins by advancing the stamp in the namespace's row. That locks the row, so a
// takeover falls wholly before or after the commit. The stamp also catches what an epoch alone
// would not: a database that failed over to a replica which lacks this owner's latest commits.
type namespaceStore struct {
	db    *DB
	id    int32
	epoch int64
	stamp int64 // only Commit uses it

	life context.Context
	end  context.CancelFunc
}

// Commit is one round trip: the statements of a pipeline form one transaction.
func (s *namespaceStore) Commit(ctx context.Context, batch *store.Batch) error {
	var pipeline pgx.Batch
	pipeline.Queue(sqlFenceCommit, s.id, s.epoch, s.stamp)
	for _, r := range batch.RangeDeletes {
		pipeline.Queue(sqlDeleteRange, s.id, notNull(r.From), notNull(r.To))
	}
	s.queueWrites(&pipeline, batch.Writes)
	err := call(ctx, s.life, func(ctx context.Context) error { return s.db.write(ctx, &pipeline) })
	if err == nil {
		s.stamp++
	}
	return err
}

// queueWrites keeps only the last write of each key, after which their order does not matter.
func (s *namespaceStore) queueWrites(pipeline *pgx.Batch, writes []store.Write) {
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
			pipeline.Queue(sqlSetOne, s.id, key, w.Value)
		default:
			keys, values = append(keys, key), append(values, notNull(w.Value))
		}
	}
	if len(deleted) > 0 {
		pipeline.Queue(sqlDeleteKeys, s.id, deleted)
	}
	if len(keys) > 0 {
		pipeline.Queue(sqlSetMany, s.id, keys, values)
	}
}

func (s *namespaceStore) Close() error {
	s.end()
	return nil
}

// write runs a pipeline that must be durable when it returns.
func (db *DB) write(ctx context.Context, pipeline *pgx.Batch) error {
	return db.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		notes := conn.Conn().PgConn().CustomData()
		delete(notes, warningNote)
		if err := conn.SendBatch(ctx, pipeline).Close(); err != nil {
			return err
		}
		if warning, ok := notes[warningNote]; ok {
			return fmt.Errorf("the commit may not have been replicated: %s", warning)
		}
		return nil
	})
}

const warningNote = "warning"

// noteWarning is for the one way in which PostgreSQL reports success for a commit that its
// synchronous standby lacks: when the wait for the standby is cancelled, it only warns.
func noteWarning(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" {
		conn.CustomData()[warningNote] = notice.Message
	}
}

// notNull keeps the driver from sending a nil slice as NULL.
func notNull(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}

package postgres

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"waybill/internal/store"
)

// snapshotLock is the advisory lock that open snapshots share. It follows schemaLock.
const snapshotLock = "x'77617962696c6d'::bigint"

// While a snapshot is open, vacuum can remove nothing newer, so one whose reader stalls is ended.
// One that is being read lasts as long as its backup, which no transaction_timeout (PostgreSQL 17) may cut short.
const sqlBeginSnapshot = `
	BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
	SET LOCAL idle_in_transaction_session_timeout = '5min';
	SELECT pg_advisory_xact_lock_shared(` + snapshotLock + `);
	SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) <> '0'`

// snapshot is a transaction on a connection of its own, so that it takes none from the owners.
type snapshot struct {
	reader
	id   int32 // zero, which has no rows, if the namespace has never been opened
	mu   sync.Mutex
	conn *pgx.Conn
	life context.Context
	end  context.CancelFunc
}

// Snapshot implements store.Database.
func (db *DB) Snapshot(ctx context.Context, namespace string) (store.Store, error) {
	s := &snapshot{}
	s.life, s.end = context.WithCancel(db.life)
	err := call(ctx, s.life, func(ctx context.Context) error {
		return db.pool.AcquireFunc(ctx, func(pooled *pgxpool.Conn) error {
			// Counted while the pool still holds the connection, and so before Close can be waiting.
			db.unpooled.Add(1)
			s.conn = pooled.Hijack()
			return nil
		})
	})
	if err != nil {
		s.end()
		return nil, err
	}
	context.AfterFunc(s.life, func() {
		defer db.unpooled.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		_ = s.conn.Close(s.life)
	})
	err = s.use(ctx, func(ctx context.Context) error {
		if _, err := s.conn.Exec(ctx, sqlBeginSnapshot); err != nil {
			return err
		}
		var schemaVersion int
		err := s.conn.QueryRow(ctx, `
			SELECT coalesce(max(id), 0), (SELECT schema_version FROM waybill_meta) FROM waybill_namespaces WHERE name = $1`,
			namespace).Scan(&s.id, &schemaVersion)
		s.reader = reader{readsOf(schemaVersion), s.queryAlone}
		return err
	})
	if err != nil {
		s.end()
		return nil, err
	}
	return s, nil
}

// HasSnapshots reports whether any process has a snapshot open in a database that this one uses. If it cannot tell, one may.
func (g *Group) HasSnapshots() bool {
	opened := g.databases()
	return len(opened) == 0 || slices.ContainsFunc(opened, func(db *DB) bool {
		free, err := column[bool](db.life, db, `SELECT pg_try_advisory_xact_lock(`+snapshotLock+`)`)
		return err != nil || !free[0]
	})
}

func (s *snapshot) use(ctx context.Context, exchange func(context.Context) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return call(ctx, s.life, exchange)
}

func (s *snapshot) queryAlone(ctx context.Context, sql string, args ...any) (found []store.Row, err error) {
	err = s.use(ctx, func(ctx context.Context) error {
		rows, _ := s.conn.Query(ctx, sql, append([]any{s.id}, args...)...)
		found, err = collect(rows)
		return err
	})
	return found, err
}

func (s *snapshot) Commit(context.Context, *store.Batch) error { return store.ErrReadOnly }

// Close lets go of snapshotLock before it returns, unless a read is under way, so that HasSnapshots does not then find it.
func (s *snapshot) Close() error {
	if s.mu.TryLock() {
		ctx, cancel := context.WithTimeout(s.life, time.Second)
		_, _ = s.conn.Exec(ctx, `ROLLBACK`) // The end of the connection does the same, a little later.
		cancel()
		s.mu.Unlock()
	}
	s.end()
	return nil
}

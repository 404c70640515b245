package postgres

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/jackc/pgx/v5"

	"waybill/internal/store"
)

// Opener returns the opener of one namespace's store. Each call takes a new epoch, which fences
// every store opened before it, in any process, along with any commit still on its way.
func (db *DB) Opener(namespace string) store.Opener {
	return func(ctx context.Context) (store.Store, error) {
		s := &namespaceStore{db: db, name: namespace, turn: make(chan struct{}, 1), slice: sliceTuples}
		s.reader = reader{currentReads, s.fencedQuery}
		s.revision.Store(rand.Int64N(1 << 62))
		err := call(ctx, db.life, func(ctx context.Context) error {
			for {
				err := db.takeEpoch(ctx, namespace, s)
				if sqlState(err) != stateLockNotAvailable {
					return err
				}
				if err := db.evictWriter(ctx, namespace); err != nil {
					return err
				}
			}
		})
		if err != nil {
			return nil, fmt.Errorf("take namespace %q: %w", namespace, err)
		}
		s.life, s.end = context.WithCancel(db.life)
		s.startPurger()
		return s, nil
	}
}

// takeEpoch is itself a write, so once it is durable so is every earlier commit that it can see.
func (db *DB) takeEpoch(ctx context.Context, namespace string, s *namespaceStore) error {
	var batch pgx.Batch
	var deletedRanges int64
	defer func() { s.deletedRanges.Store(deletedRanges) }()
	batch.Queue(`SELECT set_config('lock_timeout', '500ms', true), ` + sqlCommitDurably)
	// The update comes first because a failed insert would still use up an id.
	batch.Queue(`
		WITH taken AS (
			UPDATE waybill_namespaces SET epoch = epoch + 1, stamp = $2 WHERE name = $1 RETURNING id, epoch, deleted_ranges
		), made AS (
			INSERT INTO waybill_namespaces AS n (name, epoch, stamp) SELECT $1, 1, $2 WHERE NOT EXISTS (SELECT FROM taken)
			ON CONFLICT (name) DO UPDATE SET epoch = n.epoch + 1, stamp = $2 RETURNING id, epoch, deleted_ranges
		)
		SELECT id, epoch, (SELECT count(*) FROM unnest(deleted_ranges)) FROM (TABLE taken UNION ALL TABLE made) AS n`, namespace, s.revision.Load(),
	).QueryRow(func(row pgx.Row) error { return row.Scan(&s.id, &s.epoch, &deletedRanges) })
	return db.write(ctx, func(conn *pgx.Conn) error { return conn.SendBatch(ctx, &batch).Close() })
}

// evictWriter ends the session that holds the namespace's row. An owner that froze, or lost its
// link, halfway through sending a commit holds it until TCP gives up, and none of the server's
// timeouts applies between the statements of a pipeline.
func (db *DB) evictWriter(ctx context.Context, namespace string) error {
	_, err := db.pool.Exec(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE backend_xid = (SELECT xmax FROM waybill_namespaces WHERE name = $1)`, namespace)
	return err
}

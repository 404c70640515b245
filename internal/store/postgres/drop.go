package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"waybill/internal/base/wait"
	"waybill/internal/store"
)

// A namespace is dropped by one statement, however much it holds. That fences its stores, hides all
// its rows, and frees its name by giving it one that starts with a control character, as no
// other's can. PurgeDropped removes the rows afterwards.
const (
	sqlDrop = `
		UPDATE waybill_namespaces SET name = chr(1) || 'dropped ' || id, epoch = epoch + 1,
			deleted_ranges = waybill_ranges(waybill_range(NULL::bytea, NULL::bytea))
		WHERE name = $1`
	sqlDropEpoch = `
		WITH dropped AS (` + sqlDrop + ` AND ARRAY[id, epoch] = $2::bigint[] RETURNING 1)
		SELECT waybill_fence(EXISTS (SELECT FROM dropped))`
	sqlFenceOwned = `SELECT waybill_fence(EXISTS (SELECT FROM waybill_owners WHERE namespace = $1 AND node = $2))`
	sqlDropOwned  = `
		WITH owned AS (DELETE FROM waybill_owners WHERE namespace = $1 AND node = $2 RETURNING 1),
		dropped AS (` + sqlDrop + ` AND EXISTS (SELECT FROM owned))
		SELECT waybill_fence(EXISTS (SELECT FROM owned))`

	// It takes about $3 tuples, as sqlPurge counts them, from the key $2 on, and gives the last key that it took.
	sqlPurgeDropped = `
		WITH front AS MATERIALIZED (
			SELECT key, place, sum(tuples) OVER (ROWS UNBOUNDED PRECEDING) - tuples < $3::integer AS doomed FROM (
				SELECT key, ctid AS place, 1 + pg_column_size(value) / 2000 AS tuples FROM waybill_rows
				WHERE namespace = $1 AND key >= $2 ORDER BY key LIMIT $3::integer
			) AS r
		), removed AS (
			DELETE FROM waybill_rows WHERE ctid = ANY (ARRAY(SELECT place FROM front WHERE doomed))
		)
		SELECT key FROM front WHERE doomed ORDER BY key DESC LIMIT 1`
	sqlForgetDropped = `DELETE FROM waybill_namespaces WHERE id = $1 AND NOT EXISTS (SELECT FROM waybill_rows WHERE namespace = $1)`
)

// Drop deletes a namespace and takes it out of the membership, or gives store.ErrFenced if the node does
// not own it. One that has a database of its own is emptied there first, so a crash may leave it listed and empty.
func (g *Group) Drop(ctx context.Context, namespace string, node int32) error {
	db, err := g.For(ctx, namespace)
	if err == nil && db != g.Main {
		err = g.dropSeparate(ctx, db, namespace, node)
	}
	if err != nil {
		return err
	}
	return g.Main.execDurably(ctx, sqlDropOwned, namespace, node)
}

// dropSeparate cannot ask who owns the namespace in the statement that drops it. So it drops only the epoch that
// it saw before it asked, and a node that was frozen meanwhile takes nothing from its successor.
func (g *Group) dropSeparate(ctx context.Context, db *DB, namespace string, node int32) error {
	seen, err := column[[]int64](ctx, db, `SELECT ARRAY[id, epoch] FROM waybill_namespaces WHERE name = $1`, namespace)
	if err != nil || len(seen) == 0 {
		return err
	}
	if err := g.Main.execDurably(ctx, sqlFenceOwned, namespace, node); err != nil {
		return err
	}
	return db.execDurably(ctx, sqlDropEpoch, namespace, seen[0])
}

func (db *DB) execDurably(ctx context.Context, sql string, args ...any) error {
	return call(ctx, db.life, func(ctx context.Context) error {
		var batch pgx.Batch
		batch.Queue(`SELECT ` + sqlCommitDurably)
		batch.Queue(sql, args...)
		return db.write(ctx, func(conn *pgx.Conn) error { return conn.SendBatch(ctx, &batch).Close() })
	})
}

// PurgeDropped removes the rows of dropped namespaces from the databases that are open. It may be
// stopped at any point, and run by several nodes at once.
func (g *Group) PurgeDropped(ctx context.Context) error {
	opened := g.databases()
	if len(opened) == 0 {
		return store.ErrClosed
	}
	for _, db := range opened {
		ids, err := column[int32](ctx, db, `SELECT id FROM waybill_namespaces WHERE name < chr(2) AND name LIKE chr(1) || 'dropped %'`)
		for i := 0; i < len(ids) && err == nil; i++ {
			err = db.purgeDropped(ctx, ids[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// purgeDropped rests for as long as each slice took, and takes smaller ones after a timeout.
func (db *DB) purgeDropped(ctx context.Context, id int32) error {
	for from, tuples := []byte{}, sliceTuples; ; {
		started := time.Now()
		last, err := column[[]byte](ctx, db, sqlPurgeDropped, id, from, tuples)
		switch state := sqlState(err); {
		case tuples > 1 && (state == stateCanceled || state == stateTransactionTimeout):
			tuples = max(tuples/4, 1)
		case err != nil:
			return err
		case len(last) == 0:
			return db.execDurably(ctx, sqlForgetDropped, id)
		default:
			from = notNull(last[0])
		}
		if !wait.Sleep(ctx, time.Since(started)) {
			return ctx.Err()
		}
	}
}

func column[T any](ctx context.Context, db *DB, sql string, args ...any) (values []T, err error) {
	err = call(ctx, db.life, func(ctx context.Context) error {
		rows, _ := db.pool.Query(ctx, sql, args...)
		values, err = pgx.CollectRows(rows, pgx.RowTo[T])
		return err
	})
	return values, err
}

package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"waybill/internal/bridge"
)

const (
	batchRows = 1000
	// maxRowBytes is the most that is read of one row, if only to set it aside. PostgreSQL allows a
	// gigabyte in each column.
	maxRowBytes = 32 << 20
	// queryTimeout is how soon a database that has gone silent is noticed.
	queryTimeout = 30 * time.Second

	counting = "count"
)

// selectSQL takes the oldest rows up to a number of bytes, and at least one. It measures them
// first, which PostgreSQL does without fetching a long value. The casts let an application give
// a column another type, such as uuid for key or jsonb for body.
const selectSQL = `
WITH typed AS (
	SELECT id, dedup_key::text, type::text, version::text, content_type::text, key::text,
		headers::text, body::text, body_bytes::bytea, created_at::timestamptz
	FROM %[1]s
), sized AS (
	SELECT *, coalesce(octet_length(dedup_key), 0)::bigint + coalesce(octet_length(type), 0) +
		coalesce(octet_length(version), 0) + coalesce(octet_length(content_type), 0) + coalesce(octet_length(key), 0) +
		coalesce(octet_length(headers), 0) + coalesce(octet_length(body), 0) + coalesce(octet_length(body_bytes), 0) AS bytes
	FROM typed
), oldest AS (
	SELECT * FROM sized WHERE id <> ALL ($1::bigint[]) OR bytes <= %[2]d ORDER BY id LIMIT %[3]d
)
SELECT id::bigint, bytes, coalesce(content.dedup_key, ''), coalesce(content.type, ''), coalesce(content.version, ''),
	coalesce(content.content_type, ''), content.key, content.headers, content.body, content.body_bytes, created_at
FROM (SELECT *, sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before FROM oldest) running
LEFT JOIN LATERAL (SELECT dedup_key, type, version, content_type, key, headers, body, body_bytes WHERE bytes <= %[2]d) content ON true
WHERE bytes_before < %[4]d ORDER BY id`

// theseRowsSQL matches the dedup key too, because an id is used again after a restore or a
// TRUNCATE ... RESTART IDENTITY.
const theseRowsSQL = `FROM %s WHERE id = ANY ($1::bigint[]) AND coalesce(dedup_key::text, '') = ANY ($2::text[])`

// cancelAtTimeoutSQL turns a transaction_timeout (PostgreSQL 17), which would end the session, into
// a statement_timeout, which ends only a count that takes too long.
const cancelAtTimeoutSQL = `
SELECT set_config('transaction_timeout', '0', true), set_config('statement_timeout',
	CASE WHEN current_setting('statement_timeout')::interval BETWEEN '1ms' AND allowed::interval THEN current_setting('statement_timeout') ELSE allowed END, true)
FROM current_setting('transaction_timeout', true) AS allowed WHERE allowed <> '0'`

// table is an outbox, over one connection. It may be used concurrently.
type table struct {
	name string

	mu   sync.Mutex
	conn *pgx.Conn
}

// query runs one statement in a transaction of its own, and gives read its result.
//
// Under a default of serializable, a read of the outbox would make the application's inserts
// conflict. The level is set for the transaction because a pooler refuses it as a start-up
// parameter, and would pass a SET on to the application's sessions. The statements are sent
// together, so the transaction never waits for Waybill to end it.
func (t *table) query(ctx context.Context, what string, read func(pgx.Rows) error, sql string, args ...any) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var batch pgx.Batch
	batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	if what == counting {
		batch.Queue(cancelAtTimeoutSQL)
	}
	batch.Queue(sql, args...).Query(read)
	batch.Queue("COMMIT")
	err := t.conn.SendBatch(ctx, &batch).Close()
	if err == nil {
		return nil
	}
	if t.conn.PgConn().TxStatus() != 'I' {
		_, _ = t.conn.Exec(ctx, "ROLLBACK") // If this fails, so does the next query.
	}
	// The driver's own words around a refusal are about its batch.
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return fmt.Errorf("%s %s: %w%s", what, t.name, refusal, advice[refusal.Code])
	}
	return fmt.Errorf("%s %s: %w", what, t.name, err)
}

// number runs a statement whose result is one.
func (t *table) number(ctx context.Context, what, sql string, args ...any) (n int64, _ error) {
	err := t.query(ctx, what, func(found pgx.Rows) (err error) {
		n, err = pgx.CollectOneRow(found, pgx.RowTo[int64])
		return err
	}, sql, args...)
	return n, err
}

// These are the database's codes for the refusals that are told apart.
const undefinedTable, undefinedColumn, insufficientPrivilege, queryCanceled = "42P01", "42703", "42501", "57014"

var advice = map[string]string{
	undefinedTable:        `; "waybill outbox ddl" prints the table`,
	undefinedColumn:       `; "waybill outbox ddl" prints the table`,
	insufficientPrivilege: "; the user needs SELECT and DELETE",
}

// oldest returns the next rows to publish, but for those in skip that are still too large to read.
func (t *table) oldest(ctx context.Context, skip []int64) (rows []row, _ error) {
	// A nil slice would be NULL, which no id differs from.
	skip = append([]int64{}, skip...)
	err := t.query(ctx, "read", func(found pgx.Rows) (err error) {
		rows, err = pgx.CollectRows(found, pgx.RowToStructByPos[row])
		return err
	}, fmt.Sprintf(selectSQL, quoted(t.name), maxRowBytes, batchRows, bridge.BatchBytes), skip)
	return rows, err
}

// remove fails unless the rows are gone, whoever deleted them.
func (t *table) remove(ctx context.Context, rows []row) error {
	ids, dedupKeys := make([]int64, len(rows)), make([]string, len(rows))
	for i := range rows {
		ids[i], dedupKeys[i] = rows[i].ID, rows[i].DedupKey
	}
	these := fmt.Sprintf(theseRowsSQL, quoted(t.name))
	var deleted int64
	err := t.query(ctx, "delete from", func(result pgx.Rows) error {
		result.Close()
		deleted = result.CommandTag().RowsAffected()
		return result.Err()
	}, "DELETE "+these, ids, dedupKeys)
	if err != nil || deleted == int64(len(rows)) {
		return err
	}
	left, err := t.number(ctx, "delete from", "SELECT count(*) "+these, ids, dedupKeys)
	if err != nil || left == 0 {
		return err
	}
	return fmt.Errorf("delete from %s: %d published rows are still there: a trigger, a rule or a row security policy keeps them", t.name, left)
}

// count stops at limit.
func (t *table) count(ctx context.Context, limit int64) (int64, error) {
	return t.number(ctx, counting, "SELECT count(*) FROM (SELECT FROM "+quoted(t.name)+" LIMIT $1) waiting", limit)
}

// timedOut reports whether the database cancelled a statement, as it does at its statement_timeout.
func timedOut(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == queryCanceled
}

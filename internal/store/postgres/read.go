package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/jackc/pgx/v5"

	"waybill/internal/base/lists"
	"waybill/internal/store"
)

const sqlFenceRead = `SELECT waybill_fence(EXISTS (SELECT FROM waybill_namespaces WHERE id = $1 AND epoch = $2 AND stamp >= $3))`

// reads are the queries for the rows of one version of the schema.
type reads struct{ get, scan, scanReverse, namespaces string }

var (
	currentReads = newReads(
		`NOT (SELECT deleted_ranges FROM waybill_namespaces WHERE id = $1) @> key`,
		`SELECT lower(span), upper(span) FROM unnest(
			waybill_ranges(waybill_range(low, greatest(low, high))) - (SELECT deleted_ranges FROM waybill_namespaces WHERE id = wanted.id)
		) AS span`)
	// A backup or a check leaves schema 1 as it is, with no deleted ranges.
	schema1Reads = newReads(`true`, `SELECT low, high`)
)

func readsOf(schemaVersion int) *reads {
	if schemaVersion == 1 {
		return schema1Reads
	}
	return currentReads
}

// newReads takes the condition that a key is not deleted, and the query for the spans from low to
// high that are not. A scan steps over a deleted range, whatever its size.
func newReads(keyIsLive, liveSpans string) *reads {
	// A lateral join can only run as a nested loop, so the rows come in order with no sort.
	rows := func(id, low, high, order string) string {
		return fmt.Sprintf(`
			(SELECT %[1]s, %[2]s::bytea, coalesce(%[3]s::bytea, (
				SELECT key || decode('00', 'hex') FROM waybill_rows WHERE namespace = %[1]s ORDER BY key DESC LIMIT 1
			)) OFFSET 0) AS wanted (id, low, high),
			LATERAL (%[5]s ORDER BY 1 %[4]s) AS live (first, beyond),
			LATERAL (
				SELECT key, value FROM waybill_rows WHERE namespace = %[1]s AND key >= first AND key < beyond ORDER BY key %[4]s OFFSET 0
			) AS r`, id, low, high, order, liveSpans)
	}
	// octet_length reads a value's header, so the values past the byte limit are never fetched.
	scan := func(order string) string {
		return `SELECT key, value FROM (
			SELECT key, value, sum(octet_length(value)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(value) AS bytes_before
			FROM ` + rows("$1::integer", "$4", "$5", order) + ` LIMIT $2
		) AS page WHERE bytes_before < $3`
	}
	return &reads{
		get:  `SELECT key, value FROM waybill_rows WHERE namespace = $1 AND key = ANY ($2) AND ` + keyIsLive,
		scan: scan("ASC"), scanReverse: scan("DESC"),
		namespaces: `SELECT name FROM waybill_namespaces n, LATERAL (SELECT FROM ` + rows("n.id", "''", "NULL", "ASC") + ` LIMIT 1) AS any_row ORDER BY name`,
	}
}

// reader is the Get and the Scan of a live store or a snapshot.
type reader struct {
	sql *reads
	// query puts the namespace's id before the arguments.
	query func(ctx context.Context, sql string, args ...any) ([]store.Row, error)
}

func (q reader) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	rows, err := q.query(ctx, q.sql.get, keys)
	if err != nil {
		return nil, err
	}
	found := make(map[string][]byte, len(rows))
	for _, row := range rows {
		found[string(row.Key)] = row.Value
	}
	return lists.Map(keys, func(key []byte) []byte { return found[string(key)] }), nil
}

func (q reader) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	if r.MaxRows <= 0 {
		return nil, errors.New("a scan needs a positive MaxRows")
	}
	if r.MaxBytes <= 0 {
		r.MaxBytes = math.MaxInt
	}
	sql := q.sql.scan
	if r.Reverse {
		sql = q.sql.scanReverse
	}
	return q.query(ctx, sql, r.MaxRows, r.MaxBytes, notNull(r.From), r.To)
}

func collect(rows pgx.Rows) ([]store.Row, error) {
	return pgx.CollectRows(rows, func(from pgx.CollectableRow) (row store.Row, err error) {
		err = from.Scan(&row.Key, &row.Value)
		return row, err
	})
}

// fencedQuery checks the epoch and the revision after it reads. Otherwise an owner would see damage in rows
// that a successor has deleted, or that a promoted replica never had.
func (s *namespaceStore) fencedQuery(ctx context.Context, sql string, args ...any) (found []store.Row, err error) {
	var pipeline pgx.Batch
	pipeline.Queue(sql, append([]any{s.id}, args...)...).Query(func(rows pgx.Rows) (err error) {
		found, err = collect(rows)
		return err
	})
	pipeline.Queue(sqlFenceRead, s.id, s.epoch, s.revision.Load())
	err = call(ctx, s.life, func(ctx context.Context) error { return s.db.pool.SendBatch(ctx, &pipeline).Close() })
	if err != nil {
		return nil, err
	}
	return found, nil
}

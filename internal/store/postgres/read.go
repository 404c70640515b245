package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/jackc/pgx/v5"

	"waybill/internal/store"
)

const (
	sqlGet       = `SELECT key, value FROM waybill_rows WHERE namespace = $1 AND key = ANY ($2)`
	sqlFenceRead = `SELECT waybill_fence(EXISTS (SELECT FROM waybill_namespaces WHERE id = $1 AND epoch = $2 AND stamp >= $3))`
	// octet_length reads a value's header, so the values past the byte limit are never fetched.
	sqlScanTemplate = `
		SELECT key, value FROM (
			SELECT key, value,
			       sum(octet_length(value)) OVER (ORDER BY key %[1]s ROWS UNBOUNDED PRECEDING) - octet_length(value) AS bytes_before
			FROM waybill_rows WHERE namespace = $1 AND key >= $4 %[2]s ORDER BY key %[1]s LIMIT $2
		) AS page WHERE bytes_before < $3 ORDER BY key %[1]s`
)

type scanShape struct{ reverse, bounded bool }

var sqlScan = map[scanShape]string{
	{false, false}: fmt.Sprintf(sqlScanTemplate, "ASC", ""),
	{false, true}:  fmt.Sprintf(sqlScanTemplate, "ASC", "AND key < $5"),
	{true, false}:  fmt.Sprintf(sqlScanTemplate, "DESC", ""),
	{true, true}:   fmt.Sprintf(sqlScanTemplate, "DESC", "AND key < $5"),
}

// rowSource is a live store or a snapshot. The namespace's id becomes the query's first argument.
type rowSource interface {
	query(ctx context.Context, sql string, args ...any) ([]store.Row, error)
}

func get(ctx context.Context, source rowSource, keys [][]byte) ([][]byte, error) {
	rows, err := source.query(ctx, sqlGet, keys)
	if err != nil {
		return nil, err
	}
	found := make(map[string][]byte, len(rows))
	for _, row := range rows {
		found[string(row.Key)] = row.Value
	}
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i] = found[string(key)]
	}
	return values, nil
}

func scan(ctx context.Context, source rowSource, r store.Range) ([]store.Row, error) {
	if r.MaxRows <= 0 {
		return nil, errors.New("a scan needs a positive MaxRows")
	}
	if r.MaxBytes <= 0 {
		r.MaxBytes = math.MaxInt
	}
	args := []any{r.MaxRows, r.MaxBytes, notNull(r.From)}
	if r.To != nil {
		args = append(args, r.To)
	}
	return source.query(ctx, sqlScan[scanShape{r.Reverse, r.To != nil}], args...)
}

func collect(rows pgx.Rows) ([]store.Row, error) {
	return pgx.CollectRows(rows, func(from pgx.CollectableRow) (row store.Row, err error) {
		err = from.Scan(&row.Key, &row.Value)
		return row, err
	})
}

func (s *namespaceStore) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	return get(ctx, s, keys)
}

func (s *namespaceStore) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	return scan(ctx, s, r)
}

// query checks the epoch and the stamp after it reads. Otherwise an owner would see damage in rows
// that a successor has deleted, or that a promoted replica never had.
func (s *namespaceStore) query(ctx context.Context, sql string, args ...any) (found []store.Row, err error) {
	var pipeline pgx.Batch
	pipeline.Queue(sql, append([]any{s.id}, args...)...).Query(func(rows pgx.Rows) (err error) {
		found, err = collect(rows)
		return err
	})
	pipeline.Queue(sqlFenceRead, s.id, s.epoch, s.stamp.Load())
	err = call(ctx, s.life, func(ctx context.Context) error { return s.db.pool.SendBatch(ctx, &pipeline).Close() })
	if err != nil {
		return nil, err
	}
	return found, nil
}

package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Peek reads one row, or nil, without taking its namespace and without a connection of its own.
func (db *DB) Peek(ctx context.Context, namespace string, key []byte) (value []byte, err error) {
	err = call(ctx, db.life, func(ctx context.Context) error {
		rows, _ := db.pool.Query(ctx, `
			SELECT value FROM waybill_rows r JOIN waybill_namespaces n ON n.id = r.namespace
			WHERE n.name = $1 AND key = $2 AND NOT deleted_ranges @> key`, namespace, key)
		_, err := pgx.ForEachRow(rows, []any{&value}, func() error { return nil })
		return err
	})
	return value, err
}

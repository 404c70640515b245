package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Identity is like ID, but a copy that was made by a dump or from a template has another. Physical replicas share it.
func (db *DB) Identity(ctx context.Context) (string, error) {
	var database, table, cluster int64
	err := call(ctx, db.life, func(ctx context.Context) error {
		var mayAsk bool
		err := db.pool.QueryRow(ctx, `
			SELECT oid::bigint, 'waybill_meta'::regclass::oid::bigint, has_function_privilege('pg_control_system()', 'execute')
			FROM pg_database WHERE datname = current_database()`).Scan(&database, &table, &mayAsk)
		if err == nil && mayAsk {
			err = db.pool.QueryRow(ctx, `SELECT system_identifier FROM pg_control_system()`).Scan(&cluster)
		}
		return err
	})
	sum := sha256.Sum256(fmt.Appendln(nil, db.ID(), database, table, cluster))
	return hex.EncodeToString(sum[:8]), err
}

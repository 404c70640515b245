package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
)

const ordersSchema = `CREATE TABLE IF NOT EXISTS orders (
	id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	cents  bigint NOT NULL,
	status text NOT NULL
);`

// order is the body of every event.
type order struct {
	ID     int64  `json:"id"`
	Cents  int64  `json:"cents"`
	Status string `json:"status"`
}

// takeOrders takes each order through its steps. Every fourth is first cancelled by a transaction
// that rolls back, of which no subscriber must hear.
func takeOrders(ctx context.Context, db *sql.DB, count int) error {
	const (
		place   = "INSERT INTO orders (cents, status) VALUES ($1, 'placed') RETURNING id, cents, status"
		advance = "UPDATE orders SET status = $2 WHERE id = $1 RETURNING id, cents, status"
	)
	commit, rollBack := (*sql.Tx).Commit, (*sql.Tx).Rollback
	for i := range count {
		placed, err := change(ctx, db, commit, place, 500+25*i)
		if err == nil && i%4 == 0 {
			_, err = change(ctx, db, rollBack, advance, placed.ID, "cancelled")
		}
		for _, status := range []string{"packed", "shipped"} {
			if err == nil {
				_, err = change(ctx, db, commit, advance, placed.ID, status)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// change writes an order and its event in one transaction. It never talks to Waybill.
func change(ctx context.Context, db *sql.DB, end func(*sql.Tx) error, query string, args ...any) (o order, _ error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return o, err
	}
	defer tx.Rollback() //nolint:errcheck // It fails once the transaction has ended.

	// The order's row comes first: its lock keeps the events of concurrent changes in order.
	if err := tx.QueryRowContext(ctx, query, args...).Scan(&o.ID, &o.Cents, &o.Status); err != nil {
		return o, err
	}
	body, err := json.Marshal(o)
	if err != nil {
		return o, err
	}
	_, err = tx.ExecContext(ctx, "INSERT INTO waybill_outbox (key, type, content_type, body) VALUES ($1, $2, 'application/json', $3)",
		fmt.Sprint("order-", o.ID), "order."+o.Status, string(body))
	if err != nil {
		return o, fmt.Errorf(`write to the outbox, which "waybill outbox ddl" makes: %w`, err)
	}
	return o, end(tx)
}

package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"waybill/client"
)

// The table has no unique key, so a second charge would show.
const billingSchema = `CREATE TABLE IF NOT EXISTS charges (order_id bigint NOT NULL, cents bigint NOT NULL);`

// charge fails at first for every third order, after its write, which is then rolled back.
func charge(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
	var o order
	if err := json.Unmarshal(d.Body, &o); err != nil {
		return client.Fail(client.InvalidPayload, err)
	}
	if _, err := tx.ExecContext(ctx, "INSERT INTO charges VALUES ($1, $2)", o.ID, o.Cents); err != nil {
		return err
	}
	if o.ID%3 == 0 && d.Attempt == 1 {
		return errors.New("failed on purpose")
	}
	return nil
}

package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	"waybill/client"
)

// awaitDeliveries rides out a restart of the server, and says what it is waiting for.
func awaitDeliveries(ctx context.Context, c *client.Client, db *sql.DB) error {
	for polls := 1; ; polls++ {
		waiting, err := outstanding(ctx, c, db)
		if client.IsRetryable(err) {
			waiting = err.Error()
		} else if err != nil || waiting == "" {
			return err
		}
		if polls%50 == 0 {
			log.Print("waiting: ", waiting)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// outstanding looks at the outbox first: a row leaves it only once its deliveries are recorded.
func outstanding(ctx context.Context, c *client.Client, db *sql.DB) (string, error) {
	var rows int
	if err := db.QueryRowContext(ctx, "SELECT count(*) FROM waybill_outbox").Scan(&rows); err != nil {
		return "", err
	}
	if rows > 0 {
		s, err := c.Source(ctx, source)
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("%d rows in the outbox, whose source is %s. %s", rows, s.Stats.State, s.Stats.LastError), nil
	}
	for _, name := range subscriptions {
		if s, err := c.Subscription(ctx, name); err != nil {
			return "", err
		} else if s.Stats.Pending > 0 {
			return fmt.Sprintf("%d deliveries to %s", s.Stats.Pending, name), nil
		}
	}
	return "", nil
}

func report(ctx context.Context, c *client.Client, db *sql.DB) error {
	var orders, owed, parcels, charges, charged, awards, points int64
	err := db.QueryRowContext(ctx, `SELECT * FROM
		(SELECT count(*), coalesce(sum(cents), 0) FROM orders) o,
		(SELECT count(*) FROM parcels WHERE steps = '{placed,packed,shipped}') p,
		(SELECT count(*), coalesce(sum(cents), 0) FROM charges) c,
		(SELECT count(*), coalesce(sum(points), 0) FROM points) l`).Scan(&orders, &owed, &parcels, &charges, &charged, &awards, &points)
	if err != nil {
		return err
	}
	receipts, err := c.Topic(ctx, mail)
	if err != nil {
		return err
	}
	fmt.Printf("orders:    %d, worth %d cents\n", orders, owed)
	fmt.Printf("warehouse: %d parcels placed, packed and shipped, once each and in that order\n", parcels)
	fmt.Printf("billing:   %d charges, worth %d cents\n", charges, charged)
	fmt.Printf("loyalty:   %d awards, worth %d points\n", awards, points)
	fmt.Printf("receipts:  %d published\n", receipts.Stats.Events)
	for _, name := range subscriptions {
		s, err := c.Subscription(ctx, name)
		if err != nil {
			return err
		}
		fmt.Printf("%s: %d retries, %d repeats suppressed\n", name, s.Stats.Retries, s.Stats.Duplicates)
	}
	return nil
}

package receiver

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"waybill/client"
)

// DefaultTable holds the keys unless Options names another.
const DefaultTable = "waybill_received"

const (
	// One retry is enough to see a rival's key; the rest are for other serialization failures.
	maxInsertTries = 4
	// A transaction of Prune deletes this many keys, so a repeat never waits long for its lock.
	pruneRows = 5000

	serializationFailure = "40001"
)

// Options configure Keys. The zero value is ready to use.
type Options struct {
	// Table is NAME or SCHEMA.NAME, in lower case: DefaultTable if empty. Any number of
	// subscriptions may share one.
	Table string
	// HandleReplays lets a delivery take effect once more for each replay that an operator asks
	// for. By default a replay of what was already handled is a duplicate.
	HandleReplays bool
	// Isolation is that of the handlers' transactions: the database's default if zero.
	Isolation sql.IsolationLevel
}

// Keys is the table of the idempotency keys that have taken effect. It is safe for concurrent
// use, also by several processes.
type Keys struct {
	db        *sql.DB
	isolation sql.IsolationLevel

	table, schemaSQL, insertSQL, pruneSQL string
}

// The name is shorter than PostgreSQL's 63 bytes, to leave room for the suffix of its index.
var tableName = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,62}\.)?([a-z_][a-z0-9_]{0,49})$`)

// New returns the keys kept in db, a PostgreSQL database behind any driver. It makes no query.
func New(db *sql.DB, opts Options) (*Keys, error) {
	name := tableName.FindStringSubmatch(cmp.Or(opts.Table, DefaultTable))
	if name == nil {
		return nil, fmt.Errorf("the table %q must be NAME or SCHEMA.NAME, with a NAME of up to 50 of a-z, 0-9 and _", opts.Table)
	}
	table := `"` + strings.Replace(name[0], ".", `"."`, 1) + `"`
	onRepeat := "NOTHING"
	if opts.HandleReplays {
		onRepeat = "UPDATE SET generation = $2, handled_at = now() WHERE handled.generation < $2"
	}
	return &Keys{
		db: db, isolation: opts.Isolation, table: table,
		schemaSQL: fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %[1]s (
    idempotency_key text COLLATE "C" PRIMARY KEY,
    generation      bigint NOT NULL,
    handled_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS "%[2]s_handled_at" ON %[1]s (handled_at);
`, table, name[2]),
		insertSQL: fmt.Sprintf(`INSERT INTO %s AS handled (idempotency_key, generation) VALUES ($1, $2)
			ON CONFLICT (idempotency_key) DO %s`, table, onRepeat),
		pruneSQL: fmt.Sprintf(`DELETE FROM %[1]s WHERE idempotency_key = ANY (ARRAY(
			SELECT idempotency_key FROM %[1]s WHERE handled_at < now() - make_interval(secs => $1)
			LIMIT %[2]d FOR UPDATE SKIP LOCKED))`, table, pruneRows),
	}, nil
}

// Schema is the SQL that makes the table, for a migration.
func (k *Keys) Schema() string { return k.schemaSQL }

// CreateTable runs Schema if the table is missing. Several processes may call it at once.
func (k *Keys) CreateTable(ctx context.Context) error {
	// Even with IF NOT EXISTS, CREATE INDEX would wait for every running handler and block new ones.
	var exists bool
	if err := k.db.QueryRowContext(ctx, "SELECT to_regclass($1) IS NOT NULL", k.table).Scan(&exists); err != nil {
		return fmt.Errorf("look for the table of idempotency keys: %w", err)
	} else if exists {
		return nil
	}
	// IF NOT EXISTS alone fails when two sessions find the table missing. Statements sent together
	// are one transaction, which holds the lock.
	if _, err := k.db.ExecContext(ctx, "SELECT pg_advisory_xact_lock(hashtext('waybill/receiver'));\n"+k.schemaSQL); err != nil {
		return fmt.Errorf("create the table of idempotency keys: %w", err)
	}
	return nil
}

// Handler does the work of one delivery through tx, which it must not commit or roll back.
// Its error means what that of a [client.Handler] does.
type Handler func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error

// Once returns a handler for [client.Client.Consume] or [Verifier.Endpoint] that runs handle in a
// transaction with the delivery's key, and commits if handle returns nil.
//
// For a key that has been committed it returns [client.ErrDuplicate] and does not call handle.
// A concurrent repeat waits for the attempt before it, and takes over if that one fails.
func (k *Keys) Once(handle Handler) client.Handler {
	return func(ctx context.Context, d *client.Delivery) error {
		if d.IdempotencyKey == "" {
			return errors.New("the delivery has no idempotency key")
		}
		tx, err := k.beginWithKey(ctx, d)
		for try := 1; try < maxInsertTries && hasState(err, serializationFailure); try++ {
			// Above read committed, a rival's key is visible only to a new transaction.
			tx, err = k.beginWithKey(ctx, d)
		}
		if errors.Is(err, client.ErrDuplicate) {
			return err
		} else if err != nil {
			return client.Fail(client.Unavailable, fmt.Errorf("record the idempotency key: %w", err))
		}
		defer tx.Rollback() //nolint:errcheck // It fails after a commit, and a lost connection rolls back too.
		if err := handle(ctx, tx, d); err != nil {
			return err
		}
		// A commit that fails may have happened. The next attempt finds out, by the key.
		if err := tx.Commit(); err != nil {
			return client.Fail(client.Unavailable, fmt.Errorf("commit: %w", err))
		}
		return nil
	}
}

// beginWithKey begins a transaction that holds the key. The key goes in before the handler runs, so that
// a concurrent repeat waits on the unique index and never runs the handler beside it.
func (k *Keys) beginWithKey(ctx context.Context, d *client.Delivery) (*sql.Tx, error) {
	tx, err := k.db.BeginTx(ctx, &sql.TxOptions{Isolation: k.isolation})
	if err != nil {
		return nil, err
	}
	inserted, err := rowsOf(tx.ExecContext(ctx, k.insertSQL, d.IdempotencyKey, int64(d.Generation)))
	if inserted == 0 {
		_ = tx.Rollback() // Nothing was written.
		return nil, cmp.Or(err, client.ErrDuplicate)
	}
	return tx, nil
}

// Prune deletes the keys handled more than age ago, by the database's clock, and counts them.
// A repeat of a pruned key takes effect again, so age must be longer than a delivery can be
// retried, wait as a dead letter, or be replayed.
func (k *Keys) Prune(ctx context.Context, age time.Duration) (pruned int64, err error) {
	if age <= 0 {
		return 0, fmt.Errorf("the age of the keys to prune must be positive, and is %s", age)
	}
	for {
		deleted, err := k.pruneSome(ctx, age)
		if err != nil {
			return pruned, fmt.Errorf("prune idempotency keys: %w", err)
		}
		if pruned += deleted; deleted < pruneRows {
			return pruned, nil
		}
	}
}

// pruneSome sets its own level. Under a default of serializable, its search for old keys would
// conflict with every running handler's new one.
func (k *Keys) pruneSome(ctx context.Context, age time.Duration) (int64, error) {
	tx, err := k.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return 0, err
	}
	defer tx.Rollback() //nolint:errcheck // It fails after a commit, and a lost connection rolls back too.
	deleted, err := rowsOf(tx.ExecContext(ctx, k.pruneSQL, age.Seconds()))
	if err != nil {
		return 0, err
	}
	return deleted, tx.Commit()
}

func rowsOf(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// hasState reads the SQLSTATE without importing a driver.
func hasState(err error, state string) bool {
	e, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err)
	return ok && e.SQLState() == state
}

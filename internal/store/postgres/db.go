// Package postgres keeps namespaces in a PostgreSQL database, and the membership of the nodes that serve them.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"waybill/internal/store"
)

const (
	defaultMaxConns = 8
	connectTimeout  = 3 * time.Second
	// callTimeout ends a call whose answer is lost while the database's other connections work.
	callTimeout = 30 * time.Second
)

// ErrNoStore means Options.MustExist was set and the database has no Waybill tables.
var ErrNoStore = errors.New("the database holds no Waybill data")

// Options tune a database. The zero value gives the defaults.
type Options struct {
	// MustExist refuses a database without Waybill's tables, in place of making them. The database
	// is then only to be read, so an older format and schema are left as they are.
	MustExist bool
	Logger    *slog.Logger
}

// DB is one database, or one schema of it if the URL sets search_path.
// All its methods may be called concurrently.
type DB struct {
	pool   *pgxpool.Pool
	dialer *dialer
	meta   meta
	logger *slog.Logger
	// life ends at Close, and with it every call in flight.
	life context.Context
	end  context.CancelFunc
	// unpooled counts the connections outside the pool: the canary, and one for each snapshot.
	unpooled sync.WaitGroup
}

var _ store.Database = (*DB)(nil)

// Open connects, and creates or upgrades the tables. Its errors never hold the password.
func Open(ctx context.Context, url string, opts Options) (*DB, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	db := &DB{logger: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), dialer: &dialer{sockets: map[*socket]struct{}{}}}
	config.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) error {
		db.dialer.prepare(ctx, conn)
		return nil
	}
	db.life, db.end = context.WithCancel(context.Background())
	if db.pool, err = newPool(db.life, config); err != nil {
		return nil, err
	}
	if db.meta, err = prepareSchema(ctx, db.pool, opts.MustExist); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("open %s: %w", db, err)
	}
	db.unpooled.Go(db.watchForSilence)
	return db, nil
}

// CheckURL says what is wrong with a URL, without connecting and without quoting it.
func CheckURL(url string) error {
	_, err := parseURL(url)
	return err
}

func parseURL(url string) (*pgxpool.Config, error) {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return nil, errors.New("a store's URL must look like postgres://user:password@host:5432/database")
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The driver's message quotes the URL, and cannot always find the password in a malformed one.
		return nil, errors.New("the store's URL is not valid: check its port and parameters, and percent-encode special characters in the password")
	}
	if !strings.Contains(url, "pool_max_conns=") {
		config.MaxConns = defaultMaxConns
	}
	config.PingTimeout = connectTimeout
	config.AfterConnect = setUpSession
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	// Of several hosts in the URL, find the primary; a standby's rows are stale.
	conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	conn.OnNotice = noteWarning
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "waybill")
	return config, nil
}

// String names the database without its credentials.
func (db *DB) String() string {
	conn := db.pool.Config().ConnConfig
	return fmt.Sprintf("postgres://%s:%d/%s", conn.Host, conn.Port, conn.Database)
}

// ID tells this database from every other, whatever URL reaches it. Its replicas share it.
func (db *DB) ID() string { return db.meta.id }

// Secret is shared by whoever can read the database. Nodes prove themselves to each other with it.
func (db *DB) Secret() []byte { return db.meta.secret }

// Namespaces lists those that hold at least one row, by name.
func (db *DB) Namespaces() (names []string, err error) {
	err = call(context.Background(), db.life, func(ctx context.Context) error {
		rows, _ := db.pool.Query(ctx, readsOf(db.meta.schemaVersion).namespaces)
		names, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	return names, err
}

// Knows reports whether the namespace is in the membership, or has been restored and is not yet.
func (db *DB) Knows(ctx context.Context, namespace string) (known bool, err error) {
	err = call(ctx, db.life, func(ctx context.Context) error {
		return db.pool.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM waybill_owners WHERE namespace = $1)
			    OR EXISTS (SELECT FROM waybill_namespaces WHERE name = $1)`, namespace).Scan(&known)
	})
	return known, err
}

// Close ends the calls in flight; later ones give store.ErrClosed.
func (db *DB) Close() error {
	db.end()
	db.pool.Close()
	db.unpooled.Wait()
	return nil
}

// call runs one exchange with the database, ending it when ctx or life does, or at callTimeout.
func call(ctx, life context.Context, exchange func(context.Context) error) error {
	if life.Err() != nil {
		return store.ErrClosed
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	err := exchange(ctx)
	switch sqlState(err) {
	case stateFenced:
		return store.ErrFenced
	case stateDataCorrupted, stateIndexCorrupted:
		return fmt.Errorf("%w: %w", store.ErrCorrupt, err)
	}
	return err
}

const (
	stateFenced             = "WB001" // raised by waybill_fence
	stateReadOnly           = "25006"
	stateTransactionTimeout = "25P04"
	stateCanceled           = "57014"
	stateLockNotAvailable   = "55P03"
	stateDataCorrupted      = "XX001"
	stateIndexCorrupted     = "XX002"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

package postgres

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"waybill/internal/store"
)

const (
	minServerVersion = 15_00_00
	// schemaLock is the advisory lock that nodes starting together take turns on: "waybill" in ASCII.
	schemaLock = 0x77617962696c6c
)

// migrations[i] takes the schema from version i to i+1. A released entry never changes.
var migrations = []string{`
CREATE TABLE waybill_meta (
	id             uuid    NOT NULL DEFAULT gen_random_uuid(),
	schema_version integer NOT NULL,
	format_version integer NOT NULL,
	secret         bytea   NOT NULL
);

CREATE TABLE waybill_namespaces (
	id    integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	name  text COLLATE "C" NOT NULL UNIQUE,
	epoch bigint NOT NULL,
	stamp bigint NOT NULL
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- Most rows live for seconds. Vacuum is paced by the count of dead rows, not by the table's
-- size, and is not throttled, or it would fall behind for good under load.
CREATE TABLE waybill_rows (
	namespace integer NOT NULL,
	key       bytea   NOT NULL,
	value     bytea   NOT NULL,
	PRIMARY KEY (namespace, key)
) WITH (
	toast_tuple_target = 8160,
	autovacuum_vacuum_scale_factor = 0.01, toast.autovacuum_vacuum_scale_factor = 0.01,
	autovacuum_vacuum_threshold = 100,     toast.autovacuum_vacuum_threshold = 100,
	autovacuum_vacuum_cost_delay = 0,      toast.autovacuum_vacuum_cost_delay = 0
);

-- The default compression costs more time than it saves.
DO $$ BEGIN
	ALTER TABLE waybill_rows ALTER value SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
	ALTER TABLE waybill_rows ALTER value SET STORAGE EXTERNAL;
END $$;

CREATE FUNCTION waybill_fence(held boolean) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
	IF NOT held THEN
		RAISE 'the namespace has a newer owner' USING ERRCODE = 'WB001';
	END IF;
END $$;

CREATE TABLE waybill_nodes (
	id            integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	name          text  NOT NULL,
	peer_address  text  NOT NULL,
	doors         jsonb NOT NULL,
	started_at    timestamptz NOT NULL DEFAULT now(),
	lease_ends_at timestamptz NOT NULL
);

CREATE TABLE waybill_owners (
	namespace   text COLLATE "C" PRIMARY KEY,
	node        integer REFERENCES waybill_nodes ON DELETE SET NULL,
	pinned_to   text NOT NULL DEFAULT '',
	database_id text NOT NULL DEFAULT ''
)`, sqlAddDeletedRanges + `;

-- A node checks the format only as it starts, so one that was running at an upgrade is stopped
-- here: it can neither join the membership nor take a namespace. Sessions of format 1 name no format.
CREATE FUNCTION waybill_require_format() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	IF coalesce(nullif(current_setting('waybill.format', true), ''), '1')::integer < (SELECT format_version FROM waybill_meta) THEN
		RAISE 'the store has been upgraded by a newer version of Waybill: upgrade this node too';
	END IF;
	RETURN NULL;
END $$;

CREATE TRIGGER require_format BEFORE INSERT OR UPDATE OF epoch ON waybill_namespaces EXECUTE FUNCTION waybill_require_format();
CREATE TRIGGER require_format BEFORE INSERT ON waybill_nodes EXECUTE FUNCTION waybill_require_format()`,
}

// meta is the one row of waybill_meta. A database with no tables has schemaVersion zero.
type meta struct {
	id                           string
	schemaVersion, formatVersion int
	secret                       []byte
}

// prepareSchema brings the tables and the format's mark up to date in one transaction, unless the
// database is only to be read.
func prepareSchema(ctx context.Context, pool *pgxpool.Pool, onlyRead bool) (m meta, err error) {
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, schemaLock); err != nil {
			return err
		}
		switch m, err = readMeta(ctx, tx); {
		case err != nil:
			return err
		case onlyRead && m.schemaVersion == 0:
			return ErrNoStore
		case onlyRead, m.schemaVersion == len(migrations) && m.formatVersion == store.FormatVersion:
			return nil
		}
		if err := migrate(ctx, tx, m.schemaVersion); sqlState(err) == stateLockNotAvailable {
			return fmt.Errorf("upgrade Waybill's tables: start again once no backup or check is reading them: %w", err)
		} else if err != nil {
			return fmt.Errorf("create or upgrade Waybill's tables: %w", err)
		}
		m, err = readMeta(ctx, tx)
		return err
	})
	return m, err
}

func readMeta(ctx context.Context, tx pgx.Tx) (m meta, err error) {
	var serverVersion int
	var exists bool
	// pg_tables and not to_regclass, whose cache may predate the wait for the lock.
	err = tx.QueryRow(ctx, `
		SELECT current_setting('server_version_num')::integer,
		       EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'waybill_meta')`,
	).Scan(&serverVersion, &exists)
	if err == nil && serverVersion < minServerVersion {
		err = fmt.Errorf("the server is PostgreSQL %d, and Waybill needs 15 or later", serverVersion/1_00_00)
	}
	if err != nil || !exists {
		return m, err
	}
	err = tx.QueryRow(ctx, `SELECT id::text, schema_version, format_version, secret FROM waybill_meta`).
		Scan(&m.id, &m.schemaVersion, &m.formatVersion, &m.secret)
	if err == nil && (m.schemaVersion > len(migrations) || m.formatVersion > store.FormatVersion) {
		err = fmt.Errorf("%w: it has schema %d and format %d, and this program reads up to %d and %d",
			store.ErrNewerFormat, m.schemaVersion, m.formatVersion, len(migrations), store.FormatVersion)
	}
	return m, err
}

// Format is the version that a namespace's database is marked with now.
func (g *Group) Format(ctx context.Context, namespace string) (version int, err error) {
	db, err := g.For(ctx, namespace)
	if err != nil {
		return 0, err
	}
	err = call(ctx, db.life, func(ctx context.Context) error {
		return db.pool.QueryRow(ctx, `SELECT format_version FROM waybill_meta`).Scan(&version)
	})
	return version, err
}

func migrate(ctx context.Context, tx pgx.Tx, from int) error {
	// While this waits for a table that a backup is reading, every running node waits behind it.
	if _, err := tx.Exec(ctx, `SET LOCAL lock_timeout = '3s'`); err != nil {
		return err
	}
	for _, migration := range migrations[from:] {
		if _, err := tx.Exec(ctx, migration); err != nil {
			return err
		}
	}
	if from > 0 {
		// Every listed node is older. Left in the membership, it would be given namespaces that it cannot take.
		_, err := tx.Exec(ctx, `
			WITH older AS (DELETE FROM waybill_nodes)
			UPDATE waybill_meta SET schema_version = $1, format_version = $2`, len(migrations), store.FormatVersion)
		return err
	}
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // it never fails
	_, err := tx.Exec(ctx, `INSERT INTO waybill_meta (schema_version, format_version, secret) VALUES ($1, $2, $3)`,
		len(migrations), store.FormatVersion, secret)
	return err
}

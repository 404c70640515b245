package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"waybill/internal/store"
)

// sessionSetup runs on each new connection. What a session has set, no reload of the server changes.
var sessionSetup = fmt.Sprintf(`
-- The tables refuse the sessions of a program that does not know their format.
SET waybill.format = %d;
-- Every query walks the primary key. Statistics of a table that fills and drains in seconds mislead the planner.
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET plan_cache_mode = force_generic_plan;
SET jit = off;
SET default_transaction_isolation = 'read committed';
SET idle_in_transaction_session_timeout = '30s';
-- noteWarning must hear of a commit that the standby lacks.
SET client_min_messages = warning;
-- glibc keeps as much free memory as twice the largest block that it has freed. Without this one, the
-- session would give back what each large value took, and have the kernel clear it again for the next.
SELECT octet_length(repeat(repeat(' ', 1024), 2048));
-- The tables stay the ones that were opened.
SELECT set_config('search_path', current_setting('search_path'), false);
-- With 'off', a commit returns before it is durable. Any other choice is the operator's.
SELECT set_config('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), false)`, store.FormatVersion)

// sqlCommitDurably fixes the operator's present choice for one transaction, so that the session's
// own does not hide a stronger one that a reload has brought. Setting NULL gives the default.
const sqlCommitDurably = `set_config('synchronous_commit', coalesce(nullif(set_config('synchronous_commit', NULL, true), 'off'), 'on'), true)`

// newPool makes a pool that drops its connections when their server refuses a write, as the old
// primary does after a switchover. New ones go to whichever host takes writes.
func newPool(ctx context.Context, config *pgxpool.Config) (pool *pgxpool.Pool, err error) {
	keepOpen := config.ConnConfig.OnPgError
	config.ConnConfig.OnPgError = func(conn *pgconn.PgConn, refusal *pgconn.PgError) bool {
		if refusal.Code == stateReadOnly {
			pool.Reset()
		}
		return keepOpen(conn, refusal)
	}
	return pgxpool.NewWithConfig(ctx, config)
}

func setUpSession(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, err := conn.Exec(ctx, sessionSetup)
	return err
}

package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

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
-- With 'off', a commit returns before it is durable. Any other choice is the operator's.
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`, store.FormatVersion)

func setUpSession(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, err := conn.Exec(ctx, sessionSetup)
	return err
}

package cluster_test

import (
	"fmt"
	"testing"

	"waybill/client"
	"waybill/interop/peers"
)

// reload changes a setting of the server, and returns once its sessions have been told.
func reload(t *testing.T, server *peers.Postgres, name, value string) {
	t.Helper()
	must(t, server.Exec(t.Context(), fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value)))
	must(t, server.Exec(t.Context(), "SELECT pg_reload_conf()"))
	eventually(t, "the server has reloaded", func() bool {
		return server.Exec(t.Context(), fmt.Sprintf("DO $$ BEGIN ASSERT current_setting('%s') = '%s'; END $$", name, value)) == nil
	})
}

func TestStoreCommitsDurablyWhateverAReloadSets(t *testing.T) {
	t.Parallel()
	server := ownPostgres(t)
	url := server.URL("postgres")
	s, admin := takeStore(t, openDB(t, url+"&pool_max_conns=1")), connect(t, url+"&search_path=public")
	// A deferred trigger runs as the transaction commits.
	_, err := admin.Exec(t.Context(), `
		CREATE FUNCTION require_setting() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			ASSERT current_setting('synchronous_commit') = convert_from(new.key, 'UTF8'), current_setting('synchronous_commit');
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER require_setting AFTER INSERT OR UPDATE ON waybill_rows
			INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION require_setting()`)
	must(t, err)
	for _, step := range []struct{ name, value, want string }{
		{"synchronous_commit", "off", "on"},
		{"synchronous_commit", "remote_apply", "remote_apply"},
		{"search_path", "elsewhere", "remote_apply"},
	} {
		reload(t, server, step.name, step.value)
		if err := setRow(t, s, step.want); err != nil {
			t.Errorf("%s = %s: %v", step.name, step.value, err)
		}
	}
}

func TestNodesLeaveAPrimaryThatHasBecomeReadOnly(t *testing.T) {
	t.Parallel()
	primary := ownPostgres(t)
	standby := standbyOf(t, primary)
	node := startNode(t, fmt.Sprintf("postgres://postgres@%s,%s/postgres?sslmode=disable", primary.Addr, standby.Addr), "")
	c := clientOf(t, node, client.Options{RetryFor: -1})
	_, err := c.PutTopic(t.Context(), client.Topic{Name: "before"})
	must(t, err)

	reload(t, primary, "default_transaction_read_only", "on")
	must(t, standby.Promote(t.Context()))
	eventually(t, "the node writes to the new primary", func() bool {
		_, err := c.PutTopic(t.Context(), client.Topic{Name: "after"})
		return err == nil
	})
	_, err = c.Topic(t.Context(), "before")
	must(t, err)
	admin := connect(t, primary.URL("postgres"))
	eventually(t, "no session is left on the old primary", func() bool {
		return queryNumber(t, admin, `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'waybill'`) == 0
	})
}

package outbox

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"waybill/client"
)

const password = "s3cret/pass@word"

// addUser makes a role that must give a password, on a connection of one of pg_hba.conf's kinds.
func (s *scene) addUser(kind string) (name string, urlWith func(password, query string) string) {
	var database string
	check(s.QueryRow("SELECT current_database()").Scan(&database))
	name = "reader_" + database
	s.run(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", name, password))
	s.configure("pg_hba.conf", fmt.Appendf(nil, "%s all %s all scram-sha-256\nhost all postgres all trust\n", kind, name))
	return name, func(password, query string) string {
		return fmt.Sprintf("postgres://%s:%s@%s/%s?%s", name, strings.NewReplacer("/", "%2F", "@", "%40").Replace(password), postgres.Addr, database, query)
	}
}

// configure writes a file of the shared server, and returns once new connections go by it.
func (s *scene) configure(file string, text []byte) {
	var dir, loadedAt string
	check(s.QueryRow("SELECT current_setting('data_directory'), pg_conf_load_time()::text").Scan(&dir, &loadedAt))
	path, owner := filepath.Join(dir, file), must(os.Stat(dir)).Sys().(*syscall.Stat_t)
	check(os.WriteFile(path, text, 0o600))
	check(os.Chown(path, int(owner.Uid), int(owner.Gid)))
	s.run("SELECT pg_reload_conf()")
	s.awaitCount(fmt.Sprintf("pg_conf_load_time() at WHERE at > '%s'", loadedAt), 1)
}

func TestWhatStopsASourceIsNamed(t *testing.T) {
	s := newScene(t, "PGPASSWORD="+password, "PGSSLMODE=verify-full", "PGOPTIONS=-c default_transaction_read_only=on")
	user, url := s.addUser("host")
	s.run(insertBody, "waiting")

	s.read(client.OutboxSource{URL: url("not-the-password", "")})
	shown := s.awaitFailing("password authentication failed").LastError
	equal(t, "the password is shown", strings.Contains(shown+s.waybill.Log(), "not-the-password"), false)

	// The server's own PGPASSWORD is not the namespace's to use.
	s.read(client.OutboxSource{URL: url("", "")})
	s.awaitFailing("password authentication failed")

	s.read(client.OutboxSource{URL: url(password, ""), Table: "misspelt"})
	s.awaitFailing("waybill outbox ddl")

	s.run("GRANT SELECT ON waybill_outbox TO " + user)
	s.read(client.OutboxSource{URL: url(password, "")})
	equal(t, "published without the right to delete", s.awaitFailing("SELECT and DELETE").Published, 0)

	s.run(`ALTER TABLE waybill_outbox ENABLE ROW LEVEL SECURITY;
		CREATE POLICY only_reading ON waybill_outbox FOR SELECT USING (true);
		GRANT DELETE ON waybill_outbox TO ` + user)
	s.read(client.OutboxSource{URL: url(password, "application_name=again")})
	s.awaitFailing("row security")

	s.run("ALTER TABLE waybill_outbox DISABLE ROW LEVEL SECURITY")
	s.wantNext("waiting")
	s.wantNoMore()
	s.awaitRunning()

	for _, bad := range []client.OutboxSource{
		{URL: url(password, "sslmode=verify_full")}, {URL: url(password, "sslkey=server.key")},
		{URL: "postgres://" + postgres.Addr + "/db"}, {URL: s.url, Table: "a.b.c"},
	} {
		_, err := s.client.PutSource(t.Context(), client.Source{Name: "bad", Topic: "shipments", Outbox: &bad})
		equal(t, fmt.Sprintf("the status of %+v", bad), client.StatusOf(err), 422)
	}
}

func TestTLS(t *testing.T) {
	s := newScene(t)
	user, url := s.addUser("hostssl")
	s.run("GRANT SELECT, DELETE ON waybill_outbox TO " + user)
	s.read(client.OutboxSource{URL: url(password, "sslmode=require")})
	s.awaitFailing("refused TLS")

	lender := httptest.NewTLSServer(nil)
	lender.Close()
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})
	s.configure("server.crt", certificate)
	s.run("ALTER SYSTEM SET ssl = on")
	s.configure("server.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey))}))
	defer s.run("SELECT pg_reload_conf()")
	defer s.run("ALTER SYSTEM RESET ssl")

	for _, c := range []struct {
		query   string
		tls     *client.TLS
		refusal string
	}{
		{"", nil, ""},
		{"sslmode=require&channel_binding=require", nil, ""},
		{"sslmode=disable", nil, "no encryption"},
		{"sslmode=verify-full", nil, "unknown authority"},
		{"sslmode=require", &client.TLS{}, "unknown authority"},
		{"", &client.TLS{CA: string(certificate), ServerName: "another.test"}, "another.test"},
		{"", &client.TLS{CA: string(certificate)}, ""},
	} {
		if s.read(client.OutboxSource{URL: url(password, c.query), TLS: c.tls}); c.refusal != "" {
			s.awaitFailing(c.refusal)
		} else {
			s.run(insertBody, c.query)
			s.wantNext(c.query)
		}
	}
}

package peers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5"

	"waybill/interop/harness"
)

// Postgres is a PostgreSQL server of its own on loopback, which trusts the user "postgres".
// Its settings, fsync among them, are the defaults unless the caller gives others.
type Postgres struct {
	// Addr is HOST:PORT, and stays the same across restarts.
	Addr string

	dir       string
	port      string
	settings  []string
	programs  string
	runAs     *syscall.Credential
	process   *harness.Process
	databases atomic.Int32
}

// StartPostgres makes and starts a server. Each setting is NAME=value. The caller must Close it.
func StartPostgres(ctx context.Context, settings ...string) (*Postgres, error) {
	return startPostgres(ctx, settings, "initdb", initdbFlags...)
}

var initdbFlags = []string{"--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"}

// StartSmallPostgres is StartPostgres for a server that is often copied to standbys. It has a
// quarter of the bytes, and no template from which NewDatabase could make a database.
func StartSmallPostgres(ctx context.Context, settings ...string) (*Postgres, error) {
	p, err := startPostgres(ctx, settings, "initdb", append([]string{"--wal-segsize=1"}, initdbFlags...)...)
	if err != nil {
		return nil, err
	}
	for _, sql := range []string{"UPDATE pg_database SET datistemplate = false", "DROP DATABASE template0", "DROP DATABASE template1"} {
		if err := p.Exec(ctx, sql); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	return p, nil
}

// StartStandby starts a streaming replica, and returns once p's commits wait for it.
func (p *Postgres) StartStandby(ctx context.Context) (*Postgres, error) {
	standby, err := startPostgres(ctx, p.settings, "pg_basebackup", "--dbname="+p.URL("postgres"), "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		p.Exec(ctx, `ALTER SYSTEM SET synchronous_standby_names = '*'`),
		p.Exec(ctx, `SELECT pg_reload_conf()`),
	)
	if err == nil {
		err = standby.process.Await(ctx, func() error {
			return p.Exec(ctx, `DO $$ BEGIN ASSERT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync'); END $$`)
		})
	}
	if err != nil {
		return nil, errors.Join(err, standby.Close())
	}
	return standby, nil
}

// startPostgres fills a new data directory with the given program, and starts a server on it.
func startPostgres(ctx context.Context, settings []string, program string, args ...string) (*Postgres, error) {
	port := strconv.Itoa(harness.FreePort())
	p := &Postgres{Addr: "127.0.0.1:" + port, port: port, settings: settings}
	err := p.prepare()
	if err == nil {
		var output []byte
		if output, err = p.command(ctx, program, args...).CombinedOutput(); err != nil {
			err = fmt.Errorf("%s: %w\n%s", program, err, output)
		}
	}
	if err == nil {
		err = p.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Postgres) prepare() (err error) {
	if p.programs = os.Getenv("WAYBILL_POSTGRES_BIN"); p.programs == "" {
		found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
		if len(found) == 0 {
			return errors.New("PostgreSQL is missing: run interop/install/postgres.sh, or set WAYBILL_POSTGRES_BIN to the directory of initdb")
		}
		p.programs = filepath.Dir(found[len(found)-1])
	}
	if p.dir, err = os.MkdirTemp("", "waybill-postgres-"); err != nil || os.Geteuid() != 0 {
		return err
	}
	// PostgreSQL refuses to run as root.
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	p.runAs = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(p.dir, uid, gid)
}

func (p *Postgres) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(p.programs, program), append([]string{"-D", filepath.Join(p.dir, "data")}, args...)...)
	cmd.Dir, cmd.Env = p.dir, []string{"HOME=" + p.dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.runAs}
	return cmd
}

// Start starts the server again after Stop or Crash, and waits until it takes queries.
func (p *Postgres) Start(ctx context.Context) error {
	args := []string{"-h", "127.0.0.1", "-p", p.port, "-k", ""}
	for _, setting := range p.settings {
		args = append(args, "-c", setting)
	}
	process, err := harness.StartProcess(p.command(context.Background(), "postgres", args...), filepath.Join(p.dir, "postgres.log"))
	if err != nil {
		return err
	}
	p.process = process
	return process.Await(ctx, func() error { return p.Exec(ctx, "SELECT") })
}

// Dir holds the log, postgres.log, and the directory data.
func (p *Postgres) Dir() string { return p.dir }

// URL is the address of one of the server's databases.
func (p *Postgres) URL(database string) string {
	return "postgres://postgres@" + p.Addr + "/" + database + "?sslmode=disable"
}

// NewDatabase makes an empty database and returns its URL.
func (p *Postgres) NewDatabase(ctx context.Context) (string, error) {
	name := fmt.Sprintf("db%d", p.databases.Add(1))
	return p.URL(name), p.Exec(ctx, "CREATE DATABASE "+name)
}

// Exec runs SQL in the database "postgres".
func (p *Postgres) Exec(ctx context.Context, sql string) error {
	conn, err := pgx.Connect(ctx, p.URL("postgres"))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}

// Promote makes a standby the primary.
func (p *Postgres) Promote(ctx context.Context) error { return p.Exec(ctx, "SELECT pg_promote()") }

// Stop shuts the server down cleanly, ending its sessions.
func (p *Postgres) Stop() { p.end(syscall.SIGINT) }

// Crash ends every process of the server at once, so that the next Start must recover.
func (p *Postgres) Crash() { p.end(syscall.SIGQUIT) }

func (p *Postgres) end(signal syscall.Signal) {
	if p.process != nil {
		p.process.Signal(signal)
		<-p.process.Exited()
	}
}

// Close ends the server and removes its files.
func (p *Postgres) Close() error {
	p.Crash()
	return os.RemoveAll(p.dir)
}

package peers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/interop/harness"
)

// promptTimeouts has the node look for consumer timeouts twice a second, and not once a minute.
const promptTimeouts = "-rabbit channel_tick_interval 500"

// RabbitMQ is a real RabbitMQ node with its own port mapper, installed by install/rabbitmq.sh.
// Its AMQP listener, its distribution listener and the port mapper are all on loopback.
type RabbitMQ struct {
	// Addr is the AMQP listener. It stays the same over a restart.
	Addr string
	// ManagementAddr is the management plugin's listener, if it has that.
	ManagementAddr string

	dir, prefix        string
	epmdPort, distPort string
	epmd, node         *harness.Process
}

// StartRabbitMQ starts a node that keeps its data and logs in dir, and returns once it takes
// connections. ctx bounds only the start.
func StartRabbitMQ(ctx context.Context, dir string) (*RabbitMQ, error) {
	return startRabbitMQ(ctx, dir, "", "")
}

// StartManagedRabbitMQ is StartRabbitMQ with the management plugin, whose statistics are kept fresh.
func StartManagedRabbitMQ(ctx context.Context, dir string) (*RabbitMQ, error) {
	port := strconv.Itoa(harness.FreePort())
	r, err := startRabbitMQ(ctx, dir, ",rabbitmq_management", "management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = "+port+"\n"+promptStatistics)
	if err != nil {
		return nil, err
	}
	r.ManagementAddr = "127.0.0.1:" + port
	if err := r.node.AwaitPort(ctx, r.ManagementAddr); err != nil {
		r.Kill()
		return nil, err
	}
	return r, nil
}

const promptStatistics = `collect_statistics_interval = 200
management.sample_retention_policies.global.minute = 1
management.sample_retention_policies.basic.minute = 1
management.sample_retention_policies.detailed.10 = 1
management.db_cache_multiplier = 0
`

func startRabbitMQ(ctx context.Context, dir, morePlugins, moreSettings string) (*RabbitMQ, error) {
	prefix, err := harness.Tool("rabbitmq")
	if err != nil {
		return nil, err
	}
	r := &RabbitMQ{
		Addr: harness.FreeAddr(), epmdPort: strconv.Itoa(harness.FreePort()), distPort: strconv.Itoa(harness.FreePort()),
		dir: dir, prefix: prefix,
	}
	if err := errors.Join(
		os.MkdirAll(dir, 0o700),
		os.WriteFile(filepath.Join(dir, "rabbitmq.conf"), []byte("listeners.tcp.1 = "+r.Addr+"\nlog.console = true\nlog.file = false\n"+moreSettings), 0o600),
		os.WriteFile(filepath.Join(dir, "enabled_plugins"), []byte("[rabbitmq_consistent_hash_exchange"+morePlugins+"].\n"), 0o600),
	); err != nil {
		return nil, err
	}
	return r, r.Start(ctx)
}

// URL is the default virtual host, as the default user.
func (r *RabbitMQ) URL() string { return "amqp://guest:guest@" + r.Addr + "/" }

// PID is the Erlang VM's process id.
func (r *RabbitMQ) PID() int { return r.node.PID() }

// Start starts a node again after Stop or Kill, with the data it had.
func (r *RabbitMQ) Start(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			r.Kill()
		}
	}()
	// The node would otherwise start a port mapper that outlives it.
	if r.epmd, err = r.spawn("bin/epmd"); err != nil {
		return err
	}
	if err := r.epmd.AwaitPort(ctx, "127.0.0.1:"+r.epmdPort); err != nil {
		return err
	}
	if r.node, err = r.spawn("lib/rabbitmq/sbin/rabbitmq-server"); err != nil {
		return err
	}
	return r.node.Await(ctx, func() error {
		conn, err := amqp.Dial(r.URL())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Stop shuts the node down cleanly.
func (r *RabbitMQ) Stop() error {
	defer r.Kill()
	return r.node.Stop()
}

// Kill ends the node at once, as a crash would. It may be called on one that has ended.
func (r *RabbitMQ) Kill() {
	for _, p := range []*harness.Process{r.node, r.epmd} {
		if p != nil {
			p.Kill()
		}
	}
}

// Restart is Stop and then Start.
func (r *RabbitMQ) Restart(ctx context.Context) error {
	if err := r.Stop(); err != nil {
		return err
	}
	return r.Start(ctx)
}

// Control runs rabbitmqctl against the node and returns its output.
func (r *RabbitMQ) Control(ctx context.Context, args ...string) ([]byte, error) {
	out, err := r.command(ctx, "lib/rabbitmq/sbin/rabbitmqctl", args...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("rabbitmqctl %v: %w\n%s", args, err, out)
	}
	return out, nil
}

func (r *RabbitMQ) spawn(program string) (*harness.Process, error) {
	return harness.StartProcess(r.command(context.Background(), program), filepath.Join(r.dir, "output.log"))
}

func (r *RabbitMQ) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(r.prefix, program), args...)
	cmd.Dir = r.dir
	cmd.Env = []string{
		"PATH=" + filepath.Join(r.prefix, "bin") + ":/usr/bin:/bin",
		"HOME=" + r.dir,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + r.epmdPort,
		// These flags reach every Erlang VM, also the helpers that the node starts.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		"RABBITMQ_NODENAME=rabbit@localhost",
		"RABBITMQ_DIST_PORT=" + r.distPort,
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(r.dir, "rabbitmq.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(r.dir, "enabled_plugins"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(r.dir, "data"),
		"RABBITMQ_LOG_BASE=" + r.dir,
		// With these the start script becomes the VM, where it would stay on as its parent.
		"RABBITMQ_ALLOW_INPUT=1",
		"RABBITMQ_SERVER_START_ARGS=-noinput " + promptTimeouts,
	}
	return cmd
}

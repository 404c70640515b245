package peers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// RabbitMQ is a real RabbitMQ node with its own port mapper, installed by install/rabbitmq.sh.
// Its AMQP listener, its distribution listener and the port mapper are all on loopback.
type RabbitMQ struct {
	// Addr is the AMQP listener. It stays the same over a restart.
	Addr string

	dir, prefix        string
	epmdPort, distPort string
	epmd, node         *rabbitProcess
}

// StartRabbitMQ starts a node that keeps its data and logs in dir, and returns once it takes
// connections. ctx bounds only the start.
func StartRabbitMQ(ctx context.Context, dir string) (*RabbitMQ, error) {
	tools := os.Getenv("WAYBILL_TOOLS")
	if tools == "" {
		tools = os.ExpandEnv("$HOME/.cache/waybill-tools")
	}
	ports, err := rabbitPorts()
	if err != nil {
		return nil, err
	}
	r := &RabbitMQ{
		Addr: "127.0.0.1:" + ports[0], epmdPort: ports[1], distPort: ports[2],
		dir: dir, prefix: filepath.Join(tools, "rabbitmq"),
	}
	if err := errors.Join(
		os.MkdirAll(dir, 0o700),
		os.WriteFile(filepath.Join(dir, "rabbitmq.conf"), []byte("listeners.tcp.1 = "+r.Addr+"\nlog.console = true\nlog.file = false\n"), 0o600),
		os.WriteFile(filepath.Join(dir, "enabled_plugins"), []byte("[rabbitmq_consistent_hash_exchange].\n"), 0o600),
	); err != nil {
		return nil, err
	}
	return r, r.Start(ctx)
}

// rabbitPorts holds all three listeners until it returns, so that the ports differ.
func rabbitPorts() (ports [3]string, err error) {
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return ports, err
		}
		defer listener.Close()
		ports[i] = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}

// URL is the default virtual host, as the default user.
func (r *RabbitMQ) URL() string { return "amqp://guest:guest@" + r.Addr + "/" }

// PID is the Erlang VM's process id.
func (r *RabbitMQ) PID() int { return r.node.cmd.Process.Pid }

// Start starts a node again after Stop or Kill, with the data it had.
func (r *RabbitMQ) Start(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			r.Kill()
			log, _ := os.ReadFile(r.logPath())
			err = fmt.Errorf("start RabbitMQ (interop/install/rabbitmq.sh installs it): %w\n%s", err, log[max(0, len(log)-4000):])
		}
	}()
	// The node would otherwise start a port mapper that outlives it.
	if r.epmd, err = r.spawn("bin/epmd"); err != nil {
		return err
	}
	if err := r.epmd.await(ctx, func() error {
		return r.command(ctx, "bin/epmd", "-names").Run()
	}); err != nil {
		return err
	}
	if r.node, err = r.spawn("lib/rabbitmq/sbin/rabbitmq-server"); err != nil {
		return err
	}
	return r.node.await(ctx, func() error {
		conn, err := amqp.Dial(r.URL())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Stop shuts the node down cleanly.
func (r *RabbitMQ) Stop() { r.end(syscall.SIGTERM) }

// Kill ends the node at once, as a crash would.
func (r *RabbitMQ) Kill() { r.end(syscall.SIGKILL) }

// Restart is Stop and then Start.
func (r *RabbitMQ) Restart(ctx context.Context) error {
	r.Stop()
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

func (r *RabbitMQ) end(signal syscall.Signal) {
	r.node.end(signal)
	r.epmd.end(syscall.SIGKILL)
	r.node, r.epmd = nil, nil
}

func (r *RabbitMQ) logPath() string { return filepath.Join(r.dir, "output.log") }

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
		"RABBITMQ_SERVER_START_ARGS=-noinput",
	}
	return cmd
}

type rabbitProcess struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

func (r *RabbitMQ) spawn(program string) (*rabbitProcess, error) {
	log, err := os.OpenFile(r.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &rabbitProcess{cmd: r.command(context.Background(), program), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // the log says why it ended
		close(p.exited)
	}()
	return p, nil
}

func (p *rabbitProcess) await(ctx context.Context, ready func() error) error {
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended: %v", filepath.Base(p.cmd.Path), p.cmd.ProcessState)
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (p *rabbitProcess) end(signal syscall.Signal) {
	if p == nil {
		return
	}
	_ = p.cmd.Process.Signal(signal) // it may have ended already
	overdue := time.AfterFunc(time.Minute, func() { _ = p.cmd.Process.Kill() })
	defer overdue.Stop()
	<-p.exited
}

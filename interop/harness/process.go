// Package harness runs the waybill program, and other people's servers, for tests and benchmarks.
package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	// StartTimeout allows for a JVM on a machine that is busy with other tests.
	StartTimeout = 3 * time.Minute
	// StopTimeout is how long Stop waits before it kills.
	StopTimeout = time.Minute

	pollInterval = 10 * time.Millisecond
	logTailBytes = 4096
)

// Process is a program that runs in the background, in a process group of its own so that
// signals also reach whatever a wrapper script started.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	// logStart is where this run's output begins in the log.
	logStart int64

	exited chan struct{}
	err    error
}

// StartProcess starts cmd, and appends its output to the file logPath.
func StartProcess(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	info, err := log.Stat()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	dieWithParent(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, logPath: logPath, logStart: info.Size(), exited: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited is closed once the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait waits for the process to end by itself, and returns how it did.
func (p *Process) Wait() error {
	<-p.exited
	return p.err
}

// Log is what the process has written so far.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text[min(p.logStart, int64(len(text))):])
}

// Await calls ready until it returns nil. It fails, with the end of the log, if the process ends
// first, ctx ends or StartTimeout passes.
func (p *Process) Await(ctx context.Context, ready func() error) error {
	ctx, cancel := context.WithTimeout(ctx, StartTimeout)
	defer cancel()
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return p.failure(fmt.Errorf("ended (%s) before it was ready: %w", p.cmd.ProcessState, err))
		case <-ctx.Done():
			return p.failure(fmt.Errorf("did not become ready: %w", err))
		case <-time.After(pollInterval):
		}
	}
}

// AwaitPort waits until address takes a TCP connection.
func (p *Process) AwaitPort(ctx context.Context, address string) error {
	return p.Await(ctx, func() error {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// AwaitLog waits until the process has written text.
func (p *Process) AwaitLog(ctx context.Context, text string) error {
	return p.Await(ctx, func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("it has not written %q", text)
		}
		return nil
	})
}

// Signal signals the process's group, unless the process has ended and its id may be another's.
func (p *Process) Signal(signal syscall.Signal) {
	select {
	case <-p.exited:
	default:
		_ = syscall.Kill(-p.PID(), signal) // It fails only if they have all just ended.
	}
}

// Kill is kill -9, and waits for the end. It may be called on a process that has ended.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM and waits. It returns an error unless the exit status is zero.
func (p *Process) Stop() error {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(StopTimeout):
		p.Kill()
		return p.failure(errors.New("ignored SIGTERM, and was killed"))
	}
	if p.err != nil {
		return p.failure(p.err)
	}
	return nil
}

func (p *Process) failure(err error) error {
	return fmt.Errorf("%s: %w\n%s", filepath.Base(p.cmd.Path), err, p.logTail())
}

func (p *Process) logTail() string {
	log := p.Log()
	return log[max(0, len(log)-logTailBytes):]
}

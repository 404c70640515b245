package harness

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// readyLine is what "waybill serve" prints once its doors are open.
const readyLine = "is ready"

// Options describe a server. The zero value is one with no users and every door open.
type Options struct {
	// Settings is the text of a settings file.
	Settings string
	// Flags are added to "waybill serve".
	Flags []string
	// Env holds more variables, as NAME=value.
	Env []string
	// Store is a database URL to use in place of the data directory.
	Store string
	// Program is the path of another build to run in place of Binary.
	Program string
}

// Waybill is the real program, on loopback ports that it keeps across restarts.
type Waybill struct {
	// Process is the current run: it has PID, Log, Signal, Stop and Kill.
	*Process
	// HTTP, AMQP, Kafka and SQS are the doors' addresses, as HOST:PORT.
	HTTP, AMQP, Kafka, SQS string
	// Dir holds the settings file, the log and DataDir. Close removes it.
	Dir, DataDir string
	// Options may be changed before a Restart.
	Options Options
}

// Start returns a server that is ready. The caller must Close it.
func Start(ctx context.Context, opts Options) (*Waybill, error) {
	dir, err := os.MkdirTemp("", "waybill-")
	if err != nil {
		return nil, err
	}
	w := &Waybill{
		HTTP: FreeAddr(), AMQP: FreeAddr(), Kafka: FreeAddr(), SQS: FreeAddr(),
		Dir: dir, DataDir: filepath.Join(dir, "data"), Options: opts,
	}
	if err := w.Restart(ctx); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// StartForTest is Start with the clean-up arranged. A test that fails shows the end of the log.
func StartForTest(t testing.TB, opts Options) *Waybill {
	t.Helper()
	w, err := Start(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the end of waybill's log:\n%s", w.logTail())
		}
		if err := w.Close(); err != nil {
			t.Error(err)
		}
	})
	return w
}

// URL is the HTTP door's, without TLS.
func (w *Waybill) URL() string { return "http://" + w.HTTP }

// Restart starts the server again on the same data and ports, and waits until it is ready.
// If it is still running it is killed first; call Stop before for a graceful restart.
func (w *Waybill) Restart(ctx context.Context) error {
	if w.Process != nil {
		w.Kill()
	}
	settings := filepath.Join(w.Dir, "settings.yaml")
	if err := os.WriteFile(settings, []byte(w.Options.Settings), 0o600); err != nil {
		return err
	}
	cmd, err := w.Command(ctx, append([]string{"serve", "--config", settings}, w.Options.Flags...)...)
	if err != nil {
		return err
	}
	cmd.Cancel = nil // The server outlives ctx, which bounds only its start.
	cmd.Env = append(cmd.Env, "WAYBILL_HTTP="+w.HTTP, "WAYBILL_AMQP="+w.AMQP, "WAYBILL_KAFKA="+w.Kafka, "WAYBILL_SQS="+w.SQS)
	process, err := StartProcess(cmd, filepath.Join(w.Dir, "waybill.log"))
	if err != nil {
		return err
	}
	w.Process = process
	return w.AwaitLog(ctx, readyLine)
}

// Command prepares a run of the command line that is aimed at this server and at its store.
func (w *Waybill) Command(ctx context.Context, args ...string) (*exec.Cmd, error) {
	program := w.Options.Program
	if program == "" {
		var err error
		if program, err = Binary(); err != nil {
			return nil, err
		}
	}
	storage := "WAYBILL_DATA=" + w.DataDir
	if w.Options.Store != "" {
		storage = "WAYBILL_STORE=" + w.Options.Store
	}
	// A developer's own variables must not reach the server under test.
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WAYBILL_") || strings.HasPrefix(v, "OTEL_") })
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.Concat(inherited, []string{storage, "WAYBILL_SERVER=" + w.URL()}, w.Options.Env)
	return cmd, nil
}

// Run runs Command to its end and returns its standard output. An error holds its complaints.
func (w *Waybill) Run(ctx context.Context, args ...string) (string, error) {
	cmd, err := w.Command(ctx, args...)
	if err != nil {
		return "", err
	}
	return output(cmd)
}

// Close kills the server and removes its directory.
func (w *Waybill) Close() error {
	if w.Process != nil {
		w.Kill()
	}
	return os.RemoveAll(w.Dir)
}

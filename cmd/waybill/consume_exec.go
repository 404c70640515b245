package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"waybill/client"
)

// exitClasses follows sysexits.h, and timeout(1).
var exitClasses = map[int]client.Class{
	65: client.InvalidPayload, 69: client.Unavailable, 75: client.RateLimited, 77: client.Auth, 124: client.Timeout,
}

const (
	// The shell's statuses for a command that is not executable, and one that is not found.
	exitNotExecutable, exitNotFound = 126, 127
	// stderrTailBytes leaves room for the exit status in a record's excerpt.
	stderrTailBytes = 220
	// maxVariableBytes is under Linux's limit on one variable.
	maxVariableBytes = 100 << 10
)

// shellHandler runs a script for each delivery. What a delivery holds reaches the script only as
// data, on standard input and in variables, and never as part of the command.
type shellHandler struct {
	script, subscription string
	timeout              time.Duration
}

func (h *shellHandler) handle(ctx context.Context, d *client.Delivery, stdout io.Writer) error {
	if h.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, h.timeout)
		defer cancel()
	}
	var complaint tailBuffer
	cmd := exec.CommandContext(ctx, "sh", "-c", h.script)
	cmd.Env = append(os.Environ(), deliveryVariables(h.subscription, d)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(d.Body), stdout, io.MultiWriter(&complaint, os.Stderr)
	// In its own group, a command is spared the Ctrl-C that stops consume, and a kill reaches its children.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A child left in the background may hold standard error open for ever.
	cmd.WaitDelay = time.Second

	err := cmd.Run()
	state := cmd.ProcessState
	switch {
	case state != nil && state.Success():
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return client.Fail(client.Timeout, fmt.Errorf("killed after %s", client.Duration(h.timeout)))
	case ctx.Err() != nil:
		return client.Fail(client.WorkerLost, ctx.Err())
	case state == nil:
		return cannotWork{err}
	}
	if text := strings.TrimSpace(string(complaint)); text != "" {
		err = fmt.Errorf("%w: %s", err, text)
	}
	switch status := state.ExitCode(); {
	case status == exitNotExecutable || status == exitNotFound:
		return cannotWork{fmt.Errorf("the command of --exec cannot run: %w", err)}
	case status < 0:
		return client.Fail(client.WorkerLost, err)
	default:
		return client.Fail(cmp.Or(exitClasses[status], client.Rejected), err)
	}
}

// deliveryVariables leaves empty a value that no variable can hold. A key always has its base64 form.
func deliveryVariables(subscription string, d *client.Delivery) []string {
	headers, _ := json.Marshal(d.Headers) // A map of strings always encodes.
	if len(d.Headers) == 0 {
		headers = []byte("{}")
	}
	var variables []string
	for name, value := range map[string]string{
		"SUBSCRIPTION": subscription, "TOPIC": d.Topic, "EVENT_ID": d.EventID, "IDEMPOTENCY_KEY": d.IdempotencyKey,
		"KEY": d.Key, "KEY_BASE64": base64.StdEncoding.EncodeToString([]byte(d.Key)),
		"TYPE": d.Type, "VERSION": d.Version, "CONTENT_TYPE": d.ContentType, "HEADERS": string(headers),
		"ATTEMPT": fmt.Sprint(d.Attempt), "GENERATION": fmt.Sprint(d.Generation), "TOMBSTONE": fmt.Sprint(d.Tombstone),
	} {
		if strings.ContainsRune(value, 0) || len(value) > maxVariableBytes {
			value = ""
		}
		variables = append(variables, "WAYBILL_"+name+"="+value)
	}
	return variables
}

// tailBuffer keeps the end of what is written to it.
type tailBuffer []byte

func (t *tailBuffer) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-stderrTailBytes):]
	return len(p), nil
}

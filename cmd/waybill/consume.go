package main

import (
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
)

func newConsumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume SUBSCRIPTION",
		Short: "Run a command for each delivery, or print and ack them",
		Long: `Run a command for each delivery; without --exec, print each and ack it.

The command runs in sh, with the body on its standard input, and with WAYBILL_EVENT_ID, WAYBILL_KEY,
WAYBILL_TYPE, WAYBILL_IDEMPOTENCY_KEY, WAYBILL_ATTEMPT and others set. Its lease is extended while
it runs. Its exit status decides:

  0    ack                                  75        rate_limited
  65   invalid_payload: a dead letter       77        auth
  69   unavailable                          124       timeout
  any other: rejected                       126, 127  it could not run: consume stops

The end of its standard error is kept in the delivery record.

With --publish-to, what the command prints becomes an event with the delivery's key, which is published
in the commit that acks the delivery. The command may run twice, but only one run's output is published.`,
		Example: `  waybill consume billing --exec './charge.sh' --concurrency 4
  waybill consume pricing --exec './price.sh' --publish-to priced
  waybill consume billing --count 10 --json`,
	}
	script := cmd.Flags().String("exec", "", "shell `command` to run for each delivery")
	topic := cmd.Flags().String("publish-to", "", "`topic` to which each command's output is published, exactly once")
	eventType := cmd.Flags().String("publish-type", "", "with --publish-to: the `type` of those events (default: the delivery's)")
	var timeout, idle client.Duration
	cmd.Flags().Var(&timeout, "timeout", "kill a command that runs for longer, as a timeout")
	cmd.Flags().Var(&idle, "idle", "stop once nothing has been delivered for this long")
	concurrency := cmd.Flags().IntP("concurrency", "c", 1, "commands to run at once; each key stays in order")
	count := cmd.Flags().IntP("count", "n", 0, "stop after this many deliveries")
	raw := addRawFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("exec", "raw")

	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		switch {
		case *concurrency < 1 || *count < 0:
			return misuse("--concurrency and --count must be at least 1")
		case cmd.Flags().Changed("exec") && *script == "":
			// It would ack everything, as when a shell variable is unset.
			return misuse("--exec is empty")
		case (cmd.Flags().Changed("publish-to") || *eventType != "") && (*script == "" || *topic == ""):
			return misuse("to publish a command's output, give both --exec and a topic in --publish-to")
		}
		if err := s.reach(ctx); err != nil {
			return err
		}
		if *topic != "" {
			// Every delivery would fail. Any other answer may only mean that the user cannot view topics.
			if _, err := s.client.Topic(ctx, *topic); client.IsNotFound(err) {
				return err
			}
		}
		options := []client.ConsumeOption{
			client.Concurrency(*concurrency), client.MaxDeliveries(*count),
			client.OnError(func(err error) { cmd.PrintErrln("waybill:", printable(err.Error())) }),
		}
		// With SIGPIPE caught, a reader that goes away is a failed write, and the leases are given back.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		handle := printDelivery(s.output, *raw)
		if *script != "" {
			shell := shellProcessor{shellHandler{script: *script, subscription: args[0], timeout: time.Duration(timeout)}, *topic, *eventType}
			// A command may be slow, so what is not running yet is left for other workers.
			handle, options = shell.process, append(options, client.Prefetch(*concurrency))
		}
		return consume(ctx, s.client, args[0], handle, time.Duration(idle), options)
	})
}

// cannotWork is a handler's error when the fault is the worker's own, and the next delivery would
// meet it too.
type cannotWork struct{ error }

func consume(ctx context.Context, c *client.Client, subscription string, handle client.Processor, idle time.Duration, options []client.ConsumeOption) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	activity := newIdleTimer(idle, func() { stop(nil) })
	err := c.Process(ctx, subscription, func(ctx context.Context, d *client.Delivery, out *client.Output) error {
		defer activity.busy()()
		err := handle(ctx, d, out)
		if fault, ok := errors.AsType[cannotWork](err); ok {
			stop(fault)
			return client.Fail(client.WorkerLost, fault)
		}
		return err
	}, options...)
	if fault, ok := errors.AsType[cannotWork](context.Cause(ctx)); ok {
		return fault
	}
	return err
}

// printDelivery acks only what it could write.
func printDelivery(out *output, raw bool) client.Processor {
	var mu sync.Mutex
	return func(_ context.Context, d *client.Delivery, _ *client.Output) error {
		mu.Lock()
		defer mu.Unlock()
		if err := out.showEvent(d, eventLine{d.Time, d.EventID, d.Type, d.Key, d.Body, d.Tombstone}, raw); err != nil {
			return cannotWork{err}
		}
		return nil
	}
}

// idleTimer fires once no handler has run for a while.
type idleTimer struct {
	after time.Duration
	timer *time.Timer

	mu      sync.Mutex
	running int
}

// newIdleTimer never fires unless after is positive.
func newIdleTimer(after time.Duration, fire func()) *idleTimer {
	if after <= 0 {
		after = math.MaxInt64
	}
	return &idleTimer{after: after, timer: time.AfterFunc(after, fire)}
}

func (t *idleTimer) busy() (done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running++
	t.timer.Stop()
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.running--; t.running == 0 {
			t.timer.Reset(t.after)
		}
	}
}

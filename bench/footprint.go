package main

import (
	"context"
	"os"
	"time"

	"waybill/interop/harness"
	"waybill/interop/peers"
)

const (
	idleMemory   = "idle memory MiB"
	startSeconds = "s to start"
	settleTime   = 4 * time.Second
)

func compareFootprint() comparison {
	var nats string
	return comparison{
		name: "footprint", work: "start on an empty directory, then sit idle", messages: 1,
		contenders: []contender{
			footprintOf("Waybill", nil, func(ctx context.Context) (int, func(), error) {
				w, err := harness.Start(ctx, harness.Options{})
				if err != nil {
					return 0, nil, err
				}
				return w.PID(), func() { _ = w.Close() }, nil
			}),
			footprintOf("JetStream", func(ctx context.Context) (err error) {
				nats, err = buildNATS(ctx)
				return err
			}, func(ctx context.Context) (int, func(), error) {
				_, pid, stop, err := startNATS(ctx, nats, "")
				return pid, stop, err
			}),
			footprintOf("RabbitMQ", nil, launchRabbitMQ),
		},
		targets: []target{{unit: idleMemory, of: "Waybill", atMost: 45}, {unit: startSeconds, of: "Waybill", atMost: 0.1}},
	}
}

// footprintOf times launch, which returns once its server is ready. build, if any, is not timed.
func footprintOf(name string, build func(context.Context) error, launch func(context.Context) (pid int, stop func(), _ error)) contender {
	run := func(ctx context.Context, _ int) (figures, error) {
		began := time.Now()
		pid, stop, err := launch(ctx)
		if err != nil {
			return nil, err
		}
		defer stop()
		took := time.Since(began)
		if err := rest(ctx, settleTime); err != nil {
			return nil, err
		}
		memory, err := residentMiB(pid)
		return figures{startSeconds: took.Seconds(), idleMemory: memory}, err
	}
	return contender{name: name, durability: "default settings", start: func(ctx context.Context) (_ runner, _ func(), err error) {
		if build != nil {
			err = build(ctx)
		}
		return run, func() {}, err
	}}
}

func launchRabbitMQ(ctx context.Context) (int, func(), error) {
	dir, err := os.MkdirTemp("", "rabbitmq-")
	if err != nil {
		return 0, nil, err
	}
	node, err := peers.StartRabbitMQ(ctx, dir)
	if err != nil {
		_ = os.RemoveAll(dir)
		return 0, nil, err
	}
	return node.PID(), func() { node.Kill(); _ = os.RemoveAll(dir) }, nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"waybill/interop/harness"
)

// jetStream is NATS JetStream on file storage, used as its documentation advises for throughput:
// asynchronous publishes, a pull consumer that fetches ahead, and acks that do not wait.
func jetStream(consumers int) contender {
	return contender{
		name: "JetStream", durability: "default: syncs every 2 minutes",
		start: onNATS("", func(address string) runner {
			return func(ctx context.Context, messages int) (figures, error) {
				return runJetStream(ctx, address, messages, consumers)
			}
		}),
	}
}

// syncAlways is the setting by which JetStream syncs each message.
const syncAlways = "sync_interval: always"

// onNATS starts a server with settings for its jetstream block.
func onNATS(settings string, against func(address string) runner) starter {
	return func(ctx context.Context) (runner, func(), error) {
		program, err := buildNATS(ctx)
		if err != nil {
			return nil, nil, err
		}
		address, _, stop, err := startNATS(ctx, program, settings)
		return against(address), stop, err
	}
}

// buildNATS returns the path of the server that go.mod names as a tool.
func buildNATS(ctx context.Context) (string, error) {
	program, err := exec.CommandContext(ctx, "go", "tool", "-n", "nats-server").Output()
	if err != nil {
		return "", fmt.Errorf("build nats-server: %w", err)
	}
	return strings.TrimSpace(string(program)), nil
}

func startNATS(ctx context.Context, program, settings string) (address string, pid int, stop func(), _ error) {
	dir, err := os.MkdirTemp("", "nats-")
	if err != nil {
		return "", 0, nil, err
	}
	port := fmt.Sprint(harness.FreePort())
	config := filepath.Join(dir, "nats.conf")
	if err := os.WriteFile(config, []byte("jetstream {\n"+settings+"\n}\n"), 0o600); err != nil {
		return "", 0, nil, errors.Join(err, os.RemoveAll(dir))
	}
	cmd := exec.Command(program, "--config", config, "--store_dir", dir, "--addr", "127.0.0.1", "--port", port)
	server, err := harness.StartProcess(cmd, filepath.Join(dir, "log"))
	if err != nil {
		return "", 0, nil, errors.Join(err, os.RemoveAll(dir))
	}
	stop = func() {
		server.Kill()
		_ = os.RemoveAll(dir)
	}
	if err := server.AwaitLog(ctx, "Server is ready"); err != nil {
		stop()
		return "", 0, nil, err
	}
	return "127.0.0.1:" + port, server.PID(), stop, nil
}

const jetStreamWindow = 4000

func connectJetStream(address string) (jetstream.JetStream, error) {
	conn, err := nats.Connect(address)
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(jetStreamWindow))
}

func runJetStream(ctx context.Context, address string, messages, consumers int) (figures, error) {
	js, err := connectJetStream(address)
	if err != nil {
		return nil, err
	}
	defer js.Conn().Close()
	if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "bench", Subjects: []string{"bench"}, Storage: jetstream.FileStorage}); err != nil {
		return nil, err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for i := range consumers {
		own, err := connectJetStream(address)
		if err != nil {
			return nil, err
		}
		defer own.Conn().Close()
		consumer, err := own.CreateConsumer(ctx, "bench", jetstream.ConsumerConfig{
			Durable: fmt.Sprint("c", i), AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: maxUnacked,
		})
		if err != nil {
			return nil, err
		}
		group.Go(func() error { return consumeJetStream(groupCtx, consumer, messages) })
	}
	started := time.Now()
	group.Go(func() error { return publishJetStream(groupCtx, js, messages) })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	rate := float64(messages*consumers) / time.Since(started).Seconds()
	return figures{perSecond: rate}, js.DeleteStream(ctx, "bench")
}

func publishJetStream(ctx context.Context, js jetstream.JetStream, messages int) error {
	payload := make([]byte, payloadBytes)
	for range messages {
		if _, err := js.PublishAsync("bench", payload, jetstream.WithStallWait(time.Minute)); err != nil {
			return err
		}
	}
	select {
	case <-js.PublishAsyncComplete():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// consumeJetStream returns once the server has taken the last ack.
func consumeJetStream(ctx context.Context, consumer jetstream.Consumer, messages int) error {
	stream, err := consumer.Messages(jetstream.PullMaxMessages(jetStreamWindow))
	if err != nil {
		return err
	}
	defer stream.Stop()
	defer context.AfterFunc(ctx, stream.Stop)()
	for received := 1; ; received++ {
		message, err := stream.Next()
		if err != nil {
			return fmt.Errorf("after %d of %d messages: %w", received-1, messages, err)
		}
		if received == messages {
			return message.DoubleAck(ctx)
		}
		if err := message.Ack(); err != nil {
			return err
		}
	}
}

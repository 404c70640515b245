package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/sdk"
)

const languageWork = "a publisher and a consumer in %s, a process each: 2,000 unconfirmed, prefetch 2,000, acks in batches"

func comparePython() comparison {
	return compareLanguage("python", "Python", "pika", 30_000, 2, func(context.Context, string) (*exec.Cmd, error) {
		python, err := harness.Tool("amqp-clients", "python", "bin", "python")
		if err != nil {
			return nil, err
		}
		// Both sides run on the interpreter that has pika, so it is lent the client's httpx.
		libraries, err := filepath.Glob(filepath.Join(harness.ToolsDir(), "sdk", "python", "lib", "python*", "site-packages"))
		root, rootErr := harness.RepoRoot()
		cmd := exec.Command(python, "-B", filepath.Join(root, "bench", "clients", "load.py"))
		cmd.Env = append(os.Environ(), "PYTHONPATH="+strings.Join(append(libraries, filepath.Join(root, "sdk", "python")), ":"))
		return cmd, errors.Join(err, rootErr)
	})
}

func compareTypeScript() comparison {
	return compareLanguage("typescript", "Node", "amqplib", 100_000, 1.5, func(ctx context.Context, dir string) (*exec.Cmd, error) {
		root, err := harness.RepoRoot()
		return exec.Command("node", filepath.Join(dir, "load.mjs")), errors.Join(err,
			sdk.NodeProject(ctx, dir, "amqp-clients/node/node_modules/amqplib"), sdk.CopyInto(dir, filepath.Join(root, "bench", "clients", "load.mjs")))
	})
}

// compareLanguage sets Waybill's client against RabbitMQ's. prepare returns the program that drives either, and may fill dir for it.
func compareLanguage(name, language, library string, messages int, atLeast float64, prepare func(ctx context.Context, dir string) (*exec.Cmd, error)) comparison {
	var program *exec.Cmd
	ours := onServer("Waybill", "", func(ctx context.Context, s *server) (_ runner, err error) {
		program, err = prepare(ctx, s.Dir)
		return func(ctx context.Context, messages int) (figures, error) {
			queue := "bench-" + rand.Text()
			if err := s.subscribe(ctx, client.Topic{Name: queue}, client.Subscription{Name: queue}); err != nil {
				return nil, err
			}
			measured, err := runPair(ctx, program, "waybill", s.URL(), queue, messages)
			if err != nil {
				return nil, err
			}
			sub, err := s.client.Subscription(ctx, queue)
			if err == nil && sub.Stats.Delivered != int64(messages) {
				err = fmt.Errorf("%d of %d events were acked", sub.Stats.Delivered, messages)
			}
			return measured, err
		}, err
	})
	// Contenders start in order, so the program is ready for this one.
	theirs := amqpContenders(func(ctx context.Context, url string, _, messages int) (figures, error) {
		return withAMQPRun(url, 1, func(r *amqpRun) (figures, error) { return runPair(ctx, program, library, url, r.queues[0], messages) })
	})[1]
	theirs.name, ours.startProgram = library+" on "+amqpRabbitMQ, nil
	return comparison{
		name: name, work: fmt.Sprintf(languageWork, language), messages: messages, contenders: []contender{ours, theirs},
		targets: []target{{unit: perSecond, of: ours.name, over: theirs.name, atLeast: atLeast}},
	}
}

// runPair times a consumer and a publisher, leaving out the start and the end of their interpreters.
// Each prints a line when it is loaded, waits for its input to close, and prints another when it is done.
func runPair(ctx context.Context, program *exec.Cmd, library, url, queue string, messages int) (figures, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var inputs []io.Closer
	var outputs []*bufio.Scanner
	for _, role := range []string{"consume", "publish"} {
		cmd := exec.CommandContext(ctx, program.Path, program.Args[1:]...)
		cmd.Args, cmd.Env, cmd.Stderr = append(cmd.Args, library, role, url, queue, strconv.Itoa(messages)), program.Env, os.Stderr
		input, inputErr := cmd.StdinPipe()
		output, outputErr := cmd.StdoutPipe()
		if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
			return nil, err
		}
		defer func() { cancel(); _ = cmd.Wait() }()
		inputs, outputs = append(inputs, input), append(outputs, bufio.NewScanner(output))
	}
	await := func(word string) error {
		// The publisher comes first, because a consumer would wait for ever for one that has failed.
		for _, output := range []*bufio.Scanner{outputs[1], outputs[0]} {
			if !output.Scan() || output.Text() != word {
				return fmt.Errorf("a process of %s ended before it was %s", library, word)
			}
		}
		return nil
	}
	if err := await("ready"); err != nil {
		return nil, err
	}
	began := time.Now()
	if err := errors.Join(inputs[0].Close(), inputs[1].Close(), await("done")); err != nil {
		return nil, err
	}
	return figures{perSecond: float64(messages) / time.Since(began).Seconds()}, nil
}

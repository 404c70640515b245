package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"waybill/internal/door/sqs/sqstest"
	"waybill/interop/harness"
)

const (
	sqsBatch = 10
	// sqsSenders and sqsWorkers together stay within the ten connections that the SDK keeps open.
	sqsSenders, sqsWorkers = 4, 6
	// jvmWarmUpMessages lets the JVM compile its hot paths before anything is measured.
	jvmWarmUpMessages = 40_000
)

func compareSQS() comparison {
	return comparison{
		name: "sqs", work: "SQS batches of ten sent, received and deleted", messages: 30_000,
		contenders: []contender{
			{name: "Waybill", durability: "syncs every send, receive and delete", start: withServer(harness.Options{}, prepareWaybillSQS)},
			{name: "ElasticMQ", durability: "in memory", start: startElasticMQ},
		},
		targets: []target{
			{unit: perSecond, of: "Waybill", over: "ElasticMQ", atLeast: 2},
			{unit: cpuPerMillion, of: "Waybill", over: "ElasticMQ"},
		},
	}
}

func prepareWaybillSQS(_ context.Context, s *server) (runner, error) {
	return sqsRunner(s.SQS, s.PID()), nil
}

func startElasticMQ(ctx context.Context) (run runner, stop func(), err error) {
	jars, err := harness.Tool("elasticmq", "lib")
	if err != nil {
		return nil, nil, err
	}
	dir, err := os.MkdirTemp("", "elasticmq-")
	if err != nil {
		return nil, nil, err
	}
	port := strconv.Itoa(harness.FreePort())
	address := "127.0.0.1:" + port
	process, err := harness.StartProcess(exec.Command("java", "-cp", filepath.Join(jars, "*"),
		"-Drest-sqs.bind-hostname=127.0.0.1", "-Drest-sqs.bind-port="+port, "-Drest-stats.enabled=false",
		"-Dnode-address.host=127.0.0.1", "-Dnode-address.port="+port, "org.elasticmq.server.Main"), filepath.Join(dir, "log"))
	if err != nil {
		_ = os.RemoveAll(dir)
		return nil, nil, err
	}
	run, stop = sqsRunner(address, process.PID()), func() {
		process.Kill()
		_ = os.RemoveAll(dir)
	}
	if err = process.AwaitPort(ctx, address); err == nil {
		_, err = run(ctx, jvmWarmUpMessages)
	}
	if err != nil {
		stop()
	}
	return run, stop, err
}

func sqsRunner(address string, pid int) runner {
	client := sqstest.NewClient("http://"+address, "bench", "bench")
	return func(ctx context.Context, messages int) (figures, error) {
		ctx, cancel := context.WithTimeout(ctx, runTimeout)
		defer cancel()
		queue, err := client.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new(rand.Text()), Attributes: map[string]string{"VisibilityTimeout": "600"}})
		if err != nil {
			return nil, err
		}
		load := &sqsLoad{client: client, queueURL: queue.QueueUrl, total: int64(max(1, messages/sqsBatch) * sqsBatch)}
		measured, err := rateAndCPU(pid, int(load.total), func() error { return load.run(ctx) })
		if err != nil {
			return nil, err
		}
		if _, err = client.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: queue.QueueUrl}); err != nil {
			return nil, err
		}
		// A JVM goes on compiling after its run, which would take a core from the next contender.
		return measured, awaitIdle(ctx, pid)
	}
}

// sqsLoad sends, receives and deletes total messages, all at the same time.
type sqsLoad struct {
	client            *sqs.Client
	queueURL          *string
	total             int64
	reserved, deleted atomic.Int64
}

func (l *sqsLoad) run(ctx context.Context) error {
	clients, ctx := errgroup.WithContext(ctx)
	for range sqsSenders {
		clients.Go(func() error { return l.send(ctx) })
	}
	clients.Go(func() error { return l.drain(ctx, sqsWorkers) })
	return clients.Wait()
}

// drain returns once total messages have been deleted.
func (l *sqsLoad) drain(ctx context.Context, workers int) error {
	var clients errgroup.Group
	polling, finish := context.WithCancel(ctx)
	defer finish()
	for range workers {
		clients.Go(func() error {
			defer finish()
			for l.deleted.Load() < l.total {
				if err := l.receiveAndDelete(polling); err != nil && l.deleted.Load() < l.total {
					return err
				}
			}
			return nil
		})
	}
	return clients.Wait()
}

func (l *sqsLoad) send(ctx context.Context) error {
	body := strings.Repeat("x", payloadBytes)
	batch := &sqs.SendMessageBatchInput{QueueUrl: l.queueURL}
	for i := range sqsBatch {
		batch.Entries = append(batch.Entries, types.SendMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), MessageBody: &body})
	}
	for l.reserved.Add(sqsBatch) <= l.total {
		out, err := l.client.SendMessageBatch(ctx, batch)
		if err != nil {
			return err
		}
		if len(out.Successful) != sqsBatch {
			return fmt.Errorf("%d of a batch were sent", len(out.Successful))
		}
	}
	return nil
}

func (l *sqsLoad) receiveAndDelete(ctx context.Context) error {
	got, err := l.client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: l.queueURL, MaxNumberOfMessages: sqsBatch, WaitTimeSeconds: 1})
	if err != nil || len(got.Messages) == 0 {
		return err
	}
	batch := &sqs.DeleteMessageBatchInput{QueueUrl: l.queueURL}
	for i, m := range got.Messages {
		batch.Entries = append(batch.Entries, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle})
	}
	out, err := l.client.DeleteMessageBatch(ctx, batch)
	if err != nil {
		return err
	}
	if len(out.Failed) > 0 {
		return fmt.Errorf("%d of a batch were not deleted", len(out.Failed))
	}
	l.deleted.Add(int64(len(out.Successful)))
	return nil
}

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sns/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"golang.org/x/sync/errgroup"

	"waybill/internal/door/sns/snstest"
	"waybill/internal/door/sqs/sqstest"
	"waybill/interop/harness"
)

const snsQueues, snsWorkersPerQueue = 4, 2

func compareSNS() comparison {
	subscribedWith := func(name string, attributes map[string]string) contender {
		return contender{name: name, durability: "syncs every publish, receive and delete", start: withServer(harness.Options{},
			func(_ context.Context, s *server) (runner, error) {
				return snsRunner("http://"+s.SQS, s.PID(), attributes), nil
			})}
	}
	const raw, filtered, signed = "Waybill, raw", "Waybill, raw with body filters", "Waybill, signed envelopes"
	return comparison{
		name: "sns-fanout", work: "SNS batches of ten published, and received and deleted from each of four queues", messages: 10_000, growth: true,
		contenders: []contender{
			subscribedWith(raw, map[string]string{"RawMessageDelivery": "true"}),
			subscribedWith(filtered, map[string]string{"RawMessageDelivery": "true", "FilterPolicyScope": "MessageBody", "FilterPolicy": `{"kind": ["order"]}`}),
			subscribedWith(signed, nil),
		},
		targets: []target{{unit: perSecond, of: filtered, over: raw}, {unit: perSecond, of: signed, over: raw}},
	}
}

// snsRunner counts a message once, however many queues it reaches.
func snsRunner(url string, pid int, attributes map[string]string) runner {
	topics, queues := snstest.NewSNS(url, "bench", "bench"), sqstest.NewClient(url, "bench", "bench")
	return func(ctx context.Context, messages int) (figures, error) {
		ctx, cancel := context.WithTimeout(ctx, runTimeout)
		defer cancel()
		topic, err := topics.CreateTopic(ctx, &sns.CreateTopicInput{Name: new(rand.Text())})
		if err != nil {
			return nil, err
		}
		total, loads := int64(max(1, messages/sqsBatch)*sqsBatch), make([]*sqsLoad, snsQueues)
		for i := range loads {
			name := rand.Text()
			queue, err := queues.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &name, Attributes: map[string]string{"VisibilityTimeout": "600"}})
			if err != nil {
				return nil, err
			}
			loads[i] = &sqsLoad{client: queues, queueURL: queue.QueueUrl, total: total}
			if _, err := topics.Subscribe(ctx, &sns.SubscribeInput{
				TopicArn: topic.TopicArn, Protocol: new("sqs"), Endpoint: new("arn:aws:sqs:us-east-1:000000000000:" + name), Attributes: attributes,
			}); err != nil {
				return nil, err
			}
		}
		cpuBefore, err := cpuTime(pid)
		if err != nil {
			return nil, err
		}
		began := time.Now()
		if err := fanOut(ctx, topics, topic.TopicArn, loads); err != nil {
			return nil, err
		}
		elapsed := time.Since(began)
		cpuAfter, err := cpuTime(pid)
		return figures{perSecond: float64(total) / elapsed.Seconds(), cpuPerMillion: (cpuAfter - cpuBefore).Seconds() * 1e6 / float64(total)}, err
	}
}

func fanOut(ctx context.Context, topics *sns.Client, topicARN *string, loads []*sqsLoad) error {
	const start, end = `{"kind":"order","padding":"`, `"}`
	body := start + strings.Repeat("x", payloadBytes-len(start+end)) + end
	batch := &sns.PublishBatchInput{TopicArn: topicARN}
	for i := range sqsBatch {
		batch.PublishBatchRequestEntries = append(batch.PublishBatchRequestEntries, types.PublishBatchRequestEntry{Id: new(strconv.Itoa(i)), Message: &body})
	}
	clients, ctx := errgroup.WithContext(ctx)
	var reserved atomic.Int64
	for range sqsSenders {
		clients.Go(func() error {
			for reserved.Add(sqsBatch) <= loads[0].total {
				out, err := topics.PublishBatch(ctx, batch)
				if err != nil {
					return err
				}
				if len(out.Successful) != sqsBatch {
					return fmt.Errorf("%d of a batch were published", len(out.Successful))
				}
			}
			return nil
		})
	}
	for _, load := range loads {
		clients.Go(func() error { return load.drain(ctx, snsWorkersPerQueue) })
	}
	return clients.Wait()
}

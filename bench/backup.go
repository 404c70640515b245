package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

const (
	backedUpTopic          = "backed-up"
	backedUpBytesPerSecond = 20e6
	// The archive's share of a run is done within settling of its last message.
	settling = 2 * time.Second
	finalLag = "backup lag s at the end"
)

// A pacedLoad sends and reads back that many messages, calling pace before it sends each.
type pacedLoad func(ctx context.Context, s *server, messages int, pace func(sent int)) error

func compareArchiveCPU(name, how string, load pacedLoad) comparison {
	const plain, archived = "no archive", "archive and backup"
	prepare := func(ctx context.Context, s *server) (runner, error) {
		run := func(ctx context.Context, messages int) (figures, error) { return s.measurePaced(ctx, load, messages) }
		err := s.client.Do(ctx, http.MethodPut, "/v1/topics/"+backedUpTopic, map[string]any{"local_retention": "0s"}, nil)
		return run, errors.Join(err, s.awaitFirstSnapshot(ctx))
	}
	withArchive := func(ctx context.Context) (runner, func(), error) {
		seaweed, err := peers.StartSeaweed(ctx)
		if err != nil {
			return nil, nil, err
		}
		run, stop, err := withServer(harness.Options{Flags: []string{"--archive", peers.SeaweedURL}, Env: seaweed.Env(seaweed.Endpoint)}, prepare)(ctx)
		if err != nil {
			return nil, nil, errors.Join(err, seaweed.Close())
		}
		return run, func() { stop(); _ = seaweed.Close() }, nil
	}
	return comparison{
		name: name, family: "archive", messages: 300_000, growth: true, alternate: true,
		work: how + " at 20 MB/s, with every commit backed up to SeaweedFS and the log moved there at once, and with no archive",
		contenders: []contender{
			{name: plain, durability: syncsAlways, start: withServer(harness.Options{}, prepare)},
			{name: archived, durability: syncsAlways, start: withArchive},
		},
		targets: []target{{unit: cpuPerMillion, of: archived, over: plain, atMost: 1.25}, {unit: finalLag, of: archived, atMost: 2}},
	}
}

// awaitFirstSnapshot keeps the archive's own start out of the runs.
func (s *server) awaitFirstSnapshot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		status, err := s.client.Status(ctx)
		if err != nil || status.Backup == nil || !status.Backup.Oldest.IsZero() {
			return err
		}
		if err := rest(ctx, 100*time.Millisecond); err != nil {
			return fmt.Errorf("await the first snapshot: %w\n%s", err, s.Log())
		}
	}
}

func (s *server) measurePaced(ctx context.Context, load pacedLoad, messages int) (figures, error) {
	measured, began := figures{}, time.Now()
	pace := func(sent int) {
		if sent%20 == 0 {
			time.Sleep(time.Duration(float64(sent*payloadBytes)/backedUpBytesPerSecond*float64(time.Second)) - time.Since(began))
		}
	}
	cpu, err := cpuDuring(s.PID(), func() error {
		err := load(ctx, s, messages, pace)
		measured[perSecond] = float64(messages) / time.Since(began).Seconds()
		return errors.Join(err, rest(ctx, settling))
	})
	if err != nil {
		return nil, err
	}
	measured[cpuPerMillion] = cpu.Seconds() * 1e6 / float64(messages)
	// A backup that is behind has not done its work, and the processor time then says too little.
	status, err := s.client.Status(ctx)
	if status.Backup != nil {
		measured[finalLag] = status.Backup.LagSeconds
	}
	return measured, err
}

func pacedByClient(ctx context.Context, s *server, messages int, pace func(int)) error {
	_, err := s.client.PutSubscription(ctx, client.Subscription{Name: "all", Order: "none", Bindings: []client.Binding{{Topic: backedUpTopic}}})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { _, err := s.drain(ctx, "all", messages); return err })
	group.Go(func() error {
		return s.publish(ctx, backedUpTopic, func(sent int, _ *client.Event) bool { pace(sent); return sent < messages })
	})
	return group.Wait()
}

func pacedByKafka(ctx context.Context, s *server, messages int, pace func(int)) error {
	topic, err := s.client.Topic(ctx, backedUpTopic)
	if err != nil {
		return err
	}
	from := map[string]map[int32]kgo.Offset{backedUpTopic: {0: kgo.NewOffset().At(topic.Stats.Partitions[0].End)}}
	kafka, err := kgo.NewClient(kgo.SeedBrokers(s.Kafka), kgo.DisableClientMetrics(), kgo.DefaultProduceTopic(backedUpTopic),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ConsumePartitions(from))
	if err != nil {
		return err
	}
	defer kafka.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		value, outcome := make([]byte, payloadBytes), kgo.AbortingFirstErrPromise(kafka)
		_, _ = rand.Read(value) // never fails
		for sent := range messages {
			pace(sent)
			kafka.Produce(ctx, &kgo.Record{Value: value}, outcome.Promise())
		}
		return outcome.Err()
	})
	group.Go(func() (err error) {
		for read := 0; read < messages && err == nil; {
			fetches := kafka.PollFetches(ctx)
			read, err = read+fetches.NumRecords(), fetches.Err()
		}
		return err
	})
	return group.Wait()
}

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/internal/store/archive"
	"waybill/internal/store/archive/claim"
	"waybill/internal/store/archive/faulty"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

const (
	megabytesPerSecond = "MB per second"
	archivedTopic      = "history"
	localTopic         = "local"
)

// archiveSite is a server whose archive is SeaweedFS.
type archiveSite struct {
	*server
	front *faulty.Front
	// bucket goes through the front too.
	bucket  *archive.Bucket
	events  int
	seaweed *peers.Seaweed
}

func (a *archiveSite) start(ctx context.Context, opts harness.Options) (stop func(), _ error) {
	seaweed, err := peers.StartSeaweed(ctx)
	if err != nil {
		return nil, err
	}
	front, endpoint, stopFront := seaweed.Front()
	stopArchive := func() { stopFront(); _ = seaweed.Close() }
	opts.Flags, opts.Env = append(opts.Flags, "--archive", peers.SeaweedURL), seaweed.Env(endpoint)
	if a.bucket, err = seaweed.Bucket(ctx, peers.SeaweedURL, endpoint); err == nil {
		a.server, err = startServer(ctx, opts)
	}
	if a.front, a.seaweed = front, seaweed; err != nil {
		stopArchive()
		return nil, err
	}
	return func() { _ = a.Close(); stopArchive() }, nil
}

func (a *archiveSite) objects(ctx context.Context) (all []archive.Object, total int64, _ error) {
	err := a.bucket.List(ctx, "", func(o archive.Object) error {
		if strings.Contains(o.Name, "/log/") && !strings.HasSuffix(o.Name, claim.TokenName) {
			all, total = append(all, o), total+o.Bytes
		}
		return nil
	})
	return all, total, err
}

// produce sends numbered records that do not compress, at that many bytes a second, or at any rate for zero. The first refusal fails it.
func (a *archiveSite) produce(ctx context.Context, topic string, events int, bytesPerSecond float64) error {
	producer, err := kgo.NewClient(kgo.SeedBrokers(a.Kafka), kgo.DisableClientMetrics(), kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(256<<10), kgo.RecordRetries(1))
	if err != nil {
		return err
	}
	defer producer.Close()
	outcome, began := kgo.AbortingFirstErrPromise(producer), time.Now()
	for n := range events {
		if n%64 == 0 {
			keepRate(began, n, bytesPerSecond)
		}
		value := make([]byte, payloadBytes)
		_, _ = rand.Read(value) // never fails
		binary.BigEndian.PutUint64(value, uint64(n))
		producer.Produce(ctx, &kgo.Record{Key: bytes.Clone(value[:8]), Value: value}, outcome.Promise())
	}
	a.events = events
	return outcome.Err()
}

func keepRate(began time.Time, events int, bytesPerSecond float64) {
	if bytesPerSecond > 0 {
		time.Sleep(time.Duration(float64(events*payloadBytes)/bytesPerSecond*float64(time.Second)) - time.Since(began))
	}
}

// fetchAll reads a topic in order as a Kafka consumer, at a rate as for produce, and returns the megabytes per second.
func (a *archiveSite) fetchAll(ctx context.Context, topic string, bytesPerSecond float64) (float64, error) {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(a.Kafka), kgo.DisableClientMetrics(), kgo.ConsumeTopics(topic), kgo.FetchMaxPartitionBytes(4<<20))
	if err != nil {
		return 0, err
	}
	defer consumer.Close()
	began := time.Now()
	for next := 0; next < a.events; {
		keepRate(began, next, bytesPerSecond)
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return 0, err
		}
		for record := range fetches.RecordsAll() {
			if len(record.Value) != payloadBytes || binary.BigEndian.Uint64(record.Value) != uint64(next) {
				return 0, fmt.Errorf("offset %d does not hold record %d", record.Offset, next)
			}
			next++
		}
	}
	return float64(a.events*payloadBytes) / 1e6 / time.Since(began).Seconds(), nil
}

// compareArchiveSmallDisk mounts a tmpfs, which needs root.
func compareArchiveSmallDisk() comparison {
	const name = "Waybill"
	start := func(ctx context.Context) (runner, func(), error) {
		mount, err := os.MkdirTemp("", "small-disk-")
		if err != nil {
			return nil, nil, err
		}
		if out, err := exec.CommandContext(ctx, "mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", mount).CombinedOutput(); err != nil {
			return nil, nil, errors.Join(fmt.Errorf("mount a tmpfs, which needs root: %w: %s", err, out), os.Remove(mount))
		}
		unmount := func() { _ = exec.Command("umount", "--lazy", mount).Run(); _ = os.Remove(mount) }
		a := &archiveSite{}
		stop, err := a.start(ctx, harness.Options{Settings: "disk_reserve: 128MiB\n", Flags: []string{"--data", filepath.Join(mount, "data")}})
		if err != nil {
			unmount()
			return nil, nil, err
		}
		run := func(ctx context.Context, events int) (figures, error) { return a.outgrow(ctx, mount, events) }
		return run, func() { stop(); unmount() }, nil
	}
	return comparison{
		name: "archive-small-disk", family: "archive", messages: 5 << 20, growth: true, once: true,
		work:       "publish 5 GiB at 20 MB/s through a disk of 1 GiB with no refusal, and read it back as a Kafka consumer and by a replay",
		contenders: []contender{{name: name, durability: syncsAlways, start: start}},
		targets:    []target{{unit: megabytesPerSecond, of: name, atLeast: 19.5}, {unit: fullestMiB, of: name, atMost: 1024 - 128}},
	}
}

const fullestMiB = "fullest disk MiB"

func (a *archiveSite) outgrow(ctx context.Context, disk string, events int) (figures, error) {
	if _, err := a.client.PutTopic(ctx, client.Topic{Name: archivedTopic}); err != nil {
		return nil, err
	}
	var fullest atomic.Int64
	watching, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for rest(watching, 100*time.Millisecond) == nil {
			used, _ := diskMiB(disk) // A file may go while it is being counted.
			fullest.Store(max(fullest.Load(), int64(used)))
		}
	}()
	began := time.Now()
	if err := a.produce(ctx, archivedTopic, events, 20e6); err != nil {
		return nil, err
	}
	measured := figures{megabytesPerSecond: float64(events*payloadBytes) / 1e6 / time.Since(began).Seconds()}
	objects, total, err := a.objects(ctx)
	if err != nil {
		return nil, err
	}
	gibibytes := float64(events*payloadBytes) / (1 << 30)
	measured["objects per GiB"], measured["GiB archived"] = float64(len(objects))/gibibytes, float64(total)/(1<<30)
	if measured["MB per second, Kafka consumer"], err = a.fetchAll(ctx, archivedTopic, 0); err != nil {
		return nil, err
	}
	if err := a.subscribe(ctx, client.Topic{Name: archivedTopic}, client.Subscription{Name: "replayed"}); err != nil {
		return nil, err
	}
	if _, err := a.client.Replay(ctx, "replayed", "earliest", false); err != nil {
		return nil, err
	}
	rate, err := a.drain(ctx, "replayed", events)
	if err != nil {
		return nil, err
	}
	measured["MB per second, replay"], measured[fullestMiB] = rate*payloadBytes/1e6, float64(fullest.Load())
	if strings.Contains(a.Log(), "publishes are refused") {
		return nil, errors.New("the server refused publishes for lack of disk")
	}
	return measured, a.recordPeaks(ctx, measured)
}

func compareArchiveColdRead() comparison {
	const idle, plain, cold = "nothing read", "plain download", "Kafka consumer"
	// These two show what the cores allow: with no archive to serve, and with time to spare.
	const local, paced = "Kafka consumer of a local log", "Kafka consumer at 100 MB/s"
	a := &archiveSite{}
	consumer := func(topic string, bytesPerSecond float64) func(context.Context) (float64, error) {
		return func(ctx context.Context) (float64, error) { return a.fetchAll(ctx, topic, bytesPerSecond) }
	}
	sharing := func(name string, read func(context.Context) (float64, error)) contender {
		return contender{name: name, durability: syncsAlways, start: func(context.Context) (runner, func(), error) {
			return func(ctx context.Context, _ int) (figures, error) { return a.probeDuring(ctx, read) }, func() {}, nil
		}}
	}
	first := contender{name: idle, durability: syncsAlways, start: func(ctx context.Context) (runner, func(), error) {
		stop, err := a.start(ctx, harness.Options{})
		return func(ctx context.Context, events int) (figures, error) {
			if a.events == 0 {
				// The first run is the warm-up, which is given half.
				if err := a.fillArchive(ctx, 2*events); err != nil {
					return nil, err
				}
			}
			return a.probeDuring(ctx, func(ctx context.Context) (float64, error) { return 0, rest(ctx, 3*time.Second) })
		}, stop, err
	}}
	return comparison{
		name: "archive-cold-read", family: "archive", messages: 1 << 20, growth: true,
		work: "read 1 GiB that is only in the archive, with 30 ms added to each request, beside a live subscriber; the download takes eight whole objects at a time",
		contenders: []contender{
			first, sharing(plain, a.download), sharing(cold, consumer(archivedTopic, 0)),
			sharing(local, consumer(localTopic, 0)), sharing(paced, consumer(archivedTopic, 100e6)),
		},
		targets: []target{
			{unit: megabytesPerSecond, of: cold, over: plain, atLeast: 0.7},
			{unit: p99Millis, of: cold, over: idle, atMost: 2}, {unit: p99Millis, of: cold, over: plain},
			{unit: megabytesPerSecond, of: cold, over: local}, {unit: p99Millis, of: paced, over: idle},
		},
	}
}

func (a *archiveSite) fillArchive(ctx context.Context, events int) error {
	_, err := a.client.PutTopic(ctx, client.Topic{Name: archivedTopic, LocalRetention: new(client.Duration(0))})
	err = errors.Join(err, a.subscribeHealthy(ctx))
	// An upload of the live topic would fall in some runs and not in others, and could raise the p99 that all are held to.
	for _, name := range []string{localTopic, "live"} {
		_, putErr := a.client.PutTopic(ctx, client.Topic{Name: name, LocalRetention: new(client.Forever)})
		err = errors.Join(err, putErr)
	}
	if err == nil {
		err = errors.Join(a.produce(ctx, archivedTopic, events, 0), a.produce(ctx, localTopic, events, 0))
	}
	for total := int64(0); err == nil && total < int64(events*payloadBytes); {
		if err = rest(ctx, time.Second); err == nil {
			_, total, err = a.objects(ctx)
		}
	}
	if err == nil {
		err = rest(ctx, 12*time.Second) // The last object leaves, and the store reclaims its disk.
	}
	a.front.Delay(30 * time.Millisecond)
	return err
}

// probeDuring needs no restart to read cold: the log is many times the caches, which keep only its end.
func (a *archiveSite) probeDuring(ctx context.Context, read func(context.Context) (float64, error)) (measured figures, _ error) {
	pids := map[string]int{"server": a.PID(), "SeaweedFS": a.seaweed.PID(), "reader and front": os.Getpid()}
	used, rate := map[string]time.Duration{}, 0.0
	addCPU := func(sign time.Duration) error {
		for name, pid := range pids {
			total, err := cpuTime(pid)
			if err != nil {
				return err
			}
			used[name] += sign * total
		}
		return nil
	}
	err := a.besideProcess(ctx, liveProbeFlag, &measured, func() (err error) {
		if err = addCPU(-1); err == nil {
			rate, err = read(ctx)
		}
		return errors.Join(err, addCPU(1))
	})
	if err == nil && rate > 0 {
		measured[megabytesPerSecond] = rate
		for name, cpu := range used {
			measured["CPU s per GB, "+name] = cpu.Seconds() * 1e9 / float64(a.events*payloadBytes)
		}
	}
	return measured, err
}

const liveProbeFlag = "live-probe"

// probeLive is a process of its own, or it would also wait for the goroutines and the garbage of the reader and the front.
func probeLive(url string) error {
	c, err := client.New(url, client.Options{})
	if err != nil {
		return err
	}
	var done *atomic.Bool
	measured, err := (&server{client: c}).probe(context.Background(), func(sent int) bool {
		if sent == 0 {
			done = sayReady()
		}
		return sent == 0 || !done.Load()
	})
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(measured))
}

func (a *archiveSite) download(ctx context.Context) (float64, error) {
	const atOnce = 8
	objects, total, err := a.objects(ctx)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for worker := range atOnce {
		group.Go(func() (err error) {
			buffer := make([]byte, 17<<20)
			for i := worker; i < len(objects) && err == nil; i += atOnce {
				err = a.bucket.ReadAt(ctx, objects[i].Name, 0, buffer[:objects[i].Bytes], nil)
			}
			return err
		})
	}
	err = group.Wait()
	return float64(total) / 1e6 / time.Since(began).Seconds(), err
}

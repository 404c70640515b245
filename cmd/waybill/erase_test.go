//go:build unix

package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
)

// erasing is the real program on a data directory that the test searches.
type erasing struct {
	*testing.T
	dir    string
	listen map[string]string
	api    *client.Client
	kill   func()
}

func (e *erasing) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *erasing) serve() {
	cmd := exec.Command("waybill", "serve", "--json", "--log-level=error", "--data", e.dir)
	cmd.Env, cmd.Stderr = scriptEnvironment(), os.Stderr
	stdout, err := cmd.StdoutPipe()
	e.must(err)
	e.must(cmd.Start())
	e.kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	e.Cleanup(e.kill)
	var ready struct{ Listen map[string]string }
	e.must(json.NewDecoder(stdout).Decode(&ready))
	e.listen = ready.Listen
	e.api, err = client.New("http://"+e.listen["http"], client.Options{})
	e.must(err)
}

func (e *erasing) run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "waybill", append(args, "--server", "http://"+e.listen["http"])...)
	cmd.Env = scriptEnvironment()
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// search says where the marker is: by the endings of the files' names, with "gzip" after those in which it is compressed.
func (e *erasing) search(marker string) string {
	places := map[string]bool{}
	e.must(filepath.WalkDir(e.dir, func(path string, _ os.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // It may be a directory, or have gone out of use.
		if bytes.Contains(content, []byte(marker)) {
			places[filepath.Ext(path)] = true
		}
		for magic := []byte{0x1f, 0x8b, 8}; bytes.Contains(content, magic); content = content[1:] {
			content = content[bytes.Index(content, magic):]
			if r, err := gzip.NewReader(bytes.NewReader(content)); err == nil {
				if plain, _ := io.ReadAll(r); bytes.Contains(plain, []byte(marker)) { // Other bytes follow the stream.
					places[filepath.Ext(path)+" gzip"] = true
				}
			}
		}
		return nil
	}))
	return strings.Join(slices.Sorted(maps.Keys(places)), ", ")
}

func (e *erasing) kafka(opts ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(e.listen["kafka"]), kgo.DisableClientMetrics())...)
	e.must(err)
	e.Cleanup(c.Close)
	return c
}

func TestAnErasedKeyIsInNoFileAndItsNeighboursAreWholeAtEveryDoor(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	e := &erasing{T: t, dir: t.TempDir()}
	e.serve()
	const key = "ann@example.org"
	e.must(e.api.Do(ctx, "PUT", "/v1/topics/people", map[string]any{"partitions": 1}, nil))
	for _, name := range []string{"by-http", "by-amqp", "by-sqs", "failing"} {
		e.must(e.api.Do(ctx, "PUT", "/v1/subscriptions/"+name, json.RawMessage(`{"bindings": [{"topic": "people"}]}`), nil))
	}
	// Each is repeated, because the log breaks a value wherever one of its blocks ends.
	marked := func(marker string, times int) []byte { return bytes.Repeat([]byte(marker+" "), times) }
	var want []string
	publish := func(body []byte, neighbour string) {
		placed, err := e.api.PublishBatch(ctx, "people", []client.Event{{Key: key, Body: body}, {Key: neighbour, Body: []byte(neighbour)}})
		e.must(err)
		want = append(want, fmt.Sprint(placed[1].Offset, neighbour))
	}

	publish(marked("in-a-dead-letter", 2), "bob")
	leased, err := e.api.Receive(ctx, "failing", client.ReceiveOptions{Max: 1})
	e.must(err)
	_, err = e.api.Nack(ctx, "failing", client.Failure{Class: client.InvalidPayload, Excerpt: string(marked("in-a-reply", 2))}, leased[0].Receipt)
	e.must(err)
	publish(marked("in-a-bulk-file", 30_000), "cat")
	producer := e.kafka(kgo.ProducerBatchCompression(kgo.GzipCompression()), kgo.DefaultProduceTopic("people"), kgo.ManualFlushing())
	for _, neighbour := range []string{"dan", "eve"} {
		kept := &kgo.Record{Key: []byte(neighbour), Value: []byte(neighbour)}
		for _, r := range []*kgo.Record{{Key: []byte(key), Value: marked("in-a-kafka-batch", 200)}, kept} {
			producer.Produce(ctx, r, nil)
		}
		e.must(producer.Flush(ctx))
		want = append(want, fmt.Sprint(kept.Offset, neighbour))
	}
	publish(marked("in-the-log", 2), "fay")
	_, err = e.api.Publish(ctx, "people", client.Event{Key: key, Body: []byte("the last of its partition")})
	e.must(err)

	markers := map[string]string{
		"in-a-kafka-batch": " gzip", "in-a-bulk-file": ".bulk", "in-the-log": ".log", "in-a-dead-letter": ".", "in-a-reply": ".", key: ".",
	}
	for marker, place := range markers {
		if found := e.search(marker); !strings.Contains(found, place) {
			t.Fatalf("before the erasure, %s is in %q and not in %q", marker, found, place)
		}
	}

	if out, err := e.run(ctx, "erase", "--key", key); err == nil || !strings.Contains(out, "erase 6 events") {
		t.Fatalf("with no --yes: %v, %s", err, out)
	}
	out, err := e.run(ctx, "erase", "--key", key, "--yes", "--no-wait", "--json")
	var begun client.Erasure
	if err != nil || json.Unmarshal([]byte(out), &begun) != nil {
		t.Fatalf("%v: %s", err, out)
	}
	e.kill()
	e.serve()
	if out, err := e.run(ctx, "erase", "--id", begun.ID); err != nil || !strings.Contains(out, "Erased 6 events, and discarded 24 unsettled records") {
		t.Fatalf("after the crash: %v, %s", err, out)
	}
	for marker := range markers {
		if found := e.search(marker); found != "" {
			t.Errorf("after the erasure, %s is in %s", marker, found)
		}
	}
	e.wantNeighbours(ctx, want)
	e.kill()
	if out, err := exec.CommandContext(ctx, "waybill", "check", "--data", e.dir).CombinedOutput(); err != nil {
		t.Errorf("check: %v, %s", err, out)
	}
}

// wantNeighbours takes each one's offset and body.
func (e *erasing) wantNeighbours(ctx context.Context, want []string) {
	got := map[string][]string{}
	page, err := e.api.Events(ctx, "people", client.EventQuery{})
	e.must(err)
	for _, stored := range page.Events {
		got["the log"] = append(got["the log"], fmt.Sprint(stored.Offset, string(stored.Body)))
	}
	for consumer := e.kafka(kgo.ConsumeTopics("people")); len(got["kafka"]) < len(want); {
		fetches := consumer.PollFetches(ctx)
		e.must(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got["kafka"] = append(got["kafka"], fmt.Sprint(r.Offset, string(r.Value))) })
	}

	leased, err := e.api.Receive(ctx, "by-http", client.ReceiveOptions{Max: 20})
	e.must(err)
	for _, d := range leased {
		got["http"] = append(got["http"], string(d.Body))
	}
	conn, err := amqp.Dial("amqp://" + e.listen["amqp"])
	e.must(err)
	defer conn.Close()
	channel, err := conn.Channel()
	e.must(err)
	for {
		message, ok, err := channel.Get("by-amqp", true)
		if e.must(err); !ok {
			break
		}
		got["amqp"] = append(got["amqp"], string(message.Body))
	}
	queues := sqs.New(sqs.Options{
		BaseEndpoint: new("http://" + e.listen["sqs"]), Region: "us-east-1", Credentials: credentials.NewStaticCredentialsProvider("dummy", "dummy", ""),
	})
	queue, err := queues.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: new("by-sqs")})
	e.must(err)
	received, err := queues.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: queue.QueueUrl, MaxNumberOfMessages: 10})
	e.must(err)
	for _, m := range received.Messages {
		got["sqs"] = append(got["sqs"], *m.Body)
	}

	for door, want := range map[string][]string{"the log": want, "kafka": want, "http": nil, "amqp": nil, "sqs": nil} {
		if want == nil {
			want = []string{"bob", "cat", "dan", "eve", "fay"}
		}
		if !slices.Equal(got[door], want) {
			e.Errorf("%s gave %.40q, want %q", door, got[door], want)
		}
	}
}

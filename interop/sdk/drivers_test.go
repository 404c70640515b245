package sdk

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"waybill/client"
	"waybill/receiver"
)

// A job is one use of a client. Each driver does it in the way that is natural to its language.
type job struct {
	// Op is publish, enqueue, stream, transact, request, consume, process or serve.
	Op     string `json:"op"`
	Server string `json:"server"`
	Secret string `json:"secret"`
	// Name is the topic, the subscription, or the address on which to serve pushes.
	Name     string   `json:"name"`
	Events   []event  `json:"events"`
	Receipts []string `json:"receipts"`
	// Control is where a handler posts each delivery, to be answered with an order.
	Control     string `json:"control"`
	Concurrency int    `json:"concurrency"`
	LeaseMillis int    `json:"lease_ms"`
	Max         int    `json:"max"`
}

// An event is one to publish, or a delivery as a handler saw it.
type event struct {
	Key         []byte            `json:"key,omitempty"`
	Body        []byte            `json:"body,omitempty"`
	Headers     map[string][]byte `json:"headers,omitempty"`
	Type        string            `json:"type,omitempty"`
	Version     string            `json:"version,omitempty"`
	ContentType string            `json:"content_type,omitempty"`
	Tombstone   bool              `json:"tombstone,omitempty"`

	DedupKey    string `json:"dedup_key,omitempty"`
	Priority    uint8  `json:"priority,omitempty"`
	DelayMillis int    `json:"delay_ms,omitempty"`
	TTLMillis   int    `json:"ttl_ms,omitempty"`

	ID             string `json:"id,omitempty"`
	IdempotencyKey string `json:"idempotency_key,omitempty"`
	Attempt        uint32 `json:"attempt,omitempty"`
	Topic          string `json:"topic,omitempty"`
	TimeMillis     int64  `json:"time_ms,omitempty"`
}

// An order tells a handler to publish a copy of its delivery, and then how to end.
type order struct {
	CopyTo string `json:"copy_to"`
	// Throw is "bug", "timeout", "refused" or "duplicate", for the language's usual error of that kind.
	Throw      string       `json:"throw"`
	Fail       client.Class `json:"fail"`
	Message    string       `json:"message"`
	WaitMillis int          `json:"wait_ms"`
}

type outcome struct {
	Placements []client.Placement `json:"placements"`
	Duplicate  bool               `json:"duplicate"`
	Error      string             `json:"error"`
	Status     int                `json:"status"`
}

// A driver does a job. When ctx ends it stops gracefully.
type driver func(ctx context.Context, j job) (outcome, error)

var drivers = map[string]func(*testing.T) driver{
	"go":             func(*testing.T) driver { return driveGo },
	"python":         func(t *testing.T) driver { return python(t, "threads") },
	"python-asyncio": func(t *testing.T) driver { return python(t, "asyncio") },
	"typescript": func(t *testing.T) driver {
		dir, err := nodeProject()
		check(t, err)
		return program(nil, "node", filepath.Join(dir, "driver.mjs"))
	},
}

func python(t *testing.T, style string) driver {
	env, err := PythonEnv()
	check(t, err)
	return program(env, tool(t, "oldest-python/bin/python"), "drivers/driver.py", style)
}

func program(env []string, name string, args ...string) driver {
	return func(ctx context.Context, j job) (o outcome, _ error) {
		input, err := json.Marshal(j)
		if err != nil {
			return o, err
		}
		var stdout, stderr bytes.Buffer
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, bytes.NewReader(input), &stdout, &stderr
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, patience
		if err := cmd.Run(); cmd.ProcessState == nil || !cmd.ProcessState.Success() {
			return o, fmt.Errorf("%w\n%s", err, &stderr)
		}
		return o, json.Unmarshal(stdout.Bytes(), &o)
	}
}

func millis(n int) time.Duration { return time.Duration(n) * time.Millisecond }

func (e event) forClient() client.Event {
	converted := client.Event{
		Key: string(e.Key), Body: e.Body, Headers: map[string]string{}, Type: e.Type, Version: e.Version, ContentType: e.ContentType,
		Tombstone: e.Tombstone, DedupKey: e.DedupKey, Priority: e.Priority, Delay: client.Duration(millis(e.DelayMillis)),
	}
	for name, value := range e.Headers {
		converted.Headers[name] = string(value)
	}
	if e.TTLMillis > 0 {
		converted.TTL = new(client.Duration(millis(e.TTLMillis)))
	}
	return converted
}

func forClient(events []event) (converted []client.Event) {
	for _, e := range events {
		converted = append(converted, e.forClient())
	}
	return converted
}

func driveGo(ctx context.Context, j job) (o outcome, _ error) {
	c, err := client.New(j.Server, client.Options{Secret: j.Secret})
	if err != nil {
		return o, err
	}
	defer c.Close()
	handler := func(ctx context.Context, d *client.Delivery) error { return j.handle(ctx, d, nil) }
	options := []client.ConsumeOption{
		client.Concurrency(j.Concurrency), client.Lease(millis(j.LeaseMillis)), client.MaxDeliveries(j.Max), client.OnError(func(error) {}),
	}
	switch events := forClient(j.Events); j.Op {
	case "publish":
		o.Placements, err = c.PublishBatch(ctx, j.Name, events)
	case "enqueue":
		o.Placements, err = c.Enqueue(ctx, j.Name, events...)
	case "stream":
		publisher := c.NewPublisher(j.Name, client.PublisherOptions{})
		for i := 0; i < len(events) && err == nil; i++ {
			_, err = publisher.Send(ctx, events[i])
		}
		err = cmp.Or(publisher.Close(ctx), err)
	case "transact":
		var done client.Transacted
		done, err = c.Transact(ctx, client.Transaction{
			Acks: []client.Acks{{Subscription: j.Name, Receipts: j.Receipts}}, Publishes: []client.Publishes{{Topic: "results", Events: events}},
		})
		if o.Duplicate = done.Duplicate; err == nil {
			o.Placements = done.Publishes[0].Events
		}
	case "request":
		err = c.Do(ctx, http.MethodPut, client.Path("v1", "topics", j.Name), map[string]int{"partitions": 3}, nil)
	case "consume":
		err = c.Consume(ctx, j.Name, handler, options...)
	case "process":
		err = c.Process(ctx, j.Name, j.handle, options...)
	case "serve":
		return o, servePushes(ctx, j, handler)
	}
	if err != nil {
		o.Error, o.Status = err.Error(), client.StatusOf(err)
	}
	return o, nil
}

func servePushes(ctx context.Context, j job, handler client.Handler) error {
	verifier, err := receiver.NewVerifier("an old secret", j.Secret)
	if err != nil {
		return err
	}
	server := &http.Server{Addr: j.Name, Handler: verifier.Endpoint(handler)}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (j job) handle(_ context.Context, d *client.Delivery, out *client.Output) error {
	seen := event{
		Key: []byte(d.Key), Body: d.Body, Headers: map[string][]byte{}, Type: d.Type, Version: d.Version, ContentType: d.ContentType,
		Tombstone: d.Tombstone, ID: d.EventID, IdempotencyKey: d.IdempotencyKey, Attempt: d.Attempt, Topic: d.Topic,
	}
	if !d.Time.IsZero() {
		seen.TimeMillis = d.Time.UnixMilli()
	}
	for name, value := range d.Headers {
		seen.Headers[name] = []byte(value)
	}
	body, err := json.Marshal(seen)
	if err != nil {
		return err
	}
	resp, err := http.Post(j.Control, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	var o order
	if err := json.NewDecoder(resp.Body).Decode(&o); err != nil {
		return err
	}
	if o.CopyTo != "" {
		out.Publish(o.CopyTo, client.Event{Key: d.Key, Body: d.Body, Headers: d.Headers, Tombstone: d.Tombstone})
	}
	if o.Fail != "" {
		return client.FailFor(millis(o.WaitMillis), o.Fail, errors.New(o.Message))
	}
	return map[string]error{
		"bug": errors.New(o.Message), "timeout": context.DeadlineExceeded, "duplicate": client.ErrDuplicate,
		"refused": &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED},
	}[o.Throw]
}

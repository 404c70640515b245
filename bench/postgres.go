package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

// Both sides insert in batches of the same size, from the same number of producers.
const (
	postgresBatch     = 1000
	postgresProducers = 2
	postgresConsumers = 2
)

func comparePostgres() comparison {
	var database sharedPostgres
	const durability = "PostgreSQL's defaults: fsync and synchronous_commit on"
	return comparison{
		name: "postgres", work: "publish in batches, deliver and ack, on one PostgreSQL database", messages: 60_000,
		contenders: []contender{
			{name: "Waybill", durability: durability, start: database.startWaybill},
			{name: "River", durability: durability, start: database.startRiver},
		},
		targets: []target{{unit: perSecond, of: "Waybill", over: "River", atLeast: 7}},
	}
}

// sharedPostgres runs while either contender does.
type sharedPostgres struct {
	*peers.Postgres
	users int
	// payloads are random text, so that the database's compression favours nobody.
	payloads []string
}

func (p *sharedPostgres) acquire(ctx context.Context) (url string, err error) {
	if p.users == 0 {
		if p.Postgres, err = peers.StartPostgres(ctx); err != nil {
			return "", err
		}
		p.payloads = make([]string, 4*postgresBatch)
		for i := range p.payloads {
			random := make([]byte, base64.StdEncoding.DecodedLen(payloadBytes))
			_, _ = rand.Read(random)
			p.payloads[i] = base64.StdEncoding.EncodeToString(random)
		}
	}
	p.users++
	return p.URL("postgres"), nil
}

func (p *sharedPostgres) release() {
	if p.users--; p.users == 0 {
		_ = p.Close()
	}
}

// measure times from the first insert until finish returns. It begins with a checkpoint, so that
// no run pays for the writes of the one before.
func (p *sharedPostgres) measure(ctx context.Context, messages int, insert func(context.Context, []string) error, finish func(context.Context) error) (figures, error) {
	if err := p.Exec(ctx, "CHECKPOINT"); err != nil {
		return nil, err
	}
	began := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return finish(ctx) })
	var reserved atomic.Int64
	for range postgresProducers {
		group.Go(func() error {
			for {
				first := int(reserved.Add(postgresBatch)) - postgresBatch
				if first >= messages {
					return nil
				}
				if err := insert(ctx, p.payloads[first%len(p.payloads):][:min(postgresBatch, messages-first)]); err != nil {
					return err
				}
			}
		})
	}
	err := group.Wait()
	return figures{perSecond: float64(messages) / time.Since(began).Seconds()}, err
}

func (p *sharedPostgres) startWaybill(ctx context.Context) (runner, func(), error) {
	url, err := p.acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	server, err := harness.Start(ctx, harness.Options{Store: url})
	if err != nil {
		p.release()
		return nil, nil, err
	}
	run := func(ctx context.Context, messages int) (figures, error) {
		c, err := client.New(server.URL(), client.Options{})
		if err != nil {
			return nil, err
		}
		defer c.Close()
		return p.runWaybill(ctx, c, messages)
	}
	return run, func() { _ = server.Close(); p.release() }, nil
}

func (p *sharedPostgres) runWaybill(ctx context.Context, c *client.Client, messages int) (figures, error) {
	// The topic keeps its events and their records, as River keeps completed jobs.
	name := rand.Text()
	if _, err := c.PutTopic(ctx, client.Topic{Name: name}); err != nil {
		return nil, err
	}
	if _, err := c.PutSubscription(ctx, client.Subscription{Name: name, Bindings: []client.Binding{{Topic: name}}}); err != nil {
		return nil, err
	}
	publish := func(ctx context.Context, payloads []string) error {
		events := make([]client.Event, len(payloads))
		for i, payload := range payloads {
			events[i].Body = []byte(payload)
		}
		_, err := c.PublishBatch(ctx, name, events)
		return err
	}
	result, err := p.measure(ctx, messages, publish, func(ctx context.Context) error { return receiveAndAck(ctx, c, name, messages) })
	if err != nil {
		return nil, err
	}
	s, err := c.Subscription(ctx, name)
	if err == nil && s.Stats.Delivered != int64(messages) {
		err = fmt.Errorf("%d of %d events were delivered", s.Stats.Delivered, messages)
	}
	return result, err
}

// receiveAndAck returns once the acks of that many deliveries have been answered.
func receiveAndAck(ctx context.Context, c *client.Client, subscription string, messages int) error {
	errAllAcked := errors.New("all acked")
	var acked atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range postgresConsumers {
		group.Go(func() error {
			for {
				deliveries, err := c.Receive(ctx, subscription, client.ReceiveOptions{Max: 2 * postgresBatch, Wait: client.Duration(time.Second)})
				if err != nil {
					return err
				}
				receipts := make([]string, len(deliveries))
				for i := range deliveries {
					receipts[i] = deliveries[i].Receipt
				}
				if _, err := c.Ack(ctx, subscription, receipts...); err != nil {
					return err
				}
				if acked.Add(int64(len(receipts))) >= int64(messages) {
					return errAllAcked
				}
			}
		})
	}
	if err := group.Wait(); !errors.Is(err, errAllAcked) {
		return err
	}
	return nil
}

type riverJob struct {
	Payload string `json:"payload"`
}

func (riverJob) Kind() string { return "bench" }

func (p *sharedPostgres) startRiver(ctx context.Context) (runner, func(), error) {
	url, err := p.acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	pool, err := pgxpool.New(ctx, url+"&pool_max_conns=16")
	if err != nil {
		p.release()
		return nil, nil, err
	}
	stop := func() { pool.Close(); p.release() }
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err != nil {
		stop()
		return nil, nil, err
	}
	return func(ctx context.Context, messages int) (figures, error) { return p.runRiver(ctx, pool, messages) }, stop, nil
}

// runRiver tunes River for throughput: inserts by COPY, 2,000 workers and almost no pause between fetches.
func (p *sharedPostgres) runRiver(ctx context.Context, pool *pgxpool.Pool, messages int) (_ figures, err error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[riverJob]) error { return nil }))
	c, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Queues:        map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}},
		FetchCooldown: 2 * time.Millisecond, FetchPollInterval: 20 * time.Millisecond,
		Workers: workers, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, err
	}
	completions, unsubscribe := c.SubscribeConfig(&river.SubscribeConfig{ChanSize: messages, Kinds: []river.EventKind{river.EventKindJobCompleted}})
	defer unsubscribe()
	if err := c.Start(ctx); err != nil {
		return nil, err
	}
	defer func() {
		// An empty table is River's best start, and leaves no vacuum to run beside the other side.
		stopErr := c.Stop(ctx)
		_, truncateErr := pool.Exec(ctx, "TRUNCATE river_job")
		err = errors.Join(err, stopErr, truncateErr)
	}()
	insert := func(ctx context.Context, payloads []string) error {
		jobs := make([]river.InsertManyParams, len(payloads))
		for i, payload := range payloads {
			jobs[i].Args = riverJob{payload}
		}
		_, err := c.InsertManyFast(ctx, jobs)
		return err
	}
	return p.measure(ctx, messages, insert, func(ctx context.Context) error {
		for range messages {
			select {
			case <-completions:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
}

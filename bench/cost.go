package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"waybill/client"
	"waybill/internal/show/loadgen"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

const (
	lockShare          = "% of the time under the lock"
	lockPerMillion     = "s under the lock per million"
	databasePerMillion = "PostgreSQL CPU s per million"
	storedPerMillion   = "MiB stored per million"
	storedPerGiB       = "GiB stored per GiB of bodies"
	cpuPerGiB          = "CPU s per GiB of bodies, with PostgreSQL's"
)

// costLoad is one shape of traffic. share is its part of the comparison's messages.
type costLoad struct {
	name  string
	share float64
	loadgen.Options
}

var costLoads = []costLoad{
	{"100 B", 1, loadgen.Options{Size: 100}},
	{"100 B, 8 subscriptions", 0.25, loadgen.Options{Size: 100, Subscriptions: 8}},
	{"1 KiB", 0.4, loadgen.Options{Size: 1024}},
}

// compareCost gives the figures of docs/scaling.md.
func compareCost() comparison {
	c := comparison{name: "cost", work: "what events cost, and how long they hold the lock, on each store", messages: 1_000_000, growth: true, once: true}
	for _, store := range []string{"embedded", "PostgreSQL"} {
		for _, load := range costLoads {
			run := func(ctx context.Context, messages int) (figures, error) {
				return measureCost(ctx, store == "PostgreSQL", load, max(int(float64(messages)*load.share), 1))
			}
			start := func(context.Context) (runner, func(), error) { return run, func() {}, nil }
			c.contenders = append(c.contenders, contender{name: store + ", " + load.name, durability: syncsAlways, start: start})
		}
	}
	return c
}

// costServer is a new server, so that nothing of an earlier load is counted.
type costServer struct {
	*server
	// database is nil for the embedded store.
	database *pgx.Conn
}

func measureCost(ctx context.Context, onPostgres bool, load costLoad, events int) (_ figures, err error) {
	var s costServer
	var opts harness.Options
	if onPostgres {
		postgres, err := peers.StartPostgres(ctx)
		if err != nil {
			return nil, err
		}
		defer postgres.Close()
		opts.Store = postgres.URL("postgres")
		if s.database, err = pgx.Connect(ctx, opts.Store); err != nil {
			return nil, err
		}
		defer s.database.Close(ctx)
	}
	if s.server, err = startServer(ctx, opts); err != nil {
		return nil, err
	}
	defer s.Close()
	// Bytes come first, while the store has nothing that is deleted and not yet reclaimed.
	const storedShare = 4
	stored, err := s.storedBytesEach(ctx, load, max(events/storedShare, 1))
	if err != nil {
		return nil, err
	}
	before, err := s.usage(ctx)
	if err != nil {
		return nil, err
	}
	load.Count = events
	if _, err := loadgen.Run(ctx, s.client, load.Options); err != nil {
		return nil, err
	}
	after, err := s.usage(ctx)
	elapsed, locked := after.at.Sub(before.at).Seconds(), after.locked-before.locked
	own, database := (after.own - before.own).Seconds(), (after.database - before.database).Seconds()
	millions, gibibytes := float64(events)/1e6, float64(events*load.Size)/(1024*mebibyte)
	return figures{
		perSecond: float64(events) / elapsed, lockShare: 100 * locked / elapsed, lockPerMillion: locked / millions,
		cpuPerMillion: own / millions, databasePerMillion: database / millions, cpuPerGiB: (own + database) / gibibytes,
		storedPerMillion: stored * 1e6 / mebibyte, storedPerGiB: stored / float64(load.Size),
	}, err
}

// storedBytesEach publishes events that no compression can shrink, delivers them, and measures what is kept.
func (s costServer) storedBytesEach(ctx context.Context, load costLoad, events int) (float64, error) {
	subscriptions := make([]string, max(load.Subscriptions, 1))
	for i := range subscriptions {
		subscriptions[i] = fmt.Sprint("kept-", i)
		if err := s.subscribe(ctx, client.Topic{Name: "kept"}, client.Subscription{Name: subscriptions[i]}); err != nil {
			return 0, err
		}
	}
	err := s.publish(ctx, "kept", func(sent int, e *client.Event) bool {
		e.Body = make([]byte, load.Size)
		_, _ = rand.Read(e.Body)
		return sent < events
	})
	for i := 0; i < len(subscriptions) && err == nil; i++ {
		err = s.client.Consume(ctx, subscriptions[i], func(context.Context, *client.Delivery) error { return nil }, client.Prefetch(4096), client.MaxDeliveries(events))
	}
	if err != nil {
		return 0, err
	}
	var bytes float64
	if s.database != nil {
		err = s.database.QueryRow(ctx, "SELECT pg_total_relation_size('waybill_rows')::float8").Scan(&bytes)
		return bytes / float64(events), err
	}
	// A stop empties the write-ahead logs into the other files. The logs are used again, and do not grow with the data.
	if err := s.Stop(); err != nil {
		return 0, err
	}
	for _, pattern := range []string{"*.sst", "*.blob", "*.bulk"} {
		paths, _ := filepath.Glob(filepath.Join(s.DataDir, pattern))
		for _, path := range paths {
			size, sizeErr := diskMiB(path)
			bytes, err = bytes+size*mebibyte, errors.Join(err, sizeErr)
		}
	}
	s.client.Close()
	return bytes / float64(events), errors.Join(err, s.Restart(ctx))
}

type costUsage struct {
	at            time.Time
	locked        float64
	own, database time.Duration
}

func (s costServer) usage(ctx context.Context) (u costUsage, err error) {
	answer, err := s.client.Open(ctx, http.MethodGet, "/metrics", nil, nil)
	if err != nil {
		return u, err
	}
	defer answer.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(answer.Body)
	holds := families["waybill_lock_hold_seconds"].GetMetric()
	if len(holds) != 1 {
		return u, errors.Join(err, errors.New("the server's metrics do not say how long its one lock is held"))
	}
	u.at, u.locked = time.Now(), holds[0].GetHistogram().GetSampleSum()
	if u.own, err = cpuTime(s.PID()); err == nil && s.database != nil {
		u.database, err = s.databaseCPU(ctx)
	}
	return u, err
}

// databaseCPU adds up the processes that PostgreSQL has now.
func (s costServer) databaseCPU(ctx context.Context) (total time.Duration, _ error) {
	var pids string
	if err := s.database.QueryRow(ctx, "SELECT string_agg(pid::text, ' ') FROM pg_stat_activity").Scan(&pids); err != nil {
		return 0, err
	}
	for field := range strings.FieldsSeq(pids) {
		pid, _ := strconv.Atoi(field)
		used, err := cpuTime(pid)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return 0, err
		}
		total += used
	}
	return total, nil
}

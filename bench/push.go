package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
	"waybill/interop/harness"
)

const pushesInFlight = 64

func comparePush() comparison {
	const waybill, bare = "Waybill", "bare net/http loop"
	return comparison{
		name: "push", work: "drain a backlog to an HTTP endpoint, 64 in flight", messages: 100_000,
		contenders: []contender{
			{name: waybill, durability: "signed; every lease and ack synced", start: withServer(harness.Options{}, preparePushing)},
			{name: bare, durability: "unsigned; stores nothing", start: startBarePosting},
		},
		targets: []target{{unit: perSecond, of: waybill, over: bare, atLeast: 0.75}},
	}
}

// countingEndpoint closes full once it has had that many whole payloads.
func countingEndpoint(messages int) (_ *httptest.Server, full <-chan struct{}) {
	var count atomic.Int64
	done := make(chan struct{})
	return httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n == payloadBytes && count.Add(1) == int64(messages) {
			close(done)
		}
	})), done
}

func pushPayload() []byte {
	payload := make([]byte, payloadBytes)
	rand.Read(payload)
	return payload
}

func startBarePosting(context.Context) (runner, func(), error) {
	return func(ctx context.Context, messages int) (figures, error) {
		endpoint, full := countingEndpoint(messages)
		defer endpoint.Close()
		poster := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: pushesInFlight}}
		defer poster.CloseIdleConnections()

		payload, began := pushPayload(), time.Now()
		var sent atomic.Int64
		var posters errgroup.Group
		for range pushesInFlight {
			posters.Go(func() error {
				for sent.Add(1) <= int64(messages) && ctx.Err() == nil {
					response, err := poster.Post(endpoint.URL, "application/octet-stream", bytes.NewReader(payload))
					if err != nil {
						return err
					}
					response.Body.Close()
				}
				return ctx.Err()
			})
		}
		err := posters.Wait()
		select {
		case <-full:
			return figures{perSecond: float64(messages) / time.Since(began).Seconds()}, err
		default:
			return nil, errors.Join(err, errors.New("the endpoint did not get every message"))
		}
	}, func() {}, nil
}

func preparePushing(_ context.Context, s *server) (runner, error) {
	runs := 0
	return func(ctx context.Context, messages int) (figures, error) {
		runs++
		name := fmt.Sprint("push-", runs)
		if err := fillBacklog(ctx, s.client, name, messages); err != nil {
			return nil, err
		}
		return drainByPush(ctx, s.client, s.PID(), name, messages)
	}, nil
}

func fillBacklog(ctx context.Context, c *client.Client, name string, messages int) error {
	_, err := c.PutSubscription(ctx, client.Subscription{Name: name})
	batch := make([]client.Event, 1000)
	for i := range batch {
		batch[i] = client.Event{ContentType: "application/octet-stream", Body: pushPayload()}
	}
	for left := messages; left > 0 && err == nil; left -= len(batch) {
		_, err = c.Enqueue(ctx, name, batch[:min(left, len(batch))]...)
	}
	return err
}

// drainByPush stops the clock when the endpoint has every message and the server has every ack.
func drainByPush(ctx context.Context, c *client.Client, pid int, name string, messages int) (figures, error) {
	endpoint, full := countingEndpoint(messages)
	defer endpoint.Close()
	cpuBefore, err := cpuTime(pid)
	if err != nil {
		return nil, err
	}

	began := time.Now()
	s, err := c.PatchSubscription(ctx, name, client.Subscription{
		Push: &client.Push{URL: endpoint.URL, Secret: rand.Text(), Concurrency: pushesInFlight},
	})
	if err != nil {
		return nil, err
	}
	select {
	case <-full:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for s.Stats == nil || s.Stats.Delivered < int64(messages) {
		if s, err = c.Subscription(ctx, name); err != nil {
			return nil, err
		}
	}
	elapsed := time.Since(began)

	cpuAfter, err := cpuTime(pid)
	return figures{
		perSecond:     float64(messages) / elapsed.Seconds(),
		cpuPerMillion: (cpuAfter - cpuBefore).Seconds() * 1e6 / float64(messages),
	}, errors.Join(err, c.DeleteSubscription(ctx, name))
}

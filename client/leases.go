package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/internal/base/lists"
	"waybill/internal/base/wait"
)

const (
	// renewalsPerLease leaves two more tries before a lease runs out.
	renewalsPerLease = 3
	minRenewalGap    = 10 * time.Millisecond
	maxReportsAtOnce = 16
)

// verdict is what leases must share to be reported in one request.
type verdict struct {
	kind    string
	failure Failure
}

// verdict is for a lease that is not simply acked.
func (l *lease) verdict() verdict {
	switch {
	case !l.started:
		return verdict{kind: "release"}
	case errors.Is(l.err, ErrDuplicate):
		return verdict{kind: "ack as duplicate"}
	}
	return verdict{"nack", FailureOf(l.err)}
}

// report sends results until there are no more. A batch is whatever finished while the one before
// was on its way. It returns the first failure after Consume began to stop.
func (c *consumer) report(ctx, stopping context.Context) (lastWords error) {
	var batch []*lease
	for first := range c.finished {
		batch = append(batch[:0], first)
		for range min(len(c.finished), maxReceipts-1) {
			batch = append(batch, <-c.finished)
		}
		if err := c.reportBatch(ctx, batch); err != nil && stopping.Err() == nil {
			c.opts.onError(err)
		} else if lastWords == nil {
			lastWords = err
		}
		c.forget(batch)
		clear(batch)
	}
	return lastWords
}

func (c *consumer) reportBatch(ctx context.Context, batch []*lease) error {
	acks := make([]string, 0, len(batch))
	groups := map[verdict][]string{}
	var withResults []*lease
	for _, l := range batch {
		l.reported.Store(true)
		if l.started && l.err == nil && len(l.output.publishes) > 0 {
			l.committing.Store(true)
			withResults = append(withResults, l)
		} else if l.started && l.err == nil {
			acks = append(acks, l.receipt)
		} else if v := l.verdict(); l.started || !l.lost.Load() {
			groups[v] = append(groups[v], l.receipt)
		}
	}
	var requests errgroup.Group
	requests.SetLimit(maxReportsAtOnce)
	for v, receipts := range groups {
		requests.Go(func() error { return c.send(ctx, v, receipts) })
	}
	return errors.Join(c.send(ctx, verdict{kind: "ack"}, acks), c.commitAll(ctx, withResults), requests.Wait())
}

func (c *consumer) send(ctx context.Context, v verdict, receipts []string) (err error) {
	var results []Result
	switch v.kind {
	case "release":
		results, err = c.client.Release(ctx, c.subscription, receipts...)
	case "nack":
		results, err = c.client.Nack(ctx, c.subscription, v.failure, receipts...)
	default:
		results, err = c.client.ack(ctx, c.subscription, v.kind != "ack", receipts)
	}
	if err != nil {
		return fmt.Errorf("%s of %d deliveries, which may come again: %w", v.kind, len(receipts), err)
	}
	if slices.Contains(results, Stale) {
		c.opts.onError(fmt.Errorf("%s came too late: a lease had run out, or its delivery was discarded", v.kind))
	}
	return nil
}

func (c *consumer) watch(h *haul) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h.renewAt = h.nextRenewal()
	c.held[h] = struct{}{}
	wait.Wake(c.leased)
}

func (h *haul) nextRenewal() time.Time {
	return time.Now().Add(max(h.length/renewalsPerLease, minRenewalGap))
}

func (c *consumer) forget(batch []*lease) {
	size := 0
	c.mu.Lock()
	for _, l := range batch {
		size, l.output = size+l.size, Output{}
		if l.haul.left--; l.haul.left == 0 {
			delete(c.held, l.haul)
		}
	}
	c.mu.Unlock()
	c.outstanding.Add(-int64(len(batch)))
	c.outstandingBytes.Add(-int64(size))
	wait.Wake(c.freed)
}

// keepAlive extends every lease that has not been reported, and those whose results a quota may be holding up.
func (c *consumer) keepAlive(ctx context.Context) {
	var renewals sync.WaitGroup
	defer renewals.Wait()
	for {
		due, next := c.dueForRenewal()
		// One request that hangs must not hold up the next try.
		for length, leases := range due {
			for chunk := range slices.Chunk(leases, maxReceipts) {
				renewals.Go(func() { c.renew(ctx, length, chunk) })
			}
		}
		select {
		case <-time.After(time.Until(next)):
		case <-c.leased:
		case <-ctx.Done():
			return
		}
	}
}

func (c *consumer) dueForRenewal() (due map[time.Duration][]*lease, next time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	due, next = map[time.Duration][]*lease{}, now.Add(time.Hour)
	for h := range c.held {
		if !h.renewAt.After(now) {
			h.renewAt = h.nextRenewal()
			for i := range h.leases {
				if l := &h.leases[i]; (!l.reported.Load() || l.committing.Load()) && !l.lost.Load() {
					due[h.length] = append(due[h.length], l)
				}
			}
		}
		if h.renewAt.Before(next) {
			next = h.renewAt
		}
	}
	return due, next
}

func (c *consumer) renew(ctx context.Context, length time.Duration, leases []*lease) {
	receipts := lists.Map(leases, func(l *lease) string { return l.receipt })
	attempt, cancel := context.WithTimeout(ctx, max(length, time.Second))
	defer cancel()
	results, err := c.client.Extend(attempt, c.subscription, length, receipts...)
	if err != nil && ctx.Err() == nil {
		c.opts.onError(fmt.Errorf("extend %d leases: %w", len(leases), err))
	}
	lost := 0
	for i, result := range results {
		if result == Stale && !leases[i].reported.Load() {
			leases[i].lost.Store(true)
			lost++
		}
	}
	if lost > 0 {
		c.opts.onError(fmt.Errorf("lost %d leases, whose deliveries another worker may now have", lost))
	}
}

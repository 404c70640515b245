package rabbitapi

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/door/common/rabbit"
)

// A queue's rates run from the older of its two samples to now, and so cover one or two intervals.
const sampleInterval = 5 * time.Second

// counts is one reading of a queue. All but the first two only rise.
type counts struct{ ready, unacknowledged, published, delivered, redelivered, acknowledged int64 }

func countsOf(s *delivery.Stats) counts {
	return counts{
		ready: s.Pending - s.InFlight, unacknowledged: s.InFlight,
		published: s.Pending + s.DeadLettered + s.Delivered + s.Discarded + s.Forwarded,
		delivered: s.Attempts, redelivered: s.Retries, acknowledged: s.Delivered,
	}
}

// sample is a reading of a namespace's queues, after that many commits. Its map never changes.
type sample struct {
	at      time.Time
	commits int64
	queues  map[string]counts
}

type samples struct{ older, newer sample }

// sampler's map is replaced whole, so that a namespace that has left is forgotten.
type sampler struct {
	taken atomic.Pointer[map[*broker.Namespace]samples]
}

func (s *sampler) of(ns *broker.Namespace) samples {
	if taken := s.taken.Load(); taken != nil {
		return (*taken)[ns]
	}
	return samples{}
}

// Run takes the samples from which queues' rates come, until ctx ends.
func (s *Server) Run(ctx context.Context) {
	s.Sample()
	for ticks := time.Tick(sampleInterval); wait.For(ctx, ticks); {
		s.Sample()
	}
}

// Sample reads every namespace that has changed. One goroutine calls it.
func (s *Server) Sample() {
	next := map[*broker.Namespace]samples{}
	for _, ns := range s.config.Directory.Namespaces() {
		older := s.sampler.of(ns).newer
		newer := sample{at: ns.Now(), commits: ns.Stats().Commits, queues: older.queues}
		if older.queues == nil || newer.commits != older.commits {
			all, err := ns.Subscriptions.AllStats()
			if err != nil {
				continue
			}
			newer.queues = make(map[string]counts, len(all))
			for i := range all {
				newer.queues[all[i].Subscription] = countsOf(&all[i])
			}
		}
		if older.queues == nil {
			older = newer
		}
		next[ns] = samples{older, newer}
	}
	s.sampler.taken.Store(&next)
}

// baseline gives an earlier reading of a queue, and its age. That is zero if there is none yet.
func (c *call) baseline(q *rabbit.Queue) (counts, time.Duration) {
	// Without a floor, one message in a queue's first millisecond would be a thousand a second.
	const shortest = time.Second
	older, now := c.sampler.of(c.ns).older, c.ns.Now()
	if before, sampled := older.queues[q.Name]; sampled && !q.CreatedAt.After(older.at) {
		return before, max(now.Sub(older.at), shortest)
	}
	if age := now.Sub(q.CreatedAt); age < 3*sampleInterval {
		return counts{}, max(age, shortest)
	}
	return counts{}, 0
}

func details(perSecond float64) object { return object{"rate": math.Round(perSecond*1000) / 1000} }

// figures gives a queue's depth and traffic, under the names that a virtual host's totals have too.
func figures(now, before counts, span time.Duration) object {
	put := func(into object, name string, value, change int64) {
		if into[name] = value; span > 0 {
			into[name+"_details"] = details(float64(change) / span.Seconds())
		}
	}
	traffic := object{}
	// A total can step back when a namespace reloads after a failed commit.
	put(traffic, "publish", now.published, max(now.published-before.published, 0))
	put(traffic, "deliver_get", now.delivered, max(now.delivered-before.delivered, 0))
	put(traffic, "redeliver", now.redelivered, max(now.redelivered-before.redelivered, 0))
	put(traffic, "ack", now.acknowledged, max(now.acknowledged-before.acknowledged, 0))
	all := object{"message_stats": traffic}
	ready, unacknowledged := now.ready-before.ready, now.unacknowledged-before.unacknowledged
	put(all, "messages", now.ready+now.unacknowledged, ready+unacknowledged)
	put(all, "messages_ready", now.ready, ready)
	put(all, "messages_unacknowledged", now.unacknowledged, unacknowledged)
	return all
}

// addInto adds the numbers of part to those in the same places of total.
func addInto(total, part object) {
	for name, value := range part {
		nested, isNested := value.(object)
		if !isNested {
			total[name] = numberOf(total[name]) + numberOf(value)
			continue
		}
		below, known := total[name].(object)
		if !known {
			below = object{}
			total[name] = below
		}
		addInto(below, nested)
	}
}

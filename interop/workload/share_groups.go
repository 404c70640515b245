package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/interop/history"
)

const (
	jobsTopic = "jobs"
	// ShareGroup has two members, and is given key order.
	ShareGroup = "sharing"
)

func (l *Load) startShareGroup() {
	l.declareTopic(jobsTopic, nil)
	l.configureGroup(ShareGroup, map[string]string{
		"share.heartbeat.interval.ms": "100", "share.session.timeout.ms": "1000", "share.record.lock.duration.ms": "1000",
	})
	accepted := l.counter("accepts")
	for range 2 {
		answers := &shareAnswers{}
		c := l.kafkaClient(l.consuming, kgo.ShareGroup(ShareGroup), kgo.ConsumeTopics(jobsTopic), kgo.FetchMaxWait(idlePoll), kgo.AlwaysRetryEOF(),
			kgo.ShareMaxRecords(20), kgo.ShareMaxRecordsStrict(), kgo.ShareAckCallback(answers.note))
		l.consumers.Go(func() { l.workShared(c, answers, accepted) })
	}
	// The group takes only what is published once its first heartbeat has bound it.
	Eventually(l.t, func() error {
		s, err := l.Admin.Subscription(l.consuming, ShareGroup)
		return wantAtLeast("the share group's bindings", int64(len(s.Bindings)), 1, err)
	})
	_, err := l.Admin.PatchSubscription(l.consuming, ShareGroup, object{"order": "key", "on_dead_letter": "hold", "retry": object{"max_age": "forever"}})
	must(l.t, err)
	random := rand.New(rand.NewPCG(l.Seed, 1<<35))
	l.produce("jobs", l.sendHTTP, func(n int) parcel {
		return parcel{topic: jobsTopic, key: fmt.Sprint("job", random.IntN(keysPerProducer)), readers: []string{ShareGroup}}.numbered(n)
	})
	l.redriven = append(l.redriven, ShareGroup)
	l.closings = append(l.closings, func(context.Context) { l.Counts.Reached(int(accepted.Load()), "records accepted in a share group") })
}

// shareAnswers gathers, by partition, what a client was told of its acknowledgements.
type shareAnswers struct {
	mu   sync.Mutex
	errs map[int32]error
}

func (a *shareAnswers) note(_ *kgo.Client, results kgo.ShareAckResults) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.errs == nil {
		a.errs = map[int32]error{}
	}
	for _, result := range results {
		a.errs[result.Partition] = errors.Join(a.errs[result.Partition], result.Err)
	}
}

func (a *shareAnswers) take() (errs map[int32]error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	errs, a.errs = a.errs, nil
	return errs
}

// workShared relies on a strict client, which fetches only when it is polled.
func (l *Load) workShared(c *kgo.Client, answers *shareAnswers, accepted *atomic.Int64) {
	for asked := l.Now(); l.rest(l.consuming); {
		records := c.PollFetches(l.consuming).Records()
		if len(records) == 0 {
			continue
		}
		answers.take()
		acks := map[*history.Ack]int32{}
		for _, record := range records {
			if got := l.Receive(deliveryOf(ShareGroup, record, asked)); l.fumbles() {
				record.Ack(kgo.AckRelease)
			} else {
				acks[l.ack(got)] = record.Partition
				record.Ack(kgo.AckAccept)
			}
		}
		if c.FlushAcks(l.consuming) != nil {
			return
		}
		errs := answers.take()
		for ack, partition := range acks {
			if err, answered := errs[partition]; answered && err == nil {
				l.End(&ack.Span, history.Done)
				accepted.Add(1)
			}
		}
		asked = l.Now()
	}
}

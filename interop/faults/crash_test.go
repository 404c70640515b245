// Package faults_test holds the server to its promises while faults strike. docs/reliability.md has the method.
package faults_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/interop/history"
)

var (
	crashes   = flag.Int("crashes", 50, "how many times the server must crash")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first round; each later round has the next")
)

// crashesPerRound bounds a history, and so what a failure takes to run again.
const crashesPerRound = 25

// occasion is what the server is made to be doing when it is struck.
type occasion string

const (
	inService   occasion = "in service"
	inRecovery  occasion = "in recovery"
	inReplay    occasion = "in a replay"
	inRedrive   occasion = "in a redrive"
	inRetention occasion = "in retention"
)

// counts is what a run did, by name.
type counts struct {
	mu sync.Mutex
	of map[string]int
}

func (c *counts) add(n int, name ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.of[strings.TrimSpace(fmt.Sprintln(name...))] += n
}

func (c *counts) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c.of)) {
		fmt.Fprintf(&text, "\n%8d  %s", c.of[name], name)
	}
	return text.String()
}

// round is one data directory's life. The seed fixes the faults and the events, not the timing.
type round struct {
	*load
	machine *machine
	random  *rand.Rand
	counts  *counts
}

func TestPromisesHoldThroughCrashes(t *testing.T) {
	total := &counts{of: map[string]int{}}
	t.Cleanup(func() { t.Log(total) })
	for i := 0; i*crashesPerRound < *crashes; i++ {
		seed := *firstSeed + uint64(i)
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.start()
			r := round{newLoad(t, m.doors, nil), m, rand.New(rand.NewPCG(seed, 0)), total}
			r.run(seed)
		})
	}
}

func (r *round) run(seed uint64) {
	r.startConsumers()
	r.startProducers(seed)
	r.startTransactions(seed)
	r.awaitConfirms(5)
	r.machine.Kill()
	for range crashesPerRound {
		r.liveAndCrash()
	}
	// No crash follows, so the server must get over these by itself.
	r.machine.start()
	for _, trouble := range []trouble{stalled, answersLost, cut, halfOpen} {
		r.awaitConfirms(2)
		r.troubleNetwork(trouble)
	}
	r.awaitConfirms(2)
	r.wantNoViolations()
	r.machine.Kill()
	r.machine.start() // which verifies every row
	r.countHistory()
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (r *round) liveAndCrash() {
	p := plan{
		Seed: r.random.Uint64(), Ending: pick(r.random, killed, killed, powerLost, powerLost, syncFailed),
		SurvivingPercent: pick(r.random, 0, 0, 50, 100), Verify: r.random.IntN(5) == 0,
	}
	when := pick(r.random, inService, inService, inRecovery, inReplay, inRedrive, inRetention)
	if when == inRecovery {
		p.StrikeAfter = 1 + r.random.Int64N(45)
	}
	want := struck
	if p.Ending == syncFailed {
		want = namedTheFault
	}
	switch ready := r.machine.boot(p); {
	case ready && when == inRecovery:
		when = inService // Recovery took fewer operations than that.
	case ready:
		if r.serve(); when == inService && p.Ending == killed {
			r.machine.Kill()
			want = nil
		} else {
			r.provoke(when)
		}
	case when != inRecovery:
		r.t.Fatal("the server does not start")
	}
	r.machine.awaitEnd(want)
	r.counts.add(1, "crashes")
	r.counts.add(1, "crashes by", p.Ending, when)
}

// serve lets the clients work for a while, and troubles the clock and the network meanwhile.
func (r *round) serve() {
	if r.random.IntN(4) == 0 {
		offset := pick(r.random, time.Second, time.Minute, time.Hour, 24*time.Hour) * time.Duration(pick(r.random, -1, 1))
		if offset != r.machine.clockOffset {
			r.counts.add(1, "clock jumps", map[bool]string{true: "forwards", false: "backwards"}[offset > r.machine.clockOffset])
		}
		r.machine.clockOffset = offset
		r.machine.tell(order{ClockOffset: &offset})
	}
	if r.random.IntN(8) == 0 {
		r.replay(r.consuming)
	}
	r.awaitConfirms(1+r.random.Int64N(4), pick(r.random, "http", "amqp", "kafka", "sqs", transactDoor, kafkaTransactionDoor))
	if r.random.IntN(4) == 0 {
		r.troubleNetwork(pick(r.random, cut, stalled, answersLost, halfOpen))
	}
	time.Sleep(time.Duration(r.random.Int64N(int64(4 * pace))))
}

func (r *round) troubleNetwork(trouble trouble) {
	// Some stalls outlast a lease.
	lasting := pick(r.random, 3*pace, 3*pace, 3*pace, 500*time.Millisecond)
	r.network.strike(trouble, lasting)
	r.counts.add(1, "network:", trouble)
}

// provoke sets the strike a few disk operations ahead, and starts the work that it should land in.
func (r *round) provoke(when occasion) {
	o := order{StrikeAfter: 1 + r.random.Int64N(12), Tidy: when == inRetention}
	if when == inService || (when == inReplay && r.random.IntN(2) == 0) {
		// This reaches flushes and compactions, and the deliveries that follow a replay.
		o.StrikeAfter = 1 + r.random.Int64N(150)
	}
	r.machine.tell(o)
	switch when {
	case inReplay:
		r.replay(r.consuming)
	case inRedrive:
		r.redrive(r.consuming)
	}
}

func (r *round) countHistory() {
	outcomes := map[history.Outcome]string{history.Done: "done", history.Failed: "failed", history.Unknown: "unknown"}
	for _, p := range r.Publishes {
		r.counts.add(1, "publishes", outcomes[p.Outcome])
		r.counts.add(1, "publishes by", p.Door, outcomes[p.Outcome])
	}
	for _, t := range r.Transactions {
		r.counts.add(1, "transactions by", t.Door, outcomes[t.Outcome])
	}
	for _, a := range r.Acks {
		r.counts.add(1, "acks", outcomes[a.Outcome])
	}
	for _, replay := range r.Replays {
		r.counts.add(1, "replays", outcomes[replay.Outcome])
	}
	r.counts.add(len(r.Deliveries), "deliveries")
}

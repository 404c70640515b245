// Package faults_test holds the server to its promises while faults strike. docs/reliability.md has the method.
package faults_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"waybill/interop/workload"
)

var (
	crashes   = flag.Int("crashes", 50, "how many times the server must crash")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first round; each later round has the next")
)

// crashesPerRound bounds a history, and so what a failure takes to run again.
const crashesPerRound = 25

const pace = workload.Pace

// occasion is what the server is made to be doing when it is struck.
type occasion string

const (
	inService   occasion = "in service"
	inRecovery  occasion = "in recovery"
	inReplay    occasion = "in a replay"
	inRedrive   occasion = "in a redrive"
	inRetention occasion = "in retention"
)

// round is one data directory's life. The seed fixes the faults and the events, not the timing.
type round struct {
	*workload.Load
	machine *machine
	random  *rand.Rand
	t       *testing.T
}

func TestPromisesHoldThroughCrashes(t *testing.T) {
	total := &workload.Counts{}
	t.Cleanup(func() { t.Log(total) })
	for i := 0; i*crashesPerRound < *crashes; i++ {
		seed := *firstSeed + uint64(i)
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.start()
			r := round{workload.New(t, workload.Config{Seed: seed, Doors: m.addresses, Parts: workload.Parts, Counts: total}), m, rand.New(rand.NewPCG(seed, 0)), t}
			r.run()
		})
	}
}

func (r *round) run() {
	r.Start()
	r.machine.Kill()
	for range crashesPerRound {
		r.liveAndCrash()
	}
	// No crash follows, so the server must get over these by itself.
	r.machine.start()
	for _, trouble := range []workload.Trouble{workload.Stalled, workload.AnswersLost, workload.Cut, workload.HalfOpen} {
		r.AwaitConfirms(2)
		r.troubleNetwork(trouble)
	}
	r.AwaitConfirms(2)
	r.Verify()
	r.machine.Kill()
	r.machine.start() // which verifies every row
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
	r.Counts.Add(1, "crashes")
	r.Counts.Add(1, "crashes by", p.Ending, when)
}

// serve lets the clients work for a while, and troubles the clock and the network meanwhile.
func (r *round) serve() {
	if r.random.IntN(4) == 0 {
		offset := pick(r.random, time.Second, time.Minute, time.Hour, 24*time.Hour) * time.Duration(pick(r.random, -1, 1))
		if offset != r.machine.clockOffset {
			r.Counts.Add(1, "clock jumps", map[bool]string{true: "forwards", false: "backwards"}[offset > r.machine.clockOffset])
		}
		r.machine.clockOffset = offset
		r.machine.tell(order{ClockOffset: &offset})
	}
	if r.random.IntN(8) == 0 {
		r.Replay(r.Context())
	}
	r.AwaitConfirms(1+r.random.Int64N(4), pick(r.random, "http", "amqp", "kafka", "sqs", "transact", "kafka-transaction"))
	if r.random.IntN(4) == 0 {
		r.troubleNetwork(pick(r.random, workload.Cut, workload.Stalled, workload.AnswersLost, workload.HalfOpen))
	}
	time.Sleep(time.Duration(r.random.Int64N(int64(4 * pace))))
}

func (r *round) troubleNetwork(trouble workload.Trouble) {
	// Some stalls outlast a lease.
	lasting := pick(r.random, 3*pace, 3*pace, 3*pace, 500*time.Millisecond)
	r.Network.Strike(trouble, lasting)
	r.Counts.Add(1, "network:", trouble)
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
		r.Replay(r.Context())
	case inRedrive:
		r.Redrive(r.Context())
	}
}

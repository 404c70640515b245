package faults_test

import (
	"math/rand/v2"
	"time"

	"waybill/internal/store/archive/faulty"
	"waybill/interop/workload"
)

// occasion is what the server is made to be doing when it is struck.
type occasion string

const (
	inService    occasion = "in service"
	inRecovery   occasion = "in recovery"
	inReplay     occasion = "in a replay"
	inRedrive    occasion = "in a redrive"
	inRetention  occasion = "in retention"
	inRebalance  occasion = "in a rebalance"
	inCompaction occasion = "in compaction"
	inSweep      occasion = "in a sweep"
	inLateSweep  occasion = "in a sweep of sparse files"
	inErasure    occasion = "in an erasure"
	afterErasure occasion = "after an erasure"
	inArchiving  occasion = "in archiving"
	afterBackup  occasion = "after a backup"
	inMigration  occasion = "in the migration"
)

// idlePace is for the lives that must wait for one of the server's timers.
const idlePace = 400 * time.Millisecond

var (
	doors           = []string{"http", "amqp", "kafka", "sqs"}
	networkTroubles = []workload.Trouble{workload.Stalled, workload.AnswersLost, workload.Cut, workload.HalfOpen}
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (r *round) drawPlan() plan {
	return plan{
		Seed: r.random.Uint64(), Ending: pick(r.random, killed, killed, powerLost, powerLost, syncFailed),
		SurvivingPercent: pick(r.random, 0, 0, 50, 100), Verify: r.random.IntN(8) == 0,
		IsSingleThreaded: r.random.IntN(2) == 0, HasTinyCache: r.random.IntN(8) == 0,
	}
}

// drawOccasion gives the slow ones a fixed place in the round.
func (r *round) drawOccasion() occasion {
	switch {
	case r.Has(workload.Erasure) && r.faults == faultsPerRound*7/10:
		return afterErasure
	case r.Has(workload.Bulk) && r.faults == faultsPerRound*5/10:
		return inLateSweep
	case r.Has(workload.Bulk) && r.faults%12 == 6:
		return inSweep
	case r.archive != nil && r.faults%12 == 4:
		return afterBackup
	}
	choices := []occasion{inService, inService, inRecovery, inReplay, inRedrive, inRetention}
	if r.Has(workload.Groups) {
		choices = append(choices, inRebalance)
	}
	if r.Has(workload.Compaction) {
		choices = append(choices, inCompaction, inCompaction)
	}
	// Every start rewrites the store's files until an erasure is done, which is too costly for a whole round.
	if r.Has(workload.Erasure) && r.faults >= faultsPerRound*4/10 && r.faults < faultsPerRound*7/10 {
		choices = append(choices, inErasure, inErasure, inErasure, inErasure)
	}
	if r.archive != nil {
		choices = append(choices, inArchiving, inArchiving)
	}
	return pick(r.random, choices...)
}

// boot mostly keeps the clients waiting until the server is ready, which it reports.
func (r *round) boot(p plan) bool {
	r.Network.Hold(r.random.IntN(8) > 0)
	ready := r.machine.boot(p)
	if ready {
		r.Network.Hold(false)
	}
	return ready
}

func (r *round) liveAndCrash() {
	p, when, isStruck := r.drawPlan(), r.drawOccasion(), true
	if when == inRecovery {
		p.First.StrikeAfter = 1 + r.random.Int64N(45)
	}
	switch ready := r.boot(p); {
	case ready && when == inRecovery:
		when = inService // Recovery took fewer operations than that.
	case ready:
		if r.serve(when); p.Ending == killed && (when == inService || when == afterErasure) {
			r.machine.Kill()
			isStruck = false
		} else {
			r.provoke(when)
		}
	case when != inRecovery:
		r.t.Fatal("the server does not start")
	}
	r.awaitFault(p, when, isStruck)
	if r.archive != nil {
		if r.archive.trouble.Store(faulty.None); when == afterBackup || when == afterErasure {
			r.verifyRestorePoint()
		}
	}
	if when == afterErasure || r.faults%5 == 0 {
		r.searchForErased()
	}
}

// awaitFault counts a life that has ended as it was meant to.
func (r *round) awaitFault(p plan, when occasion, isStruck bool) {
	switch {
	case !isStruck:
		r.machine.awaitEnd(nil)
	case p.Ending == syncFailed:
		r.machine.awaitEnd(namedTheFault)
	default:
		r.machine.awaitEnd(struck)
	}
	r.Network.Hold(true)
	r.SetPace(workload.Pace)
	r.faults++
	r.Counts.Add(1, "faults")
	r.Counts.Add(1, "faults by", p.Ending)
	r.Counts.Add(1, "faults aimed", when)
	r.countLife()
}

func (r *round) countLife() {
	ended := r.machine.cmd.ProcessState
	r.Counts.Add(int((ended.UserTime() + ended.SystemTime()).Milliseconds()), "processor milliseconds of the server")
	for _, line := range reachedLine.FindAllStringSubmatch(r.machine.Log(), -1) {
		r.Counts.Reached(1, line[1])
	}
}

func (r *round) searchForErased() {
	if r.Has(workload.Erasure) {
		r.Counts.Reached(searchForErased(r.machine, r.Load), "files and objects searched for erased events")
	}
}

// serve lets the clients work for a while, and troubles the clock, the network and the archive meanwhile.
func (r *round) serve(when occasion) {
	if r.random.IntN(4) == 0 {
		r.setClock(pick(r.random, time.Second, time.Minute, time.Hour, 24*time.Hour) * time.Duration(pick(r.random, -1, 1)))
	}
	if r.random.IntN(16) == 0 {
		r.Replay(r.Context())
	}
	r.AwaitConfirms(1+r.random.Int64N(2), pick(r.random, doors...))
	if r.random.IntN(10) == 0 {
		r.Observe()
	}
	if r.random.IntN(4) == 0 {
		r.troubleNetwork(pick(r.random, networkTroubles...))
	}
	if r.archive != nil && when != afterErasure && r.random.IntN(6) == 0 {
		r.archive.trouble.Store(pick(r.random, faulty.Down, faulty.Throttling, faulty.CutReplies, faulty.WrongBytes))
		r.Counts.Add(1, "troubles: archive", r.archive.trouble.Load())
	}
	time.Sleep(time.Duration(r.random.Int64N(int64(2 * workload.Pace))))
	if when == afterErasure {
		r.Erase()
		r.SetPace(idlePace)
		workload.Eventually(r.t, r.ErasuresDone)
	}
}

func (r *round) setClock(offset time.Duration) {
	if offset != r.machine.clockOffset {
		r.Counts.Add(1, "troubles: clock set", map[bool]string{true: "forwards", false: "backwards"}[offset > r.machine.clockOffset])
	}
	r.machine.clockOffset = offset
	r.machine.tell(order{ClockOffset: &offset})
}

func (r *round) troubleNetwork(trouble workload.Trouble) {
	// Some stalls outlast a lease.
	lasting := pick(r.random, 3*workload.Pace, 3*workload.Pace, 3*workload.Pace, 500*time.Millisecond)
	r.Network.Strike(trouble, lasting)
	r.Counts.Add(1, "troubles:", trouble)
}

// provoke sets the strike a few disk operations ahead, and starts the work that it should land in.
func (r *round) provoke(when occasion) {
	o := order{StrikeAfter: 1 + r.random.Int64N(12)}
	aim := func(during activity, operations int64, within time.Duration) {
		o.During, o.StrikeAfter, o.Within = during, 1+r.random.Int64N(operations), within
	}
	switch when {
	case inService, inReplay, inRebalance:
		// This reaches the store's flushes and compactions, and the deliveries that follow a replay.
		o.StrikeAfter = 1 + r.random.Int64N(pick[int64](r.random, 12, 12, 80))
	case inRetention:
		aim(tidying, 6, 0)
	case inCompaction:
		aim(compacting, 10, 0)
	case inArchiving:
		// Events that fill no object wait ten seconds for others.
		r.setClock(r.machine.clockOffset + 15*time.Second)
		aim(archiving, 16, time.Second)
	case inErasure:
		if aim(erasing, 10, 300*time.Millisecond); r.random.IntN(2) == 0 {
			aim(scrubbing, 60, 500*time.Millisecond)
		}
	case inSweep, inLateSweep:
		r.SetPace(idlePace)
		r.machine.tell(order{Tidy: true})
		if aim(sweeping, 8, 1200*time.Millisecond); when == inLateSweep {
			// The sweeper runs each second, and empties a file that it has seen unchanged for five.
			time.Sleep(5500 * time.Millisecond)
			aim(sweeping, 16, 3*time.Second)
		}
	case afterBackup:
		// That is longer than a commit waits to be sent.
		r.SetPace(idlePace)
		time.Sleep(time.Second)
		r.SetPace(workload.Pace)
	}
	o.Tidy = when == inRetention || when == inCompaction || when == inArchiving
	r.machine.tell(o)
	switch when {
	case inReplay:
		r.Replay(r.Context())
	case inRedrive:
		r.Redrive(r.Context())
	case inRebalance:
		r.Rebalance()
	case inErasure:
		r.Erase()
	}
}

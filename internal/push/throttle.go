package push

import (
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"

	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
)

const (
	minProbeGap = 100 * time.Millisecond
	maxProbeGap = 30 * time.Second

	// After a 429 the rate is halved, and then grows by this factor each second, until the
	// endpoint has gone slowdownTime without refusing.
	slowdownGrowth = 1.5
	slowdownTime   = 15 * time.Second
	minSlowRate    = 10.0
	// The attempts in flight are refused together, which is one piece of news and not many.
	slowdownGap = 250 * time.Millisecond

	maxBytesInFlight = 64 << 20

	// aheadTime is several commits' worth.
	aheadTime = 25 * time.Millisecond
	maxAhead  = 512
)

// throttle decides how many attempts may start. It holds the breaker, the ramp, the rate limit
// and the slowdown after a 429, does no I/O, and takes the time as an argument.
type throttle struct {
	slots, breakerThreshold int
	retry                   catalog.Retry
	maxRate                 float64

	inFlight, bytesInFlight int

	// failing holds the deliveries that have failed since the endpoint last worked.
	failing     map[uint64]struct{}
	open        bool
	probing     bool
	probeGap    time.Duration
	nextProbeAt time.Time

	// While ramping, rampLimit stands in for slots. It doubles for each second after rampFrom,
	// the first success. Only attempts that began in this ramp count: they carry its number.
	ramping   bool
	ramp      int
	rampLimit int
	rampFrom  time.Time

	// limiter is nil while there is no limit on the rate. slowRate is zero while not slowed down.
	limiter  *rate.Limiter
	slowRate float64
	slowedAt time.Time
	accepted rateMeter
}

// ticket is what the throttle knows of an attempt in flight.
type ticket struct {
	seq       uint64
	bytes     int
	probe     bool
	ramp      int
	startedAt time.Time
}

func (t *throttle) configure(s catalog.Subscription, now time.Time) {
	t.slots, t.breakerThreshold, t.maxRate = s.Push.Slots(), s.Push.BreakerThreshold(), s.Push.RatePerSecond
	t.retry = s.Retry
	if t.open && t.breakerThreshold < 0 {
		t.closeBreaker()
	}
	t.probeAtOnce()
	t.setRate(now)
}

// room is how many attempts may start now. If none, and only time is lacking, wait says how much.
func (t *throttle) room(now time.Time) (n int, wait time.Duration) {
	n = t.slots - t.inFlight
	switch {
	case t.bytesInFlight >= maxBytesInFlight, t.probing:
		return 0, 0
	case t.open && now.Before(t.nextProbeAt):
		return 0, t.nextProbeAt.Sub(now)
	case t.open:
		n = min(n, 1)
	case t.ramping:
		n = min(n, t.rampLimit-t.inFlight)
	}
	if n <= 0 || t.limiter == nil {
		return max(n, 0), 0
	}
	tokens := t.limiter.TokensAt(now)
	if tokens < 1 {
		return 0, time.Duration(math.Ceil((1 - tokens) / float64(t.limiter.Limit()) * float64(time.Second)))
	}
	return min(n, int(tokens)), 0
}

// ahead is how many deliveries may be leased beyond room: what a healthy endpoint takes in aheadTime.
func (t *throttle) ahead(now time.Time) int {
	if t.open || t.ramping || t.limiter != nil || len(t.failing) > 0 || t.bytesInFlight > maxBytesInFlight/8 {
		return 0
	}
	return min(int(t.accepted.perSecond(now)*aheadTime.Seconds()), maxAhead)
}

// start takes up room for an attempt.
func (t *throttle) start(seq uint64, bytes int, now time.Time) ticket {
	t.inFlight++
	t.bytesInFlight += bytes
	t.probing = t.open
	if t.limiter != nil {
		t.limiter.ReserveN(now, 1)
	}
	return ticket{seq: seq, bytes: bytes, probe: t.open, ramp: t.ramp, startedAt: now}
}

// finish learns from an attempt's outcome, and reports whether a failure should cost no retry budget.
func (t *throttle) finish(k ticket, outcome ledger.Outcome, now time.Time) (uncharged bool) {
	t.inFlight--
	t.bytesInFlight -= k.bytes
	if k.probe {
		t.probing = false
	}

	// An endpoint that can say a payload is invalid is working.
	if outcome.Action == ledger.Ack || !outcome.Class.Retryable() {
		t.worked(k, now)
		return false
	}
	uncharged = t.open || k.probe
	switch outcome.Class {
	case ledger.RateLimited:
		t.slowDown(now)
	case ledger.Gone:
		t.restartRamp()
		if !k.probe {
			// The pause that follows stops more than the breaker would.
			return uncharged
		}
	}
	t.countFailure(k, outcome.RetryAfter, now)
	return uncharged
}

func (t *throttle) worked(k ticket, now time.Time) {
	clear(t.failing)
	t.accepted.count(now)
	t.speedUp(now)
	switch {
	case k.probe:
		t.closeBreaker()
		t.rampFrom = now
	case t.ramping && k.ramp == t.ramp:
		if t.rampFrom.IsZero() {
			t.rampFrom = now
		}
		t.rampLimit = 1 << min(now.Sub(t.rampFrom)/time.Second, 30)
		t.ramping = t.rampLimit < t.slots
	}
}

func (t *throttle) countFailure(k ticket, retryAfter time.Duration, now time.Time) {
	switch {
	case t.open && k.probe:
		t.scheduleProbe(k.startedAt, 2*t.probeGap, retryAfter)
	case !t.open && t.breakerThreshold > 0:
		if t.failing == nil {
			t.failing = map[uint64]struct{}{}
		}
		t.failing[k.seq] = struct{}{}
		if len(t.failing) >= t.breakerThreshold {
			t.open = true
			t.scheduleProbe(now, 0, retryAfter)
		}
	}
}

func (t *throttle) scheduleProbe(from time.Time, gap, retryAfter time.Duration) {
	t.probeGap = max(min(max(gap, t.retry.Initial), t.retry.Max, maxProbeGap), minProbeGap)
	// The jitter keeps subscriptions that share an endpoint from probing it together.
	wait := t.probeGap - rand.N(t.probeGap/4)
	t.nextProbeAt = from.Add(min(max(wait, retryAfter), maxProbeGap))
}

// probeAtOnce is for when an operator has done something that may have helped.
func (t *throttle) probeAtOnce() { t.probeGap, t.nextProbeAt = 0, time.Time{} }

func (t *throttle) closeBreaker() {
	t.open = false
	clear(t.failing)
	t.restartRamp()
}

func (t *throttle) restartRamp() {
	t.ramping, t.rampLimit, t.rampFrom = true, 1, time.Time{}
	t.ramp++
}

func (t *throttle) slowDown(now time.Time) {
	if t.slowRate > 0 && now.Sub(t.slowedAt) < slowdownGap {
		return
	}
	tooFast := t.accepted.perSecond(now)
	if t.limiter != nil {
		tooFast = min(tooFast, float64(t.limiter.Limit()))
	}
	t.slowRate, t.slowedAt = max(tooFast/2, minSlowRate), now
	t.setRate(now)
}

func (t *throttle) speedUp(now time.Time) {
	if t.slowRate == 0 {
		return
	}
	if now.Sub(t.slowedAt) >= slowdownTime {
		t.slowRate = 0
	}
	t.setRate(now)
}

func (t *throttle) setRate(now time.Time) {
	limit := math.Inf(1)
	if t.maxRate > 0 {
		limit = t.maxRate
	}
	if t.slowRate > 0 {
		limit = min(limit, t.slowRate*math.Pow(slowdownGrowth, min(now.Sub(t.slowedAt), slowdownTime).Seconds()))
	}
	if math.IsInf(limit, 1) {
		t.limiter = nil
		return
	}
	// Each receive waits for a commit, so a high rate is reached only by leasing several at once.
	burst := max(1, int(limit/10))
	if t.limiter == nil {
		t.limiter = rate.NewLimiter(rate.Limit(limit), burst)
		return
	}
	t.limiter.SetLimitAt(now, rate.Limit(limit))
	t.limiter.SetBurstAt(now, burst)
}

// rateMeter estimates a rate from the counts of this second and the one before.
type rateMeter struct {
	from              time.Time
	current, previous int
}

func (m *rateMeter) roll(now time.Time) {
	if age := now.Sub(m.from); age >= 2*time.Second {
		*m = rateMeter{from: now}
	} else if age >= time.Second {
		*m = rateMeter{from: m.from.Add(time.Second), previous: m.current}
	}
}

func (m *rateMeter) count(now time.Time) {
	m.roll(now)
	m.current++
}

func (m *rateMeter) perSecond(now time.Time) float64 {
	m.roll(now)
	return float64(max(m.current, m.previous))
}

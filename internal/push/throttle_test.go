package push

import (
	"testing"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
)

var (
	success = ledger.Outcome{Action: ledger.Ack}
	outage  = ledger.Outcome{Action: ledger.Nack, Class: ledger.Unavailable}
	tooMany = ledger.Outcome{Action: ledger.Nack, Class: ledger.RateLimited}
)

// bench drives a throttle on a clock of its own.
type bench struct {
	throttle
	now time.Time
	seq uint64
}

func newBench(p catalog.Push) *bench {
	b := &bench{now: time.Unix(1e9, 0)}
	s := catalog.NewSubscription("s")
	s.Push = &p
	b.configure(s, b.now)
	return b
}

// try waits for room, makes an attempt at a new delivery, and reports the wait.
func (b *bench) try(outcome ledger.Outcome) (waited time.Duration, uncharged bool) {
	for n, wait := b.room(b.now); n == 0; n, wait = b.room(b.now) {
		if wait <= 0 {
			panic("there is no room, and nothing to wait for")
		}
		b.now, waited = b.now.Add(wait), waited+wait
	}
	b.seq++
	return waited, b.finish(b.start(b.seq, 0, b.now), outcome, b.now)
}

func (b *bench) repeat(count int, outcome ledger.Outcome) {
	for range count {
		b.try(outcome)
	}
}

func (b *bench) free() int {
	n, _ := b.room(b.now)
	return n
}

func TestBreakerNeedsDifferentDeliveriesInARow(t *testing.T) {
	b := newBench(catalog.Push{})
	for range 100 {
		b.finish(b.start(1, 0, b.now), outage, b.now)
	}
	for _, signOfLife := range []ledger.Outcome{success, {Action: ledger.Nack, Class: ledger.InvalidPayload}, success} {
		b.try(signOfLife)
		b.repeat(9, outage)
	}
	if b.open {
		t.Fatal("opened early")
	}
	late := b.start(1000, 0, b.now)
	if _, uncharged := b.try(outage); !b.open || uncharged {
		t.Fatalf("after the tenth failure: open %v, uncharged %v", b.open, uncharged)
	}
	if !b.finish(late, outage, b.now) {
		t.Error("an attempt that failed under an open breaker was charged")
	}

	off := newBench(catalog.Push{BreakerFailures: -1})
	if off.repeat(100, outage); off.open {
		t.Error("a breaker that is turned off opened")
	}
}

func TestProbesFollowTheBackoffUpToThirtySeconds(t *testing.T) {
	b := newBench(catalog.Push{})
	b.repeat(10, outage)
	for _, seconds := range []time.Duration{1, 2, 4, 8, 16, 30, 30} {
		want := seconds * time.Second
		if waited, uncharged := b.try(outage); waited > want || waited < want*3/4 || !uncharged {
			t.Errorf("waited %v, want about %v; uncharged %v", waited, want, uncharged)
		}
	}

	b.probeAtOnce()
	b.try(ledger.Outcome{Action: ledger.Nack, Class: ledger.RateLimited, RetryAfter: time.Hour})
	if waited, _ := b.try(outage); waited != maxProbeGap {
		t.Errorf("waited %v after a long Retry-After", waited)
	}

	b.now = b.now.Add(time.Hour)
	if b.start(1, 0, b.now); b.free() != 0 {
		t.Error("two probes may run at once")
	}
}

func TestRampIsFullWithinTenSecondsOfSuccesses(t *testing.T) {
	b := newBench(catalog.Push{Concurrency: catalog.MaxPushConcurrency})
	b.repeat(10, outage)
	b.try(success)
	for want := 1; want <= catalog.MaxPushConcurrency; want *= 2 {
		if b.repeat(50, success); b.free() != want {
			t.Fatalf("room for %d, want %d", b.free(), want)
		}
		b.now = b.now.Add(time.Second)
	}

	before := b.start(1, 0, b.now)
	b.restartRamp()
	b.finish(before, success, b.now)
	b.now = b.now.Add(time.Hour)
	if b.try(success); b.free() != 1 {
		t.Errorf("room for %d after a long pause: time without successes counted", b.free())
	}
}

func TestRateLimit(t *testing.T) {
	b := newBench(catalog.Push{RatePerSecond: 200})
	began := b.now
	b.repeat(2000, success)
	if took := b.now.Sub(began); took < 9800*time.Millisecond || took > 10*time.Second {
		t.Errorf("2,000 at 200 a second took %v", took)
	}
}

func TestTooManyRequestsFindsTheEndpointsRate(t *testing.T) {
	const allowedPerSecond = 100
	b := newBench(catalog.Push{})
	accepted, refused := map[int64]int{}, 0
	for end := b.now.Add(time.Minute); b.now.Before(end); b.now = b.now.Add(100 * time.Microsecond) {
		if b.free() == 0 {
			continue
		}
		if second := b.now.Unix(); accepted[second] < allowedPerSecond {
			accepted[second]++
			b.try(success)
		} else {
			refused++
			b.try(tooMany)
		}
	}
	total := int(b.seq) - refused
	if total < 60*allowedPerSecond/2 || refused > total/10 {
		t.Errorf("in a minute %d were accepted and %d refused", total, refused)
	}

	b.now = b.now.Add(maxProbeGap)
	if b.try(success); b.limiter != nil {
		t.Error("still slowed down long after the last 429")
	}
}

func TestBytesInFlightAreBounded(t *testing.T) {
	b := newBench(catalog.Push{})
	k := b.start(1, maxBytesInFlight, b.now)
	if b.free() != 0 {
		t.Error("there is room past the bound")
	}
	if b.finish(k, success, b.now); b.free() != catalog.DefaultPushConcurrency {
		t.Error("the room did not come back")
	}
}

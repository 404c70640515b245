package auth

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// freeFailures from one address are answered at once. After them the pause doubles each time.
	freeFailures = 5
	firstPause   = 100 * time.Millisecond
	longestPause = 2 * time.Second
	// provingPause holds a user's first good login from an address that is slowed. Without it a guesser
	// could hang up on any answer that did not come at once, and would never wait.
	provingPause = 250 * time.Millisecond
	// forgetAfter so long without a failure, an address starts afresh.
	forgetAfter = 5 * time.Minute
	// maxRemembered bounds each of the pacer's maps.
	maxRemembered = 10_000
)

// pacer slows down the addresses from which logins fail. It counts nothing against a name and refuses
// nothing, so a stranger cannot lock a user out, even from the user's own address.
type pacer struct {
	// slowUntil, in Unix seconds, spares good logins the lock while no address is slowed.
	slowUntil atomic.Int64

	mu       sync.Mutex
	failures map[netip.Prefix]failures
	// proven holds when each user's proving pause ends.
	proven map[userAt]time.Time
}

type failures struct {
	count  int
	latest time.Time
}

type userAt struct {
	name   string
	source netip.Prefix
}

// Pace takes the outcome of a login from a client's HOST:PORT, which is nil if it failed, and returns when
// the client may be answered.
func (s *Users) Pace(ctx context.Context, remote string, user *User) {
	if s.Open() || s.OnSlowed == nil {
		return
	}
	var pause time.Duration
	if user != nil {
		pause = s.pacer.succeeded(time.Now(), remote, user.Name)
	} else if pause = s.pacer.failed(time.Now(), remote); pause == firstPause {
		s.OnSlowed(sourceOf(remote).String())
	}
	if pause > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// sourceOf takes an IPv6 network for one address, since a single machine commonly has all of it.
func sourceOf(remote string) netip.Prefix {
	client, _ := netip.ParseAddrPort(remote)
	address := client.Addr().Unmap()
	source, _ := address.Prefix(min(address.BitLen(), 64))
	return source
}

func (p *pacer) failed(now time.Time, remote string) time.Duration {
	source := sourceOf(remote)
	p.mu.Lock()
	defer p.mu.Unlock()
	count := p.recentFailures(now, source) + 1
	remember(&p.failures, source, failures{count, now})
	if count <= freeFailures {
		return 0
	}
	p.slowUntil.Store(now.Add(forgetAfter).Unix())
	const maxDoublings = 10
	return min(firstPause<<min(count-freeFailures-1, maxDoublings), longestPause)
}

func (p *pacer) succeeded(now time.Time, remote, name string) time.Duration {
	if now.Unix() > p.slowUntil.Load() {
		return 0
	}
	who := userAt{name, sourceOf(remote)}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.recentFailures(now, who.source) <= freeFailures {
		return 0
	}
	if _, known := p.proven[who]; !known {
		remember(&p.proven, who, now.Add(provingPause))
	}
	return max(p.proven[who].Sub(now), 0)
}

func (p *pacer) recentFailures(now time.Time, source netip.Prefix) int {
	if f := p.failures[source]; now.Sub(f.latest) < forgetAfter {
		return f.count
	}
	return 0
}

// remember makes room in a full map by dropping an entry at random, which a stranger cannot aim.
func remember[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	if _, known := (*m)[key]; !known && len(*m) >= maxRemembered {
		for other := range *m {
			delete(*m, other)
			break
		}
	}
	(*m)[key] = value
}

package sqs

import (
	"sync"
	"time"
)

// maxRecent bounds each of the door's short memories; past it, the oldest entry is forgotten early.
const maxRecent = 100_000

// recent is a map whose entries last for a fixed time.
type recent[K comparable, V any] struct {
	lifetime time.Duration

	mu      sync.Mutex
	entries map[K]*recentEntry[K, V]
	// order is oldest first, and may hold entries that have since been removed or replaced.
	order []*recentEntry[K, V]
}

type recentEntry[K comparable, V any] struct {
	key     K
	value   V
	expires time.Time
}

func newRecent[K comparable, V any](lifetime time.Duration) *recent[K, V] {
	return &recent[K, V]{lifetime: lifetime, entries: map[K]*recentEntry[K, V]{}}
}

func (r *recent[K, V]) get(now time.Time, key K) (value V, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetOld(now, maxRecent)
	if e := r.entries[key]; e != nil && now.Before(e.expires) {
		return e.value, true
	}
	return value, false
}

func (r *recent[K, V]) put(now time.Time, key K, value V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetOld(now, maxRecent-1)
	e := &recentEntry[K, V]{key, value, now.Add(r.lifetime)}
	r.entries[key] = e
	r.order = append(r.order, e)
}

// forgetOld drops what has expired, and then the oldest until at most keep are left.
func (r *recent[K, V]) forgetOld(now time.Time, keep int) {
	for len(r.order) > keep || len(r.order) > 0 && !now.Before(r.order[0].expires) {
		if oldest := r.order[0]; r.entries[oldest.key] == oldest {
			delete(r.entries, oldest.key)
		}
		if r.order[0], r.order = nil, r.order[1:]; len(r.order) == 0 {
			// A map never gives back the room that a burst made it take.
			r.entries, r.order = map[K]*recentEntry[K, V]{}, nil
		}
	}
}

func (r *recent[K, V]) remove(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.entries[key]; e != nil {
		// The entry stays in order until it expires, and need not keep its value that long.
		*e = recentEntry[K, V]{expires: e.expires}
		delete(r.entries, key)
	}
}

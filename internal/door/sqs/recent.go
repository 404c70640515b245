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
	if e := r.entries[key]; e != nil && now.Before(e.expires) {
		return e.value, true
	}
	return value, false
}

func (r *recent[K, V]) put(now time.Time, key K, value V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.order) >= maxRecent || len(r.order) > 0 && !now.Before(r.order[0].expires) {
		if oldest := r.order[0]; r.entries[oldest.key] == oldest {
			delete(r.entries, oldest.key)
		}
		r.order[0], r.order = nil, r.order[1:]
	}
	e := &recentEntry[K, V]{key, value, now.Add(r.lifetime)}
	r.entries[key] = e
	r.order = append(r.order, e)
}

func (r *recent[K, V]) remove(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.entries, key)
}

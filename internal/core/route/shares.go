package route

import (
	"cmp"
	"math/rand/v2"
)

// share is one binding's run of hash buckets, and a node of a treap of them by rank. A list of running
// totals would be simpler, but each bind and unbind would have to rewrite it. Nil is the empty tree.
type share[T any] struct {
	slot   *Slot
	target T
	// total is the weight of this share and of those under it.
	weight, total int
	priority      uint32
	before, after *share[T]
}

func compareRanks(a, b *Slot) int {
	return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Order, b.Order))
}

func (s *share[T]) buckets() int {
	if s == nil {
		return 0
	}
	return s.total
}

func (s *share[T]) recount() *share[T] {
	s.total = s.before.buckets() + s.weight + s.after.buckets()
	return s
}

func (s *share[T]) with(target T, slot *Slot, weight int) *share[T] {
	before, after := s.split(slot)
	return before.join(&share[T]{slot: slot, target: target, weight: weight, total: weight, priority: rand.Uint32()}).join(after)
}

func (s *share[T]) without(slot *Slot) *share[T] {
	before, after := s.split(slot)
	return before.join(after)
}

// split returns the shares that rank before a slot and those that rank after it.
func (s *share[T]) split(at *Slot) (before, after *share[T]) {
	switch {
	case s == nil:
		return nil, nil
	case s.slot == at:
		return s.before, s.after
	case compareRanks(s.slot, at) < 0:
		s.after, after = s.after.split(at)
		return s.recount(), after
	}
	before, s.before = s.before.split(at)
	return before, s.recount()
}

// join takes shares that all rank after these.
func (s *share[T]) join(after *share[T]) *share[T] {
	switch {
	case s == nil || after == nil:
		return cmp.Or(s, after)
	case s.priority > after.priority:
		s.after = s.after.join(after)
		return s.recount()
	}
	after.before = s.join(after.before)
	return after.recount()
}

func (s *share[T]) ownerOf(bucket int) T {
	for {
		switch start := s.before.buckets(); {
		case bucket < start:
			s = s.before
		case bucket < start+s.weight:
			return s.target
		default:
			s, bucket = s.after, bucket-start-s.weight
		}
	}
}

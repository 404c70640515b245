package ledger

import stdheap "container/heap"

// ranked is an item of a ranking. rankSlot is its place there plus one, so zero is "in none".
type ranked[T any] interface {
	outranks(other T) bool
	rankSlot() *int
}

// ranking is a heap from which any item can be removed. Records have a faster one of their own.
type ranking[T ranked[T]] []T

// put adds an item, or moves one whose rank has changed.
func (r *ranking[T]) put(item T) {
	if slot := *item.rankSlot(); slot > 0 {
		stdheap.Fix(r, slot-1)
	} else {
		stdheap.Push(r, item)
	}
}

// remove is harmless for an item that is not there.
func (r *ranking[T]) remove(item T) {
	if slot := *item.rankSlot(); slot > 0 {
		stdheap.Remove(r, slot-1)
	}
}

func (r ranking[T]) Len() int           { return len(r) }
func (r ranking[T]) Less(i, j int) bool { return r[i].outranks(r[j]) }

func (r ranking[T]) Swap(i, j int) {
	r[i], r[j] = r[j], r[i]
	*r[i].rankSlot(), *r[j].rankSlot() = i+1, j+1
}

func (r *ranking[T]) Push(item any) {
	*r = append(*r, item.(T))
	*item.(T).rankSlot() = len(*r)
}

func (r *ranking[T]) Pop() any {
	last := len(*r) - 1
	item := (*r)[last]
	clear((*r)[last:])
	*r, *item.rankSlot() = (*r)[:last], 0
	return item
}

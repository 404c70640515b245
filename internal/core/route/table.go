package route

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/event"
)

// MaxWeight bounds the weight of a binding to a Hash topic.
const MaxWeight = 1 << 20

// Check says why a binding makes no sense on a topic of this kind.
func (k Kind) Check(b Binding) error {
	if _, ok := weight(b); k == Hash && !ok {
		return fmt.Errorf("a pattern on a hash topic is a weight from 1 to %d, not %q", MaxWeight, b.Pattern)
	}
	if k != Headers && len(b.Headers) > 0 {
		return fmt.Errorf("a %s topic does not match on headers", k)
	}
	return nil
}

// Known reports whether k is one of the five kinds.
func (k Kind) Known() bool { return slices.Contains([]Kind{Topic, Direct, Fanout, Headers, Hash}, k) }

// Table finds the targets whose bindings match an event. It is not safe for concurrent use.
type Table[T any] struct {
	kind    Kind
	always  bag[T]
	byType  map[string]*bag[T]
	words   trie[T]
	headers bag[headerBinding[T]]
	shares  *share[T]
	taps    bag[T]
}

type headerBinding[T any] struct {
	Binding
	target T
}

// NewTable returns a table with no bindings.
func NewTable[T any](kind Kind) *Table[T] { return &Table[T]{kind: kind, byType: map[string]*bag[T]{}} }

// Add binds a target.
func (t *Table[T]) Add(b Binding, target T, slot *Slot) {
	switch {
	case t.kind == Hash:
		buckets, _ := weight(b)
		t.shares = t.shares.with(target, slot, buckets)
	case t.kind == Headers:
		t.headers.add(headerBinding[T]{b, target}, slot)
	case t.takesAll(b):
		t.always.add(target, slot)
	case t.kind == Topic && hasWildcard(b.Pattern):
		t.words.add(b.Pattern, target, slot)
	default:
		if t.byType[b.Pattern] == nil {
			t.byType[b.Pattern] = &bag[T]{}
		}
		t.byType[b.Pattern].add(target, slot)
	}
}

// Remove undoes the Add of that binding and slot.
func (t *Table[T]) Remove(b Binding, slot *Slot) {
	switch {
	case t.kind == Hash:
		t.shares = t.shares.without(slot)
	case t.kind == Headers:
		t.headers.remove(slot)
	case t.takesAll(b):
		t.always.remove(slot)
	case t.kind == Topic && hasWildcard(b.Pattern):
		t.words.root = t.words.root.without(strings.Split(b.Pattern, "."), slot)
	case len(t.byType[b.Pattern].items) == 1:
		delete(t.byType, b.Pattern)
	default:
		t.byType[b.Pattern].remove(slot)
	}
}

// AddTap adds a target that takes every event and has no part in routing: it gets no share of a Hash
// topic's keys, and Match leaves it out, so an event that only taps take has still matched nothing.
func (t *Table[T]) AddTap(target T, slot *Slot) { t.taps.add(target, slot) }

// RemoveTap undoes the AddTap of that slot.
func (t *Table[T]) RemoveTap(slot *Slot) { t.taps.remove(slot) }

// Taps returns them, in a slice that is good until the table next changes.
func (t *Table[T]) Taps() []T { return t.taps.items }

func (t *Table[T]) takesAll(b Binding) bool {
	return t.kind == Fanout || b.Pattern == "" && !b.Exact || t.kind == Topic && b.Pattern == "#"
}

// Match appends the targets for e, once for each binding that matches. Only a Hash topic reads hash.
func (t *Table[T]) Match(out []T, e *event.Event, hash uint64) []T {
	out = t.matchType(append(out, t.always.items...), e.Type)
	for _, typ := range e.AlsoTypes {
		out = t.matchType(out, typ)
	}
	for i := range t.headers.items {
		if b := &t.headers.items[i]; b.matchesHeaders(e) {
			out = append(out, b.target)
		}
	}
	if t.shares != nil {
		out = append(out, t.shares.ownerOf(jump(hash, t.shares.buckets())))
	}
	return out
}

func (t *Table[T]) matchType(out []T, typ string) []T {
	if exact := t.byType[typ]; exact != nil {
		out = append(out, exact.items...)
	}
	return t.words.match(out, typ)
}

func (b *Binding) matchesHeaders(e *event.Event) bool {
	for _, want := range b.Headers {
		matches := func(h event.Header) bool { return e.SameHeader(h.Name, want.Name) && want.takes(h) }
		if slices.ContainsFunc(e.Headers, matches) == b.MatchAny {
			return b.MatchAny
		}
	}
	return !b.MatchAny
}

func (m HeaderMatch) takes(h event.Header) bool {
	return m.Present || bytes.Equal(h.Value, m.Value) && (m.Type == "" || h.Type == "" || m.Type == h.Type)
}

func weight(b Binding) (int, bool) {
	if b.Pattern == "" && !b.Exact {
		return 1, true
	}
	w, err := strconv.Atoi(b.Pattern)
	return w, err == nil && w >= 1 && w <= MaxWeight
}

// jump is Lamping and Veach's consistent hash: adding a bucket moves only the keys that go to it.
func jump(hash uint64, buckets int) int {
	bucket := 0
	for {
		hash = hash*2862933555777941757 + 1
		next := int(float64(bucket+1) * (float64(1<<31) / float64(hash>>33+1)))
		if next >= buckets {
			return bucket
		}
		bucket = next
	}
}

package route

import (
	"bytes"
	"fmt"
	"slices"
	"sort"
	"strconv"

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
	always  []T
	byType  map[string][]T
	words   trie[T]
	headers []headerBinding[T]
	shares  []share[T]
}

type headerBinding[T any] struct {
	Binding
	target T
}

// share owns the hash buckets below end that the share before it does not.
type share[T any] struct {
	end    int
	target T
}

// NewTable returns a table with no bindings.
func NewTable[T any](kind Kind) *Table[T] { return &Table[T]{kind: kind, byType: map[string][]T{}} }

// Add binds a target. On a Hash topic the order of the calls decides who gets which keys, so it
// must be the same each time the table is built; a target added last takes keys only for itself.
func (t *Table[T]) Add(b Binding, target T) {
	switch {
	case t.kind == Hash:
		end, _ := weight(b)
		if n := len(t.shares); n > 0 {
			end += t.shares[n-1].end
		}
		t.shares = append(t.shares, share[T]{end, target})
	case t.kind == Headers:
		t.headers = append(t.headers, headerBinding[T]{b, target})
	case t.kind == Fanout, b.Pattern == "" && !b.Exact, t.kind == Topic && b.Pattern == "#":
		t.always = append(t.always, target)
	case t.kind == Topic && hasWildcard(b.Pattern):
		t.words.add(b.Pattern, target)
	default:
		t.byType[b.Pattern] = append(t.byType[b.Pattern], target)
	}
}

// Match appends the targets for e, once for each binding that matches. Only a Hash topic reads hash.
func (t *Table[T]) Match(out []T, e *event.Event, hash uint64) []T {
	out = t.matchType(append(out, t.always...), e.Type)
	for _, typ := range e.AlsoTypes {
		out = t.matchType(out, typ)
	}
	for i := range t.headers {
		if t.headers[i].matchesHeaders(e) {
			out = append(out, t.headers[i].target)
		}
	}
	if n := len(t.shares); n > 0 {
		bucket := jump(hash, t.shares[n-1].end)
		out = append(out, t.shares[sort.Search(n, func(i int) bool { return t.shares[i].end > bucket })].target)
	}
	return out
}

func (t *Table[T]) matchType(out []T, typ string) []T {
	return t.words.match(append(out, t.byType[typ]...), typ)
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

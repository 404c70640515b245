package route

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"waybill/internal/event"
)

func matches(kind Kind, b Binding, e event.Event) bool {
	table := NewTable[int](kind)
	table.Add(b, 1, &Slot{})
	return len(table.Match(nil, &e, 0)) > 0
}

// matchWords is the definition of a topic pattern, by backtracking.
func matchWords(pattern, words []string) bool {
	switch {
	case len(pattern) == 0:
		return len(words) == 0
	case pattern[0] == "#":
		return matchWords(pattern[1:], words) || len(words) > 0 && matchWords(pattern, words[1:])
	}
	return len(words) > 0 && (pattern[0] == "*" || pattern[0] == words[0]) && matchWords(pattern[1:], words[1:])
}

func words(s string) []string {
	if s == "" {
		return nil
	}
	return strings.Split(s, ".")
}

func TestTopicPatternsMatchTheirDefinition(t *testing.T) {
	dotted := func(alphabet ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(alphabet), 0, 5), func(w []string) string { return strings.Join(w, ".") })
	}
	patterns, types := rapid.SliceOfN(dotted("a", "b", "", "a*", "*", "#"), 1, 12), dotted("a", "b", "", "a*", "*")
	for seed := range 500 {
		table, all := NewTable[int](Topic), patterns.Example(seed)
		for i, pattern := range all {
			table.Add(Binding{Pattern: pattern, Exact: true}, i, &Slot{})
		}
		for round := range 5 {
			typ := types.Example(5*seed + round)
			got := table.Match(nil, &event.Event{Type: typ}, 0)
			for i, pattern := range all {
				if want := matchWords(words(pattern), words(typ)); slices.Contains(got, i) != want {
					t.Fatalf("seed %d: pattern %q on type %q: want %v", seed, pattern, typ, want)
				}
			}
		}
	}
}

// Backtracking would need about 2^100 steps here.
func TestManyHashesStayCheap(t *testing.T) {
	if matches(Topic, Binding{Pattern: strings.Repeat("#.a.", 100) + "b"}, event.Event{Type: strings.Repeat("a.", 300) + "c"}) {
		t.Error("matched")
	}
}

func TestKinds(t *testing.T) {
	headers := []event.Header{{Name: "region", Value: []byte("eu")}, {Name: "n", Value: []byte("1"), Type: "int"}}
	eu, us := HeaderMatch{Name: "region", Value: []byte("eu")}, HeaderMatch{Name: "region", Value: []byte("us")}
	for name, c := range map[string]struct {
		kind    Kind
		binding Binding
		want    bool
	}{
		"no pattern is everything":  {Direct, Binding{}, true},
		"exactly no type":           {Direct, Binding{Exact: true}, false},
		"direct has no wildcards":   {Direct, Binding{Pattern: "*.paid"}, false},
		"a further type":            {Direct, Binding{Pattern: "audit"}, true},
		"fanout ignores patterns":   {Fanout, Binding{Pattern: "other"}, true},
		"all headers":               {Headers, Binding{Headers: []HeaderMatch{eu, us}}, false},
		"any header":                {Headers, Binding{Headers: []HeaderMatch{us, eu}, MatchAny: true}, true},
		"all of none":               {Headers, Binding{}, true},
		"any of none":               {Headers, Binding{MatchAny: true}, false},
		"presence":                  {Headers, Binding{Headers: []HeaderMatch{{Name: "n", Present: true}}}, true},
		"same text of another type": {Headers, Binding{Headers: []HeaderMatch{{Name: "n", Value: []byte("1"), Type: "text"}}}, false},
	} {
		if got := matches(c.kind, c.binding, event.Event{Type: "order.paid", AlsoTypes: []string{"audit"}, Headers: headers}); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestHashFollowsWeightsAndMovesKeysOnlyToANewBinding(t *testing.T) {
	build := func(weights ...int) *Table[int] {
		table := NewTable[int](Hash)
		for i, w := range weights {
			table.Add(Binding{Pattern: fmt.Sprint(w)}, i, &Slot{Order: uint64(i)})
		}
		return table
	}
	before, after := build(1, 3), build(1, 3, 4)
	var counts [3]int
	for key := range uint64(8000) {
		hash := key * 0x9e3779b97f4a7c15
		was, is := before.Match(nil, &event.Event{}, hash), after.Match(nil, &event.Event{}, hash)
		if len(is) != 1 || (is[0] != was[0] && is[0] != 2) {
			t.Fatalf("key %d went from %v to %v", key, was, is)
		}
		counts[is[0]]++
	}
	for i, want := range []int{1000, 3000, 4000} {
		if counts[i] < want*9/10 || counts[i] > want*11/10 {
			t.Errorf("binding %d got %d keys, want about %d", i, counts[i], want)
		}
	}
}

func TestATableAfterRemovalsMatchesOneBuiltAfresh(t *testing.T) {
	for kind, patterns := range map[Kind][]string{
		Topic: {"", "#", "a", "a.b", "a.*", "*.b", "a.#", "#.b.#", "*"}, Direct: {"", "a", "a.b"}, Fanout: {""}, Headers: {""}, Hash: {"", "2", "7"},
	} {
		random, table, slots := rand.New(rand.NewPCG(1, 2)), NewTable[int](kind), make([]*Slot, 40)
		bindingOf := func(i int) Binding { return Binding{Pattern: patterns[i%len(patterns)]} }
		slotOf := func(i int) *Slot { return &Slot{Group: uint32(i / 4), Order: uint64(i % 4)} }
		for round := range 500 {
			if i := random.IntN(len(slots)); slots[i] == nil {
				slots[i] = slotOf(i)
				table.Add(bindingOf(i), i, slots[i])
			} else {
				table.Remove(bindingOf(i), slots[i])
				slots[i] = nil
			}
			// owners has the owner of each hash bucket, by the definition.
			fresh, owners := NewTable[int](kind), []int(nil)
			for i, slot := range slots {
				if buckets, _ := weight(bindingOf(i)); slot != nil {
					fresh.Add(bindingOf(i), i, slotOf(i))
					owners = append(owners, slices.Repeat([]int{i}, buckets)...)
				}
			}
			for _, typ := range []string{"", "a", "a.b", "c.b"} {
				e, hash := &event.Event{Type: typ}, random.Uint64()
				got, want := table.Match(nil, e, hash), fresh.Match(nil, e, hash)
				if kind == Hash && len(owners) > 0 {
					want = []int{owners[jump(hash, len(owners))]}
				}
				if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
					t.Fatalf("%s, round %d, type %q: got %v, want %v", kind, round, typ, got, want)
				}
			}
		}
		for i, slot := range slots {
			if slot != nil {
				table.Remove(bindingOf(i), slot)
			}
		}
		if table.words.root != nil || len(table.byType) > 0 || table.shares != nil {
			t.Errorf("an emptied %s table still holds something", kind)
		}
	}
}

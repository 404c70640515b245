package route

import "strings"

// trie matches dotted words against patterns. It follows all patterns at once and enters each
// node at most once for a word, because backtracking is exponential in the number of '#'.
type trie[T any] struct {
	root *node[T]
	// step numbers the words that have been matched, so that marks need no clearing.
	step         uint64
	active, next []*node[T]
}

type node[T any] struct {
	literal    map[string]*node[T]
	star, hash *node[T]
	// repeats is set on the node of a '#', which may take any number of words.
	repeats   bool
	targets   bag[T]
	enteredAt uint64
}

func hasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "*#") }

func (t *trie[T]) add(pattern string, target T, slot *Slot) {
	n := ensure(&t.root)
	for word := range strings.SplitSeq(pattern, ".") {
		switch word {
		case "*":
			n = ensure(&n.star)
		case "#":
			n = ensure(&n.hash)
			n.repeats = true
		default:
			if n.literal == nil {
				n.literal = map[string]*node[T]{}
			}
			child := n.literal[word]
			n.literal[word] = ensure(&child)
			n = child
		}
	}
	n.targets.add(target, slot)
}

// without removes the target of the pattern whose remaining words those are. It returns nil if nothing is left under n.
func (n *node[T]) without(words []string, slot *Slot) *node[T] {
	switch {
	case len(words) == 0:
		n.targets.remove(slot)
	case words[0] == "*":
		n.star = n.star.without(words[1:], slot)
	case words[0] == "#":
		n.hash = n.hash.without(words[1:], slot)
	case n.literal[words[0]].without(words[1:], slot) == nil:
		delete(n.literal, words[0])
	}
	if len(n.targets.items) == 0 && len(n.literal) == 0 && n.star == nil && n.hash == nil {
		return nil
	}
	return n
}

func ensure[T any](slot **node[T]) *node[T] {
	if *slot == nil {
		*slot = &node[T]{}
	}
	return *slot
}

func (t *trie[T]) match(out []T, typ string) []T {
	if t.root == nil {
		return out
	}
	t.advance()
	t.enter(t.root)
	// An empty type has no words, so it matches '#' but not '*'.
	for more := typ != ""; more && len(t.next) > 0; {
		var word string
		word, typ, more = strings.Cut(typ, ".")
		t.advance()
		for _, n := range t.active {
			t.enter(n.literal[word])
			t.enter(n.star)
			if n.repeats {
				t.enter(n)
			}
		}
	}
	for _, n := range t.next {
		out = append(out, n.targets.items...)
	}
	return out
}

func (t *trie[T]) advance() {
	t.step++
	t.active, t.next = t.next, t.active[:0]
}

// enter also enters each '#' that follows, since that may take no word at all.
func (t *trie[T]) enter(n *node[T]) {
	for ; n != nil && n.enteredAt != t.step; n = n.hash {
		n.enteredAt = t.step
		t.next = append(t.next, n)
	}
}

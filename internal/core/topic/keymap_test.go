package topic

import (
	"bytes"
	"fmt"
	"testing"

	"waybill/internal/event"
)

func TestKeysWithOneHashAreToldApart(t *testing.T) {
	m := NewKeyMap(Span{100, 200}, 1<<20, func([]byte) uint64 { return 1<<64 - 1 })
	for i, key := range []string{"a", "b", "", "ab", "a"} {
		if !m.Put([]byte(key), 100+int64(i)) {
			t.Fatalf("no room for %q", key)
		}
	}
	for key, latest := range map[string]int64{"a": 104, "b": 101, "": 102, "ab": 103} {
		if !m.Supersedes([]byte(key), latest-1) || m.Supersedes([]byte(key), latest) {
			t.Errorf("%q is not last at %d", key, latest)
		}
	}
	if m.Supersedes([]byte("c"), 0) {
		t.Error("a key that was never put supersedes")
	}
}

func TestAKeyMapKeepsWithinItsMemory(t *testing.T) {
	const limit = 1 << 20
	for _, padding := range []int{0, 100, event.MaxKeyBytes - 8} {
		key := func(i int64) []byte { return fmt.Append(bytes.Repeat([]byte{'k'}, padding), i) }
		m, taken := NewKeyMap(Span{0, 1 << 40}, limit, event.HashKey), int64(0)
		for m.Put(key(taken), taken) {
			taken++
		}
		if m.Bytes() > limit || int(taken)*(padding+48) < limit/4 {
			t.Errorf("%d keys of about %d bytes take %d", taken, padding, m.Bytes())
		}
		if !m.Put(key(0), taken) || !m.Supersedes(key(0), taken-1) || m.Supersedes(key(taken), 0) {
			t.Errorf("a full map of keys of about %d bytes does not go on with those that it has", padding)
		}
		if m.Put(key(0), 1<<32) {
			t.Error("it took an offset that it cannot hold")
		}
	}
}

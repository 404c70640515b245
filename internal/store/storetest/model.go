package storetest

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"

	"waybill/internal/store"
)

// model is the plainest thing that has a store's behaviour.
type model map[string][]byte

func (m model) commit(batch *store.Batch) {
	for _, r := range batch.RangeDeletes {
		maps.DeleteFunc(m, func(key string, _ []byte) bool { return key >= string(r.From) && key < string(r.To) })
	}
	for _, w := range batch.Writes {
		if w.Delete {
			delete(m, string(w.Key))
		} else {
			m[string(w.Key)] = w.Value
		}
	}
}

func (m model) scan(r store.Range) []store.Row {
	keys := slices.Sorted(maps.Keys(m))
	if r.Reverse {
		slices.Reverse(keys)
	}
	var rows []store.Row
	valueBytes := 0
	for _, key := range keys {
		if key < string(r.From) || (r.To != nil && key >= string(r.To)) {
			continue
		}
		rows = append(rows, store.Row{Key: []byte(key), Value: m[key]})
		if valueBytes += len(m[key]); len(rows) == r.MaxRows || (r.MaxBytes > 0 && valueBytes >= r.MaxBytes) {
			break
		}
	}
	return rows
}

// generator draws keys from a small alphabet, so that they collide and are prefixes of each other.
type generator struct{ *rand.Rand }

func (g generator) key() []byte {
	key := make([]byte, 1+g.IntN(5))
	for i := range key {
		key[i] = "\x00\x01a\\\xfe\xff"[g.IntN(6)]
	}
	return key
}

func (g generator) batch() *store.Batch {
	var batch store.Batch
	for range g.IntN(3) * g.IntN(2) {
		batch.DeleteRange(g.key(), g.key())
	}
	for range []int{1, 8, 8, 600}[g.IntN(4)] {
		if g.IntN(5) == 0 {
			batch.Delete(g.key())
			continue
		}
		size := []int{0, 5, 5, 5, 40, 40, 700, 9000}[g.IntN(8)]
		batch.Set(g.key(), bytes.Repeat([]byte{byte(g.Int())}, size))
	}
	return &batch
}

func (g generator) scanRange() store.Range {
	r := store.Range{From: g.key(), Reverse: g.IntN(2) == 0, MaxRows: 1 + g.IntN(300), MaxBytes: g.IntN(2) * g.IntN(50_000)}
	if g.IntN(3) > 0 {
		r.To = g.key()
	}
	return r
}

func sameRows(a, b []store.Row) bool {
	return slices.EqualFunc(a, b, func(a, b store.Row) bool { return bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value) })
}

func agreesWithModel(f *fixture) {
	const seed = 1
	g, want, s := generator{rand.New(rand.NewPCG(seed, 0))}, model{}, f.open("n")
	for step := range 120 {
		batch := g.batch()
		f.must(s.Commit(f.ctx, batch))
		want.commit(batch)
		if step%50 == 49 {
			f.reopen()
			s = f.open("n")
		}
		r := g.scanRange()
		rows, err := s.Scan(f.ctx, r)
		f.must(err)
		if !sameRows(rows, want.scan(r)) {
			f.Fatalf("seed %d, step %d: scan %+v differs from the model", seed, step, r)
		}
		keys := [][]byte{g.key(), g.key(), g.key(), batch.Writes[0].Key}
		values, err := s.Get(f.ctx, keys...)
		f.must(err)
		for i, key := range keys {
			if value, present := want[string(key)]; present != (values[i] != nil) || !bytes.Equal(value, values[i]) {
				f.Fatalf("seed %d, step %d: get %q differs from the model", seed, step, key)
			}
		}
	}
	var all []store.Row
	f.must(store.Walk(f.ctx, s, func(rows []store.Row) error {
		all = append(all, rows...)
		return nil
	}))
	if !sameRows(all, want.scan(everything)) {
		f.Fatalf("seed %d: the final rows differ from the model", seed)
	}
}

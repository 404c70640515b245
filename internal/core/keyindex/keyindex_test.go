package keyindex_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"waybill/internal/core/keyindex"
)

func decode(t *testing.T, rows keyindex.Rows) map[keyindex.Prefix][]keyindex.Run {
	runs := map[keyindex.Prefix][]keyindex.Run{}
	for bucket, row := range rows.ByBucket {
		if err := keyindex.Each(bucket, row, nil, func(p keyindex.Prefix, run keyindex.Run) { runs[p] = append(runs[p], run) }); err != nil {
			t.Fatal(err)
		}
	}
	return runs
}

func TestEveryOccurrenceIsInARunAndAHotKeyHasOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	keys := make([]uint64, 3000)
	for i := range keys {
		keys[i] = random.Uint64()
	}
	var segment keyindex.Segment
	added, hot := map[uint64]uint64{}, random.Uint64()
	for i, seq := 0, uint64(1<<40); i < 20_000; i, seq = i+1, seq+1+random.Uint64N(5) {
		if added[seq] = keys[random.IntN(len(keys))]; i%50 == 0 {
			added[seq] = hot
		}
		segment.Add(added[seq], seq)
	}
	runs := decode(t, segment.Encode())
	for seq, hash := range added {
		if !slices.ContainsFunc(runs[keyindex.PrefixOf(hash)], func(r keyindex.Run) bool { return r.From <= seq && seq <= r.To }) {
			t.Fatalf("no run of %x covers %d", hash, seq)
		}
	}
	if n := len(runs[keyindex.PrefixOf(hot)]); n != 1 {
		t.Errorf("the hot key has %d runs", n)
	}
}

func TestDamagedRowIsRefused(t *testing.T) {
	var segment keyindex.Segment
	segment.Add(1<<63, 7)
	row := segment.Encode().ByBucket[keyindex.Buckets/2]
	row[1] ^= 1
	if keyindex.Each(0, row, []keyindex.Prefix{7}, func(keyindex.Prefix, keyindex.Run) { t.Error("a run was visited") }) == nil {
		t.Error("the row was accepted")
	}
}

func TestFilterMissesNothingAndIsSeldomWrong(t *testing.T) {
	const count = 200_000
	filter, random := keyindex.NewFilter(count, 1<<30), rand.New(rand.NewPCG(1, 0))
	added := make([]keyindex.Prefix, count)
	for i := range added {
		added[i] = keyindex.PrefixOf(random.Uint64())
		filter.Add(added[i])
	}
	wrong := 0
	for _, p := range added {
		if !filter.MayHave(p) {
			t.Fatalf("%x is missing", p)
		}
		if filter.MayHave(keyindex.PrefixOf(random.Uint64())) {
			wrong++
		}
	}
	if wrong > count/150 {
		t.Errorf("it is wrong about %d of %d", wrong, count)
	}
}

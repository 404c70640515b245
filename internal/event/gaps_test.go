package event

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

// mixedChunk has events from other doors between a Kafka batch in each compression.
func mixedChunk(t *testing.T, first int64) *Chunk {
	c, next := &Chunk{}, ID{Nonce: 9, Topic: 1, Offset: first, Seq: 1000 + 3*uint64(first)}
	identify := func(e *Event) {
		e.ID, e.Time = next, 77
		next.Offset, next.Seq = next.Offset+1, next.Seq+1
	}
	for _, name := range []string{"gzip", "snappy", "xerial", "lz4", "zstd"} {
		for i := range 3 {
			e := &Event{Key: []byte(name), Body: fmt.Append(nil, i), Type: "t"}
			next.Seq++
			identify(e)
			c.Append(e)
		}
		events, compressor := slices.Clone(kafkaSample), kafkaCompressors[name]
		for i := range events {
			identify(&events[i])
		}
		c.AppendKafka(kmsgBatch(compressor.codec, int32(len(events)), compressor.compress(kmsgRecords(events))), events)
	}
	c, err := DecodeChunk(c.Encode(nil))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func eventsIn(t *testing.T, c *Chunk) (all []Event) {
	for offset := c.First(); offset < c.End(); offset++ {
		if e, err := c.At(offset); err != nil {
			t.Fatal(err)
		} else if e != nil {
			all = append(all, *e)
		}
	}
	return all
}

func TestRemovingEventsLeavesTheOthersAsTheyWere(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := mixedChunk(t, 50)
		c.Join(mixedChunk(t, c.End()))
		first, end, want := c.First(), c.End(), eventsIn(t, c)
		for len(want) > 0 {
			var offsets []int64
			want = slices.DeleteFunc(want, func(e Event) bool {
				if random.IntN(3) > 0 {
					return false
				}
				offsets = append(offsets, e.ID.Offset)
				return true
			})
			var err error
			if c, err = c.Without(offsets); err != nil {
				t.Fatal(err)
			}
			got := eventsIn(t, c)
			if c.First() != first || c.End() != end || c.Held() != len(want) || !slices.EqualFunc(got, want, func(a, b Event) bool { return reflect.DeepEqual(a, b) }) {
				t.Fatalf("seed %d: without %v, offsets %d to %d hold\n%+v\nwant\n%+v", seed, offsets, c.First(), c.End(), got, want)
			}
		}
		if len(c.Batches) != 1 || c.Size() != 0 {
			t.Errorf("seed %d: with no events there are %d batches of %d bytes", seed, len(c.Batches), c.Size())
		}
	}
}

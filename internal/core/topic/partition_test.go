package topic

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// franz-go's default partitioner follows the Java client's.
func TestKeysGoWhereKafkaClientsPutThem(t *testing.T) {
	client := kgo.StickyKeyPartitioner(nil).ForTopic("t")
	for n := 1; n < 2000; n++ {
		key := fmt.Appendf(nil, "%c%0*d", 200+n%50, n%9, n)
		if got, want := ForKey(key, n), client.Partition(&kgo.Record{Key: key}, n); int(got) != want {
			t.Fatalf("key %q of %d partitions: got %d, want %d", key, n, got, want)
		}
	}
}

func TestSequenceNumbersWrap(t *testing.T) {
	var p Partition
	p.RecordSequence(0, Producer{ID: 1, FirstSequence: math.MaxInt32 - 1}, 3)
	if standing, _ := p.CheckSequence(Producer{ID: 1, FirstSequence: 1}, 1, 0); standing != Next {
		t.Errorf("got %v", standing)
	}
}

func TestACrowdedPartitionForgetsTheLongestSilentProducersWhoMayThenStartAnywhere(t *testing.T) {
	var p Partition
	first := NextProducerID(0, 1000)
	standing := func(id int64) Standing {
		s, _ := p.CheckSequence(Producer{ID: id, FirstSequence: 5}, 1, 0)
		return s
	}
	if got := standing(first); got != Gap {
		t.Errorf("a new producer that skips its start: got %v", got)
	}
	for i := range int64(50_000) {
		p.RecordSequence(1000+i, Producer{ID: first + i}, 1)
	}
	if forgotten := p.ForgetProducers(0); len(forgotten) > 0 {
		t.Errorf("%d were forgotten at the limit", len(forgotten))
	}
	p.RecordSequence(100_000, Producer{ID: first + 50_000}, 1)
	if forgotten := p.ForgetProducers(0); len(forgotten) != 5001 || standing(first) != Next || standing(first+5001) != Gap {
		t.Errorf("%d were forgotten; the first stands at %v", len(forgotten), standing(first))
	}
}

func TestSweepFreesExactlyWhatIsNeitherRetainedNorPinned(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var p Partition
		stored := map[Span]int{} // each chunk's unsettled records
		var chunks []Span
		for range 200 {
			switch op := random.IntN(6); {
			case op < 2 || len(chunks) == 0:
				chunk, records := Span{p.End.Offset, p.End.Offset + 1 + random.Int64N(3)}, random.IntN(3)
				p.Append(chunk.First, int(chunk.End-chunk.First), 1, int64(records))
				stored[chunk], chunks = records, append(chunks, chunk)
			case op < 4:
				if chunk := chunks[random.IntN(len(chunks))]; stored[chunk] > 0 {
					p.Unpin(chunk.End - 1)
					stored[chunk]--
				} else if chunk.End > p.Start.Offset {
					p.Pin(chunk, 100)
					stored[chunk]++
				}
			case op == 4:
				p.Start.Offset = min(p.End.Offset, p.Start.Offset+random.Int64N(8))
			default:
				p.FlushPins(func(int64, []byte) {})
				_, free := p.Sweep()
				for chunk, records := range stored {
					freed := false
					for _, span := range free {
						freed = freed || span.First < chunk.End && chunk.End <= span.End
					}
					if want := records == 0 && chunk.End <= p.Start.Offset; freed != want {
						t.Fatalf("seed %d: chunk %v with %d records, start %d: freed is %v", seed, chunk, records, p.Start.Offset, freed)
					}
					if freed {
						delete(stored, chunk)
					}
				}
			}
		}
	}
}

func TestProducersAreForgottenByAgeAndByNumber(t *testing.T) {
	var p Partition
	for id := range int64(MaxProducers + 11) {
		p.RecordSequence(id, Producer{ID: id}, 1)
	}
	if ids := p.ForgetProducers(-1); len(ids) != MaxProducers/10+11 || ids[0] != 0 {
		t.Fatalf("forgot %d for being too many", len(ids))
	}
	if ids := p.ForgetProducers(MaxProducers); len(p.producers) != 10 || ids[len(ids)-1] != MaxProducers {
		t.Fatalf("%d are left", len(p.producers))
	}
}

func TestAReplayOfSmallChunksSharesPins(t *testing.T) {
	const chunks, chunkBytes = 100_000, 1000
	var p Partition
	for offset := range int64(chunks) {
		p.Append(offset, 1, chunkBytes, 0)
	}
	for offset := int64(0); offset < chunks; offset += 3 {
		p.Pin(Span{offset, offset + 1}, chunkBytes)
	}
	if got, most := len(p.Pins()), exactPins+2*chunks*chunkBytes/sharedPinBytes; got > most {
		t.Fatalf("%d pins, want at most %d", got, most)
	}
	for offset := int64(0); offset < chunks; offset += 3 {
		p.Unpin(offset)
	}
	if p.FlushPins(func(int64, []byte) {}); len(p.Pins()) != 0 {
		t.Fatalf("%d pins are left", len(p.Pins()))
	}
}

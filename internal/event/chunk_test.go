package event

import (
	"reflect"
	"regexp"
	"testing"
	"time"

	"waybill/internal/base/fuzztest"
	"waybill/internal/event/pack"
)

func sampleChunk() (*Chunk, []*Event) {
	id := func(i int) ID {
		return ID{Seq: uint64(10 + 3*i), Nonce: 1 << 48, Offset: int64(5 + i), Topic: 2, Partition: 1}
	}
	events := []*Event{
		{ID: id(0), Time: 1000},
		{ID: id(1), Time: 1001, Key: []byte{}, Body: []byte{}, Headers: []Header{{Name: "null"}, {Name: "empty", Value: []byte{}}}},
		{
			ID: id(2), Time: 1002, Key: []byte("k\xff"), Type: "t", Version: "2", ContentType: "a/b", Body: []byte("\x00\xfe"),
			Headers: []Header{{"h", []byte("1"), "int"}}, DedupKey: "d", ProducedAt: -5, Delay: time.Second, HasTTL: true, Priority: 255,
			Origin: AMQP, Properties: []byte{1}, AlsoTypes: []string{"", "u"},
			Deaths: []Death{{"s", DeathExpired, 2, 3, 4, id(0), 5, 6, "topic", []string{"t"}, time.Minute, true}},
		},
	}
	var c Chunk
	for _, e := range events {
		c.Append(e)
	}
	return &c, events
}

func TestChunkKeepsEveryFieldAndNilApartFromEmpty(t *testing.T) {
	c, events := sampleChunk()
	decoded, err := DecodeChunk(c.Encode(nil))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range events {
		if got, _ := decoded.At(want.ID.Offset); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v\nwant %+v", got, want)
		}
	}
}

func TestAnyFlippedBitOrCutIsNoticed(t *testing.T) {
	c, _ := sampleChunk()
	stored := c.Encode(nil)
	for i := range stored {
		_, cut := DecodeChunk(stored[:i])
		stored[i] ^= 4
		if _, flipped := DecodeChunk(stored); cut == nil || flipped == nil {
			t.Fatalf("at byte %d: cut gave %v, flipped gave %v", i, cut, flipped)
		}
		stored[i] ^= 4
	}
}

// The input gets its checksum first, so that the fuzzer gets past that.
func FuzzDecodeChunk(f *testing.F) {
	c, _ := sampleChunk()
	stored := c.Encode(nil)
	f.Add(stored[:len(stored)-pack.ChecksumBytes])
	f.Fuzz(func(t *testing.T, content []byte) {
		var c *Chunk
		var err error
		fuzztest.InProportion(t, len(content), func() { c, err = DecodeChunk(pack.AppendChecksum(content, 0)) })
		if at := ChunkTime(content); err != nil {
			return
		} else if at != c.Batches[0].Time {
			t.Fatalf("the chunk's time is %d, and its first batch's %d", at, c.Batches[0].Time)
		}
		for _, b := range c.Batches {
			if events, err := b.Events(); err == nil && len(events) != b.Held() {
				t.Fatalf("%d events in a batch that holds %d", len(events), b.Held())
			}
		}
	})
}

// Receivers store these keys, so this text must never change.
func TestIdempotencyKeyFormat(t *testing.T) {
	id := ID{Seq: 300, Nonce: 0xABCDEF012345, Offset: 7, Topic: 2, Partition: 1}
	if got, want := IdempotencyKey(id, "a.b_~-/é :"), "excaE-N75KgIBB6wC:a.b_~-%2F%C3%A9%20%3A"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzParseID(f *testing.F) {
	f.Add(ID{Seq: 1<<64 - 1, Nonce: 1 << 48, Offset: 1 << 62, Topic: 1<<32 - 1, Partition: 1023}.String())
	f.Add("e")
	plain := regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := ParseID(text); err == nil && (id.String() != text || !plain.MatchString(text)) {
			t.Fatalf("%q parsed as %v", text, id)
		}
	})
}

func TestFootprintCountsHeadersThatHaveNoBytes(t *testing.T) {
	var c Chunk
	c.Append(&Event{Headers: make([]Header, MaxHeaders)})
	if least := MaxHeaders * int(reflect.TypeFor[Header]().Size()); c.Footprint() < least {
		t.Errorf("got %d bytes, and the headers alone take %d", c.Footprint(), least)
	}
}

func TestFootprintGrowsByTheHeadersThatAReaderUnpacks(t *testing.T) {
	events := []Event{{Headers: []Header{{Name: "h"}}}}
	var c Chunk
	c.AppendKafka(kmsgBatch(0, 1, kmsgRecords(events)), events)
	before, after := c.Footprint(), 0
	c.OnGrowth(func() { after = c.Footprint() })
	if _, err := c.At(0); err != nil || after != before+HeaderBytes {
		t.Errorf("%d bytes became %d: %v", before, after, err)
	}
}

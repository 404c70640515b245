package event

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var kafkaSample = []Event{
	{
		Origin: Kafka, ProducedAt: 5000, Key: []byte("k"), Body: []byte("v"), Type: "paid", Version: "2", ContentType: "text/plain",
		Headers: []Header{
			{Name: "ce_type", Value: []byte("placed")}, {Name: "ce_type", Value: []byte("paid")},
			{Name: "waybill-version", Value: []byte("2")}, {Name: "content-type", Value: []byte("text/plain")},
		},
	},
	{Origin: Kafka, ProducedAt: 4000},
	{Origin: Kafka, ProducedAt: 6000, Key: []byte{}, Body: []byte{}, Headers: []Header{{Name: "null"}, {Name: "", Value: []byte{}}}},
}

// kmsgRecords encodes events with franz-go's codec, so that ours is checked against another's.
func kmsgRecords(events []Event) (out []byte) {
	for i, e := range events {
		r := kmsg.Record{TimestampDelta64: e.ProducedAt - events[0].ProducedAt, OffsetDelta: int32(i), Key: e.Key, Value: e.Body}
		for _, h := range e.Headers {
			r.Headers = append(r.Headers, kmsg.Header{Key: h.Name, Value: h.Value})
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		out = r.AppendTo(out)
	}
	return out
}

func kmsgBatch(codec KafkaCodec, count int32, records []byte) []byte {
	batch := kmsg.RecordBatch{
		Length: int32(49 + len(records)), Magic: 2, Attributes: int16(codec), LastOffsetDelta: count - 1,
		FirstTimestamp: 5000, MaxTimestamp: 6000, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: count, Records: records,
	}
	b := KafkaBatch(batch.AppendTo(nil))
	b.setChecksum()
	return b
}

func streamed[W io.WriteCloser](open func(io.Writer) W) func([]byte) []byte {
	return func(in []byte) []byte {
		var out bytes.Buffer
		w := open(&out)
		if _, err := w.Write(in); err != nil || w.Close() != nil {
			panic("compression into memory failed")
		}
		return out.Bytes()
	}
}

var kafkaCompressors = map[string]struct {
	codec    KafkaCodec
	compress func([]byte) []byte
}{
	"gzip":   {KafkaGzip, streamed(gzip.NewWriter)},
	"snappy": {KafkaSnappy, func(in []byte) []byte { return snappy.Encode(nil, in) }},
	"xerial": {KafkaSnappy, func(in []byte) []byte { return xerial.Encode(nil, in) }},
	"lz4":    {KafkaLZ4, streamed(lz4.NewWriter)},
	"zstd": {KafkaZstd, streamed(func(w io.Writer) *zstd.Encoder {
		encoder, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
		return encoder
	})},
}

func eventPointers(events []Event) (out []*Event) {
	for i := range events {
		out = append(out, &events[i])
	}
	return out
}

func TestDecodeKafkaReadsEveryCodec(t *testing.T) {
	records := kmsgRecords(kafkaSample)
	batches := map[string][]byte{"none": kmsgBatch(KafkaUncompressed, 3, records)}
	for name, c := range kafkaCompressors {
		batches[name] = kmsgBatch(c.codec, 3, c.compress(records))
	}
	for name, batch := range batches {
		if got, err := DecodeKafka(batch); err != nil || !reflect.DeepEqual(got, kafkaSample) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestAppendKafkaWritesWhatFranzGoWould(t *testing.T) {
	got := AppendKafka([]byte("before"), eventPointers(kafkaSample), 0)
	if want := append([]byte("before"), kmsgBatch(KafkaUncompressed, 3, kmsgRecords(kafkaSample))...); !bytes.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
}

func TestAppendKafkaCarriesLabelsAndServerTime(t *testing.T) {
	got, err := DecodeKafka(AppendKafka(nil, []*Event{{Time: 77, Type: "paid", Version: "3", ContentType: "a/b"}}, 0))
	if err != nil {
		t.Fatal(err)
	}
	if e := got[0]; e.ProducedAt != 77 || e.Type != "paid" || e.Version != "3" || e.ContentType != "a/b" {
		t.Errorf("got %+v", e)
	}
}

func TestDecodeKafkaTellsFaultsApart(t *testing.T) {
	records := kmsgRecords(kafkaSample)
	good := kmsgBatch(KafkaUncompressed, 3, records)
	changed := func(at int, to byte) []byte {
		b := slices.Clone(good)
		b[at] = to
		return b
	}
	crowded := Event{Headers: make([]Header, MaxKafkaBatchHeaders+1)}
	for name, c := range map[string]struct {
		batch []byte
		want  error
	}{
		"empty":            {nil, ErrKafkaCorrupt},
		"cut short":        {good[:len(good)-1], ErrKafkaCorrupt},
		"false length":     {changed(kafkaLengthAt, 0x7f), ErrKafkaCorrupt},
		"flipped bit":      {changed(len(good)-1, 9), ErrKafkaCorrupt},
		"old format":       {changed(kafkaMagicAt, 1), ErrKafkaInvalid},
		"two batches":      {slices.Concat(good, good), ErrKafkaInvalid},
		"no records":       {kmsgBatch(KafkaUncompressed, 0, nil), ErrKafkaInvalid},
		"count too low":    {kmsgBatch(KafkaUncompressed, 2, records), ErrKafkaInvalid},
		"count too high":   {kmsgBatch(KafkaUncompressed, 4, records), ErrKafkaInvalid},
		"repeated offsets": {kmsgBatch(KafkaUncompressed, 6, slices.Concat(records, records)), ErrKafkaInvalid},
		"not gzip":         {kmsgBatch(KafkaGzip, 3, records), ErrKafkaInvalid},
		"unknown codec":    {kmsgBatch(5, 3, records), ErrKafkaCodec},
		"too many records": {kmsgBatch(KafkaUncompressed, MaxKafkaBatchRecords+1, records), ErrTooLarge},
		"too many headers": {AppendKafka(nil, []*Event{&crowded}, 0), ErrTooLarge},
	} {
		if _, err := DecodeKafka(c.batch); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestDecodeKafkaStopsABombAtTheLimit(t *testing.T) {
	zeros := make([]byte, 4<<20)
	for name, c := range kafkaCompressors {
		// Streams and framed blocks can be joined, so a gibibyte needs only one piece compressed.
		piece := c.compress(zeros)
		bomb := bytes.Repeat(piece, 256)
		switch name {
		case "snappy":
			bomb = binary.AppendUvarint(nil, 1<<30)
		case "xerial":
			bomb = slices.Concat(piece, bytes.Repeat(piece[xerialHeaderBytes:], 255))
		}
		batch := kmsgBatch(c.codec, 1, bomb)

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := DecodeKafka(batch)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrTooLarge) || allocated > 12*MaxKafkaBatchBytes {
			t.Errorf("%s: got %v after allocating %d MiB", name, err, allocated>>20)
		}
	}
}

func FuzzDecodeKafka(f *testing.F) {
	records := kmsgRecords(kafkaSample)
	f.Add(uint8(KafkaUncompressed), int32(3), records)
	for _, c := range kafkaCompressors {
		f.Add(uint8(c.codec), int32(3), c.compress(records))
	}
	f.Fuzz(func(t *testing.T, codec uint8, count int32, data []byte) {
		// Taken as a whole batch, the data hardly ever passes the checksum, so it is also tried inside a sound one.
		for _, batch := range [][]byte{data, kmsgBatch(KafkaCodec(codec), count, data)} {
			events, err := DecodeKafka(batch)
			if err != nil {
				continue
			}
			if again, err := DecodeKafka(AppendKafka(nil, eventPointers(events), 0)); err != nil || !reflect.DeepEqual(again, events) {
				t.Fatalf("%+v came back as %+v, %v", events, again, err)
			}
		}
	})
}

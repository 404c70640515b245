package event

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kbin"

	"waybill/internal/event/pack"
)

// kafkaRecord is a record of a stored batch, with its headers left unread.
type kafkaRecord struct {
	Brief
	timestamp int64
	// raw is the whole record, with its length.
	raw []byte
}

func (b *Batch) damaged(cause error) error {
	return fmt.Errorf("%w: Kafka batch at offset %d: %w", pack.ErrDamaged, b.First.Offset, cause)
}

// eachKafkaRecord reuses the record that it passes, but not its slices.
func (b *Batch) eachKafkaRecord(visit func(*kafkaRecord)) error {
	batch := KafkaBatch(b.Kafka)
	if len(batch) < kafkaRecordsAt {
		return b.damaged(ErrKafkaCorrupt)
	}
	records, err := batch.Codec().decompress(batch[kafkaRecordsAt:], MaxKafkaBatchBytes)
	if err != nil {
		return b.damaged(err)
	}
	all, next := kbin.Reader{Src: records}, b.First.Offset
	var r kafkaRecord
	for i := range b.Held() {
		before := all.Src
		f := kbin.Reader{Src: kafkaField(&all)}
		f.Span(1) // attributes
		r.raw = before[:len(before)-len(all.Src)]
		r.timestamp = batch.int64At(kafkaBaseTimestampAt) + f.Varlong()
		r.Offset = b.First.Offset + f.Varlong()
		r.Key = kafkaField(&f)
		r.Tombstone = kafkaField(&f) == nil
		if !f.Ok() || r.Offset < next || r.Offset >= b.End() {
			return b.damaged(malformedRecord(i))
		}
		next = r.Offset + 1
		visit(&r)
	}
	if len(all.Src) > 0 {
		return b.damaged(errors.New("it has the wrong count"))
	}
	return nil
}

// unpackKafkaWithGaps is unpackKafka for a batch that no producer could have sent.
func (b *Batch) unpackKafkaWithGaps() ([]*Event, error) {
	decoded, events, previous := make([]Event, b.Held()), make([]*Event, 0, b.Held()), new(Event)
	d := kafkaDecoder{left: b.Held(), headerRoom: math.MaxInt}
	var recordErr error
	err := b.eachKafkaRecord(func(r *kafkaRecord) {
		e, delta := &decoded[len(events)], r.Offset-b.First.Offset
		d.fields, d.baseTimestamp = kbin.Reader{Src: r.raw}, KafkaBatch(b.Kafka).int64At(kafkaBaseTimestampAt)
		if err := d.record(e, previous, int(delta)); err != nil {
			recordErr = b.damaged(err)
		}
		e.ID, e.Time = b.First, b.Time
		e.ID.Seq, e.ID.Offset = b.First.Seq+uint64(delta), r.Offset
		events, previous = append(events, e), e
	})
	if err = errors.Join(err, recordErr); err != nil {
		return nil, err
	}
	KafkaBatch(b.Kafka).applyAppendTime(decoded)
	return events, nil
}

// filterKafka returns the batch with only the records that stay, or nil if none does. They keep their
// bytes, and the header keeps its last offset delta and its producer: consumers go by the first to
// find their next offset, and by the second to tell which transaction the records belong to.
func (b *Batch) filterKafka(stays func(offset int64, size int) bool) ([]byte, error) {
	var records []byte
	count, latest := 0, int64(math.MinInt64)
	err := b.eachKafkaRecord(func(r *kafkaRecord) {
		if stays(r.Offset, len(r.raw)) {
			records, count, latest = append(records, r.raw...), count+1, max(latest, r.timestamp)
		}
	})
	if err != nil || count == 0 {
		return nil, err
	}
	if records, err = KafkaBatch(b.Kafka).Codec().compress(records); err != nil {
		return nil, err
	}
	rest := KafkaBatch(slices.Concat(b.Kafka[:kafkaRecordsAt], records))
	binary.BigEndian.PutUint32(rest[kafkaLengthAt:], uint32(len(rest)-kafkaLeaderEpochAt))
	binary.BigEndian.PutUint32(rest[kafkaCountAt:], uint32(count))
	if _, set := rest.AppendTime(); !set {
		binary.BigEndian.PutUint64(rest[kafkaMaxTimestampAt:], uint64(latest))
	}
	rest.setChecksum()
	return rest, nil
}

// EmptyKafkaBatch has no records, and moves a consumer past the offset.
func EmptyKafkaBatch(offset int64, leaderEpoch int32) []byte {
	b := make(KafkaBatch, kafkaRecordsAt)
	b.Place(offset, leaderEpoch)
	b[kafkaMagicAt] = kafkaMagic
	binary.BigEndian.PutUint32(b[kafkaLengthAt:], kafkaRecordsAt-kafkaLeaderEpochAt)
	for at := kafkaBaseTimestampAt; at < kafkaCountAt; at++ {
		b[at] = 0xff // no timestamps and no producer
	}
	b.setChecksum()
	return b
}

type kafkaWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

// The options are valid. Their small blocks and windows keep the memory low, here and in consumers.
var kafkaWriters = map[KafkaCodec]*sync.Pool{
	KafkaGzip: {New: func() any { return gzip.NewWriter(nil) }},
	KafkaLZ4: {New: func() any {
		w := lz4.NewWriter(nil)
		_ = w.Apply(lz4.BlockSizeOption(lz4.Block64Kb))
		return w
	}},
	KafkaZstd: {New: func() any {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
		return w
	}},
}

// compress needs a codec that decompress has taken.
func (c KafkaCodec) compress(in []byte) ([]byte, error) {
	switch c {
	case KafkaUncompressed:
		return in, nil
	case KafkaSnappy:
		return snappy.Encode(nil, in), nil
	}
	w := kafkaWriters[c].Get().(kafkaWriter)
	defer kafkaWriters[c].Put(w)
	var out bytes.Buffer
	w.Reset(&out)
	_, err := w.Write(in)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

package event

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// The headers that carry an event's labels in a Kafka record.
const (
	KafkaTypeHeader        = "ce_type"
	KafkaVersionHeader     = "waybill-version"
	KafkaContentTypeHeader = "content-type"
)

// Limits on one record batch, whatever its size on the wire.
const (
	MaxKafkaBatchBytes   = 64 << 20 // after decompression
	MaxKafkaBatchRecords = 1 << 18
	MaxKafkaBatchHeaders = 1 << 20 // of all its records together
)

// A refusal of a record batch wraps one of these, or ErrTooLarge.
var (
	// ErrKafkaCorrupt means the bytes are not what the producer built, so sending them again may work.
	ErrKafkaCorrupt = errors.New("corrupt record batch")
	// ErrKafkaInvalid means the batch arrived whole but breaks a rule of the format.
	ErrKafkaInvalid = errors.New("invalid record batch")
	// ErrKafkaCodec means the batch names no compression that Kafka has.
	ErrKafkaCodec = errors.New("unknown compression codec")
)

// Where the fields of a record batch begin. The checksum covers the attributes and all after them.
const (
	kafkaLengthAt        = 8
	kafkaLeaderEpochAt   = 12
	kafkaMagicAt         = 16
	kafkaChecksumAt      = 17
	kafkaAttributesAt    = 21
	kafkaLastDeltaAt     = 23
	kafkaBaseTimestampAt = 27
	kafkaMaxTimestampAt  = 35
	kafkaProducerIDAt    = 43
	kafkaProducerEpochAt = 51
	kafkaSequenceAt      = 53
	kafkaCountAt         = 57
	kafkaRecordsAt       = 61

	kafkaMagic          = 2
	kafkaMinRecordBytes = 7
)

var kafkaChecksumTable = crc32.MakeTable(crc32.Castagnoli)

// KafkaBatch is the bytes of one record batch. Its methods need one that DecodeKafka accepts.
type KafkaBatch []byte

func (b KafkaBatch) int32At(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b KafkaBatch) int64At(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }
func (b KafkaBatch) flags() byte          { return b[kafkaAttributesAt+1] }

// Codec is how the records are compressed.
func (b KafkaBatch) Codec() KafkaCodec { return KafkaCodec(b.flags() & 7) }

// Transactional reports whether the batch is part of a transaction.
func (b KafkaBatch) Transactional() bool { return b.flags()&kafkaTransactional != 0 }

// Control reports whether the batch holds a transaction's marker, not data.
func (b KafkaBatch) Control() bool { return b.flags()&kafkaControl != 0 }

// Producer returns the fields of an idempotent producer; id is negative for any other.
func (b KafkaBatch) Producer() (id int64, epoch int16, firstSequence int32) {
	return b.int64At(kafkaProducerIDAt), int16(binary.BigEndian.Uint16(b[kafkaProducerEpochAt:])), b.int32At(kafkaSequenceAt)
}

// KafkaPlaceBytes is how much of the start of a batch Place needs.
const KafkaPlaceBytes = kafkaMagicAt

// Place overwrites the two fields that are the broker's to set, which the checksum leaves out.
func (b KafkaBatch) Place(baseOffset int64, leaderEpoch int32) {
	binary.BigEndian.PutUint64(b, uint64(baseOffset))
	binary.BigEndian.PutUint32(b[kafkaLeaderEpochAt:], uint32(leaderEpoch))
}

// CorrectTimes does what Kafka does to a batch whose producer left its highest timestamp unset,
// or marked its timestamps as a broker's.
func (b KafkaBatch) CorrectTimes(maxUnixMilli int64) {
	if b.int64At(kafkaMaxTimestampAt) != maxUnixMilli || b.flags()&kafkaAppendTimeFlag != 0 {
		b[kafkaAttributesAt+1] &^= kafkaAppendTimeFlag
		binary.BigEndian.PutUint64(b[kafkaMaxTimestampAt:], uint64(maxUnixMilli))
		b.setChecksum()
	}
}

func (b KafkaBatch) checksum() uint32 {
	return crc32.Checksum(b[kafkaAttributesAt:], kafkaChecksumTable)
}

func (b KafkaBatch) setChecksum() { binary.BigEndian.PutUint32(b[kafkaChecksumAt:], b.checksum()) }

// checkHeader returns the number of records that the batch declares.
func (b KafkaBatch) checkHeader() (int, error) {
	if len(b) > kafkaMagicAt && b[kafkaMagicAt] != kafkaMagic {
		return 0, fmt.Errorf("%w: its format is %d, and only format 2 (Kafka 0.11 and later) is taken", ErrKafkaInvalid, b[kafkaMagicAt])
	}
	if len(b) < kafkaRecordsAt {
		return 0, fmt.Errorf("%w: %d bytes are too few for its header", ErrKafkaCorrupt, len(b))
	}
	declared, present := int(b.int32At(kafkaLengthAt)), len(b)-kafkaLeaderEpochAt
	count, lastDelta := int(b.int32At(kafkaCountAt)), int(b.int32At(kafkaLastDeltaAt))
	switch {
	case declared > present || declared < kafkaRecordsAt-kafkaLeaderEpochAt:
		return 0, fmt.Errorf("%w: it claims %d bytes and has %d", ErrKafkaCorrupt, declared, present)
	case declared < present:
		return 0, fmt.Errorf("%w: %d bytes follow it, and a partition takes one batch at a time", ErrKafkaInvalid, present-declared)
	case b.checksum() != uint32(b.int32At(kafkaChecksumAt)):
		return 0, fmt.Errorf("%w: its checksum is wrong", ErrKafkaCorrupt)
	case count < 1 || lastDelta != count-1:
		return 0, fmt.Errorf("%w: it counts %d records, and its last offset delta is %d", ErrKafkaInvalid, count, lastDelta)
	case count > MaxKafkaBatchRecords:
		return 0, TooLarge("records in a batch", count, MaxKafkaBatchRecords)
	}
	return count, nil
}

// DecodeKafka validates exactly one record batch and returns its records as events, without ID and
// Time. Their slices alias batch unless it is compressed. The headers that give an event its labels
// stay among its Headers, so that the record can be written again as it was.
func DecodeKafka(batch []byte) ([]Event, error) { return DecodeKafkaWithin(nil, batch, KafkaFullRoom) }

// KafkaFullRoom is enough room to decode any batch that is within the limits.
const KafkaFullRoom = MaxKafkaBatchBytes + MaxKafkaBatchHeaders*HeaderBytes

// ErrKafkaRoom means that a batch may be valid, and needs more room than it was given.
var ErrKafkaRoom = errors.New("the record batch needs more room to be decoded")

// Estimate returns the number of records that a batch declares, and the room that nearly any batch
// of its size can be decoded in. Unlike the other methods, it takes any bytes.
func (b KafkaBatch) Estimate() (records, room int) {
	if len(b) < kafkaRecordsAt {
		return 0, 0
	}
	const usualHeaders, usualRatio, leastRoom = 8, 12, 16 << 10
	records = min(max(int(b.int32At(kafkaCountAt)), 0), MaxKafkaBatchRecords)
	room = leastRoom + records*usualHeaders*HeaderBytes
	if b.Codec() != KafkaUncompressed {
		room += usualRatio * len(b)
	}
	return records, min(room, KafkaFullRoom)
}

// DecodeKafkaWithin is DecodeKafka that takes no more than room bytes for the decompressed records and
// their headers, or gives ErrKafkaRoom. It puts the events in spare, which must hold only zero ones.
func DecodeKafkaWithin(spare []Event, batch []byte, room int) ([]Event, error) {
	b := KafkaBatch(batch)
	count, err := b.checkHeader()
	if err != nil {
		return nil, err
	}
	records, err := b.Codec().decompress(batch[kafkaRecordsAt:], min(room, MaxKafkaBatchBytes))
	if errors.Is(err, errKafkaBomb) && room < KafkaFullRoom {
		return nil, ErrKafkaRoom
	} else if err != nil {
		return nil, err
	}
	if b.Codec() != KafkaUncompressed {
		room -= len(records)
	}
	if count > len(records)/kafkaMinRecordBytes {
		return nil, fmt.Errorf("%w: %d bytes cannot hold %d records", ErrKafkaInvalid, len(records), count)
	}

	d := kafkaDecoder{fields: kbin.Reader{Src: records}, baseTimestamp: b.int64At(kafkaBaseTimestampAt), left: count, headerRoom: room / HeaderBytes}
	events := slices.Grow(spare[:0], count)[:count]
	previous := new(Event)
	for i := range events {
		if err := d.record(&events[i], previous, i); err != nil {
			return nil, err
		}
		previous = &events[i]
	}
	if len(d.fields.Src) > 0 {
		return nil, fmt.Errorf("%w: bytes follow the last of its %d records", ErrKafkaInvalid, count)
	}
	return events, nil
}

type kafkaDecoder struct {
	fields                  kbin.Reader
	baseTimestamp           int64
	left                    int // records
	headersSeen, headerRoom int
	spareHeaders            []Header
}

// record reads the next record into e. It shares the strings that equal those of previous, which
// mostly leaves a record with no allocation of its own.
func (d *kafkaDecoder) record(e, previous *Event, index int) error {
	f := kbin.Reader{Src: kafkaField(&d.fields)}
	f.Span(1) // attributes, which the format leaves unused
	e.Origin = Kafka
	e.ProducedAt = max(d.baseTimestamp+f.Varlong(), 0)
	offsetDelta := f.Varlong()
	e.Key, e.Body = kafkaField(&f), kafkaField(&f)

	headerCount := f.Varlong()
	if headerCount < 0 || headerCount > int64(len(f.Src)/2) {
		return malformedRecord(index)
	}
	if err := d.makeHeaders(e, int(headerCount)); err != nil {
		return err
	}
	for i := range e.Headers {
		name, value := kafkaField(&f), kafkaField(&f)
		if name == nil {
			return malformedRecord(index)
		}
		h := &e.Headers[i]
		if i < len(previous.Headers) {
			h.Name = previous.Headers[i].Name
		}
		h.Name, h.Value = textLike(name, h.Name), value
		e.ReadKafkaLabel(h, previous)
	}
	if !f.Ok() || len(f.Src) > 0 || offsetDelta != int64(index) {
		return malformedRecord(index)
	}
	d.left--
	return nil
}

// ReadKafkaLabel sets the label that h carries, if any. It shares the string of like's, if that is equal.
func (e *Event) ReadKafkaLabel(h *Header, like *Event) {
	switch h.Name {
	case KafkaTypeHeader:
		e.Type = textLike(h.Value, like.Type)
	case KafkaVersionHeader:
		e.Version = textLike(h.Value, like.Version)
	case KafkaContentTypeHeader:
		e.ContentType = textLike(h.Value, like.ContentType)
	}
}

func malformedRecord(index int) error {
	return fmt.Errorf("%w: record %d is malformed", ErrKafkaInvalid, index)
}

// makeHeaders gives e room for n headers, out of a slab that the next records share.
func (d *kafkaDecoder) makeHeaders(e *Event, n int) error {
	if n == 0 {
		return nil
	}
	if d.headersSeen += n; d.headersSeen > MaxKafkaBatchHeaders {
		return TooLarge("headers in a batch", d.headersSeen, MaxKafkaBatchHeaders)
	}
	if d.headersSeen > d.headerRoom {
		return ErrKafkaRoom
	}
	if n > len(d.spareHeaders) {
		const slab = 1024
		d.spareHeaders = make([]Header, max(n, min(n*min(d.left, slab), slab)))
	}
	e.Headers, d.spareHeaders = d.spareHeaders[:n:n], d.spareHeaders[n:]
	return nil
}

func textLike(b []byte, like string) string {
	if string(b) == like {
		return like
	}
	return string(b)
}

// kafkaField stands in for kbin's VarintBytes, which would take any negative length for null.
func kafkaField(r *kbin.Reader) []byte {
	if n := r.Varlong(); n != -1 {
		return r.Span(int(n))
	}
	return nil
}

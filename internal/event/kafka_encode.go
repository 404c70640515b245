package event

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// KafkaTimestamp is the time that a Kafka consumer sees: the producer's, or else the server's.
func (e *Event) KafkaTimestamp() int64 {
	if e.ProducedAt != 0 {
		return e.ProducedAt
	}
	return e.Time
}

// AppendKafka encodes one or more events, in order of offset, as an uncompressed record batch.
// Type, Version and ContentType become headers, after the event's own.
func AppendKafka(dst []byte, events []*Event, leaderEpoch int32) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, kafkaRecordsAt)...)
	base := events[0].KafkaTimestamp()
	latest := base
	delta := int64(-1)
	for _, e := range events {
		delta = max(delta+1, e.ID.Offset-events[0].ID.Offset)
		latest = max(latest, e.KafkaTimestamp())
		dst = e.appendKafkaRecord(dst, e.KafkaTimestamp()-base, delta)
	}

	b := KafkaBatch(dst[start:])
	b.Place(events[0].ID.Offset, leaderEpoch)
	b[kafkaMagicAt] = kafkaMagic
	binary.BigEndian.PutUint32(b[kafkaLengthAt:], uint32(len(b)-kafkaLeaderEpochAt))
	binary.BigEndian.PutUint32(b[kafkaLastDeltaAt:], uint32(delta))
	binary.BigEndian.PutUint64(b[kafkaBaseTimestampAt:], uint64(base))
	binary.BigEndian.PutUint64(b[kafkaMaxTimestampAt:], uint64(latest))
	for at := kafkaProducerIDAt; at < kafkaCountAt; at++ {
		b[at] = 0xff // a producer id, epoch and sequence of -1
	}
	binary.BigEndian.PutUint32(b[kafkaCountAt:], uint32(len(events)))
	b.setChecksum()
	return dst
}

// KafkaHeaders are the headers that a Kafka consumer sees. They may be the event's own slice.
func (e *Event) KafkaHeaders() []Header {
	headers := slices.Clip(e.Headers)
	for _, l := range e.appendKafkaLabels(nil) {
		headers = append(headers, Header{Name: l.header, Value: []byte(l.value)})
	}
	return headers
}

type kafkaLabel struct{ header, value string }

// appendKafkaLabels appends the labels that the event's own headers do not already give.
func (e *Event) appendKafkaLabels(labels []kafkaLabel) []kafkaLabel {
	for _, l := range [...]kafkaLabel{{KafkaTypeHeader, e.Type}, {KafkaVersionHeader, e.Version}, {KafkaContentTypeHeader, e.ContentType}} {
		if l.value == "" {
			continue
		}
		if given, _ := e.Header(l.header); string(given) != l.value {
			labels = append(labels, l)
		}
	}
	return labels
}

func (e *Event) appendKafkaRecord(dst []byte, timestampDelta, offsetDelta int64) []byte {
	labels := e.appendKafkaLabels(make([]kafkaLabel, 0, 3))
	headerCount := int64(len(e.Headers) + len(labels))

	size := 1 + kbin.VarlongLen(timestampDelta) + kbin.VarlongLen(offsetDelta) +
		kafkaFieldSize(e.Key) + kafkaFieldSize(e.Body) + kbin.VarlongLen(headerCount)
	for i := range e.Headers {
		size += kafkaFieldSize(e.Headers[i].Name) + kafkaFieldSize(e.Headers[i].Value)
	}
	for _, l := range labels {
		size += kafkaFieldSize(l.header) + kafkaFieldSize(l.value)
	}

	dst = append(kbin.AppendVarlong(dst, int64(size)), 0)
	dst = kbin.AppendVarlong(kbin.AppendVarlong(dst, timestampDelta), offsetDelta)
	dst = kbin.AppendVarintBytes(kbin.AppendVarintBytes(dst, e.Key), e.Body)
	dst = kbin.AppendVarlong(dst, headerCount)
	for i := range e.Headers {
		dst = kbin.AppendVarintBytes(kbin.AppendVarintString(dst, e.Headers[i].Name), e.Headers[i].Value)
	}
	for _, l := range labels {
		dst = kbin.AppendVarintString(kbin.AppendVarintString(dst, l.header), l.value)
	}
	return dst
}

// kafkaFieldSize holds for null too, whose length of -1 takes one byte as zero does.
func kafkaFieldSize[T string | []byte](v T) int { return kbin.VarlongLen(int64(len(v))) + len(v) }

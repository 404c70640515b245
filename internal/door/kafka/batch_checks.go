package kafka

import (
	"math"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

// The topic configs that limit a producer's records.
const (
	timestampBeforeMaxMs = "message.timestamp.before.max.ms"
	timestampAfterMaxMs  = "message.timestamp.after.max.ms"
	maxDecompressedSize  = "max.decompressed.message.bytes"
)

// validForRecords checks the value of a config that bears on a producer's records.
func validForRecords(name, value string, number int64) bool {
	switch name {
	case timestampType:
		return value == logAppendTime || strings.EqualFold(value, createTime)
	case timestampBeforeMaxMs, timestampAfterMaxMs:
		return number >= 0
	case maxDecompressedSize:
		return number > 0
	}
	return true
}

// checkFraming keeps a batch that is cut short from counting as corrupt, which its producer would retry.
func checkFraming(batch []byte) error {
	in := kbin.Reader{Src: batch}
	in.Int64() // the base offset
	if length := in.Int32(); !in.Ok() || int(length) > len(in.Src) {
		return refuse(kerr.InvalidRecord, "%d bytes of records hold no whole batch", len(batch))
	}
	return nil
}

// checkRecords refuses a batch if one of its records is past a limit that the topic was given.
func (r *request) checkRecords(t *catalog.Topic, batch event.KafkaBatch, events []event.Event) error {
	if len(t.Notes) == 0 {
		return nil
	}
	if limit := limitOf(t, maxDecompressedSize); limit != math.MaxInt64 && batch.Codec() != event.KafkaUncompressed {
		for i := range events {
			if size := events[i].Size(); int64(size) > limit {
				return refuse(kerr.InvalidRecord, "record %d has %d bytes, and %s is %d", i, size, maxDecompressedSize, limit)
			}
		}
	}
	before, after := limitOf(t, timestampBeforeMaxMs), limitOf(t, timestampAfterMaxMs)
	if t.AppendTime || min(before, after) == math.MaxInt64 {
		return nil
	}
	now := r.ns.Now().UnixMilli()
	for i := range events {
		switch at := events[i].ProducedAt; {
		case at == 0: // It has none.
		case now-at > before:
			return refuse(kerr.InvalidTimestamp, "record %d is %d ms older than the server's time, and %s is %d", i, now-at, timestampBeforeMaxMs, before)
		case at-now > after:
			return refuse(kerr.InvalidTimestamp, "record %d is %d ms ahead of the server's time, and %s is %d", i, at-now, timestampAfterMaxMs, after)
		}
	}
	return nil
}

func limitOf(t *catalog.Topic, config string) int64 {
	if value, set := t.Notes[configNote+config]; set {
		if limit, err := strconv.ParseInt(value, 10, 64); err == nil {
			return limit
		}
	}
	return math.MaxInt64
}

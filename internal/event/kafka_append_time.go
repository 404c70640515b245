package event

import "encoding/binary"

// With this flag a batch's highest timestamp is the broker's, and stands for that of every record.
const kafkaAppendTimeFlag = 1 << 3

// AppendTime returns the time that a broker gave all the records, if one did.
func (b KafkaBatch) AppendTime() (unixMilli int64, set bool) {
	return b.int64At(kafkaMaxTimestampAt), b.flags()&kafkaAppendTimeFlag != 0
}

// SetAppendTime gives all the records one time, without decoding them.
func (b KafkaBatch) SetAppendTime(unixMilli int64) {
	b[kafkaAttributesAt+1] |= kafkaAppendTimeFlag
	binary.BigEndian.PutUint64(b[kafkaMaxTimestampAt:], uint64(unixMilli))
	b.setChecksum()
}

// applyAppendTime gives the events that were decoded from the batch its append time, if it has one.
// It is only for a stored batch, because a producer may not claim one.
func (b KafkaBatch) applyAppendTime(events []Event) {
	if at, set := b.AppendTime(); set {
		for i := range events {
			events[i].ProducedAt = max(at, 0)
		}
	}
}

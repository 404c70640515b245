package txn

import "waybill/internal/event"

// Limits on the offsets of one transaction, which commit in one hold of the lock.
const (
	MaxOffsets     = 1 << 14
	MaxOffsetBytes = 4 << 20
)

// Offset is a position that a group takes if the transaction commits.
type Offset struct {
	Group, Topic string
	// TopicUID tells the topic from a later one of its name.
	TopicUID    [16]byte
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	// At is when it was sent. It does not replace a position that was sent later.
	At int64
}

// OffsetBytes is about the memory that offsets take.
func OffsetBytes(offsets []Offset) (bytes int) {
	const structBytes = 96
	for i := range offsets {
		bytes += structBytes + len(offsets[i].Group) + len(offsets[i].Topic) + len(offsets[i].Metadata)
	}
	return bytes
}

// MergeOffsets returns a new list with the last offset that the two give for each group and partition.
func MergeOffsets(earlier, later []Offset) ([]Offset, error) {
	type place struct {
		group, topic string
		partition    int32
	}
	merged := make([]Offset, 0, max(len(earlier), len(later)))
	index := make(map[place]int, cap(merged))
	for _, list := range [][]Offset{earlier, later} {
		for _, o := range list {
			at := place{o.Group, o.Topic, o.Partition}
			if i, known := index[at]; known {
				merged[i] = o
			} else {
				index[at], merged = len(merged), append(merged, o)
			}
		}
	}
	if len(merged) > MaxOffsets {
		return nil, event.TooLarge("offsets in a transaction", len(merged), MaxOffsets)
	}
	if bytes := OffsetBytes(merged); bytes > MaxOffsetBytes {
		return nil, event.TooLarge("bytes of offsets in a transaction", bytes, MaxOffsetBytes)
	}
	return merged, nil
}

package group

import (
	"bytes"
	"cmp"
	"encoding/json"
	"iter"
	"slices"
)

// Partition goes by its topic's id, so that those of a topic made again under an old name are new ones.
type Partition struct {
	Topic TopicID
	Index int32
}

func (p Partition) compare(other Partition) int {
	return cmp.Or(bytes.Compare(p.Topic[:], other.Topic[:]), cmp.Compare(p.Index, other.Index))
}

// NamedPartition is a partition as offsets have it.
type NamedPartition struct {
	Topic string
	Index int32
}

// Assignment is a sorted set of partitions. It is never changed in place.
type Assignment []Partition

// NewAssignment takes over partitions, which may be in any order and have repeats.
func NewAssignment(partitions []Partition) Assignment {
	slices.SortFunc(partitions, Partition.compare)
	return slices.Compact(partitions)
}

func (a Assignment) find(p Partition) (at int, found bool) {
	return slices.BinarySearchFunc(a, p, Partition.compare)
}

func (a Assignment) has(p Partition) bool {
	_, found := a.find(p)
	return found
}

func (a Assignment) only(keep func(Partition) bool) (kept Assignment) {
	for _, p := range a {
		if keep(p) {
			kept = append(kept, p)
		}
	}
	return kept
}

func (a Assignment) without(others Assignment) Assignment {
	if len(others) == 0 {
		return a
	}
	return a.only(func(p Partition) bool { return !others.has(p) })
}

// ByTopic yields each topic with the numbers of its partitions.
func (a Assignment) ByTopic() iter.Seq2[TopicID, []int32] {
	return func(yield func(TopicID, []int32) bool) {
		var indexes []int32
		for i, p := range a {
			if indexes = append(indexes, p.Index); i+1 < len(a) && a[i+1].Topic == p.Topic {
				continue
			}
			if !yield(p.Topic, indexes) {
				return
			}
			indexes = nil
		}
	}
}

// MarshalJSON names each topic once.
func (a Assignment) MarshalJSON() ([]byte, error) {
	topics := map[TopicID][]int32{}
	for topic, indexes := range a.ByTopic() {
		topics[topic] = indexes
	}
	return json.Marshal(topics)
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (a *Assignment) UnmarshalJSON(encoded []byte) error {
	var topics map[TopicID][]int32
	err := json.Unmarshal(encoded, &topics)
	var partitions []Partition
	for topic, indexes := range topics {
		for _, index := range indexes {
			partitions = append(partitions, Partition{topic, index})
		}
	}
	*a = NewAssignment(partitions)
	return err
}

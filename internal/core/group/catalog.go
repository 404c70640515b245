package group

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// TopicID is a topic's for as long as it exists.
type TopicID [16]byte

// MarshalText lets an id be a key in JSON.
func (id TopicID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (id *TopicID) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(id)) {
		return fmt.Errorf("%q is no topic id", text)
	}
	_, err := hex.Decode(id[:], text)
	return err
}

// Topic is what a group needs to know of one.
type Topic struct {
	ID         TopicID
	Name       string
	Partitions int32
}

// Catalog is the topics that existed at one moment. It never changes, so groups share it, and one
// that is given the same Catalog again has nothing to look at.
type Catalog struct {
	// topics is in order of name. The maps hold places in it.
	topics []Topic
	byName map[string]int
	byID   map[TopicID]int
}

// NewCatalog takes over topics.
func NewCatalog(topics []Topic) *Catalog {
	slices.SortFunc(topics, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	c := &Catalog{topics: topics, byName: make(map[string]int, len(topics)), byID: make(map[TopicID]int, len(topics))}
	for i, t := range topics {
		c.byName[t.Name], c.byID[t.ID] = i, i
	}
	return c
}

// Name is empty for a topic that has been deleted.
func (c *Catalog) Name(id TopicID) string {
	if i, ok := c.byID[id]; ok {
		return c.topics[i].Name
	}
	return ""
}

func (c *Catalog) partition(named NamedPartition) (p Partition, exists bool) {
	i, ok := c.byName[named.Topic]
	if !ok || named.Index < 0 || named.Index >= c.topics[i].Partitions {
		return Partition{}, false
	}
	return Partition{c.topics[i].ID, named.Index}, true
}

// named leaves out the topics that have been deleted. It is never nil.
func (c *Catalog) named(a Assignment) map[string][]int32 {
	named := map[string][]int32{}
	for id, indexes := range a.ByTopic() {
		if name := c.Name(id); name != "" {
			named[name] = indexes
		}
	}
	return named
}

// identified leaves out the partitions that do not exist.
func (c *Catalog) identified(named map[string][]int32) Assignment {
	var partitions []Partition
	for topic, indexes := range named {
		for _, index := range indexes {
			if p, exists := c.partition(NamedPartition{topic, index}); exists {
				partitions = append(partitions, p)
			}
		}
	}
	return NewAssignment(partitions)
}

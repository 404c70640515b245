package groups

import (
	"sync"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/core/group"
)

// Topics that change all the time are listed again only after a rest of this long for each: a second for 100,000.
const restPerTopic = 10 * time.Microsecond

// topicListing is the one Catalog that all a namespace's consumer groups share.
type topicListing struct {
	mu      sync.Mutex
	catalog *group.Catalog
	version catalog.TopicsVersion
	// restsUntil is by the machine's clock, because it rations work.
	restsUntil time.Time
}

// Catalog returns the topics that exist. It returns the same one until they change.
func (gs *Groups) Catalog() (*group.Catalog, error) {
	l := &gs.listing
	l.mu.Lock()
	defer l.mu.Unlock()
	version, err := gs.topics.Version()
	if err != nil {
		return nil, err
	}
	if version == l.version || time.Now().Before(l.restsUntil) {
		return l.catalog, nil
	}
	listed, err := gs.topics.List()
	if err != nil {
		return nil, err
	}
	topics := make([]group.Topic, len(listed))
	for i, t := range listed {
		topics[i] = group.Topic{ID: t.UID, Name: t.Name, Partitions: int32(t.Partitions)}
	}
	l.catalog, l.version, l.restsUntil = group.NewCatalog(topics), version, time.Now().Add(time.Duration(len(topics))*restPerTopic)
	return l.catalog, nil
}

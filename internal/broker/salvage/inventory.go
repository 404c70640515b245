package salvage

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/damage"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
)

// inventory is what the copied rows say of the settings and counters that they need.
type inventory struct {
	hasCounters bool
	highest     commit.Counters
	// These are by id. partitions has the least number that each topic must have.
	hasSettings, hasRecords, hasBindings map[uint32]bool
	partitions                           map[uint32]int
}

func newInventory() *inventory {
	return &inventory{hasSettings: map[uint32]bool{}, hasRecords: map[uint32]bool{}, hasBindings: map[uint32]bool{}, partitions: map[uint32]int{}}
}

// add returns false for a chunk that fails its checksum.
func (n *inventory) add(row store.Row) (sound bool) {
	key := rows.Key(row.Key)
	switch kind := rows.Kind(key[0]); kind {
	case rows.Meta:
		n.hasCounters = true
	case rows.Topic, rows.Subscription:
		n.hasSettings[key.Owner()] = true
	case rows.Binding:
		n.hasBindings[key.Owner()] = true
	case rows.Partition, rows.Epochs, rows.Chunk, rows.ChunkEntry, rows.Pin, rows.Producer, rows.OpenTransaction, rows.Abort:
		n.addEvent(event.ID{Topic: key.Owner(), Partition: key.Partition()})
		switch kind {
		case rows.Producer:
			n.highest.ProducerID = max(n.highest.ProducerID, int64(key.Last64()))
		case rows.Chunk:
			chunk, err := event.DecodeChunk(row.Value)
			if err != nil {
				return false
			}
			n.highest.NextSeq = max(n.highest.NextSeq, chunk.Batches[len(chunk.Batches)-1].First.Seq)
		}
	case rows.Page:
		n.hasRecords[key.Owner()] = true
		page, err := ledger.DecodePage(key.Last64(), row.Value)
		for i := 0; i < len(page.Records) && err == nil; i++ {
			r := page.Records[i]
			if n.highest.NextSeq = max(n.highest.NextSeq, r.Event.Seq); !r.Settled() {
				n.addEvent(r.Event)
			}
		}
	case rows.Header, rows.Cursor, rows.OpenMarker, rows.DeadMarker, rows.LaneEntry, rows.LaneHead, rows.Correction, rows.Uncommitted, rows.KeySources:
		n.hasRecords[key.Owner()] = true
	}
	return true
}

func (n *inventory) addEvent(id event.ID) {
	n.partitions[id.Topic] = max(n.partitions[id.Topic], int(id.Partition)+1)
}

// leastCounters leaves a wide margin if the counters are lost, since the highest numbers may be lost with them.
func (n *inventory) leastCounters() commit.Counters {
	if n.hasCounters {
		return commit.Counters{}
	}
	var id uint32
	for known := range n.hasSettings {
		id = max(id, known)
	}
	return commit.Counters{NextSeq: n.highest.NextSeq + 1<<32, NextID: id + 1<<16, ProducerID: n.highest.ProducerID + 1<<20}
}

// replaceSettings gives a name and default settings to each topic and subscription that has rows and has lost its own.
func (n *inventory) replaceSettings(batch *store.Batch) (lost []damage.Loss) {
	replace := func(kind rows.Kind, id uint32, settings any) {
		row, _ := json.Marshal(settings) // the defaults always encode
		batch.Set(kind.Of(id), row)
		n.hasSettings[id] = true
	}
	const detail = "The name and settings of a %s are lost. It is now called %s, and has the default settings%s."
	for _, id := range slices.Sorted(maps.Keys(n.hasRecords)) {
		if s := catalog.NewSubscription(fmt.Sprint("salvaged-", id)); !n.hasSettings[id] {
			s.ID, s.CreatedAt, s.UpdatedAt = id, time.Now(), time.Now()
			replace(rows.Subscription, id, s)
			lost = append(lost, damage.Loss{Subscription: s.Name, Detail: fmt.Sprintf(detail, "subscription", s.Name, "")})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(n.partitions)) {
		if t := catalog.NewTopic(fmt.Sprint("salvaged-", id)); !n.hasSettings[id] {
			_, _ = rand.Read(t.UID[:]) // never fails
			t.CreatedAt, t.Partitions, t.Retention.Age = time.Now(), n.partitions[id], catalog.Forever
			replace(rows.Topic, id, t)
			lost = append(lost, damage.Loss{Topic: t.Name, Detail: fmt.Sprintf(detail, "topic", t.Name, " but for a retention of forever")})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(n.hasBindings)) {
		if !n.hasSettings[id] {
			batch.DeleteRange(rows.Binding.Of(id), rows.Binding.Of(id).End())
			lost = append(lost, damage.Loss{Detail: fmt.Sprintf("The topic or subscription with id %d is lost. It held no events or records.", id)})
		}
	}
	return lost
}

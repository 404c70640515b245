package catalog

import (
	"context"
	"encoding/json"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/rows"
	"waybill/internal/core/route"
	"waybill/internal/event"
	"waybill/internal/event/pack"
	"waybill/internal/store"
)

func encodeBinding(b *route.Binding) ([]byte, error) {
	if len(b.Pattern) > event.MaxLabelBytes {
		return nil, event.TooLarge("pattern bytes", len(b.Pattern), event.MaxLabelBytes)
	}
	return encodeSettings(b)
}

func (b *binding) key() rows.Key { return rows.Binding.Of(b.slot.Group).Add64(b.slot.Order) }

// row has the source's id, because a deleted topic's name can be taken again before its bindings are cleared away.
func (b *binding) row(encoded []byte) []byte {
	return pack.Bytes(pack.Uint(make([]byte, 0, len(encoded)+10), b.source.ID), encoded)
}

// loadBindings takes every stored topic and subscription, by id.
func (c *Catalog) loadBindings(ctx context.Context, targets map[uint32]Target) error {
	for _, to := range targets {
		c.loadFormat1Bindings(to)
	}
	forgotten := &TopicEntry{storedTopic: storedTopic{Topic{Routing: route.Fanout}, true}}
	return c.commits.Store.Decode(ctx, rows.Binding, func(k rows.Key, value []byte) error {
		to, known := targets[k.Owner()]
		if !known {
			return rows.ErrOrphan
		}
		r := pack.NewReader(value)
		source, encoded := targets[uint32(r.Uint())].Topic, r.Bytes()
		if source == nil {
			source = forgotten
		}
		if source.Deleted {
			source.deletedIn.Store(c.revision)
			c.deadSources[source] = struct{}{}
		}
		b := &binding{source: source, target: to, slot: route.Slot{Group: to.id(), Order: k.Last64()}, bytes: len(encoded)}
		if err := json.Unmarshal(encoded, &b.Binding); err != nil {
			return err
		}
		b.filter = storedFilter(&b.Binding)
		c.attach(b)
		to.bindings().add(b)
		return nil
	})
}

// loadFormat1Bindings takes a target's bindings out of its settings, where format 1 stored them.
func (c *Catalog) loadFormat1Bindings(to Target) {
	var listed []route.Binding
	if s := to.Subscription; s != nil {
		listed, s.Bindings = s.Bindings, nil
	} else {
		listed, to.Topic.Bindings = to.Topic.Bindings, nil
	}
	if len(listed) > 0 {
		c.unmoved = append(c.unmoved, to)
	}
	set := to.bindings()
	for _, stored := range listed {
		if source := c.topics[stored.Topic]; source != nil {
			encoded, _ := json.Marshal(stored) // it was decoded from JSON
			b := &binding{Binding: stored, source: source, target: to, slot: route.Slot{Group: to.id(), Order: set.nextOrder()}, bytes: len(encoded)}
			c.attach(b)
			set.add(b)
		}
	}
}

// MoveBindings gives the bindings of format 1 their own rows. It writes straight to the store, so it
// must run after Load and before the first commit. A target moves within one commit, and so a crash
// leaves each in one form or the other.
func (c *Catalog) MoveBindings(ctx context.Context, s store.Store) error {
	var batch store.Batch
	bytes := 0
	for i, to := range c.unmoved {
		key, settings := to.row()
		batch.Set(key, settings)
		for _, b := range to.bindings().list {
			encoded, _ := json.Marshal(b.Binding)
			batch.Set(b.key(), b.row(encoded))
		}
		if bytes += len(settings) + to.bindings().bytes; bytes < commit.MaxBytes/4 && i+1 < len(c.unmoved) {
			continue
		}
		if err := s.Commit(ctx, &batch); err != nil {
			return rows.StoreError(err)
		}
		c.commits.Logger.Info("moved bindings to format 2", "topics_and_subscriptions", i+1, "of", len(c.unmoved))
		batch, bytes = store.Batch{}, 0
	}
	c.unmoved = nil
	return nil
}

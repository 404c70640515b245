// Package catalog holds a namespace's topics, subscriptions and bindings: their settings, what
// makes those valid, and where the bindings send an event.
package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/rows"
)

// Catalog is the settings of one load of a namespace. Its methods need the namespace's lock held.
type Catalog struct {
	// OnTopic is told of each topic, hidden ones too, that is loaded, made, changed or deleted.
	OnTopic func(*TopicEntry)

	commits       *commit.Pipeline
	reserved      []string
	topics        map[string]*TopicEntry
	topicsByUID   map[[16]byte]*TopicEntry
	subscriptions map[string]*SubscriptionEntry

	// visit numbers the events routed. A topic or subscription marked with it has been reached
	// already, which both ends loops and makes several matching bindings one delivery.
	visit   uint64
	matches []Target
}

// New returns an empty catalog. The reserved topics take only the server's own events.
func New(commits *commit.Pipeline, reserved []string) *Catalog {
	return &Catalog{
		commits: commits, reserved: reserved,
		topics: map[string]*TopicEntry{}, topicsByUID: map[[16]byte]*TopicEntry{}, subscriptions: map[string]*SubscriptionEntry{},
	}
}

// Load reads the stored settings, and returns the subscriptions, with those that are deleted but not yet cleared away.
func (c *Catalog) Load(ctx context.Context) (all []*SubscriptionEntry, _ error) {
	err := c.commits.Store.Decode(ctx, rows.Topic, func(k rows.Key, value []byte) error {
		t := &TopicEntry{ID: k.Owner()}
		err := json.Unmarshal(value, &t.storedTopic)
		c.addTopic(t)
		return err
	})
	err = cmp.Or(err, c.commits.Store.Decode(ctx, rows.Subscription, func(_ rows.Key, value []byte) error {
		var stored storedSubscription
		err := json.Unmarshal(value, &stored)
		stored.upgrade()
		all = append(all, c.addSubscription(stored))
		return err
	}))
	for _, t := range c.topics {
		c.bind(Target{Topic: t}, nil, t.Bindings)
	}
	for _, s := range all {
		c.bind(Target{Subscription: s}, nil, s.Bindings)
	}
	return all, err
}

// Count returns the numbers of topics and subscriptions.
func (c *Catalog) Count() (topics, subscriptions int) { return len(c.topics), len(c.subscriptions) }

func (c *Catalog) newID() uint32 {
	c.commits.NextID++
	return c.commits.NextID - 1
}

// save cannot fail, because these settings have been encoded before.
func (c *Catalog) save(k rows.Key, stored any) {
	row, _ := json.Marshal(stored)
	c.commits.Set(k, row)
	c.commits.Open().Announce = true
}

// encodesAs reports whether settings that have been encoded before give that row.
func encodesAs(stored any, row []byte) bool {
	was, _ := json.Marshal(stored)
	return bytes.Equal(was, row)
}

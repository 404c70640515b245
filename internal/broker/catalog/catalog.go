// Package catalog holds a namespace's topics, subscriptions and bindings: their settings, what
// makes those valid, and where the bindings send an event.
package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"sync"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
)

// Catalog is the settings of one load of a namespace. Its methods need the namespace's lock held, unless they
// say that they take it. The settings in its entries have no Bindings: a Snapshot gives those.
type Catalog struct {
	// OnTopic is told of each topic, hidden ones too, that is loaded, made, changed or deleted.
	OnTopic func(*TopicEntry)
	// These may refuse a new topic or subscription.
	MayAddTopic        func(name string) error
	MayAddSubscription func() error

	commits       *commit.Pipeline
	reserved      []string
	topics        map[string]*TopicEntry
	topicsByUID   map[[16]byte]*TopicEntry
	subscriptions map[string]*SubscriptionEntry
	// These spare a walk over all the topics, or all the subscriptions.
	withAlternate map[*TopicEntry]struct{}
	pushed        map[*SubscriptionEntry]struct{}

	// editing admits one put, bind or unbind at a time. It is taken before the namespace's lock.
	editing sync.Mutex
	// revision rises when a binding is detached or a topic deleted. topicDeletedIn is that of the last deletion.
	revision, topicDeletedIn uint64
	// topicChanges counts the topics loaded, made, changed and deleted.
	topicChanges uint64
	// deadSources holds the deleted topics to which bindings may still be attached.
	deadSources map[*TopicEntry]struct{}
	// unmoved holds the targets whose bindings are stored as format 1 had them.
	unmoved []Target

	// visit numbers the events routed. A topic or subscription marked with it has been reached
	// already, which both ends loops and makes several matching bindings one delivery.
	visit   uint64
	matches []edge
	// filters counts the attached bindings that have one.
	filters int
}

// New returns an empty catalog. The reserved topics take only the server's own events.
func New(commits *commit.Pipeline, reserved []string) *Catalog {
	return &Catalog{
		MayAddTopic: func(string) error { return nil }, MayAddSubscription: func() error { return nil },
		commits: commits, reserved: reserved, revision: 1,
		withAlternate: map[*TopicEntry]struct{}{}, pushed: map[*SubscriptionEntry]struct{}{}, deadSources: map[*TopicEntry]struct{}{},
		topics: map[string]*TopicEntry{}, topicsByUID: map[[16]byte]*TopicEntry{}, subscriptions: map[string]*SubscriptionEntry{},
	}
}

// Load reads the stored settings, and returns the subscriptions, with those that are deleted but not yet cleared away.
func (c *Catalog) Load(ctx context.Context) (all []*SubscriptionEntry, _ error) {
	targets := map[uint32]Target{}
	err := c.commits.Store.Decode(ctx, rows.Topic, func(k rows.Key, value []byte) error {
		t := &TopicEntry{ID: k.Owner()}
		if err := json.Unmarshal(value, &t.storedTopic); err != nil {
			return err
		} else if t.Partitions < 1 || t.Partitions > MaxPartitions {
			return errs.Invalid("it has %d partitions", t.Partitions)
		}
		t.upgrade()
		c.applyTopic(t)
		targets[t.ID] = Target{Topic: t}
		return nil
	})
	err = cmp.Or(err, c.commits.Store.Decode(ctx, rows.Subscription, func(_ rows.Key, value []byte) error {
		var stored storedSubscription
		err := json.Unmarshal(value, &stored)
		stored.upgrade()
		s := c.addSubscription(stored)
		all, targets[s.ID] = append(all, s), Target{Subscription: s}
		return err
	}))
	if err != nil {
		return nil, err
	}
	return all, c.loadBindings(ctx, targets)
}

// Count returns the numbers of topics and subscriptions.
func (c *Catalog) Count() (topics, subscriptions int) { return len(c.topics), len(c.subscriptions) }

func (c *Catalog) newID() uint32 {
	c.commits.NextID++
	return c.commits.NextID - 1
}

func (c *Catalog) save(t Target) {
	c.commits.Set(t.row())
	c.commits.Open().Announce = true
}

// encodesAs reports whether the target's settings give that row.
func (t Target) encodesAs(row []byte) bool {
	_, was := t.row()
	return bytes.Equal(was, row)
}

func setMember[T comparable](set map[T]struct{}, item T, member bool) {
	if member {
		set[item] = struct{}{}
	} else {
		delete(set, item)
	}
}

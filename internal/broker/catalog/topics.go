package catalog

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

type storedTopic struct {
	Topic
	// A deleted topic has given up its name, and stays until no record needs its events.
	Deleted bool `json:"deleted,omitempty"`
}

// TopicEntry is a topic in a catalog. Only ID and InboxOf may be read without the lock.
type TopicEntry struct {
	storedTopic
	ID uint32
	// InboxOf is set on a subscription's hidden topic, which has no name and no row of its own.
	InboxOf *SubscriptionEntry

	// bindings lead to this topic from others.
	bindings bindingSet
	// bound holds the bindings to this topic, targets counts them by their target's id, and table routes by them.
	bound   map[*binding]struct{}
	targets map[uint32]int
	table   *route.Table[edge]
	// deletedIn is the catalog's revision at which the topic was deleted, or zero.
	deletedIn atomic.Uint64
	visit     uint64

	filterFailures failureCounts
}

// Topics is a namespace's topics, for callers that do not hold its lock.
type Topics struct{ Current func() *Catalog }

// Put creates or changes a topic. edit gets the current settings, or NewTopic(name) if there is none.
// Other puts wait for it, so it must not block or call the namespace. It runs again if something that
// it saw is deleted meanwhile. Its error comes back unchanged and nothing is done. An edit that changes
// nothing writes nothing.
func (ts Topics) Put(ctx context.Context, name string, edit func(t *Topic, exists bool) error) (Topic, error) {
	return ts.put(ctx, name, edit, false)
}

// PutSettings is Put without the bindings, which stay as they are and so cost nothing.
func (ts Topics) PutSettings(ctx context.Context, name string, edit func(t *Topic, exists bool) error) (Topic, error) {
	return ts.put(ctx, name, edit, true)
}

func (ts Topics) put(ctx context.Context, name string, edit func(t *Topic, exists bool) error, keepBindings bool) (_ Topic, err error) {
	if err := ValidateName("topic", name); err != nil {
		return Topic{}, err
	}
	c := ts.Current()
	var t *TopicEntry
	var was, settings Topic
	bindings, err := c.Edit(ctx, Edit{
		KeepBindings: keepBindings,
		Read: func() Target {
			if t, was = c.topics[name], NewTopic(name); t != nil {
				was = t.Topic
			}
			return Target{Topic: t}
		},
		Change: func(bindings []route.Binding) ([]route.Binding, error) {
			was.Bindings = bindings
			settings = was
			settings.Notes = maps.Clone(was.Notes)
			if err := edit(&settings, t != nil); err != nil {
				return nil, err
			}
			settings.Name, settings.UID, settings.CreatedAt = name, was.UID, was.CreatedAt
			bindings, settings.Bindings = settings.Bindings, nil
			return bindings, settings.Preflight(was, t != nil)
		},
		Apply: func(bindings *Rebinding) error { return c.putTopic(t, &settings, bindings) },
	})
	if err != nil {
		return Topic{}, err
	}
	settings.Bindings = bindings
	return settings, nil
}

func (c *Catalog) putTopic(t *TopicEntry, settings *Topic, bindings *Rebinding) error {
	exists := t != nil
	if !exists {
		_, _ = crand.Read(settings.UID[:]) // never fails
		settings.CreatedAt = commit.TimeOf(c.commits.Now)
		t = &TopicEntry{storedTopic: storedTopic{Topic: *settings}}
	}
	row, err := encodeSettings(storedTopic{Topic: *settings})
	if err == nil {
		err = c.checkRebinding(bindings, &t.bindings, len(row), t)
	}
	switch {
	case err != nil:
		return err
	case exists && !bindings.changes() && Target{Topic: t}.encodesAs(row):
		return nil
	case exists:
		t.Topic = *settings
	case len(c.topics) >= MaxTopics:
		return event.TooLarge("topics", len(c.topics)+1, MaxTopics)
	default:
		if err := c.MayAddTopic(settings.Name); err != nil {
			return err
		}
		t.ID = c.newID()
	}
	c.applyTopic(t)
	c.save(Target{Topic: t})
	c.rebind(Target{Topic: t}, bindings)
	return nil
}

func (c *Catalog) applyTopic(t *TopicEntry) {
	c.topicChanges++
	if !t.Deleted {
		c.topics[t.Name], c.topicsByUID[t.UID] = t, t
	}
	setMember(c.withAlternate, t, !t.Deleted && t.Alternate != "")
	c.OnTopic(t)
}

// ChangeBinding adds or removes one of the bindings that lead to a topic, and reports whether it did.
func (ts Topics) ChangeBinding(ctx context.Context, name string, change BindingChange) (bool, error) {
	c := ts.Current()
	return c.ChangeBinding(ctx, change, func() (Target, error) {
		t, err := c.Topic(name)
		return Target{Topic: t}, err
	})
}

// DeleteTopic removes a topic and the bindings to it, and takes the lock. Unsettled deliveries keep their events.
// With ifUnused it gives ErrInUse while anything is bound to the topic. allow can refuse it, in the same hold.
func (c *Catalog) DeleteTopic(ctx context.Context, name string, ifUnused bool, allow func(*TopicEntry) error) error {
	stored, err := c.commits.Begin(func() error {
		t, err := c.Topic(name)
		if err != nil {
			return err
		}
		if err := allow(t); err != nil {
			return err
		}
		if ifUnused && len(t.bound) > 0 {
			return errs.ErrInUse
		}
		c.deleteTopic(t)
		return nil
	})
	if err != nil {
		return err
	}
	// Until they are cleared away they count against their targets' limits. If this fails, the next load does it.
	_ = c.RemoveDeadBindings()
	return stored.Wait(ctx)
}

func (c *Catalog) deleteTopic(t *TopicEntry) {
	delete(c.topics, t.Name)
	delete(c.topicsByUID, t.UID)
	c.revision++
	c.topicDeletedIn = c.revision
	t.deletedIn.Store(c.revision)
	t.Deleted, t.Retention = true, Retention{}
	c.applyTopic(t)
	c.save(Target{Topic: t})
	setMember(c.deadSources, t, len(t.bound) > 0)
	c.unbindAll(Target{Topic: t})
}

// DeleteTransientTopics is for start-up.
func (c *Catalog) DeleteTransientTopics() {
	for _, t := range c.topics {
		if t.Transient {
			c.deleteTopic(t)
		}
	}
}

// ForgetTopic removes the row of a deleted topic whose log is empty.
func (c *Catalog) ForgetTopic(t *TopicEntry) { c.commits.Set(rows.Topic.Of(t.ID), nil) }

// Topic finds a topic, or gives ErrNotFound.
func (c *Catalog) Topic(name string) (*TopicEntry, error) {
	if t := c.topics[name]; t != nil {
		return t, nil
	}
	return nil, errs.NotFound("topic", name)
}

// Get returns a topic's settings and bindings.
func (ts Topics) Get(name string) (Topic, error) {
	c := ts.Current()
	var bindings Snapshot
	settings, err := commit.View(c.commits, func() (Topic, error) {
		t, err := c.Topic(name)
		if err != nil {
			return Topic{}, err
		}
		bindings = c.Snapshot(Target{Topic: t})
		return t.Topic, nil
	})
	settings.Bindings = bindings.Bindings()
	return settings, err
}

// Settings is Get without the bindings, which take time to list.
func (ts Topics) Settings(name string) (Topic, error) {
	c := ts.Current()
	return commit.View(c.commits, func() (Topic, error) {
		t, err := c.Topic(name)
		if err != nil {
			return Topic{}, err
		}
		return t.Topic, nil
	})
}

// ByUID is Settings by UID.
func (ts Topics) ByUID(uid [16]byte) (Topic, error) {
	c := ts.Current()
	return commit.View(c.commits, func() (Topic, error) {
		if t := c.topicsByUID[uid]; t != nil {
			return t.Topic, nil
		}
		return Topic{}, errs.ErrNotFound
	})
}

// List lists the topics by name, without hidden ones. It lets go of the lock between slices of them.
func (ts Topics) List() ([]Topic, error) {
	c := ts.Current()
	entries, err := commit.View(c.commits, func() ([]*TopicEntry, error) {
		return slices.AppendSeq(make([]*TopicEntry, 0, len(c.topics)), maps.Values(c.topics)), nil
	})
	topics, bindings := make([]Topic, 0, len(entries)), make([]Snapshot, 0, len(entries))
	for slice := range slices.Chunk(entries, 1024) {
		err = cmp.Or(err, c.commits.Locked(func() error {
			for _, t := range slice {
				if !t.Deleted {
					topics, bindings = append(topics, t.Topic), append(bindings, c.Snapshot(Target{Topic: t}))
				}
			}
			return nil
		}))
	}
	for i := range topics {
		topics[i].Bindings = bindings[i].Bindings()
	}
	slices.SortFunc(topics, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics, err
}

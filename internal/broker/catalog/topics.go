package catalog

import (
	"context"
	crand "crypto/rand"
	"maps"
	"slices"
	"strings"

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

	// bound is what has a binding to this topic. table is built from it when next needed.
	bound map[uint32]Target
	table *route.Table[Target]
	visit uint64
}

// Topics is a namespace's topics, for callers that do not hold its lock.
type Topics struct{ Current func() *Catalog }

// Put creates or changes a topic. edit gets the current settings, or NewTopic(name) if there
// is none, and runs under the namespace's lock: it must not block or call the namespace. Its error
// comes back unchanged and nothing is done. An edit that changes nothing writes nothing.
func (ts Topics) Put(ctx context.Context, name string, edit func(t *Topic, exists bool) error) (Topic, error) {
	if err := ValidateName("topic", name); err != nil {
		return Topic{}, err
	}
	c := ts.Current()
	return commit.Update(ctx, c.commits, func() (_ Topic, err error) {
		t, exists := c.topics[name]
		was := NewTopic(name)
		if exists {
			was = t.Topic
		}
		settings := was
		settings.Bindings, settings.Notes = slices.Clone(was.Bindings), maps.Clone(was.Notes)
		if err := edit(&settings, exists); err != nil {
			return Topic{}, err
		}
		settings.Name, settings.UID, settings.CreatedAt = name, was.UID, was.CreatedAt
		if !exists {
			_, _ = crand.Read(settings.UID[:]) // never fails
			settings.CreatedAt = commit.TimeOf(c.commits.Now)
		}
		if err := settings.Preflight(was, exists); err != nil {
			return Topic{}, err
		}
		return c.putTopic(t, settings)
	})
}

func (c *Catalog) putTopic(t *TopicEntry, settings Topic) (_ Topic, err error) {
	if settings.Bindings, err = c.checkBindings(settings.Bindings, &settings); err != nil {
		return Topic{}, err
	}
	row, err := encodeSettings(storedTopic{Topic: settings})
	var wasBound []route.Binding
	switch {
	case err != nil:
		return Topic{}, err
	case t != nil && encodesAs(t.storedTopic, row):
		return settings, nil
	case t != nil:
		wasBound, t.Topic, t.table = t.Bindings, settings, nil
		c.OnTopic(t)
	case len(c.topics) >= MaxTopics:
		return Topic{}, event.TooLarge("topics", len(c.topics)+1, MaxTopics)
	default:
		t = &TopicEntry{storedTopic: storedTopic{Topic: settings}, ID: c.newID()}
		c.addTopic(t)
	}
	c.saveTopic(t)
	c.bind(Target{Topic: t}, wasBound, t.Bindings)
	return settings, nil
}

func (c *Catalog) addTopic(t *TopicEntry) {
	if !t.Deleted {
		c.topics[t.Name], c.topicsByUID[t.UID] = t, t
	}
	c.OnTopic(t)
}

func (c *Catalog) saveTopic(t *TopicEntry) { c.save(rows.Topic.Of(t.ID), t.storedTopic) }

// Delete removes the topic and the bindings to it. Unsettled deliveries keep their events.
// With ifUnused it gives ErrInUse while anything is bound to the topic.
func (ts Topics) Delete(ctx context.Context, name string, ifUnused bool) error {
	c := ts.Current()
	return c.commits.Apply(ctx, func() error {
		t, err := c.Topic(name)
		if err != nil {
			return err
		}
		if ifUnused && len(t.bound) > 0 {
			return errs.ErrInUse
		}
		c.deleteTopic(t)
		return nil
	})
}

func (c *Catalog) deleteTopic(t *TopicEntry) {
	delete(c.topics, t.Name)
	delete(c.topicsByUID, t.UID)
	wasBound := t.Bindings
	t.Deleted, t.Bindings, t.Retention = true, nil, Retention{}
	c.OnTopic(t)
	c.saveTopic(t)

	without := func(bindings []route.Binding) []route.Binding {
		return slices.DeleteFunc(slices.Clone(bindings), func(b route.Binding) bool { return b.Topic == t.Name })
	}
	for _, bound := range t.bound {
		if s := bound.Subscription; s != nil {
			s.Bindings = without(s.Bindings)
			c.saveSubscription(s)
		} else {
			bound.Topic.Bindings = without(bound.Topic.Bindings)
			c.saveTopic(bound.Topic)
		}
	}
	t.bound, t.table = nil, nil
	c.bind(Target{Topic: t}, wasBound, nil)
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

// Get returns a topic's settings.
func (ts Topics) Get(name string) (Topic, error) {
	c := ts.Current()
	return commit.View(c.commits, func() (Topic, error) {
		t, err := c.Topic(name)
		if err != nil {
			return Topic{}, err
		}
		return t.Topic, nil
	})
}

// ByUID finds a topic by its UID.
func (ts Topics) ByUID(uid [16]byte) (Topic, error) {
	c := ts.Current()
	return commit.View(c.commits, func() (Topic, error) {
		if t := c.topicsByUID[uid]; t != nil {
			return t.Topic, nil
		}
		return Topic{}, errs.ErrNotFound
	})
}

// List lists the topics by name, without hidden ones.
func (ts Topics) List() ([]Topic, error) {
	c := ts.Current()
	topics, err := commit.View(c.commits, func() ([]Topic, error) {
		topics := make([]Topic, 0, len(c.topics))
		for _, t := range c.topics {
			topics = append(topics, t.Topic)
		}
		return topics, nil
	})
	slices.SortFunc(topics, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics, err
}

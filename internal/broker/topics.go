package broker

import (
	"bytes"
	"context"
	crand "crypto/rand"
	"maps"
	"slices"
	"strings"

	"waybill/internal/event"
	"waybill/internal/route"
)

type storedTopic struct {
	Topic
	// A deleted topic has given up its name, and stays until no record needs its events.
	Deleted bool `json:"deleted,omitempty"`
}

type topicState struct {
	storedTopic
	id         uint32
	partitions []*partition
	// hidden is set on a subscription's inbox, which has no name and no row of its own.
	hidden bool
	// reserved is set if it takes only the server's own events.
	reserved bool
	// nextUnkeyed takes turns over the partitions for events with no key.
	nextUnkeyed int
	watchers    map[*chan<- struct{}]none

	// bound is what has a binding to this topic. table is built from it when next needed.
	bound map[uint32]target
	table *route.Table[target]
	visit uint64
}

// PutTopic creates or changes a topic. edit gets the current settings, or NewTopic(name) if there
// is none, and runs under the namespace's lock: it must not block or call the namespace. Its error
// comes back unchanged and nothing is done. An edit that changes nothing writes nothing.
func (n *Namespace) PutTopic(ctx context.Context, name string, edit func(t *Topic, exists bool) error) (Topic, error) {
	if err := ValidateName("topic", name); err != nil {
		return Topic{}, err
	}
	return update(ctx, n, func(e *engine) (Topic, error) {
		t := e.topics[name]
		var was *Topic
		settings := NewTopic(name)
		if t != nil {
			was, settings = &t.Topic, t.Topic
			settings.Bindings, settings.Notes = slices.Clone(t.Bindings), maps.Clone(t.Notes)
		}
		if err := edit(&settings, t != nil); err != nil {
			return Topic{}, err
		}
		settings.Name = name
		if t != nil {
			settings.UID, settings.CreatedAt = t.UID, t.CreatedAt
		} else {
			_, _ = crand.Read(settings.UID[:]) // never fails
			settings.CreatedAt = timeOf(e.now)
		}
		if err := settings.validate(was); err != nil {
			return Topic{}, err
		}
		return e.putTopic(t, settings)
	})
}

func (e *engine) putTopic(t *topicState, settings Topic) (_ Topic, err error) {
	if settings.Bindings, err = e.checkBindings(settings.Bindings, &settings); err != nil {
		return Topic{}, err
	}
	row, err := encodeSettings(storedTopic{Topic: settings})
	if err != nil {
		return Topic{}, err
	}
	var wasBound []route.Binding
	switch {
	case t != nil && bytes.Equal(row, t.row()):
		return settings, nil
	case t != nil:
		wasBound, t.Topic, t.table = t.Bindings, settings, nil
		t.grow()
		t.applyRetention()
	case len(e.topics) >= MaxTopics:
		return Topic{}, event.TooLarge("topics", len(e.topics)+1, MaxTopics)
	default:
		t = e.addTopic(e.newID(), storedTopic{Topic: settings})
	}
	e.saveSettings(ownedBy(topicRow, t.id), row)
	e.bind(target{topic: t}, wasBound, t.Bindings)
	return settings, nil
}

func (e *engine) newID() uint32 {
	e.nextID++
	return e.nextID - 1
}

func (e *engine) saveSettings(k key, row []byte) {
	e.set(k, row)
	e.open.changed = true
}

// row cannot fail, because these settings have been encoded before.
func (t *topicState) row() []byte {
	row, _ := encodeSettings(t.storedTopic)
	return row
}

func (e *engine) addTopic(id uint32, stored storedTopic) *topicState {
	t := &topicState{storedTopic: stored, id: id, hidden: stored.Name == "", reserved: slices.Contains(e.ns.opts.ReservedTopics, stored.Name)}
	t.grow()
	e.topicsByID[id] = t
	e.tend(t)
	if !t.Deleted && !t.hidden {
		e.topics[t.Name], e.topicsByUID[t.UID] = t, t
	}
	return t
}

func (t *topicState) grow() {
	for len(t.partitions) < t.Partitions {
		t.partitions = append(t.partitions, &partition{topic: t, index: int32(len(t.partitions))})
	}
}

// DeleteTopic removes the topic and the bindings to it. Unsettled deliveries keep their events.
// With ifUnused it gives ErrInUse while anything is bound to the topic.
func (n *Namespace) DeleteTopic(ctx context.Context, name string, ifUnused bool) error {
	_, err := update(ctx, n, func(e *engine) (none, error) {
		t, err := e.topic(name)
		if err != nil {
			return none{}, err
		}
		if ifUnused && len(t.bound) > 0 {
			return none{}, ErrInUse
		}
		e.deleteTopic(t)
		return none{}, nil
	})
	return err
}

func (e *engine) deleteTopic(t *topicState) {
	delete(e.topics, t.Name)
	delete(e.topicsByUID, t.UID)
	wasBound := t.Bindings
	t.Deleted, t.Bindings, t.Retention = true, nil, Retention{}
	t.applyRetention()
	t.wakeWatchers()
	e.tend(t)
	e.saveSettings(ownedBy(topicRow, t.id), t.row())

	without := func(bindings []route.Binding) []route.Binding {
		return slices.DeleteFunc(slices.Clone(bindings), func(b route.Binding) bool { return b.Topic == t.Name })
	}
	for _, bound := range t.bound {
		if s := bound.subscription; s != nil {
			s.Bindings = without(s.Bindings)
			e.saveSettings(ownedBy(subscriptionRow, s.ID), s.row())
		} else {
			bound.topic.Bindings = without(bound.topic.Bindings)
			e.saveSettings(ownedBy(topicRow, bound.topic.id), bound.topic.row())
		}
	}
	t.bound, t.table = nil, nil
	e.bind(target{topic: t}, wasBound, nil)
}

func (e *engine) topic(name string) (*topicState, error) {
	if t := e.topics[name]; t != nil {
		return t, nil
	}
	return nil, notFound("topic", name)
}

// Topic returns a topic's settings.
func (n *Namespace) Topic(name string) (Topic, error) {
	return view(n, func(e *engine) (Topic, error) {
		t, err := e.topic(name)
		if err != nil {
			return Topic{}, err
		}
		return t.Topic, nil
	})
}

// TopicByUID finds a topic by its UID.
func (n *Namespace) TopicByUID(uid [16]byte) (Topic, error) {
	return view(n, func(e *engine) (Topic, error) {
		if t := e.topicsByUID[uid]; t != nil {
			return t.Topic, nil
		}
		return Topic{}, ErrNotFound
	})
}

// Topics lists the topics by name, without hidden ones.
func (n *Namespace) Topics() ([]Topic, error) {
	topics, err := view(n, func(e *engine) ([]Topic, error) {
		topics := make([]Topic, 0, len(e.topics))
		for _, t := range e.topics {
			topics = append(topics, t.Topic)
		}
		return topics, nil
	})
	slices.SortFunc(topics, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics, err
}

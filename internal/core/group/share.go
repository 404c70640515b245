package group

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

// maxShareTopicBytes bounds the names of the topics that a share group's members subscribe to, added up.
const maxShareTopicBytes = 4 << 20

// ErrShareEpoch tells a member of a share group to join again.
var ErrShareEpoch = errors.New("the member's epoch is neither its latest nor the one before")

// Share is who is in a share group. Members do not divide partitions: each is given all of those that it
// subscribes to, and leases divide the records. So nobody waits for anybody, and nothing needs storing.
type Share struct {
	epoch      int32
	members    map[string]*ShareMember
	topicBytes int
}

// ShareMember is one consumer of a share group. Its slices are never changed in place.
type ShareMember struct {
	ID, Rack, ClientID, Host string
	Epoch                    int32
	// Topics is sorted. Assignment holds those of them that exist.
	Topics     []string
	Assignment []SharedTopic

	previousEpoch int32
	lapsesAt      time.Time
}

// SharedTopic is a topic with all its partitions.
type SharedTopic struct {
	Name       string
	UID        [16]byte
	Partitions int
}

func topicBytes(topics []string) (n int) {
	const stringBytes = 16
	for _, name := range topics {
		n += stringBytes + len(name)
	}
	return n
}

// Has reports whether the group knows a member.
func (g *Share) Has(id string) bool { return g.members[id] != nil }

// Admit checks a heartbeat, which joins if its Epoch is zero, and changes nothing. It returns the heartbeat
// with the Topics and Rack that it leaves out, and so keeps.
func (g *Share) Admit(beat ShareMember) (ShareMember, error) {
	was := g.members[beat.ID]
	switch {
	case was == nil && beat.Epoch != 0:
		return beat, ErrUnknownMember
	case was == nil && len(g.members) >= MaxMembers:
		return beat, ErrFull
	case was == nil:
		was = &ShareMember{}
	case beat.Epoch != 0 && beat.Epoch != was.Epoch && beat.Epoch != was.previousEpoch:
		return beat, ErrShareEpoch
	}
	if beat.Rack == "" {
		beat.Rack = was.Rack
	}
	if beat.Topics == nil {
		beat.Topics = was.Topics
	} else {
		beat.Topics = slices.Compact(slices.Sorted(slices.Values(beat.Topics)))
	}
	if g.topicBytes-topicBytes(was.Topics)+topicBytes(beat.Topics) > maxShareTopicBytes {
		return beat, ErrFull
	}
	return beat, nil
}

// Beat takes a heartbeat that was admitted and then given its Assignment. It returns the member's epoch,
// and whether the member may not know that assignment.
func (g *Share) Beat(beat ShareMember, lapsesAt time.Time) (epoch int32, news bool) {
	was, known := g.members[beat.ID]
	if !known {
		was = &ShareMember{}
	}
	changed := !known || !slices.Equal(was.Topics, beat.Topics) || !slices.Equal(was.Assignment, beat.Assignment)
	if changed {
		g.epoch++
	}
	news = changed || beat.Epoch != was.Epoch
	// The epoch that it sent stays good, since this answer may be lost.
	beat.previousEpoch, beat.Epoch, beat.lapsesAt = beat.Epoch, g.epoch, lapsesAt
	if g.members == nil {
		g.members = map[string]*ShareMember{}
	}
	g.members[beat.ID] = &beat
	g.topicBytes += topicBytes(beat.Topics) - topicBytes(was.Topics)
	return g.epoch, news
}

// Leave removes a member.
func (g *Share) Leave(id string) error {
	m := g.members[id]
	if m == nil {
		return ErrUnknownMember
	}
	delete(g.members, id)
	g.epoch, g.topicBytes = g.epoch+1, g.topicBytes-topicBytes(m.Topics)
	return nil
}

// Expire removes the members that have been silent for too long. It returns when the next will have been,
// or zero if none is left.
func (g *Share) Expire(now time.Time) (next time.Time) {
	for id, m := range g.members {
		if !m.lapsesAt.After(now) {
			_ = g.Leave(id) // It is a member.
		} else if next.IsZero() || m.lapsesAt.Before(next) {
			next = m.lapsesAt
		}
	}
	return next
}

// Epoch rises whenever a member comes, goes or has its assignment changed.
func (g *Share) Epoch() int32 { return g.epoch }

// Size is the number of members.
func (g *Share) Size() int { return len(g.members) }

// Members lists them by id. They must not be changed.
func (g *Share) Members() []*ShareMember {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *ShareMember) int { return strings.Compare(a.ID, b.ID) })
}

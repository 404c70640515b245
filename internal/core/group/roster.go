// Package group decides who is in a consumer group, and under the consumer protocol what each member
// reads. It has no I/O, clock or randomness of its own: its caller passes those in, sends the answers
// and stores the roster.
package group

import (
	"cmp"
	"slices"
	"time"
)

// Type names the rules by which a group runs. The values are stored.
type Type string

// In a classic group a member divides the partitions, and in a consumer group the server does.
const (
	ClassicType  Type = ""
	ConsumerType Type = "consumer"
)

func (t Type) String() string { return cmp.Or(string(t), "classic") }

// ConsumerProtocolType is what ordinary consumers call their kind of member, unlike Connect's workers.
const ConsumerProtocolType = "consumer"

// State says how far a group's members are in dividing its partitions.
type State string

// The values are stored. Joining and Assigning are a classic group's, and Reconciling a consumer group's.
const (
	Empty       State = "empty"
	Joining     State = "joining"
	Assigning   State = "assigning"
	Stable      State = "stable"
	Reconciling State = "reconciling"
)

// Roster is who is in a group. The broker stores it, so that members carry on after a restart and
// operators can see them. Like settings, it is shared: never change it in place.
type Roster struct {
	Type  Type  `json:"type,omitempty"`
	State State `json:"state"`
	// Generation is also called a consumer group's epoch, and Protocol its assignor.
	Generation   int32    `json:"generation"`
	ProtocolType string   `json:"protocol_type,omitempty"`
	Protocol     string   `json:"protocol,omitempty"`
	Leader       string   `json:"leader,omitempty"`
	Members      []Member `json:"members,omitempty"`
	// TopicsLeftOut counts the subscribed topics that are given to nobody, because the group is at its limits.
	TopicsLeftOut int `json:"topics_left_out,omitempty"`
}

// Emptied is the roster once all its members are gone.
func (r Roster) Emptied() Roster {
	return Roster{Type: r.Type, State: Empty, Generation: r.Generation + 1, ProtocolType: r.ProtocolType}
}

// Speaks is the protocol that one of the members uses.
func (r Roster) Speaks(m Member) Type {
	if m.SpeaksClassic() {
		return ClassicType
	}
	return r.Type
}

// Subscribed returns a test of whether any member asks for a topic.
func (r Roster) Subscribed() func(topic string) bool {
	named, patterns := map[string]bool{}, patterns{}
	for _, m := range r.Members {
		for _, topic := range m.Topics {
			named[topic] = true
		}
		patterns.restore(m.Pattern)
	}
	return func(topic string) bool {
		for _, pattern := range patterns {
			if pattern.MatchString(topic) {
				return true
			}
		}
		return named[topic]
	}
}

// MayFetch checks a member that says who it is as it asks for the group's offsets.
func (r Roster) MayFetch(memberID string, epoch int32) error {
	switch i := slices.IndexFunc(r.Members, func(m Member) bool { return m.ID == memberID }); {
	case r.Type == ClassicType:
		return nil
	case i < 0:
		return ErrUnknownMember
	case r.Members[i].Epoch != epoch:
		return r.Members[i].wrongEpoch()
	}
	return nil
}

// Member is one consumer of a group.
type Member struct {
	ID string `json:"id"`
	// InstanceID is set for a static member, which keeps its partitions while it restarts.
	InstanceID       string        `json:"instance_id,omitempty"`
	ClientID         string        `json:"client_id,omitempty"`
	Host             string        `json:"host,omitempty"`
	SessionTimeout   time.Duration `json:"session_timeout"`
	RebalanceTimeout time.Duration `json:"rebalance_timeout"`
	// Protocols and Assignment mean something only to the members. Topics and Partitions are what
	// the door could read in them.
	Protocols  []Protocol         `json:"protocols,omitempty"`
	Assignment []byte             `json:"assignment,omitempty"`
	Topics     []string           `json:"topics,omitempty"`
	Partitions map[string][]int32 `json:"partitions,omitempty"`

	Standing
}

// Standing is the part of a member that only a consumer group has.
type Standing struct {
	// Epoch is that of the latest target for which the member has nothing left to give up, or AwayEpoch.
	Epoch         int32 `json:"epoch,omitempty"`
	PreviousEpoch int32 `json:"previous_epoch,omitempty"`
	// Pattern is a regular expression for more topics, and Assignor is the member's vote.
	Pattern  string `json:"pattern,omitempty"`
	Assignor string `json:"assignor,omitempty"`
	Rack     string `json:"rack,omitempty"`
	// HeartbeatInterval stays as it was when the member joined, as does the session timeout that goes with it.
	HeartbeatInterval time.Duration `json:"heartbeat_interval,omitempty"`
	// Target is what the member is to have. Held is what it may be reading, which no other member
	// holds, and Revoking is the part of that which it has been told to give up.
	Target   Assignment `json:"target,omitempty"`
	Held     Assignment `json:"held,omitempty"`
	Revoking Assignment `json:"revoking,omitempty"`
	// HeldSince has, for each of Held, the epoch in which the member was given it.
	HeldSince []int32 `json:"held_since,omitempty"`
	// Revision differs after any change to the member, so that only those who changed need be stored.
	Revision int64 `json:"-"`
}

// Assigned is what the member has been told to read.
func (s *Standing) Assigned() Assignment { return s.Held.without(s.Revoking) }

// SpeaksClassic says whether the member uses the classic protocol, as it may in a group of either type.
func (m *Member) SpeaksClassic() bool { return len(m.Protocols) > 0 }

func (m *Member) wrongEpoch() error {
	if m.SpeaksClassic() {
		return ErrOldGeneration
	}
	return ErrStaleEpoch
}

// Offers returns the member's metadata for a protocol.
func (m *Member) Offers(protocol string) (metadata []byte, ok bool) {
	for _, p := range m.Protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

// Protocol is a way of dividing partitions that a member offers.
type Protocol struct {
	Name     string `json:"name"`
	Metadata []byte `json:"metadata,omitempty"`
}

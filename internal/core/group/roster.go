// Package group decides who is in a consumer group. It has no I/O, clock or randomness of its own:
// its caller passes those in, sends the answers and stores the roster.
package group

import "time"

// State says how far a group's members are in dividing its partitions.
type State string

// The values are stored.
const (
	Empty     State = "empty"
	Joining   State = "joining"
	Assigning State = "assigning"
	Stable    State = "stable"
)

// Roster is who is in a group. The broker stores it, so that members carry on after a restart and
// operators can see them. Like settings, it is shared: never change it in place.
type Roster struct {
	State        State    `json:"state"`
	Generation   int32    `json:"generation"`
	ProtocolType string   `json:"protocol_type,omitempty"`
	Protocol     string   `json:"protocol,omitempty"`
	Leader       string   `json:"leader,omitempty"`
	Members      []Member `json:"members,omitempty"`
}

// Emptied is the roster once all its members are gone.
func (r Roster) Emptied() Roster {
	return Roster{State: Empty, Generation: r.Generation + 1, ProtocolType: r.ProtocolType}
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

package broker

import (
	"context"
	"fmt"
	"net"
	"time"

	"waybill/internal/broker/errs"
)

// Names of the doors, as nodes know them.
const (
	DoorHTTP  = "http"
	DoorAMQP  = "amqp"
	DoorKafka = "kafka"
	DoorSQS   = "sqs"
	// DoorManagement is RabbitMQ's management API.
	DoorManagement = "management"
	// DoorNamespaces is only between nodes, for an operator's work on a whole namespace. A connection
	// to it outlasts the namespace, or a deletion would cut off its own answer.
	DoorNamespaces = "namespaces"
)

// Node is one server of a cluster.
type Node struct {
	// ID is positive and never used again, not even by the same server after a restart.
	ID   int32
	Name string
	// Doors holds the host:port at which clients reach each open door.
	Doors     map[string]string
	StartedAt time.Time
}

// Ownership says where a namespace is served.
type Ownership struct {
	Namespace string
	// Owner is a node's ID, or zero while the namespace is between owners.
	Owner int32
	// PreferredNode names the node that an operator moved it to, if any.
	PreferredNode string
}

// Cluster is a Directory whose namespaces are spread over several nodes.
type Cluster interface {
	Directory
	// Self, Nodes and Ownerships answer from memory, as of this node's last look at the database.
	Self() Node
	Nodes() []Node
	Ownerships() []Ownership
	// Ready is nil while that last look is recent and the node holds its lease.
	Ready() error
}

// NotOwnerError is a Cluster's answer for a namespace that another node serves. It is an
// ErrUnavailable, which is all that a door needs to know if it does not forward.
type NotOwnerError struct {
	Namespace string
	Owner     Node
	// Dial connects to a door of the owner, on behalf of a client that this node has
	// authenticated as user. The connection is closed when the namespace changes hands.
	Dial func(ctx context.Context, door, user string, client net.Addr) (net.Conn, error)
}

func (e *NotOwnerError) Error() string {
	return fmt.Sprintf("%v: namespace %q is served by node %s", errs.ErrUnavailable, e.Namespace, e.Owner.Name)
}

func (e *NotOwnerError) Unwrap() error { return errs.ErrUnavailable }

// ForwardedConn is what a door accepts when another node dials it. RemoteAddr is the client's.
// A door must not forward one again: two nodes that disagree would pass it round for ever.
type ForwardedConn interface {
	net.Conn
	// ForwardedUser is the name that the other node authenticated.
	ForwardedUser() string
}

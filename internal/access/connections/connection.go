package connections

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxClientBytes = 200
	// Nothing that can be consumed has a name longer than maxNameBytes.
	maxNameBytes = 255
	// MaxConsumed is how many names one connection's Consumes keeps.
	MaxConsumed = 100
)

// Info is what a door knows of a client when it adds it.
type Info struct {
	Door, Namespace, User string
	// Remote is the client's HOST:PORT, and Local the door's.
	Remote, Local string
	// Client is what the client calls itself, and so proves nothing.
	Client string
	TLS    bool
	// Since is the time of the Add, unless the door gives an earlier one.
	Since time.Time
	// Details is the door's own, for readers that know its type. They use it from any goroutine.
	Details any
}

// Connection is one client. Its fields do not change. A nil one, which stands for a client that is
// not listed, may be told what it consumes and may be removed.
type Connection struct {
	// ID is random, so that one from before a restart, or from another node, names nobody.
	ID string
	Info

	registry *Registry
	end      func(reason string)
	// publishes is set, under the registry's lock, by CountAsPublisher.
	publishes atomic.Bool

	mu       sync.Mutex
	consumed map[string]int
}

// Close has the door end the connection, and tell the client why if its protocol can. It does not
// wait, and the connection is listed until it has ended. An operator goes through admin, which records it.
func (c *Connection) Close(reason string) { c.end(reason) }

// Remove is for the door, when the connection has ended.
func (c *Connection) Remove() {
	if c != nil {
		c.registry.remove(c)
	}
}

// StartConsuming notes a subscription, or a topic whose log is read. A door whose clients ask
// again and again calls it each time, and never calls StopConsuming.
func (c *Connection) StartConsuming(name string) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.consumed == nil {
		c.consumed = map[string]int{}
	}
	if _, known := c.consumed[name]; known || len(c.consumed) < MaxConsumed && len(name) <= maxNameBytes {
		c.consumed[name]++
	}
}

// StopConsuming undoes one StartConsuming.
func (c *Connection) StopConsuming(name string) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.consumed[name] > 1 {
		c.consumed[name]--
	} else {
		delete(c.consumed, name)
	}
}

// Consumes returns the names in order.
func (c *Connection) Consumes() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.consumed))
}

// clip copies, since a client's name may be part of a far larger request.
func clip(name string) string {
	return strings.ToValidUTF8(strings.Clone(name[:min(len(name), maxClientBytes)]), "\uFFFD")
}

// Package connections knows who is connected to this process, by every door, and can end a
// connection. A door adds a client once it knows the user and the namespace.
//
// In a cluster, a client is added only by the node that serves its namespace, and not by one that
// passes it on. So that node's registry holds all of a namespace's clients, and none counts twice.
package connections

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// Registry is the clients that are connected. The zero value is ready to use.
type Registry struct {
	mu          sync.Mutex
	byNamespace map[string]*tenant
}

// tenant is the connections of one namespace.
type tenant struct {
	byID       map[string]*Connection
	perDoor    map[string]int
	publishers int64
}

// Add lists a client until Remove is called. end must make the door close the connection. It may
// be called from any goroutine and more than once, and must not block.
func (r *Registry) Add(info Info, end func(reason string)) *Connection {
	info.Client = clip(info.Client)
	if info.Since.IsZero() {
		info.Since = time.Now()
	}
	const idLength = 12
	c := &Connection{ID: strings.ToLower(rand.Text()[:idLength]), Info: info, registry: r, end: end}

	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.byNamespace[info.Namespace]
	if t == nil {
		t = &tenant{byID: map[string]*Connection{}, perDoor: map[string]int{}}
		if r.byNamespace == nil {
			r.byNamespace = map[string]*tenant{}
		}
		r.byNamespace[info.Namespace] = t
	}
	t.byID[c.ID] = c
	t.perDoor[c.Door]++
	return c
}

func (r *Registry) remove(c *Connection) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.byNamespace[c.Namespace]
	if t == nil || t.byID[c.ID] != c {
		return
	}
	delete(t.byID, c.ID)
	if c.publishes.Load() {
		t.publishers--
	}
	if t.perDoor[c.Door]--; t.perDoor[c.Door] == 0 {
		delete(t.perDoor, c.Door)
	}
	if len(t.byID) == 0 {
		delete(r.byNamespace, c.Namespace)
	}
}

// Find returns nil if the namespace has no such connection.
func (r *Registry) Find(namespace, id string) *Connection {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.byNamespace[namespace]; t != nil {
		return t.byID[id]
	}
	return nil
}

// In returns the connections of a namespace, oldest first.
func (r *Registry) In(namespace string) (list []*Connection) {
	r.mu.Lock()
	if t := r.byNamespace[namespace]; t != nil {
		list = slices.Collect(maps.Values(t.byID))
	}
	r.mu.Unlock()
	return oldestFirst(list)
}

// All returns the connections of every namespace, oldest first.
func (r *Registry) All() (list []*Connection) {
	r.mu.Lock()
	for _, t := range r.byNamespace {
		list = slices.AppendSeq(list, maps.Values(t.byID))
	}
	r.mu.Unlock()
	return oldestFirst(list)
}

// PerDoor counts the connections of a namespace, without going through them. A door that has none is left out.
func (r *Registry) PerDoor(namespace string) map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.byNamespace[namespace]; t != nil {
		return maps.Clone(t.perDoor)
	}
	return map[string]int{}
}

func oldestFirst(list []*Connection) []*Connection {
	slices.SortFunc(list, func(a, b *Connection) int {
		return cmp.Or(cmp.Compare(a.Since.UnixNano(), b.Since.UnixNano()), cmp.Compare(a.ID, b.ID))
	})
	return list
}

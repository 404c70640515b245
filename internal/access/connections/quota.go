package connections

import "context"

// CountAsPublisher counts the connection until it is removed, unless its namespace has limit such
// connections already. A limit of zero is none. A client that is not listed is never refused.
func (c *Connection) CountAsPublisher(limit int64) bool {
	if c == nil || c.publishes.Load() {
		return true
	}
	r := c.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	switch t := r.byNamespace[c.Namespace]; {
	case t == nil || t.byID[c.ID] != c || c.publishes.Load():
	case limit > 0 && t.publishers >= limit:
		return false
	default:
		t.publishers++
		c.publishes.Store(true)
	}
	return true
}

// Publishers is how many of a namespace's connections CountAsPublisher has counted.
func (r *Registry) Publishers(namespace string) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.byNamespace[namespace]; t != nil {
		return t.publishers
	}
	return 0
}

// CloseAll closes a namespace's connections. If ctx is that of a request on one of them, that one
// is only taken off the list, so that it can have its answer.
func (r *Registry) CloseAll(ctx context.Context, namespace, reason string) {
	if own, isHTTP := ctx.Value(admitterKey{}).(*httpClient); isHTTP {
		own.mu.Lock()
		own.listed.Remove()
		own.listed = nil
		own.mu.Unlock()
	}
	for _, c := range r.In(namespace) {
		c.Close(reason)
	}
}

package broker

import "slices"

// Reserves reports whether a client's publish to the topic gets ErrReserved. It lets a door that
// gathers many clients' events into one publish refuse such an event alone.
func (n *Namespace) Reserves(topic string) bool { return slices.Contains(n.opts.ReservedTopics, topic) }

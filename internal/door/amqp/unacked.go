package amqp

import (
	"cmp"
	"slices"
	"time"

	"waybill/internal/broker/delivery"
)

// lease is a delivery that its channel has not acknowledged.
type lease struct {
	tag     uint64
	receipt delivery.Receipt
	// from is nil in a hole, where a lease has been taken out.
	from *source
	// due is the age of the connection at which the lease times out; zero is never.
	due time.Duration
}

// unacked is a channel's leases in order of tag. Most acks take the oldest, which costs nothing.
// Any other leaves a hole, and holes are dropped once they are the majority, so that one
// message that is never acknowledged does not make the list grow for ever.
type unacked struct {
	leases []lease
	holes  int
}

func (u *unacked) add(l lease) { u.leases = append(u.leases, l) }

func (u *unacked) reserve(n int) { u.leases = slices.Grow(u.leases, n) }

func (u *unacked) find(tag uint64) (int, bool) {
	if len(u.leases) > 0 && u.leases[0].tag == tag {
		return 0, true
	}
	return slices.BinarySearchFunc(u.leases, tag, func(l lease, tag uint64) int { return cmp.Compare(l.tag, tag) })
}

// take appends to taken the lease with that tag and, if multiple, all before it. A tag of zero
// with multiple is all of them. It reports whether the tag was known.
func (u *unacked) take(taken []lease, tag uint64, multiple bool) ([]lease, bool) {
	last := len(u.leases) - 1
	if tag != 0 || !multiple {
		var found bool
		if last, found = u.find(tag); !found || u.leases[last].from == nil {
			return taken, false
		}
	}
	if multiple || last == 0 {
		for _, l := range u.leases[:last+1] {
			if l.from == nil {
				u.holes--
			} else {
				taken = append(taken, l)
			}
		}
		if u.leases = u.leases[last+1:]; len(u.leases) == 0 {
			u.leases = nil
		}
		return taken, true
	}
	taken = append(taken, u.leases[last])
	u.leases[last] = lease{tag: tag}
	if u.holes++; 2*u.holes > len(u.leases) {
		u.dropHoles()
	}
	return taken, true
}

func (u *unacked) dropHoles() {
	u.leases, u.holes = slices.DeleteFunc(u.leases, func(l lease) bool { return l.from == nil }), 0
}

// restore puts back leases that were taken.
func (u *unacked) restore(leases []lease) {
	u.dropHoles()
	u.leases = append(u.leases, leases...)
	slices.SortFunc(u.leases, func(a, b lease) int { return cmp.Compare(a.tag, b.tag) })
}

// firstDue is zero if no lease has a timeout.
func (u *unacked) firstDue() (first time.Duration) {
	for _, l := range u.leases {
		if l.due != 0 && (first == 0 || l.due < first) {
			first = l.due
		}
	}
	return first
}

func (u *unacked) dueBy(age time.Duration) (overdue []lease) {
	for _, l := range u.leases {
		if l.due != 0 && l.due <= age {
			overdue = append(overdue, l)
		}
	}
	return overdue
}

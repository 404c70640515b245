package group

import (
	"slices"
	"time"
)

func (g *Consumer) reconciled(m *consumer) bool {
	return m.Epoch == g.epoch && len(m.Held) == len(m.Target)
}

// reconcile moves a member as far towards its target as it can go now. owned is what it says that it
// is reading, and a member that does not say is taken to have given up nothing.
func (g *Consumer) reconcile(m *consumer, owned *Assignment) {
	reads := func(partitions Assignment) bool {
		return len(partitions) > 0 && (owned == nil || slices.ContainsFunc(partitions, owned.has))
	}
	if g.retarget(); g.reconciled(m) || reads(m.Revoking) {
		return
	}
	assigned := m.Assigned()
	if surplus := assigned.without(m.Target); reads(surplus) {
		g.hold(m, m.Epoch, assigned, surplus)
		return
	}
	available := m.Target.only(func(p Partition) bool { return g.owners[p] == nil || g.owners[p] == m })
	if m.Epoch != g.epoch || len(available) > len(m.Held) {
		g.hold(m, g.epoch, available, nil)
	}
}

// hold is the only way in which a member's epoch or partitions change.
func (g *Consumer) hold(m *consumer, epoch int32, held, revoking Assignment) {
	since := make([]int32, len(held))
	for i, p := range held {
		if was, kept := m.Held.find(p); kept && !m.Revoking.has(p) {
			since[i] = m.HeldSince[was]
		} else {
			since[i] = epoch
		}
	}
	for _, p := range m.Held {
		delete(g.owners, p)
	}
	for _, p := range held {
		g.owners[p] = m
	}
	if epoch != m.Epoch {
		m.PreviousEpoch, m.Epoch = m.Epoch, epoch
	}
	m.told = m.told && slices.Equal(m.Assigned(), held.without(revoking))
	m.Held, m.HeldSince, m.Revoking, m.Partitions, m.dueAt = held, since, revoking, g.catalog.named(held), time.Time{}
	g.touch(m)
}

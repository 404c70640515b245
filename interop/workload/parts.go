package workload

import (
	"math/rand/v2"
	"slices"
)

// Part is a feature that a load may exercise beside the four doors.
type Part string

// The parts.
const (
	Transactions Part = "transactions"
)

// Parts lists them all.
var Parts = []Part{Transactions}

// DrawParts picks a round's parts from its seed.
func DrawParts(uint64) []Part { return slices.Clone(Parts) }

// Has reports whether the load has a part.
func (c Config) Has(part Part) bool { return slices.Contains(c.Parts, part) }

// StartParts declares what the parts need, and starts their clients.
func (l *Load) StartParts() {
	if l.Has(Transactions) {
		l.startTransactions()
	}
}

// Provoke does one of the things that an operator does, so that a fault can land in it, and says which. The server may be down.
func (l *Load) Provoke(random *rand.Rand) string {
	if random.IntN(2) == 0 {
		l.Replay(l.consuming)
		return "a replay"
	}
	l.Redrive(l.consuming)
	return "a redrive"
}

package ledger

import (
	"cmp"
	"slices"
)

// Obstacle is why the first record of a key keeps the others waiting, other than for its turn.
type Obstacle uint8

// The obstacles.
const (
	NoObstacle Obstacle = iota
	DeadLetter
	Retry
	Delay
	// NumObstacles sizes arrays indexed by Obstacle.
	NumObstacles
)

// ObstacleOf judges a record as if it were the first of its key. One that is redriven is none until it fails again.
func (u *Rules) ObstacleOf(r *Record) Obstacle {
	switch {
	case !u.takesKey(r) || r.ForwardDue():
		return NoObstacle
	case r.State == DeadLettered:
		return DeadLetter
	case r.State != Pending:
		return NoObstacle
	case r.Class != NoClass && r.is(budgeted) && (!r.InFlight() || r.failures > 0):
		return Retry
	case r.Class == NoClass && !r.InFlight() && r.Due > u.now:
		return Delay
	}
	return NoObstacle
}

// Obstructed sums up the keys that have one kind of obstacle.
type Obstructed struct {
	// Waiting counts the pending records behind the obstacles, and Due those that wait on nothing else.
	Keys, Waiting, Due int64
	// HeadSeq is the obstacle with the oldest record behind it, which became due at WaitingSince.
	HeadSeq      uint64
	WaitingSince int64
}

func (o *Obstructed) noteWaiting(headSeq uint64, since int64) {
	if o.HeadSeq == 0 || since < o.WaitingSince {
		o.HeadSeq, o.WaitingSince = headSeq, since
	}
}

// KeyList collects the first Max obstructed keys whose obstacles lie at or after From. They come in any order.
type KeyList struct {
	From uint64
	Max  int
	keys []BlockedKey
}

func (l *KeyList) add(key BlockedKey) {
	if l.Max == 0 || key.HeadSeq < l.From {
		return
	}
	if l.keys = append(l.keys, key); len(l.keys) >= 2*l.Max {
		l.keys = l.Keys()
	}
}

// Keys returns them in the order of their obstacles.
func (l *KeyList) Keys() []BlockedKey {
	slices.SortFunc(l.keys, func(a, b BlockedKey) int { return cmp.Compare(a.HeadSeq, b.HeadSeq) })
	return l.keys[:min(len(l.keys), l.Max)]
}

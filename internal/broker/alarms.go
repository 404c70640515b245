package broker

import (
	"container/heap"

	"waybill/internal/ledger"
)

// alarms orders the subscriptions that have a deadline. One with none is not here, so idle
// subscriptions cost no CPU.
type alarms []*subscription

func (a alarms) Len() int           { return len(a) }
func (a alarms) Less(i, j int) bool { return a[i].alarmAt < a[j].alarmAt }

func (a alarms) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].alarmSlot, a[j].alarmSlot = i, j
}

func (a *alarms) Push(x any) {
	s := x.(*subscription)
	s.alarmSlot = len(*a)
	*a = append(*a, s)
}

func (a *alarms) Pop() any {
	last := len(*a) - 1
	s := (*a)[last]
	(*a)[last], *a = nil, (*a)[:last]
	return s
}

func (e *engine) setAlarm(s *subscription, at int64) {
	if at == s.alarmAt {
		return
	}
	if s.alarmAt != ledger.Never {
		heap.Remove(&e.alarms, s.alarmSlot)
	}
	if s.alarmAt = at; at != ledger.Never {
		heap.Push(&e.alarms, s)
	}
}

// ringAlarms touches the subscriptions that are due, and returns when the next one is.
func (e *engine) ringAlarms() int64 {
	for len(e.alarms) > 0 {
		s := e.alarms[0]
		if s.alarmAt > e.now {
			return s.alarmAt
		}
		e.setAlarm(s, ledger.Never)
		e.touch(s)
	}
	return ledger.Never
}

package delivery

import (
	"container/heap"

	"waybill/internal/core/ledger"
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

func (d *Dispatcher) setAlarm(s *subscription, at int64) {
	if at == s.alarmAt {
		return
	}
	if s.alarmAt != ledger.Never {
		heap.Remove(&d.alarms, s.alarmSlot)
	}
	if s.alarmAt = at; at != ledger.Never {
		heap.Push(&d.alarms, s)
	}
}

// RingAlarms touches the subscriptions that are due, and returns when the next one is.
func (d *Dispatcher) RingAlarms() int64 {
	for len(d.alarms) > 0 {
		s := d.alarms[0]
		if s.alarmAt > d.commits.Now {
			return s.alarmAt
		}
		d.setAlarm(s, ledger.Never)
		d.touch(s)
	}
	return ledger.Never
}

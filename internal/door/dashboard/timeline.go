package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// timeline puts every subscriber's attempts at one event on one axis of time.
type timeline struct {
	Lanes []lane
	// More counts the subscribers that are left out; they are the best off.
	More int
	// Ticks label the start, the middle and the end.
	Ticks [3]string
}

type lane struct {
	recordRow
	// From and To are where the record's life begins and ends on the axis.
	From, To string
	Marks    []mark
}

type mark struct {
	ledger.Attempt
	X       string
	Started Moment
	Took    time.Duration
	// Skipped counts the attempts before this one that the record no longer holds.
	Skipped uint32
}

// timeline takes a zero published if the event itself is gone.
func (v *Visit) timeline(published time.Time, records []delivery.Record) timeline {
	t := timeline{Lanes: lists.Map(records, func(r delivery.Record) lane { return lane{recordRow: v.recordRow(r)} })}
	slices.SortStableFunc(t.Lanes, func(a, b lane) int { return cmp.Compare(b.Level(), a.Level()) })
	t.Lanes, t.More = listed(t.Lanes), max(0, len(t.Lanes)-maxListed)

	start := cmp.Or(published, v.Now)
	var end time.Time
	for _, l := range t.Lanes {
		from, to := l.life(v.Now)
		if from.Before(start) {
			start = from
		}
		if to.After(end) {
			end = to
		}
	}
	length := max(end.Sub(start), 2*time.Millisecond)
	x := func(at time.Time) string {
		return fmt.Sprintf("%.2f%%", 100*min(1, max(0, float64(at.Sub(start))/float64(length))))
	}
	t.Ticks = [3]string{start.UTC().Format("15:04:05 UTC"), "+" + span(length/2), "+" + span(length)}

	for i := range t.Lanes {
		l := &t.Lanes[i]
		from, to := l.life(v.Now)
		l.From, l.To = x(from), x(to)
		previous := uint32(0)
		for _, a := range l.Attempts {
			started := time.UnixMilli(a.StartedAt)
			m := mark{Attempt: a, X: x(started), Started: v.Moment(started), Skipped: max(a.Number, previous+1) - previous - 1}
			if a.EndedAt != 0 {
				m.Took = time.UnixMilli(a.EndedAt).Sub(started)
			}
			l.Marks, previous = append(l.Marks, m), a.Number
		}
	}
	return t
}

// life begins with the first attempt if that is the earlier, because a replay moves the due time.
func (l *lane) life(now time.Time) (from, to time.Time) {
	from = cmp.Or(l.DueAt, now)
	if !l.FirstAttemptAt.IsZero() && l.FirstAttemptAt.Before(from) {
		from = l.FirstAttemptAt
	}
	if l.IsPending() {
		return from, now
	}
	return from, cmp.Or(l.EndedAt, from)
}

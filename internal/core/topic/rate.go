package topic

// Traffic is an amount of publishing.
type Traffic struct{ Events, Bytes, Unrouted int64 }

func (t *Traffic) add(more Traffic) {
	t.Events, t.Bytes, t.Unrouted = t.Events+more.Events, t.Bytes+more.Bytes, t.Unrouted+more.Unrouted
}

// Rates is Traffic for each second.
type Rates struct{ Events, Bytes, Unrouted float64 }

// A rate covers the slot that is filling and the minute before it.
const (
	slotMillis = 5000
	meterSlots = 60_000/slotMillis + 1
)

// Meter counts traffic, and keeps enough of the recent past to give its rate with nobody sampling
// it. Times are Unix milliseconds, and never go back.
type Meter struct {
	Total Traffic
	// LatestAt is the time of the latest Add.
	LatestAt int64
	recent   [meterSlots]Traffic
}

// Add counts traffic.
func (m *Meter) Add(now int64, t Traffic) {
	slot := now / slotMillis
	for stale := max(m.LatestAt/slotMillis, slot-meterSlots) + 1; stale <= slot; stale++ {
		m.recent[stale%meterSlots] = Traffic{}
	}
	m.LatestAt = now
	m.Total.add(t)
	m.recent[slot%meterSlots].add(t)
}

// Rates averages the last minute, or the time since counting began if that is shorter.
func (m *Meter) Rates(now, began int64) Rates {
	first := max(now/slotMillis-meterSlots+1, 0)
	var sum Traffic
	for slot := first; slot <= m.LatestAt/slotMillis; slot++ {
		sum.add(m.recent[slot%meterSlots])
	}
	// Without a floor, the first event would be a rate of a thousand a second.
	seconds := float64(max(now-max(first*slotMillis, began), slotMillis)) / 1000
	return Rates{float64(sum.Events) / seconds, float64(sum.Bytes) / seconds, float64(sum.Unrouted) / seconds}
}

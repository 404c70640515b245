package topic

import (
	"math"
	"testing"
)

func TestARateCoversTheLastMinute(t *testing.T) {
	const began = 1_700_000_001_000
	var m Meter
	want := func(now int64, events float64) {
		t.Helper()
		if got := m.Rates(now, began); math.Abs(got.Events-events) > events/20 || math.Abs(got.Bytes-3*events) > events/5 {
			t.Errorf("after %d ms the rates are %+v, want %v events", now-began, got, events)
		}
	}
	steady := func(from, seconds, events int64) {
		for i := range seconds {
			m.Add(from+i*1000, Traffic{Events: events, Bytes: 3 * events})
		}
	}
	steady(began, 20, 100)
	want(began+20_000, 100)
	steady(began+20_000, 180, 10)
	want(began+200_000, 10)
	want(began+230_000, 5)
	want(began+270_000, 0)

	// The slots are used again, and must not bring back what they held.
	steady(began+3_600_000, 1, 61)
	want(began+3_600_000, 1)
	if m.Total.Events != 2000+1800+61 {
		t.Errorf("the total is %+v", m.Total)
	}
}

func TestHeldBytesAreThePinnedChunksThatHaveLeftTheLog(t *testing.T) {
	const chunks, each = 5000, 1000
	var p Partition
	for i := range int64(chunks) {
		p.Append(i, 1, each, 1)
	}
	if got := p.HeldBytes(); got != 0 {
		t.Errorf("%d bytes are held while all are retained", got)
	}
	p.Start = p.End
	if got := p.HeldBytes(); got < chunks*each*8/10 || got > chunks*each*12/10 {
		t.Errorf("%d bytes are held, want about %d", got, chunks*each)
	}
	for i := range int64(chunks) {
		p.Unpin(i)
	}
	p.Sweep()
	if got := p.HeldBytes(); got != 0 {
		t.Errorf("%d bytes are held after every record has settled", got)
	}
}

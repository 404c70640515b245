package delivery

import (
	"context"
	"math"
	"time"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
)

// sieveBytes bounds the events that one page of a list reads.
const sieveBytes = 64 << 20

// sieve applies the parts of a Filter that only the event can answer: its type, and when it was
// published. It reads the log, so it runs without the lock.
//
// It must be given records in order of sequence, which is also the order of time. A record is never
// due before its event is published. So a range of time takes few reads, however many records are in it.
type sieve struct {
	log       *log.Log
	eventType string
	from, to  int64

	reader    log.Reader
	readBytes int
	// inRange is set once the records have reached from, and ended once they have reached to.
	inRange, ended bool
}

func (d *Dispatcher) newSieve(f Filter) (*sieve, error) {
	v := &sieve{log: d.log, eventType: f.Type, from: math.MinInt64, to: endMillis(f.To), inRange: f.From.IsZero()}
	if !v.inRange {
		v.from = f.From.UnixMilli()
	}
	return v, checkRange(f.From, f.To)
}

func (f Filter) needsEvents() bool { return f.Type != "" || !f.From.IsZero() || !f.To.IsZero() }

func checkRange(from, to time.Time) error {
	if !from.IsZero() && !to.IsZero() && !to.After(from) {
		return errs.Invalid("to must be later than from")
	}
	return nil
}

// endMillis is Never for a range with no end.
func endMillis(to time.Time) int64 {
	if to.IsZero() {
		return ledger.Never
	}
	return to.UnixMilli()
}

func (v *sieve) passes(ctx context.Context, r *ledger.Record) (bool, error) {
	switch {
	case v.ended || r.Since < v.from:
		return false, nil
	case v.inRange && r.Since < v.to && v.eventType == "":
		return true, nil
	}
	ev, _, err := v.log.Kept(ctx, &v.reader, r.Event)
	if ev == nil {
		// A settled record can outlive its event. When it became due is then the best that is known.
		return err == nil && v.eventType == "" && r.Since < v.to, err
	}
	v.readBytes += ev.Size()
	v.inRange, v.ended = ev.Time >= v.from, ev.Time >= v.to
	return v.inRange && !v.ended && (v.eventType == "" || ev.Type == v.eventType), nil
}

// sift returns the sequence numbers of the pages' records that match and pass.
func (v *sieve) sift(ctx context.Context, pages []ledger.Page, matches func(*ledger.Record) bool) (map[uint64]bool, error) {
	passed := map[uint64]bool{}
	for _, page := range pages {
		for _, r := range page.Records {
			if !matches(r) {
				continue
			}
			if passes, err := v.passes(ctx, r); err != nil {
				return nil, err
			} else if passes {
				passed[r.Event.Seq] = true
			}
		}
	}
	return passed, nil
}

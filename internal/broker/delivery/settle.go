package delivery

import (
	"context"
	"slices"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// MaxSettle bounds the receipts of one call.
const MaxSettle = 1 << 20

// Settlement is one outcome for some receipts of a subscription.
type Settlement struct {
	Subscription string
	Outcome      ledger.Outcome
	Receipts     []Receipt
}

// Validate holds a settlement to the limits.
func (s Settlement) Validate() error {
	switch {
	case len(s.Receipts) > MaxSettle:
		return event.TooLarge("receipts", len(s.Receipts), MaxSettle)
	case s.Outcome.Lease < 0 || s.Outcome.Lease > catalog.MaxLease:
		return errs.Invalid("lease must be from 0s to 24h")
	case s.Outcome.Class >= ledger.NumClasses:
		return errs.Invalid("unknown error class")
	}
	return nil
}

// CheckLeases gives ErrConflict unless each receipt is of an attempt that is in flight.
func (d *Dispatcher) CheckLeases(settlement Settlement) error {
	s, err := d.named(settlement.Subscription)
	for i := 0; i < len(settlement.Receipts) && err == nil; i++ {
		receipt := settlement.Receipts[i]
		if r := s.ledger.Window.Find(receipt.Seq); r == nil || !r.InFlight() || s.receipt(r) != receipt {
			err = errs.Conflict("the delivery's lease has ended")
		}
	}
	return err
}

// Settle applies a valid settlement to the records in memory, as all leased ones are, and passes over the rest.
// ApplyLimits should follow the last of a call.
func (d *Dispatcher) Settle(settlement Settlement) {
	if s, err := d.named(settlement.Subscription); err == nil {
		d.beforeSettling(s, &settlement.Outcome)
		for _, receipt := range settlement.Receipts {
			d.settle(s, receipt, &settlement.Outcome)
		}
		d.afterSettling(s, &settlement.Outcome)
		d.commits.Open().Records += len(settlement.Receipts)
	}
}

// settleSlice bounds the receipts that are settled in one hold of the lock.
const settleSlice = 4096

// Settle reports one outcome for each of the receipts. A Nack of class Gone pauses the subscription.
func (ws Workers) Settle(ctx context.Context, subscription string, outcome ledger.Outcome, receipts ...Receipt) ([]ledger.Verdict, error) {
	verdicts, stored, err := ws.BeginSettle(ctx, subscription, outcome, receipts...)
	if err == nil {
		err = stored.Wait(ctx)
	}
	if err != nil {
		return nil, err
	}
	return verdicts, nil
}

// BeginSettle is Settle without the wait. The commit may be ignored where no answer is owed.
func (ws Workers) BeginSettle(ctx context.Context, name string, outcome ledger.Outcome, receipts ...Receipt) ([]ledger.Verdict, *commit.Commit, error) {
	if err := (Settlement{name, outcome, receipts}).Validate(); err != nil {
		return nil, nil, err
	}
	d, verdicts := ws.Current(), make([]ledger.Verdict, len(receipts))
	var s *subscription
	// elsewhere indexes the receipts whose records are not in memory. A leased one always is, so
	// these are repeats and latecomers.
	var elsewhere []int
	var stored *commit.Commit
	var err error
	// The first slice does not wait for room, since it frees what workers wait for.
	begin := d.commits.BeginAtOnce
	for from := 0; err == nil && (from == 0 || from < len(receipts)); from, begin = from+settleSlice, d.commits.Begin {
		stored, err = begin(func() (err error) {
			if s, err = d.named(name); err != nil {
				return err
			}
			end := min(from+settleSlice, len(receipts))
			d.beforeSettling(s, &outcome)
			for i := from; i < end; i++ {
				var found bool
				if verdicts[i], found = d.settle(s, receipts[i], &outcome); !found {
					elsewhere = append(elsewhere, i)
				}
			}
			d.afterSettling(s, &outcome)
			d.ApplyLimits()
			d.commits.Open().Records += end - from
			return nil
		})
	}
	for err == nil && len(elsewhere) > 0 {
		var covered []int
		stored, err = d.withPages(ctx, s, func() (pages []ledger.Page, err error) {
			for len(elsewhere) > 0 && len(pages) < ledger.SlicePages && len(covered) < 4096 && err == nil {
				seq := receipts[elsewhere[0]].Seq
				covered, elsewhere = append(covered, elsewhere[0]), elsewhere[1:]
				if !slices.ContainsFunc(pages, func(p ledger.Page) bool { return p.Find(seq) != nil }) {
					var page []ledger.Page
					page, err = d.pageAt(ctx, s, seq)
					pages = append(pages, page...)
				}
			}
			return pages, err
		}, func() error {
			for _, i := range covered {
				verdicts[i], _ = d.settle(s, receipts[i], &outcome)
			}
			return nil
		})
	}
	if err != nil {
		return nil, nil, err
	}
	return verdicts, stored, nil
}

// settle reports found as false if the answer depends on a page that is not in memory.
func (d *Dispatcher) settle(s *subscription, receipt Receipt, outcome *ledger.Outcome) (_ ledger.Verdict, found bool) {
	if receipt.Subscription != s.id {
		return ledger.Foreign, true
	}
	if outcome.Action != ledger.Forward {
		s.workerSeenAt = d.commits.Now
	}
	r := s.ledger.Window.Find(receipt.Seq)
	if r == nil || r.Event.Nonce != receipt.Nonce {
		return ledger.Stale, r != nil || receipt.Seq >= d.commits.NextSeq
	}
	return s.ledger.Report(d.commits.Now, r, receipt.Attempt, outcome), true
}

// takeBack ends leases that no worker has seen.
func (d *Dispatcher) takeBack(s *subscription, leases []lease) {
	for i := range leases {
		d.report(s, leases[i].Receipt, ledger.Unsent)
	}
}

// report settles a lease on the dispatcher's own account.
func (d *Dispatcher) report(s *subscription, receipt Receipt, action ledger.Action) {
	if d.subscriptions[s.id] != nil {
		d.settle(s, receipt, &ledger.Outcome{Action: action})
		d.touch(s)
	}
}

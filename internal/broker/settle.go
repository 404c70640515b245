package broker

import (
	"context"
	"slices"

	"waybill/internal/event"
	"waybill/internal/ledger"
)

// MaxSettle bounds the receipts of one call.
const MaxSettle = 1 << 20

// Settle reports one outcome for each of the receipts. A Nack of class Gone pauses the subscription.
func (n *Namespace) Settle(ctx context.Context, subscription string, outcome Outcome, receipts ...Receipt) ([]Verdict, error) {
	verdicts, commit, err := n.BeginSettle(ctx, subscription, outcome, receipts...)
	if err == nil {
		err = commit.Wait(ctx)
	}
	if err != nil {
		return nil, err
	}
	return verdicts, nil
}

// BeginSettle is Settle without the wait. The commit may be ignored where no answer is owed.
func (n *Namespace) BeginSettle(ctx context.Context, name string, outcome Outcome, receipts ...Receipt) ([]Verdict, *Commit, error) {
	switch {
	case len(receipts) > MaxSettle:
		return nil, nil, event.TooLarge("receipts", len(receipts), MaxSettle)
	case outcome.Lease < 0 || outcome.Lease > MaxLease:
		return nil, nil, invalid("lease must be from 0s to 24h")
	case outcome.Class >= NumClasses:
		return nil, nil, invalid("unknown error class")
	}
	verdicts := make([]Verdict, len(receipts))
	var e *engine
	var s *subscription
	// elsewhere indexes the receipts whose records are not in memory. A leased one always is, so
	// these are repeats and latecomers.
	var elsewhere []int
	commit, err := view(n, func(current *engine) (_ *Commit, err error) {
		e = current
		if s, err = e.subscription(name); err != nil {
			return nil, err
		}
		for i, receipt := range receipts {
			var found bool
			if verdicts[i], found = e.settle(s, receipt, &outcome); !found {
				elsewhere = append(elsewhere, i)
			}
		}
		e.touch(s)
		return e.open, nil
	})
	for err == nil && len(elsewhere) > 0 {
		var covered []int
		commit, err = e.withPages(s, func() (pages []ledger.Page, err error) {
			for len(elsewhere) > 0 && len(pages) < slicePages && len(covered) < 4096 && err == nil {
				seq := receipts[elsewhere[0]].Seq
				covered, elsewhere = append(covered, elsewhere[0]), elsewhere[1:]
				if !slices.ContainsFunc(pages, func(p ledger.Page) bool { return p.Find(seq) != nil }) {
					var page []ledger.Page
					page, err = e.pageAt(ctx, s, seq)
					pages = append(pages, page...)
				}
			}
			return pages, err
		}, func() error {
			for _, i := range covered {
				verdicts[i], _ = e.settle(s, receipts[i], &outcome)
			}
			return nil
		})
	}
	if err != nil {
		return nil, nil, err
	}
	return verdicts, commit, nil
}

// settle reports found as false if the answer depends on a page that is not in memory.
func (e *engine) settle(s *subscription, receipt Receipt, outcome *Outcome) (_ Verdict, found bool) {
	if receipt.Subscription != s.id {
		return Foreign, true
	}
	r := s.ledger.Find(receipt.Seq)
	if r == nil || r.Event.Nonce != receipt.Nonce {
		return Stale, r != nil || receipt.Seq >= e.nextSeq
	}
	return s.ledger.Report(e.now, r, receipt.Attempt, outcome), true
}

// unclaim ends leases that no worker has seen.
func (e *engine) unclaim(s *subscription, leases []lease) {
	for i := range leases {
		e.report(s, leases[i].Receipt, Unsent)
	}
}

// report settles a lease on the engine's own account.
func (e *engine) report(s *subscription, receipt Receipt, action ledger.Action) {
	if e.subscriptionsByID[s.id] != nil {
		e.settle(s, receipt, &Outcome{Action: action})
		e.touch(s)
	}
}

package delivery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

// ErrNotInMemory is in the conflict over a receipt that may yet prove good, once HoldRecords has read its record.
var ErrNotInMemory = errors.New("its lease has ended")

// maxHeldPages bounds what one HoldRecords brings into memory. It has room for the largest receive.
const maxHeldPages = 4 * ledger.SlicePages

// CheckAcks gives ErrConflict unless an ack of each receipt would be the one that settles its record.
func (d *Dispatcher) CheckAcks(settlement Settlement) error {
	s, err := d.named(settlement.Subscription)
	if err != nil {
		return err
	}
	for _, receipt := range settlement.Receipts {
		var why error
		switch r := s.ledger.Window.Find(receipt.Seq); {
		case receipt.Subscription != s.id:
			why = errors.New("it is from another subscription")
		case r == nil:
			why = ErrNotInMemory
		case r.Settled():
			why = errors.New("its delivery is settled already")
		case r.Event.Nonce != receipt.Nonce || !r.AwaitsAck(receipt.Attempt):
			why = errors.New("its attempt is no longer the current one")
		default:
			continue
		}
		return fmt.Errorf("%w: nothing was done, because receipt %s is stale in subscription %q: %w", errs.ErrConflict, receipt, s.Name, why)
	}
	return nil
}

// HoldRecords runs use while the records of the receipts are in memory. A leased record always is, but
// one whose lease has run out may have been parked, and its receipt is still good.
func (d *Dispatcher) HoldRecords(ctx context.Context, settlements []Settlement, use func() error) error {
	type unleased struct {
		*subscription
		seqs []uint64
	}
	byID := map[uint32]unleased{}
	err := d.commits.Locked(func() error {
		for _, settlement := range settlements {
			s, err := d.named(settlement.Subscription)
			if err != nil {
				return err
			}
			for _, receipt := range settlement.Receipts {
				if r := s.ledger.Window.Find(receipt.Seq); r == nil || !r.InFlight() {
					byID[s.id] = unleased{s, append(byID[s.id].seqs, receipt.Seq)}
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Taking them in order keeps two calls from waiting for each other.
	room := maxHeldPages
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		if room <= 0 {
			break
		}
		s := byID[id].subscription
		s.reading.Lock()
		defer d.endHold(s)
		admitted, err := d.admitRecords(ctx, s, byID[id].seqs, room)
		if err != nil {
			return err
		}
		room -= max(admitted, 1)
	}
	return use()
}

// admitRecords begins a read, and brings in the pages that hold the records, up to that many.
func (d *Dispatcher) admitRecords(ctx context.Context, s *subscription, seqs []uint64, maxPages int) (admitted int, _ error) {
	if err := d.beginRead(ctx, s); err != nil {
		return 0, err
	}
	missing, err := commit.View(d.commits, func() ([]uint64, error) {
		return slices.DeleteFunc(seqs, func(seq uint64) bool { return s.ledger.Window.Find(seq) != nil }), nil
	})
	if err != nil {
		return 0, err
	}
	slices.Sort(missing)
	var pages []ledger.Page
	for _, seq := range missing {
		if len(pages) > 0 && pages[len(pages)-1].Find(seq) != nil {
			continue
		}
		if len(pages) == maxPages {
			break
		}
		found, err := d.pageAt(ctx, s, seq)
		if err != nil {
			return 0, err
		}
		// One receipt that is surely stale decides the matter.
		if len(found) == 0 || found[0].Find(seq) == nil {
			break
		}
		if pages = append(pages, found[0]); found[0].Find(seq).Settled() {
			break
		}
	}
	heads, err := d.headsAfter(ctx, s, pages)
	if err != nil {
		return 0, err
	}
	return len(pages), d.commits.Locked(func() error {
		if d.subscriptions[s.id] == nil {
			return errs.NotFound("subscription", s.Name)
		}
		d.touch(s)
		s.ledger.Window.Admit(d.commits.Now, pages, heads)
		return nil
	})
}

func (d *Dispatcher) endHold(s *subscription) {
	defer s.reading.Unlock()
	_ = d.commits.Locked(func() error { // A pipeline that has stopped has no more use for the window.
		if s.ledger.Window.EndRead(); d.subscriptions[s.id] != nil {
			d.touch(s)
		}
		return nil
	})
}

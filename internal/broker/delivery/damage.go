package delivery

import (
	"errors"
	"fmt"

	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

// ErrPageDamaged marks the errors that Mend can end.
var ErrPageDamaged = errors.New("a page of delivery records is damaged")

var errMending = errs.Unavailable("a page of delivery records is damaged, and the namespace is reloading to go on without it")

// pageError is for the error of a read of pages. If that is damage, it asks for the pages to be mended.
func (d *Dispatcher) pageError(s *subscription, err error) error {
	if !errors.Is(err, errs.ErrDamaged) || errors.Is(err, ErrPageDamaged) {
		return err
	}
	d.commits.Lock()
	serving := d.startedAt != 0 && d.subscriptions[s.id] != nil
	d.commits.Unlock()
	if serving && d.opts.AskToMend() {
		return fmt.Errorf("%w (%s)", errMending, err.Error())
	}
	return fmt.Errorf("%w: %w", ErrPageDamaged, err)
}

// failIfLost is for a lease whose event was not found. A purge may have come since the lease. If none did,
// the event's chunk has been written off.
func (d *Dispatcher) failIfLost(s *subscription, l *lease) {
	if r := s.ledger.Window.Find(l.Receipt.Seq); r != nil && !r.Settled() && r.Generation == l.Generation && d.subscriptions[s.id] != nil {
		outcome := ledger.EventLost
		d.settle(s, l.Receipt, &outcome)
		d.touch(s)
	}
}

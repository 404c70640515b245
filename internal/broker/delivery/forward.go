package delivery

import (
	"context"
	"errors"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// A slice of forwarding ends at any of these bounds. forwardFanOut counts the records that its letters make.
const (
	forwardFanOut  = 8 * forwardRecords
	forwardRecords = 1024
	forwardBytes   = commit.MaxBytes
)

func (s *subscription) hasForwards() bool { return len(s.ledger.Forwards(1)) > 0 }

func (s *subscription) isForwarding(now int64) bool {
	return s.Forward != nil && (s.hasForwards() || s.ledger.MayForwardParked(now))
}

// forwardsAwaited bounds the slices of forwarding that a caller waits for, unless the rest would be deleted.
const forwardsAwaited = 16

// FinishForwards forwards now the dead letters that publishes and nacks have made, and those that
// this makes in turn. It is for a caller whose next look at any subscription should find them there.
// When they are many thousands, it leaves the rest to the background.
func (ws Workers) FinishForwards(ctx context.Context) error {
	d := ws.Current()
	slice := func(ctx context.Context, s *subscription) error {
		left, err := unlessArchived(ctx, s, d.forwardSlice)
		if left {
			d.commits.Lock()
			defer d.commits.Unlock()
			delete(d.forwarding, s)
		}
		return err
	}
	next := func() (*subscription, error) {
		for s := range d.forwarding {
			if s.hasForwards() {
				return s, nil
			}
			delete(d.forwarding, s)
		}
		return nil, nil
	}
	for range forwardsAwaited {
		s, err := commit.View(d.commits, next)
		if s == nil {
			return err
		}
		if err := slice(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// forwardBeforeDeleting keeps a deletion from taking the dead letters that are already on their way.
func (d *Dispatcher) forwardBeforeDeleting(ctx context.Context, name string) {
	d.forwardAll(ctx, func() *subscription { s, _ := d.named(name); return s })
}

// forwardBeforeAutoDelete is forwardBeforeDeleting for the consumer whose leaving deletes its subscription.
func (c *Consumer) forwardBeforeAutoDelete() {
	c.dispatcher.forwardAll(context.Background(), func() *subscription {
		if s := c.subscription; c.ended == nil && s.AutoDelete && len(s.consumers) == 1 {
			return s
		}
		return nil
	})
}

// forwardAll does the chores that forward the letters of the subscription that doomed gives, under the lock. Nothing may
// make a deletion impossible. So it stops at an error, after a few slices of the letters that keep dying meanwhile, and in
// any case after as many as the records that it first saw could need.
func (d *Dispatcher) forwardAll(ctx context.Context, doomed func() *subscription) {
	var began int64
	for slice, most, stragglers := int64(0), int64(forwardsAwaited), 0; slice < most && stragglers < forwardsAwaited; slice++ {
		var next chore
		s, _ := commit.View(d.commits, func() (*subscription, error) {
			s := doomed()
			if s == nil || s.Forward == nil {
				return nil, nil
			}
			if tally := s.tally(); slice == 0 {
				began, most = d.commits.Now, most+2*(tally.pending+tally.dead)
			}
			// The records of a page that has just been read may have expired.
			d.touch(s)
			if s.ledger.Advance(d.commits.Now); !s.isForwarding(began) {
				return nil, nil
			}
			// Paging takes every other turn, or a steady trickle of letters would keep the parked ones waiting.
			letters, parked := len(s.ledger.Forwards(forwardRecords)), s.ledger.MayForwardParked(began)
			if next = d.forwardSlice; letters == 0 || parked && slice%2 == 1 && letters < forwardRecords {
				next = d.pageIn
			} else if !parked && letters < forwardRecords {
				stragglers++
			}
			return s, nil
		})
		if s == nil {
			return
		}
		s.working.Lock()
		err := next(ctx, s)
		if s.working.Unlock(); err != nil {
			return
		}
	}
}

// forwardSlice reads the events of some dead letters that wait to be forwarded, and forwards them.
func (d *Dispatcher) forwardSlice(ctx context.Context, s *subscription) error {
	var letters []lease
	var corrections uint64
	// The commit is awaited because a record can die in the one that publishes it, before its event can be read.
	err := d.commits.Apply(ctx, func() error {
		bytes := 0
		corrections = s.corrections
		for _, r := range s.ledger.Forwards(forwardRecords) {
			letters = append(letters, lease{partition: d.log.PartitionOf(r.Event), offset: r.Event.Offset, corrected: r.Corrected()})
			letters[len(letters)-1].Receipt = s.receipt(r)
			if bytes += int(r.BodyBytes); bytes >= forwardBytes {
				break
			}
		}
		return nil
	})
	var reader log.Reader
	for i := 0; i < len(letters) && err == nil; i++ {
		if letters[i].Event, err = reader.Read(ctx, letters[i].partition, letters[i].offset, len(letters)-i); reader.Full() {
			letters = letters[:i+1]
		}
		if letter := &letters[i]; letter.Event != nil && letter.corrected {
			letter.Event, err = d.withCorrectedBody(ctx, s, letter.Event)
		}
	}
	if err != nil {
		return err
	}
	// Once one letter waits for a filter, all after it do, so they keep their order.
	screening, outgoing := &catalog.Screening{}, make([][]event.Event, len(letters))
	for {
		_, err = d.commits.Begin(func() error {
			// A body that was read may have been corrected since. The next slice reads them again.
			if s.corrections != corrections {
				return nil
			}
			// Each letter may reach many subscriptions.
			open := d.commits.Open()
			for i, limit := 0, open.Records+forwardFanOut; i < len(letters) && open.Records < limit; i++ {
				if letter := letters[i]; letter.Event != nil {
					d.forward(s, &letter, &outgoing[i], screening)
				} else if r := s.ledger.Window.Find(letter.Receipt.Seq); r != nil && r.ForwardDue() && letter.partition.Keeps(letter.offset) {
					s.ledger.CancelForward(d.commits.Now, r) // Its event has been written off.
					d.touch(s)
				}
			}
			return nil
		})
		if err != nil || !screening.Undecided() {
			return err
		}
		screening.Run()
	}
}

// forward keeps the new event in outgoing, because a screening knows it by its address.
func (d *Dispatcher) forward(s *subscription, dead *lease, outgoing *[]event.Event, screening *catalog.Screening) {
	r := s.ledger.Window.Find(dead.Event.ID.Seq)
	if r == nil || !r.ForwardDue() {
		return
	}
	if s.Forward != nil && !dead.partition.Erasing(dead.Event) {
		*outgoing = append((*outgoing)[:0], r.Letter(d.commits.Now, dead.Event, s.Name, dead.partition.Topic.Name))
		settlement := Settlement{s.Name, ledger.Outcome{Action: ledger.Forward}, []Receipt{s.receipt(r)}}
		if err := d.opts.Forward(*outgoing, s.Forward, settlement, screening); err == nil || errors.Is(err, catalog.ErrUnscreened) {
			return
		}
	}
	s.ledger.CancelForward(d.commits.Now, r)
	d.touch(s)
}

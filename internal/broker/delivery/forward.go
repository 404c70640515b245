package delivery

import (
	"context"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// A slice of forwarding ends at either bound.
const (
	forwardRecords = 1024
	forwardBytes   = commit.MaxBytes
)

func (s *subscription) hasForwards() bool { return len(s.ledger.Forwards(1)) > 0 }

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
	_, err = d.commits.Begin(func() error {
		// A body that was read may have been corrected since. The next slice reads them again.
		if s.corrections != corrections {
			return nil
		}
		for _, letter := range letters {
			if letter.Event != nil {
				d.forward(s, letter.Event, letter.partition.Topic.Name)
			} else if letter.partition.Keeps(letter.offset) {
				return letter.partition.Missing(letter.offset)
			}
		}
		return nil
	})
	return err
}

func (d *Dispatcher) forward(s *subscription, dead *event.Event, topic string) {
	r := s.ledger.Window.Find(dead.ID.Seq)
	if r == nil || !r.ForwardDue() {
		return
	}
	settlement := Settlement{s.Name, ledger.Outcome{Action: ledger.Forward}, []Receipt{s.receipt(r)}}
	if s.Forward == nil || !d.opts.Forward(r.Letter(d.commits.Now, dead, s.Name, topic), s.Forward, settlement) {
		s.ledger.CancelForward(d.commits.Now, r)
		d.touch(s)
	}
}

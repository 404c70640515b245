package broker

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// CommitOnce is Commit for a step that acks and publishes, and that its caller may repeat. It is
// ErrConflict, with nothing done, unless the step is what settles the record of each receipt. So of all
// the steps that ack one delivery, only one publishes.
//
// The dedup key, if there is one, tells a repeat of that one from the others: it does nothing, and is
// given the first placements. The key is kept for the dedup window of the acked subscription that is
// first by name or, if there is none, of the first publication's destination.
func (n *Namespace) CommitOnce(ctx context.Context, step Step, dedupKey string) (placements []Placement, repeat bool, _ error) {
	o := &once{engine: n.engine.Load(), step: &step}
	step.once = o
	if dedupKey != "" {
		first, err := o.holdKey(ctx, dedupKey)
		if repeat = first != nil; err != nil || repeat {
			o.releaseKey()
			for _, id := range first {
				placements = append(placements, duplicateOf(id))
			}
			return placements, repeat, err
		}
	}
	var stored *commit.Commit
	begin := func() (err error) {
		placements, stored, err = n.Begin(ctx, step)
		return err
	}
	err := begin()
	if errors.Is(err, delivery.ErrNotInMemory) {
		err = o.engine.delivery.HoldRecords(ctx, step.Settlements, begin)
	}
	if o.releaseKey(); err == nil {
		err = stored.Wait(ctx)
	}
	if err != nil {
		return nil, false, err
	}
	return placements, false, nil
}

// Digest is a dedup key that two steps share only if they have the same receipts, in any order, and the
// same publications.
func (s *Step) Digest() string {
	var receipts []string
	for _, settlement := range s.Settlements {
		for _, receipt := range settlement.Receipts {
			receipts = append(receipts, string(receipt.Append(pack.String(nil, settlement.Subscription))))
		}
	}
	slices.Sort(receipts)
	hash, part := sha256.New(), pack.Uint(nil, len(receipts))
	for _, receipt := range receipts {
		part = pack.String(part, receipt)
	}
	hash.Write(part)
	for _, pub := range s.Publications {
		hash.Write(pack.Uint(pack.String(pack.String(part[:0], pub.Topic), pub.Subscription), len(pub.Events)))
		for i := range pub.Events {
			part = pub.Events[i].AppendContent(part[:0])
			hash.Write(part)
		}
	}
	return string(hash.Sum(nil))
}

// once is what CommitOnce adds to a step. For any other step it is nil, and does nothing.
type once struct {
	engine *engine
	step   *Step
	// keeper is the topic that keeps key. seen holds the key until the step has taken it to its commit.
	keeper *catalog.TopicEntry
	key    string
	seen   *log.DedupSession
}

// holdKey waits for any other step with that key, and returns the events of one that has committed, or nil.
// It does not look at what the step would do now, so neither a short disk nor a deleted topic hides a repeat.
func (o *once) holdKey(ctx context.Context, key string) (first []event.ID, err error) {
	e := o.engine
	if o.keeper, err = commit.View(e.commits, o.findKeeper); o.keeper == nil || err != nil {
		return nil, err
	}
	o.key = key
	if o.seen, err = e.log.HoldDedupKeys(ctx, []log.DedupKey{{Topic: o.keeper.ID, Scope: log.WholeStep, Key: key}}); err != nil {
		return nil, err
	}
	return commit.View(e.commits, func() ([]event.ID, error) {
		if err := o.checkKeeper(); err != nil {
			return nil, err
		}
		first, events := o.seen.Find(e.log.Topic(o.keeper), log.WholeStep, key), 0
		for _, pub := range o.step.Publications {
			events += len(pub.Events)
		}
		if first != nil && len(first) != events {
			return nil, errs.Conflict("the dedup key was first used for %d events, not %d", len(first), events)
		}
		return first, nil
	})
}

// findKeeper gives nil for a step that does nothing.
func (o *once) findKeeper() (*catalog.TopicEntry, error) {
	var acked string
	for _, s := range o.step.Settlements {
		if len(s.Receipts) > 0 && (acked == "" || s.Subscription < acked) {
			acked = s.Subscription
		}
	}
	switch {
	case acked != "":
		s, err := o.engine.catalog.Subscription(acked)
		if err != nil {
			return nil, err
		}
		return s.InboxTopic, nil
	case len(o.step.Publications) > 0:
		pub := &o.step.Publications[0]
		return o.engine.destination(&Publication{Topic: pub.Topic, Subscription: pub.Subscription})
	}
	return nil, nil
}

func (o *once) checkKeeper() error {
	keeper, err := o.findKeeper()
	if err == nil && keeper.ID != o.keeper.ID {
		return errs.Unavailable("a topic or subscription was replaced during the call")
	}
	return err
}

// check is the part of the step that can fail.
func (o *once) check(e *engine) (err error) {
	switch {
	case o == nil:
		return nil
	case e != o.engine:
		return errs.Unavailable("the namespace reloaded during the call")
	case o.seen != nil:
		err = o.checkKeeper()
	}
	for i := 0; i < len(o.step.Settlements) && err == nil; i++ {
		err = e.delivery.CheckAcks(o.step.Settlements[i])
	}
	return err
}

// remember stores the key in the step's own commit.
func (o *once) remember(placements []Placement) {
	if o != nil && o.seen != nil {
		ids := make([]event.ID, len(placements))
		for i := range placements {
			ids[i] = placements[i].ID
		}
		o.seen.Remember(o.engine.log.Topic(o.keeper), log.WholeStep, o.key, ids)
		o.seen.Close()
		o.seen = nil
	}
}

// releaseKey lets go of a key that was not stored. It takes the lock.
func (o *once) releaseKey() {
	if o.seen != nil {
		o.engine.commits.Lock()
		defer o.engine.commits.Unlock()
		o.seen.Close()
	}
}

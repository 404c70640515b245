package broker

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/event"
)

// Step is changes that commit together or not at all. It is the one way to publish.
type Step struct {
	Publications []Publication
	// Settlements pass over a receipt whose lease has ended, unless the step is Strict.
	Settlements []delivery.Settlement
	// Offsets are committed for Group.
	Group   string
	Offsets []groups.Position

	Documents []documents.Document
	// Strict makes it ErrConflict, with nothing done, if a receipt's lease has ended or an event
	// would reach a subscription that has no room for it.
	Strict bool
	// Admitted says that the door has asked the quotas itself, so they count the step and do not refuse it.
	Admitted bool
	// After, if set, is the commit of an earlier step without which this one must not be stored.
	After *commit.Commit

	once *once
	// screening is nil until the step meets a namespace that has filters.
	screening *catalog.Screening
}

// Commit takes a step, and returns one placement for each event, in order, once it is durable.
func (n *Namespace) Commit(ctx context.Context, step Step) ([]Placement, error) {
	placements, stored, err := n.Begin(ctx, step)
	if err == nil {
		err = stored.Wait(ctx)
	}
	if err != nil {
		return nil, err
	}
	return placements, nil
}

// Begin is Commit without the wait, for a door that pipelines: steps are ordered as they are begun.
// The placements must not leave the server before the commit is durable. It blocks only while the
// open commit has no room for it, for a dedup look-up, or while it runs filters.
func (n *Namespace) Begin(ctx context.Context, step Step) (placements []Placement, stored *commit.Commit, err error) {
	if tracer := n.opts.tracer; tracer != nil {
		if begun := tracer.Publishing(step.Publications); begun != nil {
			defer func() { begun(placements, stored, err) }()
		}
	}
	size, keyed, err := checkPublications(step.Publications)
	for _, s := range step.Settlements {
		err = cmp.Or(err, s.Validate())
	}
	if err = cmp.Or(err, documents.Validate(step.Documents)); err != nil {
		return nil, nil, err
	}
	if n.DiskShort() && slices.ContainsFunc(step.Publications, func(p Publication) bool { return !p.Urgent }) {
		return nil, nil, errs.ErrDiskShort
	}
	if n.Quotas.LimitsPublishing() {
		if bytes := chargedBytes(step.Publications); bytes > 0 {
			if err := n.Quotas.Charge(bytes, step.Admitted); err != nil {
				return nil, nil, err
			}
			defer func() {
				if err != nil {
					_ = n.Quotas.Charge(-bytes, true) // What is admitted is not refused.
				}
			}()
		}
	}
	e, placements := n.engine.Load(), make([]Placement, size.Records)
	// If that commit is still under way then it is this engine's, whose later commits fail with it.
	if step.After != nil && step.After.Failed() {
		return nil, nil, errs.Unavailable("the commit before this one has failed")
	}
	for _, s := range step.Settlements {
		size.Records += len(s.Receipts)
	}
	begin := func(offsets []documents.Document) (_ *commit.Commit, err error) {
		var seen *log.DedupSession
		if keyed {
			if seen, err = e.holdDedupKeys(ctx, step.Publications); err != nil {
				return nil, err
			}
		}
		step.Documents = append(slices.Clip(step.Documents), offsets...)
		docs := documents.SizeOf(step.Documents)
		size.Records, size.Bytes = size.Records+docs.Records, size.Bytes+docs.Bytes
		for {
			stored, err := e.commits.BeginSized(size, func(maxRecords int) error {
				e.delivery.NotePublish()
				err := e.take(&step, seen, placements, maxRecords)
				if keyed && !errors.Is(err, commit.ErrNoRoom) && !errors.Is(err, catalog.ErrUnscreened) {
					seen.Close()
				}
				return err
			})
			if !errors.Is(err, catalog.ErrUnscreened) {
				return stored, err
			}
			step.screening.Run()
		}
	}
	if len(step.Offsets) > 0 {
		stored, err = n.Groups.BeginCommitWith(ctx, step.Group, step.Offsets, begin)
	} else {
		stored, err = begin(nil)
	}
	if err != nil {
		return nil, nil, err
	}
	return placements, stored, nil
}

// take first does all that can fail and only then changes anything, which is what makes a step atomic.
func (e *engine) take(step *Step, seen *log.DedupSession, placements []Placement, maxRecords int) error {
	if err := step.once.check(e); err != nil {
		return err
	}
	for i := 0; step.Strict && i < len(step.Settlements); i++ {
		if err := e.delivery.CheckLeases(step.Settlements[i]); err != nil {
			return err
		}
	}
	if step.screening == nil && e.catalog.HasFilters() {
		step.screening = &catalog.Screening{Expected: len(placements)}
	}
	e.plan.screening = step.screening
	defer func() { e.plan.screening = nil }()
	if err := e.planPublications(step, seen, placements, maxRecords); err != nil {
		return err
	}
	// Placing can hand a record whose lease has run out to another worker, and a step that happens once must not lose it.
	if step.once != nil {
		e.settle(step.Settlements)
	}
	if e.placePublications(step.Publications, seen, placements); step.once == nil {
		e.settle(step.Settlements)
	}
	if e.delivery.ApplyLimits() && len(placements) > 0 {
		placements[0].Forwarding = true
	}
	documents.Set(e.commits, step.Documents)
	step.once.remember(placements)
	return nil
}

func (e *engine) settle(settlements []delivery.Settlement) {
	for _, s := range settlements {
		e.delivery.Settle(s)
	}
}

// forward takes the step that publishes a dead letter and settles its record, so a crash can neither lose nor double it.
func (e *engine) forward(letter []event.Event, to *catalog.Forward, settlement delivery.Settlement, screening *catalog.Screening) error {
	if to.Type != nil {
		letter[0].Type, letter[0].AlsoTypes = *to.Type, nil
	}
	pub := Publication{Topic: to.Topic, Subscription: to.Subscription, Events: letter, forwarded: true}
	if to.Topic == "" {
		pub.Subscription = cmp.Or(to.Subscription, letter[0].Type)
	}
	step := &Step{Publications: []Publication{pub}, Settlements: []delivery.Settlement{settlement}, screening: screening}
	return e.take(step, nil, make([]Placement, 1), math.MaxInt)
}

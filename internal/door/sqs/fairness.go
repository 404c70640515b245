package sqs

import (
	"slices"

	"waybill/internal/event"
)

// noteMadeFair says that the door has set fair_by once, so that it stays off if an operator then clears it.
const noteMadeFair = "MadeFair"

func (q *queue) awaitsFairness() bool {
	return !q.Ordered && q.FairBy == "" && q.note(noteMadeFair) == ""
}

// makeFair has the message groups of a standard queue take turns.
func (q *queue) makeFair() {
	if q.awaitsFairness() {
		q.FairBy = event.FieldKey
		q.setNote(noteMadeFair, "true")
	}
}

// makeFairFor covers the standard queues that an older release or another door made. Nothing stored
// tells the two apart, so each becomes fair when a sender first gives it a message group.
func (c *call) makeFairFor(events []event.Event) error {
	if !c.queue.awaitsFairness() || !slices.ContainsFunc(events, func(e event.Event) bool { return len(e.Key) > 0 }) {
		return nil
	}
	return c.editQueue(func(q *queue) error { q.makeFair(); return nil })
}

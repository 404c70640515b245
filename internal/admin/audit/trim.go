package audit

import (
	"context"
	"fmt"

	"waybill/internal/broker"
	"waybill/internal/broker/documents"
)

const (
	// Kept is how many actions of one share a namespace remembers.
	Kept = 2000
	// keptRoutine replaces Kept for what a protocol's clients did that touched no record.
	keptRoutine = 200
	// manyRecords parts a purged backlog from a reply queue that was deleted with a late answer in it.
	manyRecords = 100

	// actionsPerTrim is an average. Trimming by chance spreads the cost of reading the whole log, and
	// needs no counter for each namespace that a restart or a change of owner would lose.
	actionsPerTrim = 200
)

// share is a sort of action. Each makes room only among its own, so that clients which delete queues
// all day cannot push out what an operator did, or what destroyed records.
type share struct {
	via        string
	some, many bool
	// discard is apart because Kafka Streams discards what it has read twice a minute, for as long as it runs.
	discard bool
}

func (s share) limit() int {
	if s.some || s.via == ViaAPI || s.via == ViaDashboard {
		return Kept
	}
	return keptRoutine
}

// trim deletes the oldest actions of each share that is over its limit.
func trim(ctx context.Context, ns *broker.Namespace) error {
	seen := map[share]int{}
	var surplus []documents.Document
	err := walk(ctx, ns, "", func(name string, a Action) bool {
		s := share{a.Via, a.Count > 0, a.Count >= manyRecords, a.Verb == Discard}
		if seen[s]++; seen[s] > s.limit() {
			surplus = append(surplus, documents.Document{Kind: documentKind, Name: name})
		}
		return true
	})
	if err == nil && len(surplus) > 0 {
		err = ns.Documents.Put(ctx, surplus...)
	}
	if err != nil {
		return fmt.Errorf("the action is recorded, but older ones were not trimmed: %w", err)
	}
	return nil
}

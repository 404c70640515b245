package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/documents"
)

// Entry is an action with a place in the log, so that it can be recorded before it is carried out,
// and again with its outcome.
type Entry struct {
	Name   string
	Action Action
}

// NewEntry gives an action its time and its place. It may be put in another node's log, so the
// place is no serial number of this one's.
func NewEntry(now time.Time, a Action) Entry {
	a.At = now.UTC().Truncate(time.Millisecond)
	return Entry{fmt.Sprintf("%012x%016x", a.At.UnixMilli(), time.Now().UnixNano()), a}
}

// Put stores the entry, in place of any earlier form of it.
func (e Entry) Put(ctx context.Context, ns *broker.Namespace) error {
	e.Action.Detail = shortened(e.Action.Detail)
	value, err := json.Marshal(e.Action)
	if err != nil {
		return fmt.Errorf("encode action: %w", err)
	}
	return ns.Documents.Put(ctx, documents.Document{Kind: documentKind, Name: e.Name, Value: value})
}

// Package audit remembers what operators did to a namespace: who, when, what and to how many records.
package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"waybill/internal/broker"
)

// Kept is how many of a namespace's actions are remembered; the oldest make room for new ones.
// They are few enough to be read whole, so there is no index or counter to keep in step.
const Kept = 2000

const (
	documentKind   = "audit"
	maxDetailBytes = 300
)

// Verb is what an operator did.
type Verb string

// The values are stored. Other packages may add their own.
const (
	Create  Verb = "create"
	Update  Verb = "update"
	Delete  Verb = "delete"
	Pause   Verb = "pause"
	Resume  Verb = "resume"
	Redrive Verb = "redrive"
	Discard Verb = "discard"
	Replay  Verb = "replay"
)

// Action is one thing that an operator did.
type Action struct {
	At time.Time `json:"at"`
	// User is empty on a server with no users.
	User string `json:"user,omitempty"`
	// Via is the way in: "api", "dashboard" or "sqs".
	Via  string `json:"via"`
	Verb Verb   `json:"action"`
	// An action concerns a Subscription, or else a Subject with its kind, such as "topic orders".
	Subscription string `json:"subscription,omitempty"`
	Subject      string `json:"subject,omitempty"`
	// Detail says which records were meant. It must hold no secret.
	Detail string `json:"detail,omitempty"`
	// Count is how many records a redrive or discard changed, or how many events a replay covered.
	Count int64 `json:"count"`
}

// serial orders the actions that share a reading of the clock.
var serial atomic.Uint64

// Record stores an action that has been carried out, and sets its time. A caller that has hung up
// does not keep its action out of the log.
func Record(ctx context.Context, ns *broker.Namespace, a Action) error {
	ctx = context.WithoutCancel(ctx)
	a.At = ns.Now().UTC().Truncate(time.Millisecond)
	if len(a.Detail) > maxDetailBytes {
		a.Detail = strings.ToValidUTF8(a.Detail[:maxDetailBytes], "") + "…"
	}
	value, err := json.Marshal(a)
	if err != nil {
		return fmt.Errorf("encode action: %w", err)
	}
	stored, err := ns.Documents(ctx, broker.DocumentQuery{Kind: documentKind})
	if err != nil {
		return fmt.Errorf("read actions: %w", err)
	}

	name := fmt.Sprintf("%012x%016x", a.At.UnixMilli(), serial.Add(1))
	writes := []broker.Document{{Kind: documentKind, Name: name, Value: value}}
	for _, old := range stored[:max(0, len(stored)+1-Kept)] {
		writes = append(writes, broker.Document{Kind: documentKind, Name: old.Name})
	}
	if err := ns.PutDocuments(ctx, writes...); err != nil {
		return fmt.Errorf("record action: %w", err)
	}
	return nil
}

// Query selects actions. Its zero value selects all.
type Query struct {
	Subscription string
	// Cursor is the next of an earlier List.
	Cursor string
	Limit  int
}

// List returns actions, newest first. next is empty at the end of the list.
func List(ctx context.Context, ns *broker.Namespace, q Query) (actions []Action, next string, err error) {
	stored, err := ns.Documents(ctx, broker.DocumentQuery{Kind: documentKind, After: q.Cursor, Reverse: true})
	if err != nil {
		return nil, "", fmt.Errorf("read actions: %w", err)
	}
	actions = []Action{}
	last := ""
	for _, d := range stored {
		var a Action
		if err := json.Unmarshal(d.Value, &a); err != nil {
			return nil, "", fmt.Errorf("%w: action %s: %w", broker.ErrDamaged, d.Name, err)
		}
		if q.Subscription != "" && a.Subscription != q.Subscription {
			continue
		}
		if q.Limit > 0 && len(actions) == q.Limit {
			return actions, last, nil
		}
		actions, last = append(actions, a), d.Name
	}
	return actions, "", nil
}

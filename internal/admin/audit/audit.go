// Package audit remembers what operators did to a namespace: who, when, what and to how many records.
package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
)

const (
	documentKind   = "audit"
	maxDetailBytes = 300
	actionsPerRead = 500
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
	// Reset moves a group's offsets.
	Reset Verb = "reset"
	// Abort ends a Kafka transaction.
	Abort Verb = "abort"
	// TestPush and Publish send an event that an operator wrote: to an endpoint, and to a topic.
	TestPush Verb = "test-push"
	Publish  Verb = "publish"
)

// The ways in that are made for operators.
const (
	ViaAPI       = "api"
	ViaDashboard = "dashboard"
)

// Action is one thing that an operator did.
type Action struct {
	At time.Time `json:"at"`
	// User is empty on a server with no users.
	User string `json:"user,omitempty"`
	// Via is the way in: ViaAPI, ViaDashboard, or a protocol such as "amqp".
	Via  string `json:"via"`
	Verb Verb   `json:"action"`
	// An action concerns a Subscription, or else a Subject with its kind, such as "topic orders".
	Subscription string `json:"subscription,omitempty"`
	Subject      string `json:"subject,omitempty"`
	// Detail says which records were meant. It must hold no secret.
	Detail string `json:"detail,omitempty"`
	// Count is how many records or events it changed, destroyed or replayed.
	Count int64 `json:"count"`
}

// On is an action that concerns something of a kind, such as "topic".
func On(verb Verb, kind, name string) Action {
	if kind == "subscription" {
		return Action{Verb: verb, Subscription: name}
	}
	return Action{Verb: verb, Subject: kind + " " + name}
}

// serial orders the actions that share a reading of the clock.
var serial atomic.Uint64

// Record stores an action that has been carried out, and sets its time. A caller that has hung up
// does not keep its action out of the log.
func Record(ctx context.Context, ns *broker.Namespace, a Action) error {
	ctx = context.WithoutCancel(ctx)
	a.At = ns.Now().UTC().Truncate(time.Millisecond)
	if err := (Entry{nameAt(a.At), a}).Put(ctx, ns); err != nil {
		return fmt.Errorf("record action: %w", err)
	}
	if rand.N(actionsPerTrim) == 0 {
		return trim(ctx, ns)
	}
	return nil
}

func nameAt(t time.Time) string { return fmt.Sprintf("%012x%016x", t.UnixMilli(), serial.Add(1)) }

func shortened(detail string) string {
	if len(detail) > maxDetailBytes {
		return strings.ToValidUTF8(detail[:maxDetailBytes], "") + "…"
	}
	return detail
}

// Query selects actions. Its zero value selects all.
type Query struct {
	Subscription string
	// Keep, if it is set, narrows the selection.
	Keep func(Action) bool
	// Global comes from the function of that name, and is listed among the namespace's own actions.
	Global []documents.Document
	// Cursor is the next of an earlier List.
	Cursor string
	Limit  int
}

// List returns actions, newest first. next is empty at the end of the list.
func List(ctx context.Context, ns *broker.Namespace, q Query) (actions []Action, next string, err error) {
	actions = []Action{}
	last := ""
	err = walkWithGlobal(ctx, ns, q, func(name string, a Action) bool {
		switch {
		case q.Subscription != "" && a.Subscription != q.Subscription, q.Keep != nil && !q.Keep(a):
		case q.Limit > 0 && len(actions) == q.Limit:
			next = last
		default:
			actions, last = append(actions, a), name
		}
		return next == ""
	})
	return actions, next, err
}

// walk visits the actions that are older than the named one, newest first, until visit returns false.
func walk(ctx context.Context, ns *broker.Namespace, after string, visit func(name string, a Action) bool) error {
	for {
		stored, err := ns.Documents.List(ctx, documents.Query{Kind: documentKind, After: after, Reverse: true, Limit: actionsPerRead})
		if err != nil {
			return fmt.Errorf("read actions: %w", err)
		}
		for _, d := range stored {
			var a Action
			if err := json.Unmarshal(d.Value, &a); err != nil {
				return fmt.Errorf("%w: action %s: %w", errs.ErrDamaged, d.Name, err)
			}
			if after = d.Name; !visit(d.Name, a) {
				return nil
			}
		}
		if len(stored) < actionsPerRead {
			return nil
		}
	}
}

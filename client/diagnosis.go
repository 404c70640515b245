package client

import (
	"context"
	"net/http"
	"time"
)

// Condition is how a subscription is doing, in a word.
type Condition string

// The conditions of a subscription.
const (
	Healthy    Condition = "ok"
	Recovering Condition = "recovering"
	Behind     Condition = "behind"
	Failing    Condition = "failing"
	Blocked    Condition = "blocked"
	Paused     Condition = "paused"
)

// Diagnosis says what is wrong with a subscription, how that is known, and what to do.
type Diagnosis struct {
	State    Condition `json:"state" enum:"ok,recovering,behind,failing,blocked,paused"`
	Class    Class     `json:"class,omitempty" doc:"The failure that is blamed, if one is."`
	Since    time.Time `json:"since,omitzero" doc:"When the trouble began, as far as the records tell."`
	Summary  string    `json:"summary"`
	Evidence []string  `json:"evidence"`
	Next     []string  `json:"next" doc:"What to do: advice, and then commands."`
	Example  *Record   `json:"example,omitempty" doc:"The record that blocks a key, or else one that failed with that class."`
	Progress *Progress `json:"progress,omitempty" doc:"How a recovery is going."`
	Warnings []string  `json:"warnings,omitempty" doc:"Settings that are not having the effect that they seem to."`
}

// Progress is how quickly the backlog of a redrive or an outage is being worked off.
type Progress struct {
	Left        int64   `json:"left"`
	PerSecond   float64 `json:"per_second,omitempty" doc:"Absent, like the estimate, while nothing is being delivered."`
	SecondsLeft float64 `json:"seconds_left,omitempty"`
}

// BlockedKeyPage is a page of a subscription's blocked keys.
type BlockedKeyPage struct {
	Keys []BlockedKey `json:"keys" doc:"In the order in which the events that block them were published."`
	Next string       `json:"next,omitempty" doc:"The cursor of the next page, if there is one."`
}

// BlockedKeys lists the keys that wait behind a dead letter, a retry or a delayed event. The cursor is
// empty at first, and then the Next of the page before. A page may be short before the end.
func (c *Client) BlockedKeys(ctx context.Context, subscription, cursor string, limit int) (BlockedKeyPage, error) {
	return call[BlockedKeyPage](ctx, c, http.MethodGet, withQuery(subscriptionPath(subscription, "blocked-keys"), "cursor", cursor, "limit", unlessZero(limit)), nil)
}

// Diagnosis returns what the command line and the dashboard say about a subscription.
func (c *Client) Diagnosis(ctx context.Context, subscription string) (Diagnosis, error) {
	return call[Diagnosis](ctx, c, http.MethodGet, subscriptionPath(subscription, "diagnosis"), nil)
}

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
	Example  *Record   `json:"example,omitempty" doc:"The oldest record that failed with that class."`
	Warnings []string  `json:"warnings,omitempty" doc:"Settings that are not having the effect that they seem to."`
}

// Diagnosis returns what the command line and the dashboard say about a subscription.
func (c *Client) Diagnosis(ctx context.Context, subscription string) (Diagnosis, error) {
	return call[Diagnosis](ctx, c, http.MethodGet, subscriptionPath(subscription, "diagnosis"), nil)
}

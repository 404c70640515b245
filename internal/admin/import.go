package admin

import (
	"context"

	"waybill/internal/access/auth"
)

// MaxImportBytes bounds a file of another broker's definitions.
const MaxImportBytes = 64 << 20

// Import declares definitions that have been read. The door of that broker's protocol makes one.
type Import func(context.Context, Operator, *auth.User) (ImportReport, error)

// ImportReport counts what is now in place, whether it was made or was there already.
type ImportReport struct {
	Exchanges int `json:"exchanges"`
	Queues    int `json:"queues"`
	Bindings  int `json:"bindings"`
	Policies  int `json:"policies"`
	// Refused are the exchanges, queues, bindings and policies that are not in place.
	Refused []Omission `json:"refused"`
	// Omitted is what those in place had, and do not have here.
	Omitted  []Omission `json:"omitted"`
	Warnings []string   `json:"warnings,omitempty" doc:"Settings of what is in place that will not do what they seem to."`
}

// Omission is something that an import did not carry over.
type Omission struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

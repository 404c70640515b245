// Package admin is what an operator does to a namespace, whichever door they came by. Each action
// checks its arguments, counts what it would take, acts, and is recorded. The package also holds the
// one diagnosis of a subscription.
package admin

import (
	"context"
	"log/slog"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
)

// AlertsTopic is where the server publishes its alerts, in every namespace.
const AlertsTopic = "waybill.alerts"

// Operator is someone who acts on a namespace. The door has already checked that they may.
type Operator struct {
	Namespace *broker.Namespace
	// User and Via are as in audit.Action.
	User, Via string
	Logger    *slog.Logger
}

// Record logs an action that has been carried out. It is too late to fail the request.
func (o Operator) Record(ctx context.Context, a audit.Action) {
	a.User, a.Via = o.User, o.Via
	if err := audit.Record(ctx, o.Namespace, a); err != nil {
		o.Logger.Error("an operator's action was not recorded", "action", a.Verb, "user", a.User, "error", err)
	}
}

// do finishes and records an action that has begun, whether or not its caller waits.
func (o Operator) do(ctx context.Context, a audit.Action, act func(context.Context) error) error {
	err := act(context.WithoutCancel(ctx))
	if err == nil {
		o.Record(ctx, a)
	}
	return err
}

// Terms are what an operator has agreed to.
type Terms struct {
	// DryRun only counts.
	DryRun bool
	// Expect, if set, is the most records or events that the action may take.
	Expect *int64
	// Mark, if it is set, came from a dry run. A redrive or a discard leaves out what was published since.
	Mark uint64
}

// CheckCount refuses a count that is above what the operator expects.
func CheckCount(count int64, expect *int64) error {
	switch {
	case expect == nil:
	case *expect < 0:
		return errs.Invalid("expect cannot be negative")
	case count > *expect:
		return errs.MoreThanExpected(count, *expect)
	}
	return nil
}

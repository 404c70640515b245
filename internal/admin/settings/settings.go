// Package settings plans and makes changes to topics, subscriptions and sources, in the words of
// the API's JSON. The HTTP API and the dashboard both edit through it, so they keep the same secrets
// and give the same warnings.
package settings

import (
	"context"
	"errors"
	"strings"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
)

// Checked is settings that can say why they would be refused.
type Checked[Stored any] interface {
	Preflight(was Stored, existed bool) error
}

// Kind says how the settings that the broker stores, a Stored, relate to their Shape in JSON.
type Kind[Stored Checked[Stored], Shape any] struct {
	// Noun is "topic" or the like.
	Noun string
	Get  func(ctx context.Context, ns *broker.Namespace, name string) (Stored, error)
	Put  func(ctx context.Context, ns *broker.Namespace, name string, edit func(*Stored, bool) error) (Stored, error)
	// Shape gives every setting, secrets included, and nothing that is read-only.
	Shape func(Stored) Shape
	// Apply replaces the settings.
	Apply func(stored *Stored, shape Shape, exists bool, req Request) error
	Warn  func(ns *broker.Namespace, before, after Stored, existed bool, req Request) []string
	// Expressions gives the filters and the transform to try. It may be nil.
	Expressions func(Stored) admin.Expressions
	// Allow says whether a user who manages one may change it so. It may be nil.
	Allow func(u *auth.User, before, after *Stored) error
}

// As makes a change refuse what the user may not do. It judges the settings that the change is
// applied to, so no other edit can come between.
func (k Kind[Stored, Shape]) As(u *auth.User, name string, change Change[Stored]) Change[Stored] {
	apply := change.Apply
	change.Apply = func(stored *Stored, exists bool) error {
		// No grant names a source, so for one this asks for the role.
		if err := u.Check(auth.Admin, auth.Kind(k.Noun), name); err != nil {
			return err
		}
		before := *stored
		if err := apply(stored, exists); err != nil || k.Allow == nil {
			return err
		}
		return k.Allow(u, &before, stored)
	}
	return change
}

// Change is something to plan or to do. Apply may run more than once.
type Change[Stored any] struct {
	Request Request
	Apply   func(stored *Stored, exists bool) error
}

// Result is what a change did, or would do.
type Result[Stored any] struct {
	client.Plan
	Before, After Stored
}

// Replace is a put. fields is the JSON from which the shape was decoded.
func (k Kind[Stored, Shape]) Replace(shape Shape, fields map[string]any) Change[Stored] {
	req := Request{fields: fields}
	return Change[Stored]{req, func(stored *Stored, exists bool) error { return k.Apply(stored, shape, exists, req) }}
}

// Patch is a JSON merge patch, whose result decode checks. It merges while other edits wait, so two
// patches of different fields both take effect.
func (k Kind[Stored, Shape]) Patch(name string, fields map[string]any, decode func(merged any) (Shape, error)) Change[Stored] {
	req := Request{fields: fields, isPatch: true}
	return Change[Stored]{req, func(stored *Stored, exists bool) error {
		if !exists {
			return refuse(errs.ErrNotFound, "%q not found: a patch changes what exists, and a put creates", name)
		}
		merged, err := decode(mergePatch(k.Tree(*stored), fields))
		if err != nil {
			return err
		}
		return k.Apply(stored, merged, true, req)
	}}
}

// Edit records the action only if it changed something, so that applying a topology again and
// again does not push everything else out of the log of actions.
func (k Kind[Stored, Shape]) Edit(ctx context.Context, o admin.Operator, name string, change Change[Stored]) (result Result[Stored], err error) {
	var existed bool
	result.After, err = k.Put(ctx, o.Namespace, name, func(stored *Stored, exists bool) error {
		result.Before, existed = *stored, exists
		return change.Apply(stored, exists)
	})
	if err != nil {
		return result, err
	}
	if result.Plan = k.compare(o.Namespace, result, existed, change.Request); result.Action != "none" {
		action := audit.On(audit.Verb(result.Action), k.Noun, name)
		action.Detail = strings.Join(result.Fields, ", ")
		o.Record(ctx, action)
	}
	return result, nil
}

var errOnlyPlanning = errors.New("only planning")

// Plan says what Edit would do.
func (k Kind[Stored, Shape]) Plan(ctx context.Context, ns *broker.Namespace, name string, change Change[Stored]) (result Result[Stored], err error) {
	var existed bool
	// An edit that fails changes nothing, and sees exactly what a put would start from.
	_, err = k.Put(ctx, ns, name, func(current *Stored, exists bool) error {
		result.Before, existed = *current, exists
		return errOnlyPlanning
	})
	if !errors.Is(err, errOnlyPlanning) {
		return result, err
	}
	result.After = result.Before
	if err := change.Apply(&result.After, existed); err != nil {
		return result, err
	}
	if err := result.After.Preflight(result.Before, existed); err != nil {
		return result, err
	}
	result.Plan = k.compare(ns, result, existed, change.Request)
	return result, nil
}

func (k Kind[Stored, Shape]) compare(ns *broker.Namespace, r Result[Stored], existed bool, req Request) client.Plan {
	plan := client.Plan{Action: "none", Fields: []string{}, Warnings: k.Warn(ns, r.Before, r.After, existed, req)}
	if !existed {
		plan.Action = "create"
	} else if fields := differences("", k.Tree(r.Before), k.Tree(r.After)); len(fields) > 0 {
		plan.Action, plan.Fields = "update", fields
	}
	return plan
}

// Tree is the settings as generic JSON, secrets included.
func (k Kind[Stored, Shape]) Tree(stored Stored) map[string]any {
	return Reshape[map[string]any](k.Shape(stored))
}

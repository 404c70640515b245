package accounts

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
)

// Operator is someone who manages users. They need the role admin, and reach only the users of their
// own namespace unless they have all.
type Operator struct {
	// Namespace is that of a new user for whom none is given.
	Namespace string

	directory *Directory
	user      *auth.User
	// name and via are as in audit.Action.
	name, via string
}

// As returns the operator who has come in by a door.
func (d *Directory) As(user *auth.User, via string) Operator {
	o := Operator{directory: d, user: user, via: via}
	if o.Namespace, _ = user.Resolve(""); !d.set.Open() {
		o.name = user.Name
	}
	return o
}

func (o Operator) reaches(namespace string) bool {
	return o.user.Namespace == auth.AllNamespaces || o.user.Namespace == namespace
}

// Actions returns, for an audit.Query, the changes to users that someone may see. A nil Directory has none.
func (d *Directory) Actions(viewer *auth.User) []documents.Document {
	if d == nil || !viewer.Can(auth.Admin) {
		return nil
	}
	return audit.Global(d.docs.View(), Operator{user: viewer}.reaches)
}

// List returns the users by name.
func (o Operator) List() ([]client.User, error) {
	if err := o.user.Require(auth.Admin); err != nil {
		return nil, err
	}
	all := lists.Map(lists.Filter(o.directory.set.List(), func(u *auth.User) bool { return o.reaches(u.Namespace) }), Shape)
	slices.SortFunc(all, func(a, b client.User) int { return strings.Compare(a.Name, b.Name) })
	return all, nil
}

// Get takes a user who is beyond the operator for one who does not exist.
func (o Operator) Get(name string) (client.User, error) {
	if err := o.user.Require(auth.Admin); err != nil {
		return client.User{}, err
	}
	u, err := o.directory.set.Lookup(name)
	if err != nil || o.directory.set.Open() || !o.reaches(u.Namespace) {
		return client.User{}, errs.NotFound("user", name)
	}
	return Shape(u), nil
}

// One is Edit for a single user, whose refusal is the error.
func (o Operator) One(ctx context.Context, e Edit) (Outcome, error) {
	outcomes, err := o.Edit(ctx, e)
	if err != nil {
		return Outcome{}, err
	}
	return outcomes[0], outcomes[0].Err
}

// Putting is the edit that Put makes.
func Putting(shape client.User, kept Kept) Edit {
	return Edit{shape.Name, func(a *Account, exists bool) error {
		if err := a.Take(shape, kept); err != nil {
			return err
		}
		if a.Unplaced = false; !exists && !a.HasRights() {
			return errs.Invalid("give a grant or at least one role: %s", auth.AnyRole)
		}
		return nil
	}}
}

// Put creates a user or changes one. The result has the secret only if it has just been made here.
func (o Operator) Put(ctx context.Context, shape client.User, kept Kept) (client.User, error) {
	wasOpen := o.directory.set.Open()
	outcome, err := o.One(ctx, Putting(shape, kept))
	if err != nil {
		return client.User{}, err
	}
	result := Shape(outcome.After.User(shape.Name))
	if result.Warnings = warnings(outcome, kept, wasOpen); outcome.Before == nil && shape.Secret == "" {
		result.Secret = outcome.After.Current.Secret
	}
	return result, nil
}

// Plan says what Put would do.
func (o Operator) Plan(ctx context.Context, shape client.User, kept Kept) (client.Plan, error) {
	outcomes, err := o.decide(o.directory.docs.View(), []Edit{Putting(shape, kept)})
	if err != nil {
		return client.Plan{}, err
	}
	slowGuessing(ctx, outcomes)
	outcome := outcomes[0]
	if outcome.Err != nil {
		return client.Plan{}, outcome.Err
	}
	plan := client.Plan{Action: "create", Fields: []string{}, Warnings: warnings(outcome, kept, o.directory.set.Open())}
	if outcome.Before != nil {
		if plan.Action, plan.Fields = "update", differences(outcome.Before, outcome.After); len(plan.Fields) == 0 {
			plan.Action = "none"
		}
	}
	return plan, nil
}

func warnings(outcome Outcome, kept Kept, isFirst bool) (all []string) {
	a := outcome.After
	for _, w := range []struct {
		applies bool
		text    string
	}{
		{isFirst, "this is the first user, so from now on the server asks everyone for credentials"},
		{isFirst && a.Namespace != auth.AllNamespaces, `no user has all namespaces, so reaching another will take a restart with WAYBILL_ADMIN_SECRET`},
		{kept.Roles && !kept.Grants && a.Roles != 0, "the user keeps their roles, which were left out: give an empty list to take them away"},
		{kept.Grants && !kept.Roles && len(a.Grants) > 0, "the user keeps their grants, which were left out: give an empty list to take them away"},
		{!a.HasRights(), "the user has no role and no grant, and so can do nothing"},
		{len(a.Current.Secret) < auth.MinTokenBytes, fmt.Sprintf("a secret of fewer than %d bytes works only with the user's name, and not as a bearer token", auth.MinTokenBytes)},
	} {
		if w.applies {
			all = append(all, w.text)
		}
	}
	return all
}

// Rotate gives a user a new secret, and keeps the present one for the overlap. The one before that ends.
func (o Operator) Rotate(ctx context.Context, name string, r client.UserRotation) (client.User, error) {
	overlap := DefaultOverlap
	if r.Overlap != nil {
		overlap = time.Duration(*r.Overlap)
	}
	if overlap < 0 || overlap > MaxOverlap {
		return client.User{}, errs.Invalid("overlap must be from 0s to %s", client.Duration(MaxOverlap))
	}
	secret := cmp.Or(r.Secret, rand.Text())
	outcome, err := o.One(ctx, Edit{name, func(a *Account, exists bool) error {
		if !exists {
			return errs.NotFound("user", name)
		}
		until := time.Now().Add(overlap).UTC().Truncate(time.Millisecond)
		if a.Current.Secret != secret {
			a.Previous, a.Current = a.Current, auth.Credential{Secret: secret}
			a.Previous.Until = until
		} else if until.Before(a.Previous.Until) {
			a.Previous.Until = until
		}
		if overlap == 0 {
			a.Previous = auth.Credential{}
		}
		return nil
	}})
	if err != nil {
		return client.User{}, err
	}
	result := Shape(outcome.After.User(name))
	if result.Warnings = warnings(outcome, Kept{}, false); r.Secret == "" {
		result.Secret = secret
	}
	return result, nil
}

// Delete removes a user. The server stays closed even if they were the last.
func (o Operator) Delete(ctx context.Context, name string) error {
	_, err := o.One(ctx, Edit{Name: name})
	return err
}

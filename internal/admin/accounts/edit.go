package accounts

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/base/wait"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/global"
)

// Edit is a change to one user.
type Edit struct {
	Name string
	// Change may be called more than once. A new account comes in the operator's namespace, with a random
	// secret and no rights. It must replace Grants and not write into it. A nil Change deletes the user.
	Change func(a *Account, exists bool) error
}

// Outcome is what came of an Edit. Before is nil for a new user, and After for a deleted one.
type Outcome struct {
	Before, After *Account
	// Err is why the edit was refused.
	Err error
}

var errSecretTaken = errs.Conflict("that secret cannot be used: choose another")

// Edit stores, in one commit, each of the edits that is not refused, and its record.
func (o Operator) Edit(ctx context.Context, edits ...Edit) (outcomes []Outcome, _ error) {
	var actions []audit.Action
	err := o.directory.docs.Update(ctx, func(c *global.Change) (err error) {
		actions = nil
		if outcomes, err = o.decide(c.View, edits); err != nil {
			return err
		}
		for i, outcome := range outcomes {
			if outcome.Err != nil {
				continue
			}
			action, changed := actionOf(edits[i].Name, outcome.Before, outcome.After)
			if action.User, action.Via = o.name, o.via; changed {
				actions = append(actions, action)
			}
			if err := write(c, edits[i].Name, outcome, action, changed); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, a := range actions {
		o.directory.logger.Info("a user has changed", "action", a.Verb, "subject", a.Subject, "detail", a.Detail, "by", a.User, "via", a.Via)
	}
	slowGuessing(ctx, outcomes)
	return outcomes, nil
}

// slowGuessing is for the one refusal that tells an admin something about another's secret.
func slowGuessing(ctx context.Context, outcomes []Outcome) {
	if slices.ContainsFunc(outcomes, func(o Outcome) bool { return errors.Is(o.Err, errSecretTaken) }) {
		wait.Sleep(ctx, time.Second)
	}
}

func write(c *global.Change, name string, outcome Outcome, action audit.Action, changed bool) error {
	before, after := outcome.Before, outcome.After
	if after == nil {
		c.Put(userKind, name, nil)
		return audit.RecordGlobal(c, before.Namespace, action)
	}
	if !changed && before.Unplaced == after.Unplaced && before.Patterns == after.Patterns {
		return nil
	}
	if c.Get(closedKind, "") == nil {
		c.Put(closedKind, "", []byte("{}"))
	}
	if err := c.PutJSON(userKind, name, document{*after, roleNames(after.Roles)}); err != nil || !changed {
		return err
	}
	return audit.RecordGlobal(c, after.Namespace, action)
}

// rotateVerb is how the action log names a change of the secret alone.
const rotateVerb audit.Verb = "rotate"

func actionOf(name string, before, after *Account) (_ audit.Action, changed bool) {
	verb, shown, fields := audit.Update, after, []string{"namespace", "roles", "grants"}
	switch {
	case before == nil:
		verb = audit.Create
	case after == nil:
		verb, shown = audit.Delete, before
	default:
		if fields = differences(before, after); slices.Equal(fields, []string{"secret"}) {
			verb = rotateVerb
		}
	}
	action := audit.On(verb, "user", name)
	action.Detail = describe(Shape(shown.User(name)), fields)
	return action, len(fields) > 0
}

// decide goes by the operator's rights as they are now, which is after any change that came before this one.
func (o Operator) decide(v global.View, edits []Edit) ([]Outcome, error) {
	if err := o.user.Require(auth.Admin); err != nil {
		return nil, err
	}
	stored, err := load(v)
	if err != nil {
		return nil, err
	}
	outcomes := make([]Outcome, len(edits))
	for i, e := range edits {
		outcome := &outcomes[i]
		switch outcome.Before, outcome.After, outcome.Err = o.decideOne(stored, e); {
		case outcome.Err != nil:
		case outcome.After == nil:
			delete(stored, e.Name)
		default:
			stored[e.Name] = *outcome.After
		}
	}
	return outcomes, nil
}

func (o Operator) decideOne(stored map[string]Account, e Edit) (before, after *Account, _ error) {
	account, exists := stored[e.Name]
	namespace := account.Namespace
	settings := o.directory.fromSettings()
	listed, notListed := settings.Lookup(e.Name)
	isListed := notListed == nil && !settings.Open()
	if isListed {
		namespace = listed.Namespace
	}
	switch known := exists || isListed; {
	case e.Change == nil && (!known || !o.reaches(namespace)):
		return nil, nil, errs.NotFound("user", e.Name)
	case known && !o.reaches(namespace):
		return nil, nil, fmt.Errorf("%w: the name %q belongs to a user who is beyond your namespace", auth.ErrForbidden, e.Name)
	case isListed:
		return nil, nil, errs.Conflict("user %q comes from the server's settings, and can be changed only there", e.Name)
	case e.Change == nil:
		return &account, nil, nil
	case exists:
		before, after = &account, new(account)
	case len(stored) >= MaxUsers:
		return nil, nil, errs.Conflict("a server stores at most %d users", MaxUsers)
	default:
		after = &Account{Namespace: o.Namespace, Current: auth.Credential{Secret: rand.Text()}}
	}
	if err := e.Change(after, exists); err != nil {
		return nil, nil, err
	}
	if exists && after.Patterns == before.Patterns && slices.ContainsFunc(differences(before, after), func(f string) bool { return f != "secret" }) {
		after.Patterns = [3]string{}
	}
	if err := o.check(e.Name, after); err != nil {
		return nil, nil, err
	}
	if (!exists || before.Current.Secret != after.Current.Secret) && isTaken(e.Name, after.Current.Secret, settings, stored) {
		return nil, nil, errSecretTaken
	}
	return before, after, nil
}

func (o Operator) check(name string, a *Account) error {
	u := a.User(name)
	if !utf8.ValidString(name) || !utf8.ValidString(u.Secret) {
		return errs.Invalid("a user's name and secret must be UTF-8")
	}
	if err := u.Validate(); err != nil {
		return errs.Invalid("%v", err)
	}
	if err := catalog.ValidateName("namespace", a.Namespace); err != nil {
		return err
	}
	if !o.user.Now().Includes(u) {
		return fmt.Errorf("%w: user %q cannot give more than they have, which is the namespace %q", auth.ErrForbidden, o.user.Name, o.user.Namespace)
	}
	if o.directory.set.Open() && a.Roles&auth.Admin == 0 {
		return errs.Conflict("the first user must have the role admin, because from then on the server asks everyone for credentials")
	}
	return nil
}

// isTaken reports whether a secret is another user's bearer token.
func isTaken(name, secret string, settings *auth.Users, stored map[string]Account) bool {
	if len(secret) < auth.MinTokenBytes {
		return false
	}
	if _, err := settings.Bearer(secret); err == nil && !settings.Open() {
		return true
	}
	wanted := []byte(secret)
	same := func(c auth.Credential) bool { return subtle.ConstantTimeCompare([]byte(c.Secret), wanted) == 1 }
	for other, a := range stored {
		if other != name && (same(a.Current) || same(a.Previous)) {
			return true
		}
	}
	return false
}

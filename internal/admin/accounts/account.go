// Package accounts is the users that are made while the server runs: how they are stored, how they join
// those of the settings file, and each change that an admin can make to them, by any door.
package accounts

import (
	"crypto/rand"
	"reflect"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/global"
	"waybill/internal/core/quota"
)

const (
	userKind = "user"
	// closedKind has one document from the first stored user on, so that deleting the last opens nothing.
	closedKind = "has-had-users"
)

// Limits on stored users.
const (
	MaxUsers       = 10_000
	MaxOverlap     = 90 * 24 * time.Hour
	DefaultOverlap = time.Hour
)

// Account is a stored user.
type Account struct {
	Namespace string       `json:"namespace"`
	Roles     auth.Role    `json:"-"`
	Grants    []auth.Grant `json:"grants,omitempty"`

	Current  auth.Credential `json:"current"`
	Previous auth.Credential `json:"previous,omitzero"`

	// Unplaced marks a user of RabbitMQ's API whose first permission is yet to choose their namespace.
	Unplaced bool `json:"unplaced,omitempty"`
	// Patterns are the configure, write and read expressions that the rights were made from, if they were.
	Patterns [3]string `json:"patterns,omitzero"`
}

// document has the roles by name.
type document struct {
	Account
	RoleNames []string `json:"roles"`
}

func load(v global.View) (map[string]Account, error) {
	stored, err := global.Decode[document](v, userKind)
	all := make(map[string]Account, len(stored))
	for name, d := range stored {
		if d.Roles, err = parseRoles(d.RoleNames); err != nil {
			return nil, errs.Damaged("user %q: %v", name, err)
		}
		all[name] = d.Account
	}
	return all, err
}

// Check verifies the stored users, and the quotas that are kept for those of the settings. A fault is ErrDamaged.
func Check(v global.View) error {
	if _, err := global.Decode[quota.Amounts](v, keptQuotaKind); err != nil {
		return err
	}
	all, err := load(v)
	for name, a := range all {
		if err := a.User(name).Validate(); err != nil {
			return errs.Damaged("user %q: %v", name, err)
		}
	}
	return err
}

// User is the account as it is now, without a previous secret whose overlap has ended.
func (a *Account) User(name string) *auth.User {
	u := &auth.User{Name: name, Namespace: a.Namespace, Roles: a.Roles, Grants: a.Grants, Secret: a.Current.Secret, Hash: a.Current.Hash, Stored: true}
	if time.Now().Before(a.Previous.Until) {
		u.Previous = a.Previous
	}
	return u
}

// HasRights reports whether the user may do anything at all.
func (a *Account) HasRights() bool { return a.Roles != 0 || len(a.Grants) > 0 }

// SetSecret replaces the secret at once, unless it is the present one.
func (a *Account) SetSecret(secret string) {
	if a.Current.Secret != secret {
		a.Current, a.Previous = auth.Credential{Secret: secret}, auth.Credential{}
	}
}

// SetHash is SetSecret for a password of which only the hash is known.
func (a *Account) SetHash(hash auth.PasswordHash) {
	if a.Current.Hash != hash {
		a.Current, a.Previous = auth.Credential{Secret: rand.Text(), Hash: hash}, auth.Credential{}
	}
}

// differences names the fields in which two accounts differ, as the API does.
func differences(before, after *Account) []string {
	fields := []string{}
	for _, f := range []struct {
		name    string
		differs bool
	}{
		{"namespace", before.Namespace != after.Namespace},
		{"roles", before.Roles != after.Roles},
		{"grants", len(before.Grants)+len(after.Grants) > 0 && !reflect.DeepEqual(before.Grants, after.Grants)},
		{"secret", before.Current.Secret != after.Current.Secret || !before.Previous.Until.Equal(after.Previous.Until)},
	} {
		if f.differs {
			fields = append(fields, f.name)
		}
	}
	return fields
}

// Package auth says who a caller is, what they may do, and in which namespace. Every door uses it.
package auth

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
)

var (
	// ErrUnauthenticated does not say whether the name or the secret was wrong, so that it
	// cannot be used to find names.
	ErrUnauthenticated = errors.New("missing or wrong credentials")
	// ErrForbidden means the user is known, and lacks the role, the grant or the namespace.
	ErrForbidden = errors.New("forbidden")
)

const (
	// DefaultNamespace is the namespace of whoever names none.
	DefaultNamespace = "default"
	// AllNamespaces, as an admin's namespace, lets them choose any.
	AllNamespaces = "*"
)

// User is a caller. The values that Users returns are shared and must not be changed.
type User struct {
	Name string
	// Secret is the password, the bearer token and the SigV4 secret key.
	Secret string `json:"-"`
	// Hash is as in Credential. Previous, if it has a secret, is accepted too.
	Hash     PasswordHash `json:"-"`
	Previous Credential   `json:"-"`
	// Stored is false for a user of the settings.
	Stored bool
	// Namespace is a name or AllNamespaces; empty means DefaultNamespace.
	Namespace string
	// Roles hold for the whole namespace, and Grants add to them for some names. Nothing takes away.
	Roles  Role
	Grants []Grant

	// latest is shared by all versions of a user in a set, and is nil outside one.
	latest *atomic.Pointer[User]
	// login and digest belong to Secret.
	login  *login
	digest [sha256.Size]byte
}

// Now returns the user as they are now. One who has been deleted, or moved to another namespace, has
// no rights. Every decision goes through it, so a connection that keeps a *User sees each change.
func (u *User) Now() *User {
	if u.latest == nil {
		return u
	}
	return u.latest.Load()
}

// Can reports whether the user is an admin or has at least one of the roles. Grants do not count,
// so whatever asks this and not May is closed to a user who has only grants.
func (u *User) Can(anyOf Role) bool { return u.Now().Roles&(anyOf|Admin) != 0 }

// Require is Can as an error, which wraps ErrForbidden and names the missing role.
func (u *User) Require(anyOf Role) error {
	if !u.Can(anyOf) {
		return u.lacksRole(anyOf)
	}
	return nil
}

func (u *User) lacksRole(anyOf Role) error {
	return fmt.Errorf("%w: user %q needs the role %s", ErrForbidden, u.Name, anyOf)
}

// Resolve returns the namespace in which a request runs. An empty request means the user's own.
func (u *User) Resolve(requested string) (string, error) {
	if u.Namespace == AllNamespaces {
		return cmp.Or(requested, DefaultNamespace), nil
	}
	own := cmp.Or(u.Namespace, DefaultNamespace)
	if requested != "" && requested != own {
		return "", fmt.Errorf("%w: user %q has no access to namespace %q", ErrForbidden, u.Name, requested)
	}
	return own, nil
}

// String gives the name alone, which keeps the secret out of messages.
func (u User) String() string { return u.Name }

// LogValue gives the name alone, which keeps the secret out of logs.
func (u User) LogValue() slog.Value { return slog.StringValue(u.Name) }

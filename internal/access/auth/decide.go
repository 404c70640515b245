package auth

import (
	"fmt"
	"slices"
	"strings"
)

// May is the one decision about a topic, a subscription or a group: whether the user has at least one of
// the roles on it, for the whole namespace or by a grant. It takes no lock and allocates nothing, so a
// door asks at each call and keeps no answer.
func (u *User) May(anyOf Role, kind Kind, name string) bool {
	guarded := kind == Topic && strings.HasPrefix(name, serverPrefix)
	return u.holds(anyOf, kind, func(glob string) bool {
		return Match(glob, name) && (!guarded || strings.HasPrefix(glob, serverPrefix))
	})
}

// serverPrefix starts the names of the server's own topics. Their events tell of everything in the
// namespace, so a glob reaches them only if it spells this out.
const serverPrefix = "waybill."

// MaySome is May for at least one name. It admits a caller whose names are checked afterwards.
func (u *User) MaySome(anyOf Role, kinds ...Kind) bool {
	return slices.ContainsFunc(kinds, func(kind Kind) bool { return u.holds(anyOf, kind, func(string) bool { return true }) })
}

// MayEvery is May for every name, present and future, that starts with a prefix.
func (u *User) MayEvery(anyOf Role, kind Kind, prefix string) bool {
	return u.holds(anyOf, kind, func(glob string) bool {
		plain, rest := Prefix(glob)
		return rest == "*" && strings.HasPrefix(prefix, plain)
	})
}

// Knows reports whether the user has any right on a name, and so may learn whether it exists.
func (u *User) Knows(kind Kind, name string) bool { return u.May(AnyRole, kind, name) }

func (u *User) holds(anyOf Role, kind Kind, accept func(glob string) bool) bool {
	u, anyOf = u.Now(), anyOf|Admin
	if u.Roles&anyOf != 0 {
		return true
	}
	for i := range u.Grants {
		if g := &u.Grants[i]; g.Roles()&anyOf != 0 && slices.ContainsFunc(g.Globs(kind), accept) {
			return true
		}
	}
	return false
}

// Check is May as an error, which wraps ErrForbidden. It repeats the name, so it is for names that the
// caller gave.
func (u *User) Check(anyOf Role, kind Kind, name string) error {
	if u.May(anyOf, kind, name) {
		return nil
	}
	return u.Refusal(anyOf, fmt.Sprintf("the %s %q", kind, name))
}

// CheckSome is MaySome as an error.
func (u *User) CheckSome(anyOf Role, kinds ...Kind) error {
	if u.MaySome(anyOf, kinds...) {
		return nil
	}
	return u.Refusal(anyOf, "anything of this kind")
}

// Refusal words the lack of a right on something.
func (u *User) Refusal(anyOf Role, what string) error {
	if len(u.Now().Grants) == 0 {
		return u.lacksRole(anyOf)
	}
	if anyOf == AnyRole {
		return fmt.Errorf("%w: user %q has no grant on %s", ErrForbidden, u.Name, what)
	}
	return fmt.Errorf("%w: user %q needs a grant to %s %s", ErrForbidden, u.Name, strings.NewReplacer("admin", "manage", "publish", "publish to").Replace(anyOf.String()), what)
}

// Includes reports whether u, as written, surely has every right that other has. It compares globs as
// text, except that "*" includes any.
func (u *User) Includes(other *User) bool {
	written := &User{Roles: u.Roles, Grants: u.Grants}
	if u.Namespace != other.Namespace && u.Namespace != AllNamespaces || u.Roles&Admin == 0 && other.Roles&^u.Roles != 0 {
		return false
	}
	for _, g := range other.Grants {
		for _, right := range g.May {
			for _, kind := range Kinds {
				for _, glob := range g.Globs(kind) {
					guarded := kind == Topic && strings.HasPrefix(glob, serverPrefix)
					if !written.holds(right.Role(), kind, func(own string) bool { return own == glob || own == "*" && !guarded }) {
						return false
					}
				}
			}
		}
	}
	return true
}

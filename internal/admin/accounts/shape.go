package accounts

import (
	"fmt"
	"slices"
	"strings"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
)

// Shape is a user as the API shows them, with no secret.
func Shape(u *auth.User) client.User {
	shape := client.User{
		Name: u.Name, Namespace: u.Namespace, Roles: roleNames(u.Roles), Grants: []client.Grant{},
		FromSettings: !u.Stored, PreviousSecretUntil: u.Previous.Until,
	}
	for _, g := range u.Grants {
		may := lists.Map(g.May, func(r auth.Right) string { return string(r) })
		shape.Grants = append(shape.Grants, client.Grant{May: may, Topics: g.Topics, Subscriptions: g.Subscriptions, Groups: g.Groups})
	}
	return shape
}

func roleNames(roles auth.Role) []string {
	names := []string{}
	for _, role := range []auth.Role{auth.Admin, auth.Publish, auth.Consume, auth.View} {
		if roles&role != 0 {
			names = append(names, role.String())
		}
	}
	return names
}

func parseRoles(names []string) (roles auth.Role, _ error) {
	for _, name := range names {
		var role auth.Role
		if err := role.UnmarshalText([]byte(name)); err != nil {
			return 0, err
		}
		roles |= role
	}
	return roles, nil
}

// Kept says which of a user's rights a put leaves as they are.
type Kept struct{ Roles, Grants bool }

// Take sets what a shape gives. Its grants are checked with the rest of the account.
func (a *Account) Take(shape client.User, kept Kept) (err error) {
	if shape.Namespace != "" {
		a.Namespace, a.Unplaced = shape.Namespace, false
	}
	if shape.Secret != "" {
		a.SetSecret(shape.Secret)
	}
	if !kept.Roles {
		if a.Roles, err = parseRoles(shape.Roles); err != nil {
			return errs.Invalid("roles: %v", err)
		}
	}
	if !kept.Grants {
		// An empty list is nil, as it will be once it has been stored, so that a repeat changes nothing.
		globs := func(given []string) []string { return append([]string(nil), given...) }
		a.Grants = lists.Map(shape.Grants, func(g client.Grant) auth.Grant {
			may := lists.Map(g.May, func(right string) auth.Right { return auth.Right(strings.ToLower(right)) })
			return auth.Grant{May: may, Topics: globs(g.Topics), Subscriptions: globs(g.Subscriptions), Groups: globs(g.Groups)}
		})
	}
	return nil
}

// DescribeGrant words a grant, such as "publish on topics a, b".
func DescribeGrant(g client.Grant) string {
	var names []string
	for i, globs := range [][]string{g.Topics, g.Subscriptions, g.Groups} {
		if len(globs) > 0 {
			names = append(names, fmt.Sprintf("%ss %s", auth.Kinds[i], strings.Join(globs, ", ")))
		}
	}
	return strings.Join(g.May, ", ") + " on " + strings.Join(names, " and ")
}

// describe words some fields of a user for the action log.
func describe(u client.User, fields []string) string {
	var parts []string
	add := func(field, value string) {
		if slices.Contains(fields, field) {
			parts = append(parts, field+": "+value)
		}
	}
	orNone := func(values []string, separator string) string {
		if len(values) == 0 {
			return "none"
		}
		return strings.Join(values, separator)
	}
	if u.PreviousSecretUntil.IsZero() {
		add("secret", "no earlier one works")
	} else {
		add("secret", "the earlier one works until "+u.PreviousSecretUntil.Format("2006-01-02T15:04:05Z"))
	}
	add("namespace", u.Namespace)
	add("roles", orNone(u.Roles, ", "))
	add("grants", orNone(lists.Map(u.Grants, DescribeGrant), "; "))
	return strings.Join(parts, "; ")
}

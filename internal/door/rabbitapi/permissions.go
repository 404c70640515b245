package rabbitapi

import (
	"slices"

	"waybill/internal/access/auth"
	"waybill/internal/admin/accounts"
	"waybill/internal/base/lists"
)

// patterns are a permission's expressions, in the order of patternNames.
type patterns = [3]string

var patternNames = patterns{"configure", "write", "read"}

// patternsOf gives the expressions that come nearest to a user's rights, or those that they were made from.
func patternsOf(user *auth.User, given patterns) patterns {
	if given != (patterns{}) {
		return given
	}
	var all patterns
	for i, role := range []auth.Role{auth.Admin, auth.Publish, auth.Consume} {
		var globs []string
		if user.Can(role) {
			globs = []string{"*"}
		}
		for _, g := range user.Grants {
			switch {
			case g.Roles()&(role|auth.Admin) == 0:
			case role != auth.Publish:
				globs = slices.Concat(globs, g.Topics, g.Subscriptions)
			case slices.Contains(g.Subscriptions, "*"):
				globs = slices.Concat(globs, g.Topics, []string{defaultExchange})
			default:
				globs = append(globs, g.Topics...)
			}
		}
		all[i] = expressionOf(globs)
	}
	return all
}

func (c *call) describePermission(user *auth.User, vhost string) object {
	item := object{"user": user.Name, "vhost": vhost}
	for i, pattern := range patternsOf(user, c.config.Accounts.Patterns(user.Name)) {
		item[patternNames[i]] = pattern
	}
	return item
}

func hasRights(user *auth.User) bool { return user.Roles != 0 || len(user.Grants) > 0 }

// permissions keeps to the user and the virtual host in the path, if it has them.
func permissions(c *call) ([]object, error) {
	holders, namespaces := c.visibleUsers(), c.namespaces()
	if name, one := c.path["user"]; one {
		if holders = lists.Filter(holders, func(u *auth.User) bool { return u.Name == name }); len(holders) == 0 {
			return nil, errNotFound
		}
	}
	slices.SortFunc(holders, func(a, b *auth.User) int { return compareValues(a.Name, b.Name) })
	var items []object
	for _, user := range lists.Filter(holders, hasRights) {
		switch {
		case c.namespace != "":
			if reaches(user, c.namespace) {
				items = append(items, c.describePermission(user, c.vhost.Name))
			}
		case user.Namespace == auth.AllNamespaces:
			for _, namespace := range namespaces {
				items = append(items, c.describePermission(user, vhostOf(namespace)))
			}
		default:
			items = append(items, c.describePermission(user, vhostOf(user.Namespace)))
		}
	}
	slices.SortStableFunc(items, func(a, b object) int { return compareValues(a["vhost"], b["vhost"]) })
	return items, nil
}

func getPermission(c *call) (any, error) {
	items, err := permissions(c)
	if err != nil || len(items) == 0 {
		return nil, errNotFound
	}
	return items[0], nil
}

func readPatterns(f *fields) (given patterns) {
	f.require(patternNames[:]...)
	for i, name := range patternNames {
		given[i] = f.text(name)
	}
	return given
}

func putPermission(c *call) (any, error) {
	f, err := c.readFields(maxBodyBytes)
	if err != nil {
		return nil, err
	}
	given, isNew := readPatterns(f), false
	if f.err != nil {
		return nil, f.err
	}
	_, err = c.changeUser(c.path["user"], func(a *accounts.Account, exists bool) error {
		if !exists {
			return badRequest("vhost_or_user_not_found")
		}
		isNew = a.Unplaced || !a.HasRights()
		return permit(a, c.namespace, given)
	})
	return stored(isNew), err
}

// permit gives an account a permission in place of the one that it has, and never more than RabbitMQ would.
func permit(a *accounts.Account, namespace string, given patterns) error {
	var globs [3][]string
	for i, expression := range given {
		var err error
		if globs[i], err = globsOf(expression); err != nil {
			return badRequest("%s %q cannot be expressed: %v", patternNames[i], expression, err)
		}
	}
	configure, write, read := globs[0], globs[1], globs[2]
	isAll := func(globs []string) bool { return slices.Equal(globs, []string{"*"}) }
	isAdmin, isThere := a.Roles&auth.Admin != 0, a.Namespace == namespace || a.Namespace == auth.AllNamespaces
	wasUnplaced := a.Unplaced || !a.HasRights()
	switch a.Unplaced = false; {
	case isAdmin && (!isAll(configure) || !isAll(write) || !isAll(read)):
		return badRequest("a user with the tag administrator may do everything in their virtual host, so configure, write and read must be %q", everything)
	case isThere && given == patternsOf(a.User(""), a.Patterns):
		return nil
	case isThere:
	case wasUnplaced:
		a.Namespace = namespace
	case isAdmin:
		// In RabbitMQ too, an administrator can give themselves any virtual host.
		a.Namespace = auth.AllNamespaces
	default:
		return badRequest("permissions in a second virtual host cannot be expressed: the user has them in '%s'", vhostOf(a.Namespace))
	}
	if isAdmin {
		return nil
	}
	for _, glob := range configure {
		if !covers(write, glob) || !covers(read, glob) {
			return badRequest("configure %q cannot be expressed: to manage a name includes writing and reading it, so write and read must match it too", given[0])
		}
	}
	// RabbitMQ has no word for these, so they stay.
	a.Roles &= auth.View
	a.Grants = lists.Filter(a.Grants, func(g auth.Grant) bool { return g.Roles() == auth.View || len(g.Topics)+len(g.Subscriptions) == 0 })
	grant := func(right auth.Right, topics, subscriptions []string) {
		switch {
		case right != auth.MayManage && isAll(topics):
			a.Roles |= right.Role()
		case len(topics) > 0:
			a.Grants = append(a.Grants, auth.Grant{May: []auth.Right{right}, Topics: topics, Subscriptions: subscriptions})
		}
	}
	var straightTo []string
	if covers(write, defaultExchange) {
		straightTo = []string{"*"}
	}
	grant(auth.MayManage, configure, configure)
	grant(auth.MayPublish, write, straightTo)
	grant(auth.MayConsume, read, read)
	a.Patterns = given
	return nil
}

// deletePermission leaves the user with no rights, since a tag's rights too are those of one namespace.
func deletePermission(c *call) (any, error) {
	_, err := c.changeUser(c.path["user"], func(a *accounts.Account, exists bool) error {
		switch {
		case exists && a.Namespace == auth.AllNamespaces:
			return badRequest("all virtual hosts but one cannot be expressed: take the tag administrator away, or delete the user")
		case !exists || a.Namespace != c.namespace || !a.HasRights():
			return errNotFound
		}
		a.Roles, a.Grants, a.Unplaced = 0, nil, true
		return nil
	})
	return done, err
}

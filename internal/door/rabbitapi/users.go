package rabbitapi

import (
	"slices"

	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
)

// tagsOf gives the tag that lets a RabbitMQ user do most nearly the same here.
func tagsOf(user *auth.User) []string {
	switch {
	case user.Can(auth.Admin):
		return []string{"administrator"}
	case user.Can(auth.View):
		return []string{"monitoring"}
	}
	return []string{"management"}
}

func describeUser(user *auth.User) object { return object{"name": user.Name, "tags": tagsOf(user)} }

func whoami(c *call) (any, error) { return describeUser(c.user), nil }

func users(c *call) ([]object, error) {
	return sortByName(lists.Map(c.visibleUsers(), describeUser)), nil
}

func describePermission(user *auth.User, vhost string) object {
	pattern := func(role auth.Role) string {
		if user.Can(role) {
			return ".*"
		}
		return "^$"
	}
	return object{"user": user.Name, "vhost": vhost, "configure": pattern(auth.Admin), "write": pattern(auth.Publish), "read": pattern(auth.Consume)}
}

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
	for _, user := range holders {
		switch {
		case c.namespace != "":
			if reaches(user, c.namespace) {
				items = append(items, describePermission(user, c.vhost.Name))
			}
		case user.Namespace == auth.AllNamespaces:
			for _, namespace := range namespaces {
				items = append(items, describePermission(user, vhostOf(namespace)))
			}
		default:
			items = append(items, describePermission(user, vhostOf(user.Namespace)))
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

package rabbitapi

import (
	"net/http"
	"slices"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/door/common/rabbit"
)

// admit decides whether a request may go on, and in which namespace. No handler checks again.
func (s *Server) admit(r *http.Request) (*call, error) {
	if err := s.guard.CheckOrigin(r); err != nil {
		return nil, &failure{status: http.StatusForbidden, Kind: "forbidden", Reason: err.Error()}
	}
	user, err := s.config.Users.Request(r)
	if err != nil {
		return nil, err
	}
	route, values, err := s.find(r.Method, r.URL.EscapedPath())
	if err != nil {
		return nil, err
	}
	if err := route.authorize(user, values); err != nil {
		return nil, err
	}
	c := &call{Server: s, request: r, route: route, path: values, user: user, body: new([]byte)}
	if vhost, inVhost := values["vhost"]; inVhost {
		c.namespace, err = user.Resolve(rabbit.NamespaceOf(vhost))
	}
	return c, err
}

// ownNamespace is what "/" means to a user. To them it exists even before it is first used.
func ownNamespace(user *auth.User) string {
	name, _ := user.Resolve("")
	return name
}

func reaches(user *auth.User, namespace string) bool {
	_, err := user.Resolve(namespace)
	return err == nil
}

// namespaces names those that the caller may see, whichever nodes own them.
func (c *call) namespaces() []string {
	names := []string{ownNamespace(c.user)}
	for _, ns := range c.config.Directory.Namespaces() {
		names = append(names, ns.Name())
	}
	if cluster, ok := c.config.Directory.(broker.Cluster); ok {
		for _, o := range cluster.Ownerships() {
			names = append(names, o.Namespace)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !reaches(c.user, name) })
}

// visibleUsers are those of the caller's namespace, or all for an admin of all.
func (c *call) visibleUsers() []*auth.User {
	return slices.DeleteFunc(c.config.Users.List(), func(u *auth.User) bool { return !reaches(c.user, u.Namespace) })
}

package rabbitapi

import (
	"context"
	"errors"
	"net/http"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
	"waybill/internal/door/common/rabbit"
)

// object is a JSON object. Answers are built of these, since callers sort and choose by any field's name.
type object = map[string]any

// call is a request that has been admitted.
type call struct {
	*Server
	ctx      context.Context
	request  *http.Request
	response http.ResponseWriter
	route    *route
	// path holds the values of the route's wildcards.
	path  map[string]string
	user  *auth.User
	share *buffers.Share
	// body is kept because a handler runs again once it has made its namespace.
	body *[]byte

	// These are set if the call is about one virtual host.
	namespace string
	ns        *broker.Namespace
	vhost     rabbit.Vhost
	listed    *connections.Connection
}

// run serves the route, in its virtual host if it has one.
func (c *call) run() (result any, err error) {
	if c.namespace == "" {
		return c.route.serve(c)
	}
	ns, err := c.config.Directory.Peek(c.ctx, c.namespace)
	switch {
	case c.route.makesVhost && err != nil:
		return nil, err
	case c.route.makesVhost:
	case errors.Is(err, errs.ErrInvalid), errors.Is(err, errs.ErrTooLarge), err == nil && c.lacks(ns):
		return nil, c.noVhost()
	case err != nil:
		return nil, err
	}
	c.listed = connections.Admitted(c.request, c.user.Name, c.namespace)
	vhost := c.path["vhost"]
	if c.flag(asListed) {
		vhost = vhostOf(c.namespace)
	}
	err = c.guard.Change(c.ctx, ns, func(ns *broker.Namespace) (err error) {
		result, err = c.route.serve(c.within(ns, vhost))
		return err
	})
	return result, err
}

func (c *call) lacks(ns *broker.Namespace) bool {
	return ns.IsStandIn() && ns.Name() != ownNamespace(c.user)
}

func (c *call) noVhost() error {
	if c.route.method == http.MethodGet || c.route.method == http.MethodDelete {
		return errNotFound
	}
	return missing("vhost")
}

// within is the call as it runs in a namespace. Its answer gives the virtual host that name.
func (c call) within(ns *broker.Namespace, vhost string) *call {
	operator := admin.Operator{Namespace: ns, Via: broker.DoorManagement, Logger: c.config.Logger}
	if !c.config.Users.Open() {
		operator.User = c.user.Name
	}
	c.namespace, c.ns, c.vhost = ns.Name(), ns, rabbit.Vhost{Name: vhost, User: c.user, Operator: operator}
	return &c
}

// vhostOf is how a namespace is listed.
func vhostOf(namespace string) string {
	if namespace == broker.DefaultNamespace {
		return "/"
	}
	return namespace
}

// itemBytes is about what one item of a list takes, as an object and again as JSON.
const itemBytes = 4 << 10

// reserveItems waits for memory for a list of that length.
func (c *call) reserveItems(count int) error { return c.share.Reserve(c.ctx, count*itemBytes) }

func (c *call) flag(name string) bool { return c.request.URL.Query().Get(name) == "true" }

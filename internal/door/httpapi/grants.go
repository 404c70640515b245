package httpapi

import (
	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/door/common/httpguard"
)

// opening is how a route admits a user who lacks its role and has grants.
type opening int

const (
	// closed is that of every route which openings does not list.
	closed opening = iota
	// byName needs the route's role on what its path names.
	byName
	// byHandler needs the role on anything at all. The handler checks each name, or shows only what may be seen.
	byHandler
)

// openings goes by the routes' IDs.
var openings = map[string]opening{
	"get-topic": byName, "put-topic": byName, "patch-topic": byName, "plan-topic": byName, "delete-topic": byName,
	"publish": byName, "publish-batch": byName, "read-log": byName,

	"get-subscription": byName, "put-subscription": byName, "patch-subscription": byName, "plan-subscription": byName,
	"delete-subscription": byName, "rotate-secret": byName, "test-push": byName,
	"enqueue": byName, "enqueue-batch": byName,
	"receive": byName, "ack": byName, "nack": byName, "extend": byName, "release": byName,
	"pause": byName, "resume": byName, "redrive": byName, "discard": byName, "replay": byName,
	"list-deliveries": byName, "get-backlog": byName, "get-diagnosis": byName, "list-blocked-keys": byName, "get-corrected-body": byName,

	"get-group": byName, "reset-group": byName, "delete-group": byName, "abort-transaction": byName,

	"list-topics": byHandler, "list-subscriptions": byHandler, "list-groups": byHandler, "list-transactions": byHandler,
	"get-status": byHandler, "get-traffic": byHandler, "list-connections": byHandler, "listActions": byHandler,
	"list-alerts": byHandler, "get-metrics": byHandler,
	"get-event": byHandler, "trace-event": byHandler, "find-events": byHandler, "transact": byHandler,
}

// kind is that of what a byName route's path names.
func (r Route) kind() auth.Kind {
	if r.ID == "abort-transaction" {
		return auth.Group
	}
	return auth.Kind(r.wildcard())
}

func (s *Server) guardOf(route Route) httpguard.Guard {
	return s.guard.Admitting(route.opening != closed)
}

// needs words what a caller must have, for the OpenAPI document.
func (r Route) needs() string {
	text := "Needs the role " + r.Role.String()
	switch openings[r.ID] {
	case byName:
		return text + ", or a grant of that right on the " + string(r.kind()) + "."
	case byHandler:
		return text + ". With grants of that right instead, it covers only what they name."
	}
	return text + "."
}

func (c *Caller) sight() scope.Sight { return scope.Sight{NS: c.Namespace.whole, User: c.User} }

// narrow leaves the caller only what they may see.
func (c *Caller) narrow() {
	if c.Namespace == nil || c.User.Can(auth.View) {
		return
	}
	s, ns := c.sight(), c.Namespace
	ns.Topics, ns.Subscriptions, ns.Groups, ns.Transactions = s.Topics(), s.Subscriptions(), s.Groups(), s.Transactions()
	ns.Logs, ns.Records = s.Logs(), s.Records()
}
